// Runs the host's commands. It sleeps in poll() and moves bytes only between pipes and a virtio
// port, so it adds no file operation to what is being watched. _lab/agent.py is the other end.
#define _GNU_SOURCE
#include "agent.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RUN, RUN_ON_TERMINAL, INPUT, SIGNAL, RESIZE, HELLO, STARTED, OUTPUT, ERRORS, TAKEN, EXITED };
enum { MAGIC = 0xa71b, MAX_JOBS = 128, MAX_PAYLOAD = 120 * 1024 };

struct header {
    uint16_t magic, kind;
    uint32_t job, size;
};

// A slot outlives its command while a daemon holds the pipes, which would otherwise get SIGPIPE.
static struct job {
    uint32_t id;
    pid_t pid;
    int fd[3];
    size_t taken, size;
    char input[MAX_PAYLOAD];
} jobs[MAX_JOBS];

static int host, slots;

// The driver sends up to 32 KiB as one buffer, so a reset never cuts a frame in two.
static struct {
    struct header header;
    char payload[32 * 1024 - sizeof(struct header)];
} frame;

static void send_frame(int kind, uint32_t job, size_t size) {
    frame.header = (struct header){MAGIC, kind, job, size};
    while (write(host, &frame, sizeof frame.header + size) < 0)
        usleep(10000);
}

static void send_number(int kind, uint32_t job, int32_t number) {
    memcpy(frame.payload, &number, sizeof number);
    send_frame(kind, job, sizeof number);
}

static void receive(void *into, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = read(host, (char *)into + done, size - done);
        if (count > 0)
            done += count;
        else
            usleep(10000);
    }
}

static void shut(struct job *job, int stream) {
    close(job->fd[stream]);
    job->fd[stream] = -1;
}

static _Noreturn void become(const char *command) {
    static char *environment[] = {
        "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME=/home/user", "USER=root", "SHELL=/bin/bash", "LANG=C.UTF-8", "TERM=xterm", NULL};
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_DFL);
    if (chdir("/home/user") < 0)
        perror("/home/user");
    // Unlike Debian's dash, bash becomes a lone command, so the job's pid is the program's.
    execle("/bin/bash", "bash", "-c", command, NULL, environment);
    perror("/bin/bash");
    _exit(127);
}

static pid_t fork_on_pipes(int fd[3]) {
    int theirs[3];
    for (int stream = 0; stream < 3; stream++) {
        int ends[2] = {-1, -1};
        if (pipe2(ends, O_CLOEXEC) < 0)
            perror("lab: pipe");
        fd[stream] = ends[stream == 0];
        theirs[stream] = ends[stream != 0];
    }
    pid_t pid = fork();
    if (pid == 0)
        setsid();
    for (int stream = 0; stream < 3; stream++)
        pid == 0 ? dup2(theirs[stream], stream) : close(theirs[stream]);
    return pid;
}

static pid_t fork_on_terminal(int fd[3]) {
    fd[0] = fd[2] = -1;
    pid_t pid = forkpty(&fd[0], NULL, NULL, NULL);
    fd[1] = dup(fd[0]);
    return pid;
}

static int is_free(const struct job *job) {
    return !job->pid && job->fd[1] < 0 && job->fd[2] < 0;
}

static void run(uint32_t id, const char *command, int on_terminal) {
    struct job *job = jobs;
    while (job < jobs + slots && !is_free(job))
        job++;
    if (job == jobs + MAX_JOBS)
        return send_number(STARTED, id, -EMFILE);
    if (job == jobs + slots)
        slots++;
    job->id = id;
    job->taken = job->size = 0;
    job->pid = on_terminal ? fork_on_terminal(job->fd) : fork_on_pipes(job->fd);
    if (job->pid == 0)
        become(command);
    send_number(STARTED, id, job->pid < 0 ? -errno : job->pid);
    for (int stream = 0; stream < 3; stream++) {
        fcntl(job->fd[stream], F_SETFL, O_NONBLOCK);
        fcntl(job->fd[stream], F_SETFD, FD_CLOEXEC);
        if (job->pid < 0)
            shut(job, stream);
    }
    if (job->pid < 0)
        job->pid = 0;
}

