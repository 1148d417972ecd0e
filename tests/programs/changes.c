/* Changes files in ways that an adaptive poller must notice. Usage: changes MODE [PATH [random]] */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static _Alignas(4096) char page[4096];
static const char *mode, *path;

static int is(const char *name) { return !strcmp(mode, name); }

static void need(int worked)
{
    if (!worked) {
        perror(mode);
        exit(1);
    }
}

static void write_by_ring(int fd)
{
    struct io_uring_params at = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &at), both = PROT_READ | PROT_WRITE;
    char *queue = mmap(NULL, sizeof page, both, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(NULL, sizeof page, both, MAP_SHARED, ring, IORING_OFF_SQES);
    need(queue != MAP_FAILED && entry != MAP_FAILED);
    *entry = (struct io_uring_sqe){
        .opcode = IORING_OP_WRITE, .fd = fd, .addr = (size_t)page, .len = sizeof page};
    *(unsigned *)(queue + at.sq_off.tail) = 1;
    need(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 1);
}

/* One change to `path`, which has a page on the disk. */
static void change_once(void)
{
    int fd = open(path, O_RDWR), ends[2];
    need(fd >= 0);
    if (is("write")) {
        need(write(fd, page, sizeof page) == sizeof page);
    } else if (is("mmap")) {
        memcpy(mmap(NULL, sizeof page, PROT_WRITE, MAP_SHARED, fd, 0), page, sizeof page);
    } else if (is("splice")) {
        struct iovec data = {page, sizeof page};
        need(!pipe(ends) && vmsplice(ends[1], &data, 1, 0) > 0);
        need(splice(ends[0], NULL, fd, NULL, sizeof page, 0) > 0);
    } else if (is("aio")) {
        aio_context_t context = 0;
        struct iocb request = {.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = fd};
        struct iocb *requests = &request;
        request.aio_buf = (size_t)page, request.aio_nbytes = sizeof page;
        need(!syscall(SYS_io_setup, 1, &context));
        need(syscall(SYS_io_submit, context, 1, &requests) == 1);
    } else if (is("uring")) {
        write_by_ring(fd);
    } else {
        need(is("nothing"));
    }
}

static long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static void append(int count)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    while (count--)
        need(write(fd, page, sizeof page) == sizeof page);
    close(fd);
}

int main(int argc, char **argv)
{
    mode = argv[1], path = argc > 2 ? argv[2] : "";
    memset(page, 'a', sizeof page);
    if (is("steady")) {
        for (int round = 0; round < 20; round++)
            append(1000);
    } else if (is("noise")) {
        for (;; wait(NULL)) {
            if (!fork())
                append(200), _exit(0);
            append(200);
        }
    } else if (is("suspect")) {
        /* Locks a few files, too few for an alarm, and then only takes page faults. */
        for (int index = 2; index < argc; index++) {
            int fd = open(argv[index], O_RDWR);
            need(read(fd, page, sizeof page) > 0);
            for (size_t at = 0; at < sizeof page; at++)
                page[at] = random();
            need(pwrite(fd, page, sizeof page, 0) == sizeof page && !usleep(10000));
        }
        volatile char *memory = calloc(10000, sizeof page);
        for (size_t at = 0; at < 10000; at++)
            memory[at * sizeof page] = 1;
    } else {
        for (size_t at = 0; argc > 3 && at < sizeof page; at++)
            page[at] = random();
        /* Each file that may be damage is polled after for longer. */
        for (int index = 0; index < 3; index++) {
            char name[4096];
            snprintf(name, sizeof name, "%s%d", argv[2], index);
            path = name;
            usleep(20000);
            change_once();
        }
        for (long began = now(), count = 0; count < 3000; count++) {
            while (now() < began + 100 * count) {
            }
            syscall(SYS_getppid, count);
        }
    }
    return 0;
}
