/* Calls on this process and its children: signals, clocks, limits and identity. */
#define _GNU_SOURCE
#include <linux/capability.h>
#include <linux/futex.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long buffer[512];

static void handle(int number) {}

static void signals(void) {
    sigset_t all, some = {{1 << (SIGUSR2 - 1) | 1 << (SIGCHLD - 1)}};
    struct sigaction action = {.sa_handler = handle, .sa_flags = SA_RESTART | SA_SIGINFO}, old;
    sigfillset(&all);
    sigaddset(&some, 40);
    sigprocmask(SIG_SETMASK, &all, NULL);
    sigprocmask(SIG_SETMASK, &some, &all);
    sigaction(SIGUSR1, &action, &old);
    sigaction(SIGUSR1, NULL, &old);
    signal(SIGALRM, handle);
    signal(SIGPIPE, SIG_IGN);
    raise(SIGUSR1);
    sigqueue(getpid(), SIGUSR2, (union sigval){.sival_ptr = (void *)5});
    sigpending(&all);
    sigtimedwait(&some, (void *)buffer, &(struct timespec){1, 0});
    sigaltstack(&(stack_t){buffer, 0, 65536}, (void *)buffer);
    sigaltstack(&(stack_t){NULL, SS_DISABLE, 0}, NULL);
    /* The timer repeats, so a signal that comes before the sleep does not leave it asleep. */
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500000}, {0, 500000}}, NULL);
    nanosleep(&(struct timespec){60, 0}, (void *)buffer);
    pause();
    setitimer(ITIMER_REAL, &(struct itimerval){0}, (void *)buffer);
}

static void children(void) {
    int status, id;
    if (fork() == 0)
        _exit(3);
    wait(&status);
    if (vfork() == 0)
        _exit(0);
    waitid(P_ALL, 0, (void *)buffer, WEXITED);
    struct clone_args arguments = {.flags = CLONE_PARENT_SETTID, .parent_tid = (unsigned long)&id,
                                   .exit_signal = SIGCHLD};
    int child = syscall(SYS_clone3, &arguments, sizeof arguments);
    if (child == 0)
        for (;;)
            pause();
    if (child < 0)
        return;
    waitpid(child, &status, WNOHANG);
    kill(child, SIGSTOP);
    waitpid(child, &status, WUNTRACED);
    kill(child, SIGKILL);
    wait4(child, &status, __WALL, (void *)buffer);
}

static void clocks(void) {
    int timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    struct itimerspec later = {{1, 2}, {300, 4}};
    timerfd_settime(timer, 0, &later, (void *)buffer);
    syscall(SYS_timer_create, CLOCK_REALTIME, &(struct sigevent){.sigev_signo = SIGUSR1}, &timer);
    syscall(SYS_clock_gettime, CLOCK_BOOTTIME, buffer);
    syscall(SYS_gettimeofday, buffer, buffer + 4);
    syscall(SYS_time, buffer);
    syscall(SYS_times, buffer);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){1, 2}, NULL);
    int word = 0;
    syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &(struct timespec){0, 10});
    syscall(SYS_futex, &word, FUTEX_WAIT_BITSET_PRIVATE | FUTEX_CLOCK_REALTIME, 1, NULL, NULL, -1);
    syscall(SYS_futex, &word, FUTEX_WAKE_OP, 1, 2L, buffer, FUTEX_OP(FUTEX_OP_ADD, 1, 4, 1));
}

static void settings(void) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    syscall(SYS_capget, &header, buffer);
    getresuid((void *)buffer, (void *)(buffer + 1), (void *)(buffer + 2));
    getgroups(100, (void *)buffer);
    getrlimit(RLIMIT_STACK, (void *)buffer);
    syscall(SYS_getrlimit, RLIMIT_CPU, buffer);
    setrlimit64(RLIMIT_CORE, &(struct rlimit64){0, 0});
    getrusage(RUSAGE_CHILDREN, (void *)buffer);
    prctl(PR_SET_NAME, "a name that is too long");
    prctl(PR_GET_NAME, buffer);
    prctl(PR_SET_NAME, "processes");
    prctl(PR_GET_DUMPABLE);
    prctl(PR_GET_PDEATHSIG, buffer);
    prctl(PR_CAPBSET_READ, (long)CAP_SYS_ADMIN);
    sched_getaffinity(0, 128, (void *)buffer);
    sched_setaffinity(0, 128, (void *)buffer);
    sched_getscheduler(0);
    syscall(SYS_personality, 0xffffffff);
    syscall(SYS_ioprio_get, 1, 0);
    syscall(SYS_uname, buffer);
    syscall(SYS_sysinfo, buffer);
}

static void system_v(void) {
    int memory = shmget(IPC_PRIVATE, 4096, IPC_CREAT | 0600);
    shmdt(shmat(memory, NULL, SHM_RDONLY));
    shmctl(memory, IPC_RMID, NULL);
    int queue = msgget(IPC_PRIVATE, 0600);
    struct { long type; char text[5]; } message = {2, "hello"};
    msgsnd(queue, &message, 5, IPC_NOWAIT);
    msgrcv(queue, buffer, 5, -3, 0);
    msgctl(queue, IPC_RMID, NULL);
    semop(-1, &(struct sembuf){0, -1, SEM_UNDO}, 1);
}

int main(void) {
    signals();
    children();
    clocks();
    settings();
    system_v();
    return 0;
}
