/* Process 1 of a step's container: it does what an engine's API cannot.
 *
 *   init MODES ROWS COLUMNS GATHER MEMORY TASKS  N DEVICE...  N WANTED...  N VARIABLE...  N PROGRAM...  N ARGV...
 *
 * init.rs writes these arguments and says what they mean. The toolchain may have any C library or
 * none, so this uses only the kernel. It exits with 0 only if the command did; before any other
 * exit it writes a verdict, so that no verdict means that the container was killed from outside.
 */

#include <asm/ioctls.h>
#include <asm/resource.h>
#include <asm/stat.h>
#include <asm/unistd.h>
#include <linux/audit.h>
#include <linux/capability.h>
#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/filter.h>
#include <linux/if_addr.h>
#include <linux/personality.h>
#include <linux/poll.h>
#include <linux/prctl.h>
#include <linux/rtnetlink.h>
#include <linux/seccomp.h>

enum { SIGKILL = 9, SIGCHLD = 17, SIG_SETMASK = 2, WNOHANG = 1, WALL = 0x40000000 };
enum { AF_UNIX = 1, SOCK_STREAM = 1, AF_INET = 2, AF_INET6 = 10, AF_NETLINK = 16, SOCK_RAW = 3 };
/* contract::UID and GID. */
enum { USER = 1000 };

#if defined(__x86_64__)
#define ARCH AUDIT_ARCH_X86_64
__asm__(".text\n.globl _start\n_start: mov %rsp, %rdi\n call start\n");

static long kernel(long number, long a, long b, long c, long d, long e) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8) : "rcx", "r11", "memory");
    return number;
}
#elif defined(__aarch64__)
#define ARCH AUDIT_ARCH_AARCH64
__asm__(".text\n.globl _start\n_start: mov x0, sp\n bl start\n");

static long kernel(long number, long a, long b, long c, long d, long e) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4) : "memory");
    return x0;
}
#else
#error "the engine runtime has no system calls for this architecture"
#endif

/* A system call with up to five arguments; a failure is the negated errno. */
#define SYS(...) PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define PADDED(name, a, b, c, d, e, ...) kernel(__NR_##name, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e))

static long verdict_file;

static char *find(char *text, char letter) {
    while (*text && *text != letter) text++;
    return text;
}

static void say(long file, char *text) { SYS(write, file, text, find(text, 0) - text); }

static long number(const char *digits) {
    long value = 0;
    while (*digits >= '0' && *digits <= '9') value = value * 10 + *digits++ - '0';
    return value;
}

static _Noreturn void leave(long status) {
    for (;;) SYS(exit_group, status);
}

static _Noreturn void conclude(char *verdict, long status) {
    SYS(ftruncate, verdict_file, 0);
    say(verdict_file, verdict);
    leave(status);
}

static long need(long result, char *verdict) {
    if (result < 0) conclude(verdict, 125);
    return result;
}

static long spawn(void) { return need(SYS(clone, SIGCHLD), "it cannot start a process"); }

/* Takes a counted list from the arguments. It ends with a null only once `end` has been called. */
struct list { char **first, **after; };

static struct list take(char **count) { return (struct list){count + 1, count + 1 + number(*count)}; }

static void end(struct list list) { *list.after = 0; }

/* Opening proves more than looking: the device cgroup and the driver must both agree. */
static void prove(char **devices) {
    for (; *devices; devices++) SYS(close, need(SYS(openat, AT_FDCWD, *devices, O_RDWR), "no-gpu"));
}

#define CGROUP(version_2, version_1) "/sys/fs/cgroup/" version_2, "/sys/fs/cgroup/" version_1

/* The number after `label` at the start of a line of the container's cgroup file; -1 if there is none. */
static long reading(char *file, char *older_file, char *label) {
    static char text[512];
    long opened = SYS(openat, AT_FDCWD, file, O_RDONLY);
    if (opened < 0) opened = SYS(openat, AT_FDCWD, older_file, O_RDONLY);
    long size = SYS(read, opened, text, sizeof text - 1);
    SYS(close, opened);
    text[size < 0 ? 0 : size] = 0;
    for (char *line = text; *line; line += *line != 0) {
        char *rest = label;
        while (*rest && *rest == *line) rest++, line++;
        if (!*rest && *line >= '0' && *line <= '9') return number(line);
        line = find(line, '\n');
    }
    return -1;
}

