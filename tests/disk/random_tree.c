// Changes the files in the current folder at random, and prints a line after each ten changes.
// Usage: random_tree SEED. A change that the file system refuses is passed over.
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <linux/btrfs.h>
#include <linux/fs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define PATH 4096
#define LARGEST (300 << 10)
#define FROZEN "frozen"
#define ONE_OF(array) array[random() % (sizeof array / sizeof *array)]

static char text[2 * LARGEST], noise[2 * LARGEST];

// Goes down from the top by random names, and ends at a folder or else at whatever it meets.
static char *choose(char *path, int wants_folder) {
    strcpy(path, ".");
    for (int depth = 0; depth < 5; depth++) {
        if (wants_folder && random() % 3 == 0)
            break;
        DIR *folder = opendir(path);
        char name[1024] = "";
        int count = 0, type = 0;
        for (struct dirent *it; folder && (it = readdir(folder));) {
            int is_special = it->d_name[0] == '.' || strstr(it->d_name, FROZEN);
            if (!is_special && (!wants_folder || it->d_type == DT_DIR) && random() % ++count == 0)
                strcpy(name, it->d_name), type = it->d_type;
        }
        if (folder)
            closedir(folder);
        if (!count)
            break;
        strcat(strcat(path, "/"), name);
        if (type != DT_DIR || (!wants_folder && random() % 8 == 0))
            break;
    }
    return path;
}

static char *new_name(char *path) {
    static const char *forms[] = {
        "/f%ld", "/F%ld.TXT", "/Report %ld.final.docx", "/Größe %ld", "/文書%ld", "/😀%ld", "/%0200ld",
    };
    choose(path, 1);
    sprintf(path + strlen(path), ONE_OF(forms), random() % 1000);
    return path;
}

static long size(void) {
    static const long limits[] = {1, 100, 900, 5000, 5000, 70000, LARGEST};
    long limit = ONE_OF(limits);
    return random() % limit;
}

static void write_at(const char *path, int flags, long offset) {
    int file = open(path, O_WRONLY | O_NOFOLLOW | flags, 0644);
    const char *data = (random() % 3 ? text : noise) + random() % LARGEST;
    if (pwrite(file, data, size(), offset) >= 0 && random() % 4 == 0)
        fsync(file);
    close(file);
}

static void change_btrfs(char *path, char *other) {
    struct btrfs_ioctl_vol_args plain = {};
    struct btrfs_ioctl_vol_args_v2 snapshot = {.flags = random() % 2 * BTRFS_SUBVOL_RDONLY};
    sprintf(plain.name, "subvolume%ld", random() % 3);
    sprintf(snapshot.name, "%s%ld", snapshot.flags ? FROZEN : "snapshot", random() % 2);
    int folder = open(random() % 2 ? "." : choose(path, 1), O_RDONLY);
    strcpy(other, plain.name);
    snapshot.fd = open(other, O_RDONLY);
    if (snapshot.fd < 0 || random() % 3 == 0) {
        ioctl(folder, BTRFS_IOC_SUBVOL_CREATE, &plain);
    } else if (ioctl(folder, BTRFS_IOC_SNAP_CREATE_V2, &snapshot) < 0) {
        strcpy(plain.name, snapshot.name);
        ioctl(folder, BTRFS_IOC_SNAP_DESTROY, &plain);
    }
    close(snapshot.fd);
    close(folder);
}

static void make_folder(const char *path) {
    static const char *methods[] = {"zlib", "lzo", "zstd"};
    const char *method = ONE_OF(methods);
    int flags = FS_NOCOW_FL, compressed = 0x800;
    if (mkdir(path, 0755) < 0)
        return;
    if (random() % 2) {
        setxattr(path, "btrfs.compression", method, strlen(method), 0);
        setxattr(path, "system.ntfs_attrib", &compressed, sizeof compressed, 0);
    } else if (random() % 2) {
        int folder = open(path, O_RDONLY);
        ioctl(folder, FS_IOC_SETFLAGS, &flags);
        close(folder);
    }
}

static void change(void) {
    static const char *attributes[] = {"user.a", "user.Zone.Identifier", "user.ü"};
    char path[PATH], other[PATH];
    int file = -1, source = -1, kind = random() % 100;
    long offset = size(), length = size();
    struct stat old;
    if (kind < 30)
        write_at(new_name(path), O_CREAT | O_TRUNC, random() % 8 ? 0 : offset);
    else if (kind < 37)
        make_folder(new_name(path));
    else if (kind < 43)
        write_at(choose(path, 0), O_APPEND, 0);
    else if (kind < 50)
        write_at(choose(path, 0), 0, offset);
    else if (kind < 55 && lstat(choose(path, 0), &old) == 0) {
        // New data of the old size under the old time, as ransomware leaves it.
        file = open(path, O_WRONLY | O_NOFOLLOW);
        if (write(file, noise + offset, old.st_size < length ? old.st_size : length) > 0)
            futimens(file, (struct timespec[]){old.st_atim, old.st_mtim});
    } else if (kind < 59)
        (void)!ftruncate(file = open(choose(path, 0), O_WRONLY | O_NOFOLLOW), offset);
    else if (kind < 66)
        rename(choose(path, 0), random() % 4 ? new_name(other) : choose(other, 0));
    else if (kind < 74)
        remove(choose(path, 0));
    else if (kind < 77)
        (void)!link(choose(path, 0), new_name(other));
    else if (kind < 79)
        (void)!symlink(random() % 2 ? "../some/Größe" : "f1", new_name(path));
    else if (kind < 84)
        lsetxattr(choose(path, 0), ONE_OF(attributes), noise + offset, 1 + length % 1500, 0);
    else if (kind < 85)
        lremovexattr(choose(path, 0), ONE_OF(attributes));
    else if (kind < 88) {
        file = open(choose(path, 0), O_WRONLY | O_NOFOLLOW);
        fallocate(file, random() % 2 * (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE), offset, length);
    } else if (kind < 90) {
        source = open(choose(path, 0), O_RDONLY | O_NOFOLLOW);
        ioctl(file = open(new_name(other), O_WRONLY | O_CREAT | O_EXCL, 0644), FICLONE, source);
    } else if (kind < 97)
        fsync(file = open(choose(path, random() % 2), O_RDONLY | O_NOFOLLOW));
    else if (kind < 99)
        change_btrfs(path, other);
    else
        syncfs(file = open(".", O_RDONLY));
    close(file);
    close(source);
}

int main(int, char **arguments) {
    srandom(atoi(arguments[1]));
    for (size_t at = 0; at < sizeof noise; at++)
        noise[at] = random(), text[at] = at % 64 < 58 ? 'a' + at % 23 : '0' + noise[at] % 8;
    for (long count = 1;; count++) {
        change();
        if (count % 10 == 0)
            dprintf(1, "[%ld]\n", count);
    }
}
