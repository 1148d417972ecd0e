// writers THREADS CALLS GAP: once a line arrives on standard input, each thread makes CALLS
// pwrites, and computes for GAP microseconds after each.
// Call i of every thread writes 16 bytes at offset i, so that a trace can be checked call by call.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static pthread_barrier_t gate;
static int file, calls, gap;

static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void *work(void *unused) {
    pthread_barrier_wait(&gate);
    for (int i = 0; i < calls; i++) {
        if (pwrite(file, "sixteen bytes...", 16, i) != 16)
            exit(1);
        for (long end = gap ? microseconds() + gap : 0; end && microseconds() < end;) {
        }
    }
    return unused;
}

int main(int argc, char **argv) {
    pthread_t threads[64];
    int count = argc == 4 ? atoi(argv[1]) : 0;
    if (count < 1 || count > 64)
        return 2;
    calls = atoi(argv[2]);
    gap = atoi(argv[3]);
    file = open("/tmp/written", O_WRONLY | O_CREAT, 0644);
    pthread_barrier_init(&gate, NULL, count);
    for (int i = 1; i < count; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    printf("%d\n", getpid());
    fflush(stdout);
    getchar();
    work(NULL);
    for (int i = 1; i < count; i++)
        pthread_join(threads[i], NULL);
}
