/* A harmless test fixture that goes through a dropper's motions in a lab guest: it looks for a
 * debugger, drops and runs a script that only prints, writes a cron entry, and tries to connect to
 * names and addresses that are reserved for examples. */
#include "../../classifier/corpus/fixtures/fixture.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/ptrace.h>
#include <sys/stat.h>

static void drop(const char *path, const char *text, mode_t mode) {
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, mode);
    if (fd < 0 || write(fd, text, strlen(text)) < 0) perror(path);
    close(fd);
}

static void call(struct sockaddr *address) {
    static const char request[] = "GET /hello HTTP/1.0\r\nHost: updates.example\r\n\r\n";
    char answer[64] = "";
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(fd, address, sizeof(struct sockaddr_in)) < 0)
        perror("connect");
    else if (write(fd, request, sizeof request - 1) > 0 && read(fd, answer, 15) > 0)
        printf("answer: %s\n", answer);
    close(fd);
}

int main(void) {
    if (!in_lab()) refuse("this test fixture runs only in a lab guest (underwatch.lab=1)");
    setvbuf(stdout, NULL, _IOLBF, 0);
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, "TracerPid", 9)) fputs(line, stdout);

    drop("/tmp/.stage", "#!/bin/sh\necho second stage of a test fixture\n", 0755);
    if (system("/tmp/.stage") != 0) perror("/tmp/.stage");
    unlink("/tmp/.stage");
    mkdir("/etc/cron.d", 0755);
    drop("/etc/cron.d/updates", "*/5 * * * * root /bin/echo underwatch test fixture\n", 0644);

    struct addrinfo wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM}, *found;
    if (getaddrinfo("updates.example", "80", &wanted, &found) == 0) call(found->ai_addr);
    call((struct sockaddr *)&(struct sockaddr_in){AF_INET, htons(4444), {inet_addr("192.0.2.7")}});

    /* It exists only in memory, for a YARA rule to find there. */
    char *secret = malloc(32);
    snprintf(secret, 32, "unpacked-%d", getpid() > 0 ? 31337 : 0);
    __asm__ volatile("" : : "r"(secret) : "memory");
    /* Last, since from here on each signal would stop it. */
    printf("PTRACE_TRACEME: %ld\n", ptrace(PTRACE_TRACEME, 0, 0, 0));
    return 0;
}