static void obey(void) {
    static _Alignas(int) char payload[MAX_PAYLOAD + 1];
    struct header header;
    receive(&header, sizeof header);
    // After a reset or a restored snapshot, the stream may begin inside a frame.
    while (header.magic != MAGIC || header.kind > RESIZE || header.size > MAX_PAYLOAD) {
        memmove(&header, (char *)&header + 1, sizeof header - 1);
        receive((char *)&header + sizeof header - 1, 1);
    }
    receive(payload, header.size);
    payload[header.size] = 0;
    if (header.kind == RUN || header.kind == RUN_ON_TERMINAL)
        return run(header.job, payload, header.kind == RUN_ON_TERMINAL);
    for (struct job *job = jobs; job < jobs + slots; job++) {
        if (job->id != header.job || !job->pid)
            continue;
        if (header.kind == SIGNAL) {
            // A command that has only just been forked has no process group yet.
            if (kill(-job->pid, payload[0]) < 0)
                kill(job->pid, payload[0]);
        } else if (header.kind == RESIZE) {
            ioctl(job->fd[1], TIOCSWINSZ, payload);
        } else if (header.size == 0) {
            shut(job, 0);
        } else {
            memcpy(job->input, payload, header.size);
            job->taken = 0;
            job->size = header.size;
        }
    }
}

// The host sends a job's next input only after TAKEN, so a slow reader holds up nobody else.
static void feed(struct job *job) {
    ssize_t count = write(job->fd[0], job->input + job->taken, job->size - job->taken);
    if (count < 0 && errno != EAGAIN)
        shut(job, 0);
    else if (count > 0 && (job->taken += count) == job->size)
        send_frame(TAKEN, job->id, 0);
}

static ssize_t forward(struct job *job, int stream) {
    ssize_t count = read(job->fd[stream], frame.payload, sizeof frame.payload);
    if (count > 0)
        send_frame(stream == 1 ? OUTPUT : ERRORS, job->id, count);
    else if (count == 0 || errno != EAGAIN)
        shut(job, stream);
    return count;
}

// Bounded by the largest pipe, since a child left behind may never stop writing.
static void drain(struct job *job, int stream) {
    for (ssize_t left = 1 << 20, count; left > 0 && (count = forward(job, stream)) > 0;)
        left -= count;
}

static void reap(int children) {
    struct signalfd_siginfo signal;
    if (read(children, &signal, sizeof signal) < 0)
        return;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (struct job *job = jobs; job < jobs + slots; job++) {
            if (job->pid != pid)
                continue;
            job->pid = 0;
            shut(job, 0);
            drain(job, 1);
            drain(job, 2);
            send_number(EXITED, job->id,
                        WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
        }
    }
}

_Noreturn void serve(int port) {
    host = port;
    // A kill that was sent to a paused guest must run before the job does. Jobs do not inherit this.
    sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){1});
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child, NULL);
    signal(SIGPIPE, SIG_IGN);
    int children = signalfd(-1, &child, SFD_CLOEXEC);
    send_frame(HELLO, 0, 0);
    for (;;) {
        struct pollfd ready[2 + 3 * MAX_JOBS], *next = ready;
        *next++ = (struct pollfd){.fd = host, .events = POLLIN};
        *next++ = (struct pollfd){.fd = children, .events = POLLIN};
        for (struct job *job = jobs; job < jobs + slots; job++) {
            *next++ = (struct pollfd){.fd = job->taken < job->size ? job->fd[0] : -1,
                                      .events = POLLOUT};
            *next++ = (struct pollfd){.fd = job->fd[1], .events = POLLIN};
            *next++ = (struct pollfd){.fd = job->fd[2], .events = POLLIN};
        }
        if (poll(ready, next - ready, -1) < 0)
            continue;
        for (int i = 0; i < 3 * slots; i++) {
            if (ready[2 + i].revents)
                i % 3 == 0 ? feed(&jobs[i / 3]) : (void)forward(&jobs[i / 3], i % 3);
        }
        if (ready[1].revents)
            reap(children);
        if (ready[0].revents)
            obey();
    }
}
