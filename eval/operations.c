/* The loads of `levels` and `fileops`. They work in the current folder. */
#define _GNU_SOURCE
#include "operations.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define BLOCK 4096
#define BLOCKS 256
#define MOST_HELD 1000
#define MOST_COPIED 256

static char buffer[4 << 20];
static int data = -1, held[MOST_HELD], holding;

/* Each of these makes exactly one call, and says whether it failed. */
static int read_block(long at) { return pread(data, buffer, BLOCK, at % BLOCKS * BLOCK) != BLOCK; }
static int write_block(long at) { return pwrite(data, buffer, BLOCK, at % BLOCKS * BLOCK) != BLOCK; }
static int list(long at) { return at >= holding || getdents64(held[at], buffer, BLOCK) <= 0; }

static int hold(const char *name, int flags)
{
    return holding == MOST_HELD || (held[holding++] = open(name, flags, 0600)) < 0;
}

static const char *named(char *name, long at, const char *extension)
{
    sprintf(name, "%ld.%s", at, extension);
    return name;
}

static int open_folder(long at) { return hold("listed", O_RDONLY | O_DIRECTORY); }
static int create(long at) { return hold(named((char[32]){}, at, "new"), O_WRONLY | O_CREAT | O_EXCL); }
static int move(long at) { return rename(named((char[32]){}, at, "new"), named((char[32]){}, at, "old")); }
static int delete(long at) { return unlink(named((char[32]){}, at, "old")); }

static int begin(long at)
{
    while (holding)
        close(held[--holding]);
    if (data < 0)
        data = open("data", O_RDWR);
    return read_block(0);
}

enum { OPEN, READ, WRITE, CLOSE, TIMED };
static struct {
    long nanoseconds, calls;
} spent[MOST_COPIED][TIMED];
static glob_t tree;

static long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

#define TIME(file, kind, call)                                                                     \
    ({                                                                                             \
        long began = now(), result = (call);                                                       \
        spent[file][kind].nanoseconds += now() - began;                                            \
        spent[file][kind].calls++;                                                                 \
        result;                                                                                    \
    })

static int copy_file(size_t file)
{
    char target[256];
    snprintf(target, sizeof target, "to/%s", tree.gl_pathv[file] + strlen("from/"));
    int from = TIME(file, OPEN, open(tree.gl_pathv[file], O_RDONLY));
    int to = TIME(file, OPEN, open(target, O_WRONLY | O_CREAT | O_EXCL, 0600));
    long size;
    while ((size = TIME(file, READ, read(from, buffer, sizeof buffer))) > 0)
        if (TIME(file, WRITE, write(to, buffer, size)) != size)
            return 1;
    return size || TIME(file, CLOSE, close(from)) || TIME(file, CLOSE, close(to));
}

static int copy_tree(long at)
{
    if (glob("from/*/*", 0, NULL, &tree) || tree.gl_pathc > MOST_COPIED)
        return 1;
    for (size_t file = 0; file < tree.gl_pathc; file++)
        if (copy_file(file))
            return 1;
    return 0;
}

static int save_times(long at)
{
    FILE *out = fopen("/dev/shm/times", "w");
    for (size_t file = 0; out && file < tree.gl_pathc; file++) {
        fputs(tree.gl_pathv[file], out);
        for (int kind = 0; kind < TIMED; kind++)
            fprintf(out, " %ld %ld", spent[file][kind].nanoseconds, spent[file][kind].calls);
        fputs("\n", out);
    }
    return !out || fclose(out);
}

int operations(const char *mode, long count)
{
    static const struct {
        const char *mode;
        int (*step)(long at);
    } modes[] = {
        {"begin", begin},   {"read", read_block}, {"write", write_block},   {"create", create},
        {"rename", move},   {"delete", delete},   {"folders", open_folder}, {"listing", list},
        {"copy", copy_tree}, {"times", save_times},
    };
    for (size_t it = 0; it < sizeof modes / sizeof *modes; it++) {
        if (strcmp(mode, modes[it].mode))
            continue;
        for (long at = 0; at < count; at++)
            if (modes[it].step(at))
                return 1;
        return 0;
    }
    return 2;
}
