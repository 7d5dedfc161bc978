/* Prints how the calls end that build tools and their tests make on a distribution's builder. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SHOW(name, call) printf("%s=%s\n", name, (call) < 0 ? strerrorname_np(errno) : "ok")

static void resolve(const char *address, int family) {
    struct addrinfo hints = {.ai_family = family, .ai_flags = AI_ADDRCONFIG | AI_NUMERICHOST}, *found;
    printf("%s=%d\n", address, getaddrinfo(address, "80", &hints, &found));
}

/* gnulib's configure scripts test this, and compile other code if it does not hold. */
static void compare_inodes(const char *path) {
    struct stat folder, found;
    DIR *listing = opendir(path);
    int agree = stat(path, &folder) == 0;
    for (struct dirent *entry; (entry = readdir(listing));)
        if (strcmp(entry->d_name, "..") != 0)
            agree &= fstatat(dirfd(listing), entry->d_name, &found, AT_SYMLINK_NOFOLLOW) == 0 &&
                     found.st_ino == entry->d_ino && found.st_dev == folder.st_dev && found.st_ino >> 32 == 0;
    printf("%s=%d\n", path, agree);
}

int main(void) {
    int file = open("/tmp/file", O_CREAT | O_WRONLY, 0600);
    SHOW("own", chown("/tmp/file", getuid(), getgid()));
    SHOW("unchanged", fchown(file, -1, -1));
    SHOW("chown", chown("/tmp/file", 0, -1));
    SHOW("lchown", lchown("/tmp/file", -1, 33));
    SHOW("fchown", fchown(file, getuid(), 33));
    SHOW("fchownat", fchownat(AT_FDCWD, "/tmp/file", 33, getgid(), 0));
    SHOW("seteuid", seteuid(getuid()));
    SHOW("setuid", setuid(0));
    SHOW("setresgid", setresgid(-1, -1, 0));
    volatile int negative = -1;
    SHOW("getgroups", getgroups(negative, &(gid_t){0}));
    resolve("127.0.0.1", AF_INET);
    resolve("::1", AF_UNSPEC);
    mkdir("/src/made", 0755);
    compare_inodes("/src");
    compare_inodes("/src/made");
    compare_inodes("/tmp");
    return 0;
}
