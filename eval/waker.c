/*
 * Makes a first change to a file in one process after another, and then calls that tell when the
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

    int file = open("waker", O_RDWR | O_CREAT | O_TRUNC, 0600);
    static char page[PAGE];
    for (long index = 0; index < processes; index++)
        if (write(file, page, PAGE) != PAGE)
            return 1;
    /* Only a clean page is counted when it is dirtied. */
    char *mapping = mmap(NULL, processes * PAGE, PROT_WRITE, MAP_SHARED, file, 0);
    if (mapping == MAP_FAILED || fsync(file))
        return 1;
    puts("ready");
    fflush(stdout);
    sigwait(&go, &number);

    for (long index = 0; index < processes; index++) {
        if (!fork()) {
            /* At any phase of the poller's naps, and after a pause for the agent's own calls. */
            srand(getpid());
            usleep((index + 4) * apart + rand() % 4000);
            if (!strcmp(argv[1], "mapping"))
                mapping[index * PAGE] = 1;
            if (!strcmp(argv[1], "write") && pwrite(file, "1", 1, index * PAGE) != 1)
                return 1;
            probe(zeros, atol(argv[3]), atol(argv[4]), atol(argv[5]));
            break;
        }
    }
    pause();
}
