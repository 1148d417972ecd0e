/* Calls on sockets of this process's own. Internet addresses are given to no descriptor. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <linux/netlink.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static char buffer[512];

static void addresses(void) {
    struct sockaddr_in four = {AF_INET, htons(80), {htonl(0xc0000201)}};
    struct sockaddr_in6 six = {AF_INET6, htons(443)};
    inet_pton(AF_INET6, "2001:db8::1", &six.sin6_addr);
    connect(-1, (void *)&four, sizeof four);
    connect(-1, (void *)&four, 6);
    connect(-1, (void *)&six, sizeof six);
    connect(-1, (void *)&(struct sockaddr_un){AF_UNIX, "\0hidden"}, 9);
    connect(-1, &(struct sockaddr){AF_UNSPEC}, 16);
    bind(-1, (void *)&(struct sockaddr_nl){AF_NETLINK}, 12);
    bind(-1, (void *)&(struct sockaddr_nl){AF_NETLINK, 0, 7, 0x11}, 12);
}

static void options(void) {
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, IPPROTO_TCP), one = 1;
    socklen_t size = 100;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &one, 4);
    setsockopt(fd, SOL_TCP, TCP_NODELAY, &one, 4);
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 5}, 8);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){1, 0}, sizeof(struct timeval));
    getsockopt(fd, SOL_SOCKET, SO_TYPE, buffer, &size);
    getsockopt(fd, SOL_SOCKET, SO_ERROR, buffer, &size);
    size = 100;
    getsockname(fd, (void *)buffer, &size);
    getpeername(fd, (void *)buffer, &size);
}

static void stream(void) {
    struct sockaddr_un name = {AF_UNIX, "socket"};
    int server = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
    socklen_t size = 110;
    bind(server, (void *)&name, sizeof name);
    listen(server, 1);
    connect(client, (void *)&name, sizeof name);
    int peer = accept4(server, (void *)buffer, &size, SOCK_NONBLOCK);
    send(client, "hello", 5, MSG_NOSIGNAL);
    recv(peer, buffer, 100, MSG_PEEK);
    size = 110;
    recvfrom(peer, buffer, 100, 0, (void *)(buffer + 200), &size);
    size = 110;
    recvfrom(peer, buffer, 100, 0, (void *)(buffer + 200), &size);
    getsockopt(peer, SOL_SOCKET, SO_PEERCRED, buffer, &size);
    shutdown(client, SHUT_WR);
}

static void messages(void) {
    int ends[2];
    socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
    struct iovec parts[] = {{"one", 3}, {"two", 3}}, room = {buffer, 100};
    struct { struct cmsghdr header; int fds[2]; } rights = {
        {CMSG_LEN(8), SOL_SOCKET, SCM_RIGHTS}, {ends[0], ends[1]}};
    struct msghdr out = {NULL, 0, parts, 2, &rights, sizeof rights};
    struct msghdr in = {buffer + 200, 110, &room, 1, buffer + 400, 64};
    sendmsg(ends[0], &out, 0);
    recvmsg(ends[1], &in, MSG_CMSG_CLOEXEC);
    recvmsg(ends[1], &in, MSG_DONTWAIT);
    struct mmsghdr batch[] = {{{NULL, 0, parts, 1}}, {{NULL, 0, parts + 1, 1}}};
    struct mmsghdr replies[] = {{{buffer + 200, 110, &room, 1}}, {{NULL, 0, &room, 1}}};
    sendmmsg(ends[0], batch, 2, 0);
    recvmmsg(ends[1], replies, 2, MSG_DONTWAIT, NULL);
    recvmmsg(ends[1], replies, 2, MSG_DONTWAIT, NULL);
}

int main(void) {
    addresses();
    options();
    stream();
    messages();
    return 0;
}
