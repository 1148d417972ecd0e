/* Linked into the scrambler with --wrap=close, so that it closes files from anonymous memory. */
#include "stray.h"

int __wrap_close(int fd) {
    static void *code;
    if (!code) code = place(CALL_AND_RETURN, 3, -1);
    return enter(code, SYS_close, fd, 0, 0) < 0 ? -1 : 0;
}
