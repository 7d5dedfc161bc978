/* Prints how the calls end that build tools and their tests make on a distribution's builder. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define SHOW(name, call) printf("%s=%s\n", name, (call) < 0 ? strerrorname_np(errno) : "ok")

static void resolve(const char *address, int family) {
    struct addrinfo hints = {.ai_family = family, .ai_flags = AI_ADDRCONFIG | AI_NUMERICHOST}, *found;
    printf("%s=%d\n", address, getaddrinfo(address, "80", &hints, &found));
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
    resolve("127.0.0.1", AF_INET);
    resolve("::1", AF_UNSPEC);
    return 0;
}
