/* Asks for every call that strace 6.1 knows. A seccomp filter refuses them all, so none runs. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    struct sock_filter only_exit[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | 1),
    };
    struct sock_fprog filter = {4, only_exit};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) || prctl(PR_SET_SECCOMP, 2L, &filter))
        return 1;
    for (long number = 0; number <= 450; number++) {
        /* x86-64's uretprobe and uprobe pass every filter. */
        if (number == SYS_exit_group || (sizeof(long) == 8 && (number == 335 || number == 336)))
            continue;
        syscall(number, 1L, 2L, 3L, 4L, 5L, 6L);
        syscall(number, 0L, 0L, 0L, 0L, 0L, 0L);
    }
    _exit(0);
}
