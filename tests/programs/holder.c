/* Holds one of everything that `ps` lists, or makes the calls that strace's flags are tried on.
 *
 *   holder hold     sets up, prints "ready", and waits for input
 *   holder memfd    the same, started again from a memfd
 *   holder orphan   the same, in a second thread that outlives the first
 *   holder unshare  has a second thread with a table of descriptors of its own
 *   holder calls    makes the calls, and exits
 *   holder churn    forks, starts threads, maps and opens without end
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <net/if.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call) ({ long result = (long)(call); if (result == -1) err(1, #call); result; })

char marker[32];

union address {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
    struct sockaddr_un local;
};

static void raise_loopback(void) {
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    int fd = MUST(socket(AF_INET, SOCK_DGRAM, 0));
    MUST(ioctl(fd, SIOCSIFFLAGS, &request));
    close(fd);
}

/* Binds a socket, and leaves in `at` the address that it got. */
static int bound(int type, union address *at, socklen_t *length) {
    int fd = MUST(socket(at->any.sa_family, type, 0));
    MUST(bind(fd, &at->any, *length));
    MUST(getsockname(fd, &at->any, length));
    if (type != SOCK_DGRAM)
        MUST(listen(fd, 8));
    return fd;
}

static int connected(int type, union address *to, socklen_t length) {
    int fd = MUST(socket(to->any.sa_family, type, 0));
    MUST(connect(fd, &to->any, length));
    return fd;
}

static void make_ip_sockets(union address any, socklen_t length) {
    union address at = any;
    int listener = bound(SOCK_STREAM, &at, &length);
    connected(SOCK_STREAM, &at, length);
    MUST(accept(listener, NULL, NULL));
    /* One that is closed at both ends, one that is closed at one, and one that is not accepted. */
    close(connected(SOCK_STREAM, &at, length));
    close(MUST(accept(listener, NULL, NULL)));
    shutdown(connected(SOCK_STREAM, &at, length), SHUT_WR);
    MUST(accept(listener, NULL, NULL));
    connected(SOCK_STREAM, &at, length);
    at = any;
    bound(SOCK_DGRAM, &at, &length);
    connected(SOCK_DGRAM, &at, length);
}

static void make_unix_sockets(int type, char first) {
    union address at = {.local = {AF_UNIX}};
    int size = sprintf(at.local.sun_path, "/tmp/socket %d %lx", type, random());
    socklen_t length = offsetof(struct sockaddr_un, sun_path) + size;
    at.local.sun_path[0] = first;
    int listener = bound(type, &at, &length);
    connected(type, &at, length);
    if (type != SOCK_DGRAM)
        MUST(accept(listener, NULL, NULL));
}

static void make_sockets(void) {
    int pair[2];
    struct sockaddr_nl kernel = {AF_NETLINK};
    raise_loopback();
    make_ip_sockets((union address){.four = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}}}, 16);
    make_ip_sockets((union address){.six = {AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT}}, 28);
    make_unix_sockets(SOCK_STREAM, '/');
    make_unix_sockets(SOCK_SEQPACKET, 0);
    make_unix_sockets(SOCK_DGRAM, '/');
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    MUST(socket(AF_INET, SOCK_RAW, IPPROTO_ICMP));
    MUST(socket(AF_PACKET, SOCK_RAW, htons(0x806)));
    int netlink = MUST(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE));
    MUST(bind(netlink, (struct sockaddr *)&kernel, sizeof kernel));
}

