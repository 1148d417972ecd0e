/* Everything unusual that an honest program does on its way to a call. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <ucontext.h>
#endif

/* These end in a jump, so libc's stub returns to whatever was put beneath them. */
static void handler(int signal) { getuid(); }
static void coroutine(void) { getgid(); }

static void *thread(void *unused) {
    usleep(1000);
    return NULL;
}

static void inline_call(void) {
    long number = SYS_geteuid;
#ifdef __x86_64__
    __asm__ volatile("syscall" : "+a"(number) : : "rcx", "r11", "memory");
#else
    __asm__ volatile("int $0x80" : "+a"(number) : : "memory");
#endif
}

/* A sleep that is stopped and continued goes on as restart_syscall, from the same stub. */
static void interrupt_a_sleep(void) {
    pid_t child = fork();
    if (!child) pause();
    kill(child, SIGKILL);
    wait(NULL);
    if (!(child = fork())) _exit(sleep(60));
    usleep(200000);
    kill(child, SIGSTOP);
    waitpid(child, NULL, WUNTRACED);
    kill(child, SIGCONT);
    usleep(100000);
    kill(child, SIGKILL);
    wait(NULL);
}

int main(void) {
    struct timespec time;
    pthread_t other;
    signal(SIGUSR1, handler);
    for (int round = 0; round < 10; round++) {
        syscall(SYS_getpgid, 0);
        syscall(SYS_sched_yield);
        /* The vDSO cannot read this clock, and makes the call itself. */
        clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
        inline_call();
        raise(SIGUSR1);
        usleep(1000);
    }
    pthread_create(&other, NULL, thread, NULL);
    pthread_join(other, NULL);
    if (!vfork()) _exit(0);
    wait(NULL);
    interrupt_a_sleep();
#ifdef __GLIBC__
    static char stack[1 << 16];
    ucontext_t home, away;
    getcontext(&away);
    away.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    away.uc_link = &home;
    makecontext(&away, coroutine, 0);
    swapcontext(&home, &away);
#endif
    return 0;
}
