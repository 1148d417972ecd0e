/*
 * The experiments' smallest loads. Usage: load MODE COUNT [FIRST [PAUSE]], or load serve
 *
 * `serve` takes orders from standard input, one a line: the same words, or `run PROGRAM ARGS`.
 * It answers each with a line, so that the host can time a load with no shell in the way.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "operations.h"

#define MAX_WORDS 15

static int open_scratch(void) { return open("/home/user/load", O_RDWR | O_CREAT, 0600); }

/* Microseconds between two calls, on average. */
static long pause_us;

static long now_us(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

/* It varies, so that calls keep no step with a poller. */
static inline void dawdle(void)
{
    if (pause_us)
        for (long until = now_us() + pause_us / 2 + rand() % pause_us; now_us() < until;) {
        }
}

/* Each call carries its number, so that a tracer's losses and repeats can be told. */
static int getppids(long first, long end)
{
    for (long index = first; index < end; index++, dawdle())
        syscall(SYS_getppid, index);
    return 0;
}

static int pwrites(long first, long end)
{
    int fd = open_scratch();
    for (long index = first; index < end; index++)
        if (pwrite(fd, "12345678", 8, index) != 8)
            return 1;
    return close(fd);
}

/* The size sets how long each call lasts. */
static int preads(long first, long end, size_t size)
{
    static char buffer[1 << 20];
    int fd = open("/dev/zero", O_RDONLY);
    for (long index = first; index < end; index++, dawdle())
        if (size > sizeof buffer || pread(fd, buffer, size, index) != (ssize_t)size)
            return 1;
    return close(fd);
}

static int processes(long count)
{
    for (long index = 0; index < count; index++) {
        if (!vfork())
            _exit(write(open_scratch(), "12345678", 8) != 8);
        int status;
        if (wait(&status) < 0 || status)
            return 1;
    }
    return 0;
}

/* Creates all the files, then writes each, then reads each, then deletes them all. */
static int files(long count)
{
    static const char text[] = "Hello World!";
    const ssize_t size = sizeof text - 1;
    const int flags[] = {O_WRONLY | O_CREAT, O_WRONLY, O_RDONLY};
    char name[32], buffer[64];
    for (int pass = 0; pass < 4; pass++) {
        for (long index = 0; index < count; index++) {
            sprintf(name, "%ld.txt", index);
            if (pass == 3) {
                if (unlink(name))
                    return 1;
                continue;
            }
            int fd = open(name, flags[pass], 0600);
            if (fd < 0 || (pass == 1 && write(fd, text, size) != size) ||
                (pass == 2 && read(fd, buffer, sizeof buffer) != size) || close(fd))
                return 1;
        }
    }
    return 0;
}

static int random_files(long count)
{
    static int data[32768 / sizeof(int)];
    char name[32];
    for (long index = 0; index < count; index++) {
        for (size_t at = 0; at < sizeof data / sizeof *data; at++)
            data[at] = mrand48();
        sprintf(name, "%03ld", index);
        int fd = creat(name, 0600);
        if (fd < 0 || write(fd, data, sizeof data) != sizeof data || close(fd))
            return 1;
    }
    return 0;
}

static int load(char **words)
{
    if (!words[0] || !words[1])
        return 2;
    const char *mode = words[0];
    long count = atol(words[1]), first = words[2] ? atol(words[2]) : 0;
    pause_us = words[2] && words[3] ? atol(words[3]) : 0;
    if (!strcmp(mode, "getppid"))
        return getppids(first, first + count);
    if (!strcmp(mode, "pwrite"))
        return pwrites(first, first + count);
    if (!strncmp(mode, "pread:", 6))
        return preads(first, first + count, atol(mode + 6));
    if (!strcmp(mode, "random-files"))
        return random_files(count);
    if (!strcmp(mode, "processes"))
        return processes(count);
    return strcmp(mode, "files") ? operations(mode, count) : files(count);
}

static int run(char **words, pid_t *child, struct rusage *usage)
{
    int status;
    if (!(*child = vfork())) {
        int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
        dup2(nothing, 0);
        dup2(nothing, 1);
        execvp(words[0], words);
        _exit(127);
    }
    if (*child < 0 || wait4(*child, &status, 0, usage) < 0)
        return 1;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static double seconds(struct timeval time) { return time.tv_sec + time.tv_usec / 1e6; }

static int serve(void)
{
    char line[1024];
    while (fgets(line, sizeof line, stdin)) {
        char *words[MAX_WORDS + 1] = {strtok(line, " \n")};
        for (int at = 1; at < MAX_WORDS && words[at - 1]; at++)
            words[at] = strtok(NULL, " \n");
        struct rusage usage = {0};
        pid_t pid = getpid();
        int is_program = words[0] && words[1] && !strcmp(words[0], "run");
        int status = is_program ? run(words + 1, &pid, &usage) : load(words);
        printf("answer %d %d %f %f %ld\n", status, pid, seconds(usage.ru_utime),
               seconds(usage.ru_stime), usage.ru_maxrss);
        fflush(stdout);
    }
    return 0;
}

int main(int argc, char **argv)
{
    return argc == 2 && !strcmp(argv[1], "serve") ? serve() : load(argv + 1);
}
