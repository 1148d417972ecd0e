// Saves standard input at a path by way of a file that has no name at first, as overlayfs does
// when it copies a file up.

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char **arguments) {
    char data[4096], name[32];
    int file = open(".", O_TMPFILE | O_WRONLY, 0644);
    if (count != 2 || file < 0 || ftruncate(file, 1) < 0) return 1;
    usleep(300000);
    ssize_t length = read(0, data, sizeof data);
    if (length <= 0 || write(file, data, length) != length) return 1;
    snprintf(name, sizeof name, "/proc/self/fd/%d", file);
    return linkat(AT_FDCWD, name, AT_FDCWD, arguments[1], AT_SYMLINK_FOLLOW) < 0;
}
