/*
 * Puts random bytes in a file in one process after another, and then calls that tell when the
 * poller woke: the guest counts reads, so those that were slept through are known to be missed.
 *
 * Usage: waker write|mapping|nothing PROCESSES FROM TO PACE APART, all times in microseconds.
 * It begins at SIGUSR1, and never ends, since that would make the lab's agent write.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
/* Microseconds. A program runs for a while before it changes its first file. */
#define WORKING 25000

static long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static void probe(int zeros, long from, long to, long pace)
{
    char byte;
    for (long began = now(), at = from; at < to; at += pace) {
        while (now() < began + at) {
        }
        if (read(zeros, &byte, 1) != 1)
            exit(1);
    }
}

int main(int argc, char **argv)
{
    if (argc != 7)
        return 2;
    long processes = atol(argv[2]), apart = atol(argv[6]);
    int zeros = open("/dev/zero", O_RDONLY), number;
    sigset_t go;
    sigemptyset(&go);
    sigaddset(&go, SIGUSR1);
    sigprocmask(SIG_BLOCK, &go, NULL);

    static char page[PAGE], noise[PAGE];
    char *mappings[processes];
    int files[processes];
    for (size_t at = 0; at < PAGE; at++)
        noise[at] = rand();
    for (long index = 0; index < processes; index++) {
        char name[32];
        snprintf(name, sizeof name, "waker%ld", index);
        int file = files[index] = open(name, O_RDWR | O_CREAT | O_TRUNC, 0600);
        if (write(file, page, PAGE) != PAGE)
            return 1;
        mappings[index] = mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, file, 0);
        if (mappings[index] == MAP_FAILED)
            return 1;
    }
    sync();
    puts("ready");
    fflush(stdout);
    sigwait(&go, &number);

    for (long index = 0; index < processes; index++) {
        if (!fork()) {
            /* At any phase of the poller's naps, and after a pause for the agent's own calls. */
            srand(getpid());
            usleep((index + 4) * apart - WORKING);
            for (long until = now() + WORKING + rand() % 4000; now() < until;) {
            }
            if (!strcmp(argv[1], "mapping"))
                memcpy(mappings[index], noise, PAGE);
            if (!strcmp(argv[1], "write") && pwrite(files[index], noise, PAGE, 0) != PAGE)
                return 1;
            probe(zeros, atol(argv[3]), atol(argv[4]), atol(argv[5]));
            break;
        }
    }
    pause();
}