static long memory_kills(void) { return reading(CGROUP("memory.events", "memory/memory.oom_control"), "oom_kill "); }

static long refused_forks(void) { return reading(CGROUP("pids.events", "pids/pids.events"), "max "); }

/* An engine that cannot set a limit starts the container without it. */
static void prove_limit(long wanted, long found, long events) {
    if (found < 0 || found > wanted || events < 0) conclude("no-limit", 125);
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, __builtin_offsetof(struct seccomp_data, field))
#define IF(value, skipped) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, skipped)
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
/* An "error" of zero is success with nothing done. */
#define SUCCEED BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO)
#define PRETEND(name) IF(__NR_##name, 1), SUCCEED
#define PRETEND_FOR_DEVICES(name, mode)                                              \
    IF(__NR_##name, 5), LOAD(args[mode]), BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0130000), \
        IF(0020000, 1), SUCCEED, ALLOW
#define FILTER(...)                                                                                \
    static struct sock_filter rules[] = {                                                          \
        LOAD(arch), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARCH, 1, 0), ALLOW, LOAD(nr), __VA_ARGS__, ALLOW}; \
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};                              \
    need(SYS(prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), "seccomp is not available")

/* The next three do as the native sandbox does. */
static void hide_groups(void) {
    FILTER(IF(__NR_getgroups, 3), LOAD(args[0]), BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, 1u << 31, 1, 0), SUCCEED);
}

static void pretend_to_be_root(void) {
#ifdef __NR_chown
#define BY_PATH PRETEND(chown), PRETEND(lchown), PRETEND_FOR_DEVICES(mknod, 1),
#else
#define BY_PATH
#endif
    FILTER(BY_PATH PRETEND(fchown), PRETEND(fchownat), PRETEND(setuid), PRETEND(setreuid), PRETEND(setresuid),
           PRETEND(setgid), PRETEND(setregid), PRETEND(setresgid), PRETEND(setgroups),
           PRETEND_FOR_DEVICES(mknodat, 2));
}