static void make_files_and_mappings(void) {
    int ends[2], both = PROT_READ | PROT_WRITE;
    int gone = MUST(open("/tmp/gone", O_RDWR | O_CREAT, 0600));
    MUST(write(gone, "12345", 5));
    MUST(unlink("/tmp/gone"));
    MUST(open("/tmp/a \033[2J\xff", O_WRONLY | O_CREAT, 0600));
    MUST(open("/etc", O_PATH));
    MUST(open("/proc/self/ns/net", O_RDONLY));
    MUST(pipe(ends));
    MUST(eventfd(0, 0));
    MUST(epoll_create1(0));
    MUST(dup2(MUST(memfd_create("scratch", 0)), 700));
    MUST(mmap(NULL, 4096, both, MAP_SHARED, gone, 4096));
    MUST(mmap(NULL, 4096, both, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    MUST(mmap(NULL, 4096, PROT_READ, MAP_SHARED | MAP_POPULATE, MUST(open("/etc/passwd", O_RDONLY)), 0));
    MUST(mmap(NULL, 1L << 5 * sizeof(long), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    /* Enough areas for a tree of three levels. */
    char *stripes = (char *)MUST(mmap(NULL, 600 * 4096, both, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    for (int page = 0; page < 600; page += 2)
        MUST(mprotect(stripes + page * 4096, 4096, PROT_READ | PROT_EXEC));
    /* Only some kernels let an area be named. */
    prctl(PR_SET_VMA, PR_SET_VMA_ANON_NAME, stripes, 4096, "named");
}

__attribute__((noinline)) void *wait_for_input(void *word) {
    char byte;
    if (word)
        puts(word), fflush(stdout);
    while (word ? read(0, &byte, 1) > 0 : pause()) {}
    exit(0);
}

static void make_calls(void) {
    char text[16];
    make_sockets();
    int last = MUST(open("/dev/null", O_WRONLY)), file = MUST(open("/etc/hostname", O_RDONLY));
    for (int fd = 3; fd <= last; fd++)
        MUST(fcntl(fd, F_GETFD));
    MUST(read(file, text, sizeof text));
    MUST(poll(&(struct pollfd){file, POLLIN}, 1, 0));
    MUST(write(last, "plain\ttext\n", 11));
    MUST(write(last, "bin\0\xff", 5));
    MUST(access("/etc/hostname", R_OK));
    if (!access("/etc/absent\xe9", R_OK) || write(file, "", 1) >= 0)
        errx(1, "a call did not fail");
    close(file);
}

static void *open_privately(void *it) {
    MUST(unshare(CLONE_FILES));
    MUST(open("/etc/passwd", O_RDONLY));
    MUST(socket(AF_INET, SOCK_DGRAM, 0));
    return wait_for_input(it);
}

static void *nothing(void *it) { return it; }

static void churn(void) {
    for (pthread_t thread;;) {
        if (!MUST(fork()))
            _exit(0);
        pthread_create(&thread, NULL, nothing, NULL);
        munmap(mmap(NULL, 4096, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0), 4096);
        close(socket(AF_UNIX, SOCK_STREAM, 0));
        pthread_join(thread, NULL);
        wait(NULL);
    }
}

int main(int count, char **words) {
    const char *mode = count == 2 ? words[1] : "";
    pthread_t thread;
    unsigned seed;
    MUST(getentropy(&seed, sizeof seed));
    srandom(seed);
    if (!strcmp(mode, "calls")) {
        make_calls();
        return 0;
    } else if (!strcmp(mode, "churn")) {
        churn();
    } else if (!strcmp(mode, "unshare")) {
        pthread_create(&thread, NULL, open_privately, "ready");
        return pthread_join(thread, NULL);
    } else if (!strcmp(mode, "memfd")) {
        int copy = MUST(memfd_create("payload", MFD_CLOEXEC));
        MUST(sendfile(copy, MUST(open("/proc/self/exe", O_RDONLY | O_CLOEXEC)), NULL, 1 << 30));
        MUST(fexecve(copy, (char *[]){"holder", "hold", NULL}, environ));
    }
    sprintf(marker, "written at run time %d", 6 * 7);
    make_sockets();
    make_files_and_mappings();
    int is_orphan = !strcmp(mode, "orphan");
    pthread_create(&thread, NULL, wait_for_input, is_orphan ? "ready" : NULL);
    if (is_orphan)
        pthread_exit(NULL);
    wait_for_input("ready");
}
