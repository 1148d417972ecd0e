// Sets up a sandbox's guest and becomes the sample. Nothing of it stays to serve the host.
//
// It reads a list of steps from a disk (_sandbox/setup_disk.py writes it), says "ready PID" on the second
// serial port, and executes the sample once the host has set its traps and answered.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <limits.h>
#include <net/if.h>
#include <net/route.h>
#include <pwd.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

enum { END, USER, FOLDER, FILE_, LINK, REMOVE, NETWORK, APPEND, MOUNT, ARGUMENT };
enum { MAX_ARGUMENTS = 4096, MAX_GROUPS = 64 };

// A name and `size` bytes follow it.
struct step {
    uint32_t kind, mode, name_size, modified;
    uint64_t size;
};

static FILE *setup;
static uid_t uid;
static gid_t groups[MAX_GROUPS];
static size_t group_count = 1, argument_count;
static char *arguments[MAX_ARGUMENTS + 1];

static void must(long result, const char *what) {
    if (result >= 0)
        return;
    dprintf(1, "failed %s: %s\n", what, strerror(errno));
    tcdrain(1);
    exit(1);
}

static void take(void *into, size_t size) {
    errno = EIO;
    must(fread(into, 1, size, setup) == size ? 0 : -1, "reading the setup disk");
}

static char *take_text(size_t size) {
    char *text = calloc(size + 1, 1);
    must(text ? 0 : -1, "reading the setup disk");
    take(text, size);
    return text;
}

static void open_terminal(void) {
    int terminal = open("/dev/ttyS1", O_RDWR | O_NOCTTY), nothing = open("/dev/null", O_RDONLY);
    struct termios modes;
    must(tcgetattr(terminal, &modes), "/dev/ttyS1");
    cfmakeraw(&modes);
    cfsetspeed(&modes, B115200);
    tcsetattr(terminal, TCSANOW, &modes);
    // Or a sample that is not root could not open /dev/stderr.
    fchmod(terminal, 0666);
    dup2(nothing, 0);
    dup2(terminal, 1);
    dup2(terminal, 2);
    closefrom(3);
}

// A whole system's udev may still be loading the disk's driver.
static void open_setup(void) {
    for (int tries = 0; !setup; tries++) {
        errno = ENOENT;
        must(tries < 3000 ? 0 : -1, "finding the virtio setup disk");
        glob_t found = {0};
        glob("/sys/block/vd*/serial", 0, NULL, &found);
        for (size_t i = 0; i < found.gl_pathc && !setup; i++) {
            char serial[32] = "", device[32] = "/dev/";
            int file = open(found.gl_pathv[i], O_RDONLY);
            if (read(file, serial, sizeof serial - 1) > 0 && !strcmp(serial, "setup")) {
                sscanf(found.gl_pathv[i], "/sys/block/%20[^/]", device + 5);
                setup = fopen(device, "re");
            }
            close(file);
        }
        globfree(&found);
        usleep(setup ? 0 : 10000);
    }
    setvbuf(setup, malloc(1 << 18), _IOFBF, 1 << 18);
}

// A static program cannot use the system's name service, so it reads the files.
static void choose_user(const char *name) {
    char *end;
    unsigned long number = strtoul(name, &end, 10);
    FILE *file = fopen("/etc/passwd", "re");
    struct passwd *user = NULL;
    while (file && (user = fgetpwent(file)) && (*end ? strcmp(user->pw_name, name) : user->pw_uid != number)) {
    }
    if (!user && *end) {
        dprintf(1, "failed the guest has no user %s: give --user another name, or a number\n", name);
        tcdrain(1);
        exit(1);
    }
    uid = user ? user->pw_uid : number;
    groups[0] = user ? user->pw_gid : number;
    name = strdup(user ? user->pw_name : name);
    setenv("USER", name, 1);
    setenv("LOGNAME", name, 1);
    file = fopen("/etc/group", "re");
    for (struct group *group; file && (group = fgetgrent(file));)
        for (char **member = group->gr_mem; *member && group_count < MAX_GROUPS; member++)
            if (!strcmp(*member, name))
                groups[group_count++] = group->gr_gid;
}

static void make_parents(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0755);
    }
}

// What is put in the home folder is the user's, and the rest is root's.
static void hand_over(const char *path) {
    if (!strncmp(path, "/home/user", 10) && (path[10] == '/' || !path[10]))
        must(lchown(path, uid, groups[0]), path);
}