/* contract::EXTRA_ADDRESSES, on the loopback device. The answers are not read, since there may be no IPv6. */
static void add_addresses(void) {
#define NEW_ADDRESS(family, size, ...)                                    \
    {{28 + size, RTM_NEWADDR, NLM_F_REQUEST | NLM_F_CREATE, 0, 0},        \
     {family, 8 * size, IFA_F_NODAD, RT_SCOPE_HOST, 1}, {4 + size, IFA_LOCAL}, {__VA_ARGS__}}
    static struct { struct nlmsghdr header; struct ifaddrmsg device; struct rtattr kind; unsigned char address[16]; }
    requests[] = {NEW_ADDRESS(AF_INET, 4, 127, 0, 0, 2), NEW_ADDRESS(AF_INET6, 16, 0xfd, [15] = 1)};
    long route = SYS(socket, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
    for (int index = 0; index < 2; index++) SYS(write, route, &requests[index], requests[index].header.nlmsg_len);
    SYS(close, route);
}

/* Gives up root and every capability for good. Returns 0 if that worked. */
static long become_user(void) {
    static struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    static struct __user_cap_data_struct none[2];
    /* /dev/stdout and the others open only for their owner. */
    for (int stream = 0; stream < 3; stream++) SYS(fchown, stream, USER, USER);
    long failure = 0;
    for (int capability = 0; !failure; capability++) failure = SYS(prctl, PR_CAPBSET_DROP, capability);
    if (failure != -EINVAL) return failure;
    /* Where this is forbidden, the engine has set no group either. */
    SYS(setgroups, 0, 0);
    return SYS(setresgid, USER, USER, USER) ?: SYS(setresuid, USER, USER, USER) ?: SYS(capset, &header, none);
}

static void set_soft_limit(int resource, unsigned long wanted) {
    unsigned long limits[2] = {0, 0};
    SYS(prlimit64, 0, resource, 0, limits);
    limits[0] = wanted < limits[1] ? wanted : limits[1];
    need(SYS(prlimit64, 0, resource, limits), "it cannot set resource limits");
}

static void keep_one_core(void) {
    static unsigned long cores[128];
    need(SYS(sched_getaffinity, 0, sizeof cores, cores), "it cannot list the cores");
    int found = 0;
    for (int word = 0; word < 128; word++) {
        cores[word] = found ? 0 : cores[word] & -cores[word];
        found |= cores[word] != 0;
    }
    need(SYS(sched_setaffinity, 0, sizeof cores, cores), "it cannot keep to one core");
}

/* /proc/sys is read-only here, so process ids can only be used up. */
static void use_up_pids(void) {
    for (long pid = 0; pid < 1234;) {
        if ((pid = spawn()) == 0) leave(0);
        SYS(wait4, pid);
    }
}

static _Noreturn void execute(char **programs, char **argv, char **variables, int captured) {
    static unsigned long no_signals, default_action[4];
    for (int signal = 1; signal <= 64; signal++) SYS(rt_sigaction, signal, default_action, 0, 8);
    SYS(rt_sigprocmask, SIG_SETMASK, &no_signals, 0, 8);
    /* A session of its own, as a shell's job control needs. It fails harmlessly without a terminal. */
    SYS(setsid);
    SYS(ioctl, 0, TIOCSCTTY, 0);
    if (captured) {
        SYS(close, 0);
        need(SYS(openat, AT_FDCWD, "/dev/null", O_RDWR), "there is no /dev/null");
        SYS(dup3, 1, 2);
    }
    int missing = 1;
    for (; *programs; programs++) {
        long failure = -SYS(execve, *programs, argv, variables);
        missing &= failure == ENOENT || failure == ENOTDIR;
    }
    say(2, "hermetic: cannot run `");
    say(2, *argv);
    say(2, missing ? "`: it is not in the toolchain\n" : "`: it is not executable\n");
    leave(missing ? 127 : 126);
}

static int met_full_disk;

/* Notes a full disk, and gives the time in which even the fastest writer could not fill it. */
static long watch_disk(void) {
    struct { unsigned long type, block, blocks, free, available, files, free_files, rest[8]; } disk;
    disk.blocks = 0;
    if (SYS(statfs, "/src", &disk) < 0 || !disk.blocks) return 250000000;
    unsigned long room = disk.available * disk.block, nanoseconds = room / 16;
    met_full_disk |= room < 256 << 10 || (disk.files && !disk.free_files);
    return nanoseconds < 100000 ? 100000 : nanoseconds > 250000000 ? 250000000 : nanoseconds;
}

/* Puts the next entry of the file in the place of each variable that is only a name, and erases the file. */
static void take_secrets(char **variables) {
    /* More than the kernel lets a process have. */
    static char entries[8 << 20];
    char *next = entries;
    for (; *variables; variables++) {
        if (*find(*variables, '=')) continue;
        if (next == entries) {
            long file = need(SYS(openat, AT_FDCWD, "/.hermetic/secrets", O_RDWR), "it cannot read the secrets");
            need(SYS(read, file, entries, sizeof entries - 1), "it cannot read the secrets");
            need(SYS(ftruncate, file, 0), "it cannot erase the secrets");
            SYS(close, file);
        }
        *variables = next;
        next = find(next, 0) + 1;
    }
}

/* The step's jobserver, and how many more tokens it should have; see jobserver.rs. */
static long jobserver = -1, tokens_due;

/* relay.rs describes what comes on stdin, and what goes to stderr. */
enum { ESCAPE = 0x1d, PIECE = 1 << 16, CHILDREN = 0, HERMETIC, TOKENS, LISTENER, COMPILERS, MOST_WATCHED = 4096 };
static struct pollfd watched[MOST_WATCHED];
/* The number of each compiler's connection. A descriptor's would be used again. */
static unsigned numbers[MOST_WATCHED], watched_count = COMPILERS;
static struct { unsigned number, length; unsigned char body[PIECE]; } frame;
static unsigned char heard[PIECE];
static long heard_size, first_unheard, excused_kills;

/* The end of stdin means that hermetic is gone. */
static unsigned char hear_byte(void) {
    if (first_unheard == heard_size) first_unheard = 0, heard_size = SYS(read, 0, heard, sizeof heard);
    if (heard_size <= 0) conclude("it lost its connection to hermetic", 125);
    return heard[first_unheard++];
}

static void hear(void *to, long size) {
    for (unsigned char *next = to; size--; next++)
        if ((*next = hear_byte()) == ESCAPE) *next = hear_byte() + 2;
}

static void write_all(long file, void *bytes, long size) {
    for (long count; size && (count = SYS(write, file, bytes, size)) > 0; size -= count) bytes = (char *)bytes + count;
}

static void hang_up(unsigned index) {
    SYS(close, watched[index].fd);
    frame.number = numbers[index], frame.length = 0;
    write_all(2, &frame, 8);
    watched[index] = watched[--watched_count], numbers[index] = numbers[watched_count];
}

static void hear_hermetic(void) {
    do {
        char sign = hear_byte();
        tokens_due += (sign == '+') - (sign == '-');
        excused_kills += sign == 'k';
        if (sign != 'F') continue;
        hear(&frame, 8);
        hear(frame.body, frame.length);
        for (unsigned index = COMPILERS; index < watched_count; index++) {
            if (numbers[index] != frame.number) continue;
            if (frame.length) write_all(watched[index].fd, frame.body, frame.length);
            else hang_up(index);
        }
    } while (first_unheard < heard_size);
}

/* ../compiles/mod.rs has the same name. */
static long listen_for_compilers(void) {
    static struct { unsigned short family; char name[18]; } address = {AF_UNIX, "\0hermetic-compiles"};
    long listener = SYS(socket, AF_UNIX, SOCK_STREAM | O_CLOEXEC);
    need(SYS(bind, listener, &address, sizeof address) ?: SYS(listen, listener, MOST_WATCHED), "it cannot listen for compilers");
    return listener;
}

static void relay_compilers(void) {
    static unsigned last_number;
    for (unsigned index = watched_count; index-- > COMPILERS;) {
        if (!watched[index].revents) continue;
        long count = SYS(read, watched[index].fd, frame.body, PIECE);
        frame.number = numbers[index], frame.length = count;
        if (count > 0) write_all(2, &frame, 8 + count);
        else hang_up(index);
    }
    long compiler = watched[LISTENER].revents ? SYS(accept4, watched[LISTENER].fd, 0, 0, O_CLOEXEC) : -1;
    if (compiler < 0 || watched_count == MOST_WATCHED) return (void)SYS(close, compiler);
    watched[watched_count] = (struct pollfd){compiler, POLLIN, 0};
    numbers[watched_count++] = ++last_number;
}

static void settle_tokens(void) {
    char token = '+';
    while (tokens_due > 0 && SYS(write, jobserver, &token, 1) == 1) tokens_due--;
    while (tokens_due < 0 && SYS(read, jobserver, &token, 1) == 1) tokens_due++;
}

/* Reaps orphans until `child` ends. With a `lifeline`, stdin comes from hermetic. */
static long supervise(long child, long children, int lifeline, long listener) {
    for (int index = 0; index < COMPILERS; index++) watched[index].events = POLLIN;
    watched[CHILDREN].fd = children, watched[HERMETIC].fd = lifeline ? 0 : -1, watched[LISTENER].fd = listener;
    for (char notice[128];;) {
        int status = 0;
        long pause[2] = {0, watch_disk()};
        for (long pid; (pid = SYS(wait4, -1, &status, WNOHANG | WALL)) > 0;)
            if (pid == child) return status & 127 ? 128 + (status & 127) : status >> 8;
        watched[TOKENS].fd = tokens_due < 0 ? jobserver : -1;
        if (SYS(ppoll, watched, watched_count, pause) <= 0) continue;
        relay_compilers();
        if (watched[HERMETIC].revents) hear_hermetic();
        settle_tokens();
        if (watched[CHILDREN].revents) SYS(read, children, notice, sizeof notice);
    }
}

/* Opens a folder that is no symlink, and makes it writable. `mode` gets the mode that it had. */
static long enter(long parent, const char *name, long *mode) {
    static struct stat found;
    long folder = SYS(openat, parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW);
    if (folder < 0) return folder;
    need(SYS(fstat, folder, &found), "it cannot gather the outputs");
    *mode = found.st_mode & 07777;
    SYS(fchmodat, parent, name, *mode | 0700);
    return folder;
}

/* Moves `path`, or the first thing on the way to it that is no folder, from `from` into `to`. Folders keep their modes. */
static void gather(long from, char *path, long to) {
    char *rest = find(path, '/');
    if (*rest) *rest++ = 0;
    long mode = 0, unused, folder = enter(from, path, &mode);
    if (folder == -ENOENT || folder == -ENAMETOOLONG) return;
    if (folder >= 0 && *rest) {
        SYS(mkdirat, to, path, 0755);
        long copy = need(enter(to, path, &unused), "it cannot gather the outputs");
        gather(folder, rest, copy);
        SYS(close, copy);
        /* Another wanted path may lead through it. */
        SYS(fchmodat, from, path, mode);
    } else {
        need(SYS(renameat2, from, path, to, path), "it cannot gather the outputs");
    }
    if (folder >= 0) {
        need(SYS(fchmodat, to, path, mode), "it cannot gather the outputs");
        SYS(close, folder);
    }
}

__attribute__((used)) _Noreturn void start(char **stack) {
    char **argument = stack + 2, *modes = argument[0], *gathered = argument[3];
    struct list devices = take(argument + 6), wanted = take(devices.after);
    struct list variables = take(wanted.after), programs = take(variables.after);
    char **argv = programs.after + 1;
    end(devices), end(wanted), end(variables), end(programs);
    long memory = number(argument[4]), tasks = number(argument[5]);
    int captured = *find(modes, 'c') != 0;

    long still_root = *find(modes, 'a') ? (add_addresses(), become_user()) : 0;
    /* The engine's variables are in /proc/1/environ, which this closes to the step. */
    SYS(prctl, PR_SET_DUMPABLE, 0);
    verdict_file = SYS(openat, AT_FDCWD, "/.hermetic/verdict", O_WRONLY | O_CLOEXEC);
    SYS(fchmod, verdict_file, 0444);
    need(still_root, "it cannot become the step's user");
    take_secrets(variables.first);
    if (*find(modes, 'j')) {
        jobserver = SYS(openat, AT_FDCWD, "/.hermetic/jobserver", O_RDWR | O_NONBLOCK | O_CLOEXEC);
        hear_hermetic();
        settle_tokens();
    }
    prove(devices.first);
    if (memory) prove_limit(memory, reading(CGROUP("memory.max", "memory/memory.limit_in_bytes"), ""), memory_kills());
    if (tasks) prove_limit(tasks, reading(CGROUP("pids.max", "pids/pids.max"), ""), refused_forks());
    unsigned short window[4] = {number(argument[1]), number(argument[2])};
    if (window[0]) {
        SYS(ioctl, 0, TIOCSWINSZ, window);
        /* The command takes the terminal. Process 1 is deaf to the SIGHUP that this sends. */
        SYS(ioctl, 0, TIOCNOTTY);
    }
    SYS(umask, 022);
    set_soft_limit(RLIMIT_CORE, 0);
    set_soft_limit(RLIMIT_STACK, 8 << 20);
    set_soft_limit(RLIMIT_NOFILE, 65536);
    /* If the engine set this, the AppArmor profile of Ubuntu's snap would forbid starting init. */
    need(SYS(prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "it cannot give up new privileges");
    hide_groups();
    if (*find(modes, 'd')) pretend_to_be_root();
    if (*find(modes, '1')) keep_one_core();
    if (*find(modes, 'p')) use_up_pids();
    if (*find(modes, 'k')) need(SYS(personality, UNAME26), "it cannot report another kernel");

    unsigned long child_signal = 1ul << (SIGCHLD - 1);
    SYS(rt_sigprocmask, SIG_SETMASK, &child_signal, 0, 8);
    long children = need(SYS(signalfd4, -1, &child_signal, 8, O_CLOEXEC), "it cannot watch processes");
    long listener = *find(modes, 'r') ? listen_for_compilers() : -1, child = spawn();
    if (child == 0) execute(programs.first, argv, variables.first, captured);
    long status = supervise(child, children, captured, listener);
    SYS(kill, -1, SIGKILL);
    while (SYS(wait4, -1, 0, WALL) != -ECHILD) {}
    if (memory && memory_kills() > excused_kills) conclude("memory", 125);
    if (tasks && refused_forks()) conclude("processes", 125);
    if (captured && met_full_disk) conclude("disk", 125);
    if (status != 0) conclude("ran", status);

    if (*wanted.first) {
        long unused, source = need(enter(AT_FDCWD, "/src", &unused), "it cannot gather the outputs");
        need(SYS(mkdirat, source, gathered, 0755), "it cannot gather the outputs");
        long folder = enter(source, gathered, &unused);
        for (char **path = wanted.first; *path; path++) gather(source, *path, folder);
    }
    leave(0);
}
