/* Every plain call that amounts to a file operation, and their likes that do not. */
#include "expect.h"

#include <linux/fs.h>
#include <linux/openat2.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

void transfers(void) {
    char buffer[PAGE];
    struct iovec out[] = {{noise, 100}, {NULL, 0}, {noise + 100, 156}};
    struct iovec in[] = {{buffer, 56}, {buffer + 1000, 200}};
    int fd = STEP(open("a", NEW, 0600), "create ./a");
    STEP(write(fd, text, 1000), "write ./a 1000@0 ~1");
    STEP(writev(fd, out, 3), "write ./a 256@1000 ~8");
    STEP(pwrite(fd, noise, 512, 2000), "write ./a 512@2000 ~8");
    STEP(pwritev(fd, out, 3, 3000), "write ./a 256@3000 ~8");
    STEP(pwritev2(fd, out, 3, -1, 0), "write ./a 256@1256 ~8");
    STEP(pwritev2(fd, out, 3, 0, RWF_APPEND), "write ./a 256@3256 ~8");
    QUIET(lseek(fd, 0, SEEK_SET));
    STEP(read(fd, buffer, 100), "read ./a 100@0 ~1");
    STEP(readv(fd, in, 2), "read ./a 256@100 ~1");
    STEP(pread(fd, buffer, PAGE, 3256), "read ./a 256@3256 ~8");
    STEP(preadv(fd, in, 2, 1000), "read ./a 256@1000 ~8");
    STEP(preadv2(fd, in, 2, -1, 0), "read ./a 256@356 ~1");
    QUIET(pread(fd, buffer, 1, 9000));

    int log = QUIET(open("a", O_WRONLY | O_CREAT | O_APPEND, 0600));
    STEP(write(log, text, 8), "write ./a 8@3512 ~1");
    STEP(pwrite(log, text, 8, 0), "write ./a 8@3520 ~1");
    FAILS(read(log, buffer, 1));
    STEP(pwrite(fd, text, 2, 5000000000), "write ./a 2@5000000000 ~1");
    STEP(unlink("a"), "delete ./a");
    STEP(pwrite(fd, text, 2, 0), "write ./a 2@0 ~1");

    int pair[2];
    QUIET(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    QUIET(write(pair[0], noise, 9));
    QUIET(read(pair[1], buffer, 9));
    QUIET(write(open("/dev/null", O_WRONLY | O_CREAT | O_TRUNC, 0600), noise, 9));
    QUIET(read(open("/proc/version", O_RDONLY), buffer, 9));
    QUIET(write(memfd_create("memory", 0), noise, 9));
}

void copies(void) {
    int from = STEP(open("a", NEW, 0600), "create ./a");
    int to = STEP(open("b", NEW, 0600), "create ./b");
    STEP(pwrite(from, noise, PAGE, 0), "write ./a 4096@0 ~8");
    off_t source = 1000, target = 2000;
    STEP(sendfile(to, from, NULL, 100), "read ./a 100@0\nwrite ./b 100@0");
    STEP(sendfile(to, from, &source, 50), "read ./a 50@1000\nwrite ./b 50@100");
    STEP(copy_file_range(from, &source, to, &target, 10, 0), "read ./a 10@1050\nwrite ./b 10@2000");
    int ends[2];
    QUIET(pipe(ends));
    STEP(splice(from, NULL, ends[1], NULL, 30, 0), "read ./a 30@100");
    STEP(splice(ends[0], NULL, to, &target, 999, 0), "write ./b 30@2010");
    STEP(copy_file_range(from, NULL, to, NULL, 1 << 30, 0), "read ./a 3966@130\nwrite ./b 3966@150");
    QUIET(copy_file_range(from, NULL, to, NULL, 1 << 30, 0));

    STEP(fallocate(to, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 10, 20), "write ./b 20@10");
    STEP(fallocate(to, FALLOC_FL_ZERO_RANGE, 30, 40), "write ./b 40@30");
    QUIET(fallocate(to, 0, 0, 9000));
    QUIET(ftruncate(to, 10000));
    STEP(ftruncate(to, 70), "write ./b 0@70");
    STEP(truncate("b", 60), "write ./b 0@60");
    STEP(open("b", O_WRONLY | O_CREAT | O_TRUNC, 0600), "write ./b 0@0");
}

/* Needs a file system that shares blocks. */
void reflinks(void) {
    int from = STEP(open("a", NEW, 0600), "create ./a");
    int to = STEP(open("b", NEW, 0600), "create ./b");
    STEP(write(from, noise, PAGE), "write ./a 4096@0 ~8");
    STEP(write(from, noise, PAGE), "write ./a 4096@4096 ~8");
    STEP(ioctl(to, FICLONE, from), "read ./a 8192@0\nwrite ./b 8192@0");
    struct file_clone_range range = {from, PAGE, PAGE, 2 * PAGE};
    STEP(ioctl(to, FICLONERANGE, &range), "read ./a 4096@4096\nwrite ./b 4096@8192");
}

void names(void) {
    char buffer[PAGE];
    QUIET(mkdir("d", 0700));
    int folder = QUIET(open("d", O_RDONLY | O_DIRECTORY));
    struct open_how how = {.flags = NEW, .mode = 0600};
    STEP(syscall(SYS_creat, "a", 0600), "create ./a");
    STEP(syscall(SYS_open, "b", O_WRONLY | O_CREAT, 0600), "create ./b");
    STEP(openat(folder, "c", O_WRONLY | O_CREAT | O_TRUNC, 0600), "create ./d/c");
    STEP(syscall(SYS_openat2, folder, "e", &how, sizeof how), "create ./d/e");
    STEP(syscall(SYS_mknod, "f", S_IFREG | 0600, 0), "create ./f");
    STEP(mknodat(folder, "g", 0600, 0), "create ./d/g");
    QUIET(mknod("fifo", S_IFIFO | 0600, 0));
    int unnamed = QUIET(open(".", O_TMPFILE | O_RDWR, 0600));
    STEP(linkat(unnamed, "", folder, "h", AT_EMPTY_PATH), "create ./d/h");
    STEP(link("a", "i"), "create ./i");

    STEP(rename("a", "d//./../j"), "rename ./a ./j");
    STEP(renameat(folder, "c", AT_FDCWD, "k"), "rename ./d/c ./k");
    STEP(renameat2(folder, "e", folder, "../b", RENAME_EXCHANGE), "rename ./d/e ./b\nrename ./b ./d/e");
    FAILS(renameat2(folder, "e", folder, "g", RENAME_NOREPLACE));
    STEP(syscall(SYS_getdents64, folder, buffer, sizeof buffer), "listing ./d");
    QUIET(syscall(SYS_getdents64, folder, buffer, sizeof buffer));
    STEP(syscall(SYS_getdents, open(".", O_RDONLY), buffer, sizeof buffer), "listing ./");

    STEP(unlinkat(folder, "g", 0), "delete ./d/g");
    QUIET(fchdir(folder));
    STEP(unlink("../f"), "delete ./f");
    FAILS(unlink("absent"));
    QUIET(mkdir("empty", 0700));
    QUIET(unlinkat(AT_FDCWD, "empty", AT_REMOVEDIR));
}

static char *map(int protection, int flags, int fd, off_t offset, const char *operations) {
    return (char *)STEP(mmap(NULL, PAGE, protection, flags, fd, offset), operations);
}

void mappings(void) {
    const int both = PROT_READ | PROT_WRITE;
    int fd = STEP(open("a", NEW, 0600), "create ./a");
    QUIET(ftruncate(fd, PAGE + 512));
    char *page = map(both, MAP_SHARED, fd, 0, "read ./a 4096@0\nwrite ./a 4096@0");
    memcpy(page, text, PAGE);
    STEP(msync(page, PAGE, MS_SYNC), "write ./a 4096@0 ~1");
    memcpy(page, noise, PAGE);
    STEP(munmap(page, PAGE), "write ./a 4096@0 ~8");

    page = map(PROT_READ, MAP_SHARED, fd, PAGE, "read ./a 512@4096");
    STEP(mprotect(page, PAGE, both), "write ./a 512@4096");
    memcpy(page, noise, 512);
    STEP(msync(page, PAGE, MS_SYNC), "write ./a 512@4096 ~8");
    QUIET(munmap(page, PAGE));

    page = map(both, MAP_PRIVATE, fd, 0, "read ./a 4096@0");
    memcpy(page, text, PAGE);
    QUIET(munmap(page, PAGE));
    page = map(both, MAP_SHARED | MAP_ANONYMOUS, -1, 0, "");
    memcpy(page, noise, PAGE);
    QUIET(munmap(page, PAGE));
}

void unreadable(void) {
    int fd = STEP(open("a", NEW, 0600), "create ./a");
    char *untouched = map(PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0, "");
    STEP(write(fd, untouched, PAGE), "write ./a 4096@0");
    /* The kernel has now mapped the page, and zeros that were really read do have no entropy. */
    STEP(write(fd, untouched, PAGE), "write ./a 4096@4096 ~0");

    STEP(pwrite(fd, noise, PAGE, 0), "write ./a 4096@0 ~8");
    char *page = map(PROT_READ, MAP_SHARED, fd, 0, "read ./a 4096@0");
    QUIET(*(volatile char *)page);
    STEP(write(fd, page, PAGE), "write ./a 4096@8192 ~8");
    QUIET(madvise(page, PAGE, MADV_DONTNEED));
    STEP(write(fd, page, PAGE), "write ./a 4096@12288");

    /* A name, unlike data, is needed whatever page it lies on. */
    STEP(pwrite(fd, "a", 2, 0), "write ./a 2@0 ~1");
    QUIET(madvise(page, PAGE, MADV_DONTNEED));
    STEP(unlink(page), "delete ./a");
}