static void write_file(const char *path, const struct step *step) {
    static char buffer[1 << 18];
    unlink(path);
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    must(file, path);
    for (uint64_t left = step->size, size; left; left -= size) {
        take(buffer, size = left < sizeof buffer ? left : sizeof buffer);
        errno = ENOSPC;
        must(write(file, buffer, size) == (ssize_t)size ? 0 : -1, path);
    }
    hand_over(path);
    must(fchmod(file, step->mode), path);
    futimens(file, (struct timespec[]){{step->modified, 0}, {step->modified, 0}});
    close(file);
}

// Only to a file that is there. One write carries it all, as the files below /proc need.
static void append(const char *path, size_t size) {
    char *data = take_text(size);
    int file = open(path, O_WRONLY | O_APPEND);
    if (file < 0 && errno == ENOENT)
        return;
    must(file < 0 ? -1 : write(file, data, size), path);
    close(file);
}

static struct sockaddr address(const char *text) {
    union {
        struct sockaddr_in in;
        struct sockaddr any;
    } it = {.in = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(text)}};
    return it.any;
}

// `words` has the guest's address and the gateway's. A whole system may have got them by DHCP.
static void join_network(char *words) {
    struct ifreq request = {.ifr_addr = address(strtok(words, " "))};
    struct rtentry route = {.rt_dst = address("0.0.0.0"), .rt_genmask = address("0.0.0.0"),
                            .rt_gateway = address(strtok(NULL, " ")), .rt_flags = RTF_UP | RTF_GATEWAY};
    glob_t found;
    errno = ENODEV;
    must(glob("/sys/class/net/*/device", 0, NULL, &found) ? -1 : 0, "finding the virtio network card");
    sscanf(found.gl_pathv[0], "/sys/class/net/%15[^/]", request.ifr_name);
    int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    must(ioctl(control, SIOCSIFADDR, &request), "setting the address");
    request.ifr_netmask = address("255.255.255.0");
    must(ioctl(control, SIOCSIFNETMASK, &request), "setting the netmask");
    request.ifr_flags = IFF_UP | IFF_RUNNING | IFF_BROADCAST;
    must(ioctl(control, SIOCSIFFLAGS, &request), "raising the network card");
    must(ioctl(control, SIOCADDRT, &route) < 0 && errno != EEXIST ? -1 : 0, "adding the route");
}

static void run_steps(void) {
    for (struct step step; take(&step, sizeof step), step.kind != END;) {
        char *name = take_text(step.name_size);
        if (step.kind == FOLDER || step.kind == FILE_ || step.kind == LINK)
            make_parents(name);
        if (step.kind == USER) {
            choose_user(name);
        } else if (step.kind == FOLDER) {
            must(mkdir(name, step.mode) < 0 && errno != EEXIST ? -1 : 0, name);
            hand_over(name);
        } else if (step.kind == FILE_) {
            write_file(name, &step);
        } else if (step.kind == LINK) {
            unlink(name);
            must(symlink(take_text(step.size), name), name);
        } else if (step.kind == REMOVE) {
            unlink(name);
        } else if (step.kind == NETWORK) {
            join_network(name);
        } else if (step.kind == APPEND) {
            append(name, step.size);
        } else if (step.kind == MOUNT) {
            char *type = take_text(step.size);
            must(mount(type, name, type, 0, NULL), name);
        } else if (argument_count < MAX_ARGUMENTS) {
            arguments[argument_count++] = name;
        }
    }
}

// In the lab this is PID 1, which stays to reap orphans and does nothing else.
static void leave_init_behind(void) {
    if (getpid() != 1 || fork() == 0)
        return;
    prctl(PR_SET_NAME, "init");
    for (;;)
        if (wait(NULL) < 0)
            pause();
}

int main(void) {
    open_terminal();
    leave_init_behind();
    setsid();
    umask(022);
    signal(SIGPIPE, SIG_DFL);
    // With LANG, each program would make some 75 calls to load its locale.
    environ = (char *[]){"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
                         "HOME=/home/user", "SHELL=/bin/bash", "TERM=dumb", NULL};
    open_setup();
    run_steps();
    // The host flushes the disks with SysRq when the run is over.
    dprintf(open("/proc/sys/kernel/sysrq", O_WRONLY), "1");
    closefrom(3);
    must(chdir("/home/user"), "/home/user");
    must(setgroups(group_count, groups) || setgid(groups[0]) || setuid(uid) ? -1 : 0, "becoming the user");
    sync();
    tcflush(1, TCIFLUSH);
    dprintf(1, "ready %d\n", getpid());
    char go;
    must(read(1, &go, 1), "waiting for the host");
    execve(arguments[0], arguments, environ);
    return 127;
}
