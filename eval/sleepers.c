/* Leaves this many processes asleep until it is killed. Usage: sleepers COUNT */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#define STACK 4096

static int sleeper(void *unused)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return pause();
}

int main(int argc, char **argv)
{
    /* They share one address space, so that a small guest has room for them. */
    for (long count = argc == 2 ? atol(argv[1]) : 0; count > 0; count--) {
        char *stack = malloc(STACK);
        if (!stack || clone(sleeper, stack + STACK, CLONE_VM | SIGCHLD, NULL) < 0)
            return perror("sleepers"), 1;
    }
    puts("ready");
    fflush(stdout);
    return pause();
}
