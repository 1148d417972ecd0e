/* Makes calls without pause for a moment, and then executes the other build of itself.
 * Usage: alternating OTHER */
#include <fcntl.h>
#include <unistd.h>

int main(int count, char **arguments) {
    static char data[1 << 16];
    int file = open("/tmp/alternating", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (count != 2 || file < 0) return 1;
    for (int call = 0; call < 200; call++) {
        if (pwrite(file, data, sizeof data - call, 0) < 0) return 1;
    }
    execl(arguments[1], arguments[1], arguments[0], (char *)0);
    return 1;
}
