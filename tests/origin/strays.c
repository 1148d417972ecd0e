/* `strays WAY` sleeps a few times with poll(0, 0, 2), made in a way that should be flagged. */
#include "stray.h"

#include <fcntl.h>
#include <poll.h>

#define ROUNDS 40
#define NAP 0, 0, 2

/* On a page to themselves: a stub of the program's own, and
 * one that is only the operand of another instruction. */
extern char padding[], own_stub[], operand[], back_door[];
__asm__(".text; .balign 4096; padding: .fill 600, 1, 0x90\n"
#ifdef __x86_64__
        "own_stub: syscall; ret\n"
        ".byte 0xb8; operand: syscall; ret; nop; ret\n"
        /* Goes to the address in rbx, having pushed a return address that no call did. */
        "back_door: lea 1f(%rip), %rcx; push %rcx; jmp *%rbx; .fill 8, 1, 0x90; 1: ret\n"
#else
        "own_stub: int $0x80; ret\n"
        ".byte 0xb8; operand: int $0x80; ret; nop; ret\n"
#endif
        ".balign 4096");

/* Where libc's getppid loads its number. */
static unsigned char *number_of_getppid(void) {
    const unsigned char load[] = {0xb8, SYS_getppid, 0, 0, 0};
    unsigned char *found = memmem(getppid, 32, load, sizeof load);
    require(found != NULL, "getppid has an unknown shape");
    return found + 1;
}

static void *patched(void) {
    unsigned char *number = number_of_getppid();
    protect(number, PROT_READ | PROT_WRITE | PROT_EXEC);
    *number = SYS_poll;
    protect(number, PROT_READ | PROT_EXEC);
    return getppid;
}

#ifdef __x86_64__
/* Code that passes its arguments on to libc's poll, through rbx. */
static void *detour(const char *code, size_t length, const void *then) {
    unsigned char bytes[64] = {0x53, 0x48, 0xbb}; /* push rbx; mov rbx, poll */
    void *target = poll;
    memcpy(bytes + 3, &target, 8);
    memcpy(bytes + 11, "\x48\xb8", 2); /* mov rax, then */
    memcpy(bytes + 13, &then, 8);
    memcpy(bytes + 21, code, length);
    return place(bytes, sizeof bytes, -1);
}
#endif

/* The last bytes of the vDSO, written over. The kernel does not let it be split. */
static void *in_vdso(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512], *start = NULL, *end = NULL;
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "[vdso]")) sscanf(line, "%p-%p", &start, &end);
    require(!mprotect(start, end - start, PROT_READ | PROT_WRITE), "mprotect");
    memcpy(end - 8, CALL_AND_RETURN, 3);
    require(!mprotect(start, end - start, PROT_READ | PROT_EXEC), "mprotect");
    return end - 8;
}

/* A copy of 64 bytes of code, written over the padding before the program's own stub. */
static void *over_own_code(const void *code) {
    protect(own_stub, PROT_READ | PROT_WRITE);
    memcpy(padding, code, 64);
    protect(own_stub, PROT_READ | PROT_EXEC);
    return padding;
}

static void *code_for(const char *way) {
    if (!strcmp(way, "anonymous")) return place(CALL_AND_RETURN, 3, -1);
    if (!strcmp(way, "memfd")) return place(CALL_AND_RETURN, 3, memfd_create("stray", 0));
    if (!strcmp(way, "shm"))
        return place(CALL_AND_RETURN, 3, open("/dev/shm/stray", O_RDWR | O_CREAT, 0600));
    if (!strcmp(way, "vdso")) return in_vdso();
    if (!strcmp(way, "patched")) return patched();
    if (!strcmp(way, "jump")) return number_of_getppid() + 4;
    if (!strcmp(way, "operand")) return operand;
    if (!strcmp(way, "writable")) {
        protect(own_stub, PROT_READ | PROT_WRITE | PROT_EXEC);
        return own_stub;
    }
#ifdef __x86_64__
    /* call rbx; pop rbx; ret */
    if (!strcmp(way, "caller")) return detour("\xff\xd3\x5b\xc3", 4, NULL);
    if (!strcmp(way, "injected")) return over_own_code(detour("\xff\xd3\x5b\xc3", 4, NULL));
    /* push rax; call rax; pop rcx; pop rbx; ret */
    if (!strcmp(way, "forged")) return detour("\x50\xff\xd0\x59\x5b\xc3", 6, back_door);
#endif
    fprintf(stderr, "no way named %s\n", way);
    exit(2);
}

int main(int count, char **arguments) {
    void *code = code_for(count == 2 ? arguments[1] : "");
    for (int round = 0; round < ROUNDS; round++) require(!enter(code, SYS_poll, NAP), "poll");
    return 0;
}
