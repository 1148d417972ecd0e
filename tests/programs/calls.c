/* Makes calls whose number and arguments a test knows. Usage: calls MODE [COUNT [THREADS]] */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static long count = 1;

/* The offset tells each call from every other. */
static void *write_each(void *thread)
{
    char path[32];
    snprintf(path, sizeof path, "/tmp/calls-%ld", (long)thread);
    int fd = open(path, O_WRONLY | O_CREAT, 0600);
    for (long offset = 0; offset < count; offset++)
        if (pwrite(fd, "12345678", 8, offset) != 8)
            exit(1);
    return NULL;
}

static void *ask_each(void *thread)
{
    for (long index = 0; index < count; index++)
        syscall(SYS_getppid, index, thread);
    return NULL;
}

static void in_threads(void *(*work)(void *), long threads)
{
    pthread_t ids[64];
    for (long index = 0; index < threads; index++)
        pthread_create(&ids[index], NULL, work, (void *)index);
    for (long index = 0; index < threads; index++)
        pthread_join(ids[index], NULL);
}

static void ignore(int signal) { (void)signal; }

int main(int argc, char **argv)
{
    const char *mode = argv[1];
    count = argc > 2 ? atol(argv[2]) : 1;
    long threads = argc > 3 ? atol(argv[3]) : 0;
    if (!strcmp(mode, "pwrite") || !strcmp(mode, "getppid")) {
        void *(*work)(void *) = mode[0] == 'p' ? write_each : ask_each;
        threads ? in_threads(work, threads) : (void)work(NULL);
    } else if (!strcmp(mode, "six")) {
        for (long index = 0; index < count; index++) {
            syscall(SYS_splice, -1L, 0x22L, 0x33L, 0x44L, 0x55L, 0x66L);
            syscall(SYS_getppid, 1L, 2L, 3L, 4L, 5L, 6L);
        }
    } else if (!strcmp(mode, "int80")) {
        /* 20 is getpid in the i386 table, and writev in the other. */
        for (long index = 0, result; index < count; index++)
            __asm__ volatile("int $0x80" : "=a"(result) : "a"(20), "b"(7) : "memory");
    } else if (!strcmp(mode, "enosys")) {
        for (long index = 0; index < count; index++) {
            syscall(SYS_afs_syscall, index);
            syscall(1000, index);
        }
    } else if (!strcmp(mode, "unreadable")) {
        /* /dev/null never looks at the buffer, so its page is never brought in. */
        char *untouched = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int fd = open("/dev/null", O_WRONLY), tries = 0; tries < 5; tries++)
            if (write(fd, untouched, 8) != 8 || usleep(5000))
                return 1;
        ask_each(NULL);
    } else if (!strcmp(mode, "sleep")) {
        for (long index = 0; index < count; index++)
            usleep(2000);
    } else if (!strcmp(mode, "signal")) {
        signal(SIGUSR1, ignore);
        for (long index = 0; index < count; index++)
            raise(SIGUSR1);
    } else if (!strcmp(mode, "fork")) {
        for (long index = 0; index < count; index++) {
            if (!fork())
                _exit(syscall(SYS_getppid, index) > 0 ? 7 : 0);
            wait(NULL);
        }
    } else {
        return 2;
    }
    return 0;
}
