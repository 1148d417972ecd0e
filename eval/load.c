/* The experiments' smallest loads. Usage: load MODE COUNT */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int open_scratch(void) { return open("/home/user/load", O_RDWR | O_CREAT, 0600); }

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    const char *mode = argv[1];
    long count = atol(argv[2]);
    /* Each call carries its number, so that a tracer's losses and repeats can be told. */
    if (!strcmp(mode, "getppid")) {
        for (long index = 0; index < count; index++)
            syscall(SYS_getppid, index);
    } else if (!strcmp(mode, "pwrite")) {
        int fd = open_scratch();
        for (long index = 0; index < count; index++)
            if (pwrite(fd, "12345678", 8, index) != 8)
                return 1;
    } else if (!strcmp(mode, "processes")) {
        for (long index = 0; index < count; index++) {
            if (!vfork())
                _exit(write(open_scratch(), "12345678", 8) != 8);
            int status;
            if (wait(&status) < 0 || status)
                return 1;
        }
    } else {
        return 2;
    }
    return 0;
}
