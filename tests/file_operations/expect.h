/* Each step states the file operations that it amounts to, and the program prints them as it ends:
   `kind path [new path] [size@offset] [~entropy]`, where a leading ./ stands for its folder. */
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define PAGE 4096
#define NEW (O_RDWR | O_CREAT | O_EXCL)
#define STEP(call, operations) step((long)(call), #call, operations)
#define QUIET(call) STEP(call, "")
#define FAILS(call) QUIET((call) == -1 ? 0 : -1)

long step(long result, const char *call, const char *operations);

/* Any 256 bytes of the first have 8 bits of entropy, and any even number of the second have 1. */
extern unsigned char noise[PAGE], text[PAGE];

void transfers(void), copies(void), names(void), mappings(void), reflinks(void);
void aio(void), ring(void), hidden_ring(void);
void jail(void), container(void), unreadable(void);
