// Once a line arrives on standard input, single-steps itself, and fails if a trap goes astray.
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static volatile int traps;

static void count(int signal) {
    traps += signal == SIGTRAP;
}

int main(void) {
    signal(SIGTRAP, count);
    printf("%d\n", getpid());
    fflush(stdout);
    getchar();
    // The flag takes effect after the instruction that follows popf: 10 nops and 3 more.
    __asm__ volatile("pushf; orl $0x100, (%%rsp); popf; .rept 10; nop; .endr;"
                     "pushf; andl $~0x100, (%%rsp); popf" ::: "memory", "cc");
    return traps == 13 ? 0 : 1;
}
