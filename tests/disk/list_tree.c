// Prints all that is beneath the current folder, each as a path and its facts, both ended by NUL.
// An extended attribute is listed as PATH:NAME. What cannot be read has the one fact "error".
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

static uint32_t table[256];
static char path[1 << 16] = ".", data[1 << 17];

static uint32_t crc32(uint32_t sum, long length) {
    sum = ~sum;
    for (long at = 0; at < length; at++)
        sum = table[(sum ^ data[at]) & 0xFF] ^ sum >> 8;
    return ~sum;
}

static void fail(void) { printf("%s%cerror%c", path, 0, 0); }

static void print_attributes(void) {
    char names[4096];
    long length, end = llistxattr(path, names, sizeof names);
    if (end < 0 && errno != ENOTSUP)
        fail();
    for (char *name = names; name < names + end; name += strlen(name) + 1) {
        if (strncmp(name, "user.", 5) != 0)
            continue;
        if ((length = lgetxattr(path, name, data, 65536)) < 0)
            printf("%s:%s%cerror%c", path, name + 5, 0, 0);
        else
            printf("%s:%s%c0 0 0 0 %ld %u%c", path, name + 5, 0, length, crc32(0, length), 0);
    }
}

static void print_file(const struct stat *it) {
    long length = 0, size = 0;
    uint32_t sum = 0;
    if (S_ISLNK(it->st_mode)) {
        length = size = readlink(path, data, sizeof data);
        sum = crc32(0, length);
    } else if (S_ISREG(it->st_mode)) {
        int file = open(path, O_RDONLY);
        for (; (length = read(file, data, sizeof data)) > 0; size += length)
            sum = crc32(sum, length);
        close(file);
    }
    if (length < 0)
        return fail();
    long time = it->st_mtim.tv_sec * 1000000000 + it->st_mtim.tv_nsec;
    printf("%s%c%u %lu %lu %ld %ld %u%c", path, 0, it->st_mode, it->st_ino, it->st_nlink, time,
           size, sum, 0);
    print_attributes();
}

static void print_folder(int depth) {
    DIR *folder = depth < 40 ? opendir(path) : NULL;
    size_t end = strlen(path);
    struct stat status;
    for (struct dirent *it; folder && (errno = 0, it = readdir(folder)); path[end] = 0) {
        if (!strcmp(it->d_name, ".") || !strcmp(it->d_name, ".."))
            continue;
        sprintf(path + end, "/%s", it->d_name);
        if (lstat(path, &status) < 0) {
            fail();
            continue;
        }
        print_file(&status);
        if (S_ISDIR(status.st_mode))
            print_folder(depth + 1);
    }
    if (!folder || errno)
        fail();
    if (folder)
        closedir(folder);
}

int main(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++)
            table[byte] = table[byte] >> 1 ^ (table[byte] & 1) * 0xEDB88320;
    }
    print_folder(0);
}
