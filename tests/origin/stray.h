/* Ways to make a call that ordinary programs never use, for x86-64 and i386. */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef __x86_64__
#define CALL_AND_RETURN "\x0f\x05\xc3"
#else
#define CALL_AND_RETURN "\xcd\x80\xc3"
#endif

static inline void require(int holds, const char *what) {
    if (holds) return;
    perror(what);
    exit(1);
}

static inline void protect(void *code, int rights) {
    require(!mprotect((void *)((uintptr_t)code & -4096), 4096, rights), "mprotect");
}

/* A copy of `code` in new memory: anonymous, or that of the file `fd`. */
static inline void *place(const void *code, size_t length, int fd) {
    require(fd < 0 || !ftruncate(fd, 4096), "ftruncate");
    void *page = mmap(0, 4096, PROT_READ | PROT_WRITE,
                      fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    require(page != MAP_FAILED, "mmap");
    memcpy(page, code, length);
    protect(page, PROT_READ | PROT_EXEC);
    return page;
}

/* Calls `code` with the registers set for system call `number`. */
static inline long enter(const void *code, long number, long a, long b, long c) {
#ifdef __x86_64__
    __asm__ volatile("sub $128, %%rsp; call *%1; add $128, %%rsp"
                     : "+a"(number), "+b"(code), "+D"(a), "+S"(b), "+d"(c)
                     : : "rcx", "r8", "r9", "r10", "r11", "memory");
#else
    __asm__ volatile("call *%1" : "+a"(number) : "S"(code), "b"(a), "c"(b), "d"(c) : "memory");
#endif
    return number;
}
