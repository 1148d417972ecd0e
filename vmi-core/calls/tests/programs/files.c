/* Calls on files, descriptors, terminals and memory, all inside the working folder. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/openat2.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <termios.h>
#include <unistd.h>
#include <utime.h>

static char buffer[4096];

static void data(int fd) {
    for (int byte = 0; byte < 256; byte++)
        buffer[byte] = byte;
    for (int at = 0; at < 256; at += 32)
        write(fd, buffer + at, 32);
    write(fd, "\0" "7\0" "8\1" "9\33[2J", 10);
    write(fd, buffer, 33);
    write(fd, buffer, 0);
    write(fd, NULL, 0);
    write(fd, (void *)8, 1);
    pread(fd, buffer, 100, 60);
    pwrite64(fd, "far", 3, 1LL << 32);
    ftruncate64(fd, 500);
    lseek64(fd, -4, SEEK_END);
    struct iovec parts[] = {{buffer, 3}, {buffer + 8, 40}, {buffer + 64, 2}};
    readv(fd, parts, 3);
    writev(fd, parts, 3);
    writev(fd, parts, 0);
    preadv(fd, parts, 2, 65);
    pwritev2(fd, parts, 1, -1, RWF_DSYNC);
    int other = creat("other", 04755);
    off_t offset = 3;
    off64_t wide = 5;
    sendfile(other, fd, &offset, 7);
    sendfile64(other, fd, &wide, 7);
    copy_file_range(fd, &wide, other, NULL, 9, 0);
    fallocate(other, FALLOC_FL_KEEP_SIZE, 0, 4096);
    posix_fadvise(fd, 0, 10, POSIX_FADV_DONTNEED);
    unlink("other");
    fsync(other);
    close(other);
    aio_context_t context = 0;
    struct iocb request = {.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = fd,
                           .aio_buf = (long)"async", .aio_nbytes = 5, .aio_offset = 1};
    struct iocb *requests[] = {&request};
    syscall(SYS_io_setup, 1, &context);
    syscall(SYS_io_submit, context, 1L, requests);
    syscall(SYS_io_getevents, context, 1L, 1L, buffer, NULL);
}

static void names(int fd) {
    mkdir("folder", 01777);
    symlink("a<b>\n\"c\xc3\xa9", "link");
    readlink("link", buffer, 100);
    close(open("link", O_WRONLY | O_CREAT | O_SYNC, 0600));
    close(open(".", O_RDWR | O_TMPFILE | O_EXCL, 0));
    open("missing", O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct open_how how = {O_RDONLY, 0, RESOLVE_BENEATH};
    close(syscall(SYS_openat2, AT_FDCWD, "file", &how, sizeof how));
    renameat2(AT_FDCWD, "link", AT_FDCWD, "folder/link", RENAME_NOREPLACE);
    mkfifo("fifo", 0640);
    access("file", R_OK | W_OK);
    chown("file", -1, -1);
    umask(027);
    getcwd(buffer, 200);
    stat("/dev/null", (void *)buffer);
    lstat("folder/link", (void *)buffer);
    syscall(SYS_fstat, fd, buffer);
    statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, (void *)buffer);
    statfs("/proc", (void *)buffer);
    statfs64("/proc", (void *)buffer);
#ifdef __i386__
    syscall(SYS_stat64, "/dev/null", buffer);
    syscall(SYS_fstat64, fd, buffer);
#endif
    utimensat(AT_FDCWD, "file", (struct timespec[]){{1700000000, 5}, {0, UTIME_OMIT}}, 0);
    syscall(SYS_utimes, "file", (struct timeval[]){{951782400, 0}, {0, 12}});
    syscall(SYS_utime, "file", &(struct utimbuf){0, 86400});
    int folder = open(".", O_RDONLY);
    syscall(SYS_getdents64, folder, buffer, 4096);
    syscall(SYS_getdents64, folder, buffer, 4096);
    lseek(folder, 0, SEEK_SET);
    syscall(SYS_getdents, folder, buffer, 4096);
    setxattr("file", "user.a", "value", 6, XATTR_CREATE);
    getxattr("file", "user.a", buffer, 100);
    getxattr("file", "user.a", NULL, 0);
    listxattr("file", buffer, 100);
    execve("missing", (char *[]){"one", "two", "three", NULL}, (char *[]){"A=1", NULL});
    execve("missing", (char *[]){NULL}, NULL);
    execve("missing", (char *[]){"a", "b", NULL}, (char *[]){NULL});
}

static void descriptors(int fd) {
    struct flock lock = {F_WRLCK, SEEK_SET, 1, 2};
    struct flock64 wide = {F_RDLCK, SEEK_END, -1, 0};
    fcntl(fd, F_SETLK, &lock);
    syscall(SYS_fcntl, fd, F_GETLK, &lock);
    fcntl64(fd, F_OFD_GETLK, &wide);
    fcntl(fd, F_GETFD);
    fcntl(fcntl(fd, F_DUPFD_CLOEXEC, 20), F_GETFD);
    fcntl(fd, F_SETFL, O_APPEND | O_NONBLOCK);
    fcntl(fd, F_GETFL);
    fcntl(fd, F_GETLEASE);
    flock(fd, LOCK_EX | LOCK_NB);
    dup3(fd, 21, O_CLOEXEC);
    int sealed = memfd_create("sealed", MFD_ALLOW_SEALING);
    fcntl(sealed, F_ADD_SEALS, F_SEAL_GROW);
    fcntl(sealed, F_GET_SEALS);
    inotify_add_watch(inotify_init1(IN_CLOEXEC), "file", IN_MODIFY | IN_CLOSE_WRITE);
    eventfd(1, EFD_NONBLOCK);
}

static void waiting(void) {
    int ends[2];
    pipe2(ends, O_CLOEXEC);
    struct pollfd polled[] = {{ends[0], POLLIN}, {-1}, {ends[1], POLLOUT | POLLPRI}};
    sigset_t mask = {{1 << (SIGINT - 1)}};
    poll(polled, 1, 0);
    write(ends[1], "x", 1);
    poll(polled, 3, -1);
    ppoll(polled, 1, &(struct timespec){5, 0}, &mask);
    fd_set in = {{1 << ends[0]}}, out = {{1 << ends[1]}};
    syscall(sizeof(long) == 8 ? 23 : 142, ends[1] + 1, &in, &out, NULL, &(struct timeval){1, 0});
    pselect(ends[1] + 1, &in, NULL, NULL, NULL, &mask);
    select(0, NULL, NULL, NULL, &(struct timeval){0, 1});
    int set = epoll_create1(EPOLL_CLOEXEC);
    epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN | EPOLLET, {.u64 = 7}});
    epoll_wait(set, (void *)buffer, 4, 0);
    epoll_pwait(set, (void *)buffer, 4, 0, &mask);
    ioctl(ends[0], FIONREAD, buffer);
    ioctl(ends[0], TCGETS, buffer);
    ioctl(ends[0], _IOWR(0xee, 0xee, int), 0L);
}

static void terminal(void) {
    int fd = posix_openpt(O_RDWR | O_NOCTTY);
    struct termios modes;
    unlockpt(fd);
    tcgetattr(fd, &modes);
    cfmakeraw(&modes);
    ioctl(fd, TCSETSW, &modes);
    ioctl(fd, TCSETS, &(struct termios){.c_oflag = XTABS | OPOST});
    ioctl(fd, TIOCSWINSZ, &(struct winsize){24, 80});
    ioctl(fd, TIOCGWINSZ, buffer);
    tcflush(fd, TCIFLUSH);
}

static void memory(int fd) {
    char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pages[0] = 1;
    mincore(pages, 8192, buffer);
    madvise(pages, 4096, MADV_DONTNEED);
    munmap(mremap(pages, 8192, 16384, MREMAP_MAYMOVE), 16384);
    msync(mmap(NULL, 10, PROT_READ, MAP_SHARED, fd, 4096), 10, MS_SYNC);
#ifdef __i386__
    syscall(SYS_mmap, (long[]){0, 4096, PROT_READ, MAP_PRIVATE, fd, 4096});
#endif
}

int main(void) {
    int fd = open("file", O_RDWR | O_CREAT | O_TRUNC | O_LARGEFILE, 0644);
    data(fd);
    names(fd);
    descriptors(fd);
    waiting();
    terminal();
    memory(fd);
    return 0;
}
