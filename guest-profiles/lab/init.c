// PID 1 of a lab guest: loads drivers, mounts the disks, then keeps the agent running, or
// hands over to the program that the initramfs holds in its place.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent.h"

// The kernel panics when PID 1 exits, and the host shows the console.
static void must(int result, const char *what) {
    if (result >= 0)
        return;
    fprintf(stderr, "lab: %s: %s\n", what, strerror(errno));
    exit(1);
}

static void attach(const char *source, const char *target, const char *type, const char *options) {
    mkdir(target, 0755);
    must(mount(source, target, type, 0, options), target);
}

// Drivers create their nodes some time after they load.
static const char *await_node(const char *pattern) {
    glob_t found;
    for (int tries = 0; glob(pattern, 0, NULL, &found) != 0; tries++) {
        errno = ENOENT;
        must(tries < 6000 ? 0 : -1, pattern);
        usleep(10000);
    }
    return found.gl_pathv[0];
}

// The host numbers the files so that each module follows its dependencies.
static void load_modules(void) {
    glob_t found;
    if (glob("/modules/*", 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        int module = open(found.gl_pathv[i], O_RDONLY);
        must(syscall(SYS_finit_module, module, "", 0), found.gl_pathv[i]);
        close(module);
    }
}

static void enter_root(void) {
    attach("devtmpfs", "/dev", "devtmpfs", NULL);
    attach(await_node("/dev/vda"), "/root", "ext4", "noinit_itable");
    must(mount("/dev", "/root/dev", NULL, MS_MOVE, NULL), "move /dev");
    must(chdir("/root"), "chdir");
    must(mount(".", "/", NULL, MS_MOVE, NULL), "move /");
    must(chroot("."), "chroot");
    attach(await_node("/dev/vdb"), "/home", "ext4", "noinit_itable");
    attach("proc", "/proc", "proc", NULL);
    attach("sysfs", "/sys", "sysfs", NULL);
    attach("tmpfs", "/dev/shm", "tmpfs", "mode=1777");
    attach("devpts", "/dev/pts", "devpts", "gid=5,mode=620");
    must(symlink("/proc/self/fd", "/dev/fd"), "/dev/fd");
    must(symlink("fd/0", "/dev/stdin"), "/dev/stdin");
    must(symlink("fd/1", "/dev/stdout"), "/dev/stdout");
    must(symlink("fd/2", "/dev/stderr"), "/dev/stderr");
}

static void raise_loopback(void) {
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    int control = socket(AF_INET, SOCK_DGRAM, 0);
    must(ioctl(control, SIOCSIFFLAGS, &request), "loopback");
    close(control);
}

int main(void) {
    int successor = open("/successor", O_RDONLY | O_CLOEXEC);
    load_modules();
    enter_root();
    raise_loopback();
    must(sethostname("lab", 3), "hostname");
    if (successor >= 0)
        must(fexecve(successor, (char *[]){"/sbin/init", NULL}, environ), "successor");
    const char *port = await_node("/dev/vport*");
    for (;;) {
        pid_t agent = fork();
        if (agent == 0) {
            prctl(PR_SET_NAME, "lab-agent");
            setsid();
            int host = open(port, O_RDWR | O_CLOEXEC);
            must(host, port);
            serve(host);
        }
        while (wait(NULL) != agent) {
        }
        sleep(1);
    }
}
