/* Runs a compiler under ptrace, and lists each path that it uses with what was there just before.
 * seccomp's user notification would be faster, but a signal makes the call that it holds fail. */

#include <asm/unistd.h>

#include "compiles.h"

enum { TRACE_ME = 0, CONTINUE = 7, GET_REGISTERS = 12, SET_OPTIONS = 0x4200, EXEC_EVENT = 4, FILTER_EVENT = 7 };
/* Follow forks, vforks and clones; stop at exec and for the filter; and kill them all if we die. */
enum { OPTIONS = 2 | 4 | 8 | 0x10 | 0x80 | 0x100000 };
enum { GET_FLAGS = 1, SET_STATUS = 4, AT_END = 02000 };
enum { KILL = 9, STOP = 19, CHILD = 17, ALL_CHILDREN = 0x40000000, WORKING_FOLDER = -100, NO_FOLLOW = 0x100 };

struct registers {
    long r15, r14, r13, r12, rbp, rbx, r11, fourth, sixth, fifth, rax, rcx, third, second, first, number, rip, cs, rest[9];
};

struct tracer {
    struct message *events;
    /* The process that has stopped, and the one whose memory is open. */
    long process, opened, memory;
    struct status input;
    /* A bit for the hash of each path that the call has written. */
    uint64_t written[64];
    char path[PATH_LIMIT];
};

static void note_unknown(struct tracer *tracer, long number) {
    char text[64];
    put_number(tracer->events, UNKNOWN);
    put_string(tracer->events, with_number(text, "", number, ""));
    put_status(tracer->events, -1, NULL);
}

static void put_use(struct tracer *tracer, enum use use, const char *path) {
    long length = 0, kind = use == LOOK_AT_LINK || (use >= CREATE && use <= REMOVE) ? SYS_LSTAT : SYS_STAT;
    while (path[length]) length++;
    struct status status;
    long result = call(kind, (long)path, (long)&status, 0);
    if (use == READ && !result && has_just_changed(&status)) {
        uint64_t bit = add_bytes(0, (const unsigned char *)path, length) % 4096;
        for (int64_t now = file_clock(); !(tracer->written[bit / 64] >> bit % 64 & 1) && now == file_clock();)
            call(__NR_nanosleep, (long)(long[]){0, 500000}, 0, 0);
        result = call(kind, (long)path, (long)&status, 0);
    } else if (use == CREATE || use == REPLACE) {
        uint64_t bit = add_bytes(0, (const unsigned char *)path, length) % 4096;
        tracer->written[bit / 64] |= 1ull << bit % 64;
    }
    put_number(tracer->events, use);
    put_text(tracer->events, path, length);
    put_status(tracer->events, result, &status);
}

/* A change also depends on the folder that it is made in. */
static void note(struct tracer *tracer, enum use use) {
    if (use >= CREATE && use <= REMOVE) {
        char *name = (char *)file_name(tracer->path), first = *name;
        *name = 0;
        put_use(tracer, LOOK, tracer->path);
        *name = first;
    }
    put_use(tracer, use, tracer->path);
}

/* Sets `path` to where a link in the process's folder of /proc leads. Returns its length, or 0. */
static long follow(struct tracer *tracer, const char *link, long file) {
    char folder[64], whole[64];
    with_number(folder, "/proc/", tracer->process, link);
    long length = call(SYS_READLINK, (long)(file < 0 ? folder : with_number(whole, folder, file, "")), (long)tracer->path, PATH_LIMIT - 2);
    if (length <= 0 || length == PATH_LIMIT - 2 || *tracer->path != '/') return 0;
    tracer->path[length] = 0;
    return length;
}

static void note_link(struct tracer *tracer, enum use use, const char *link, long file, long number) {
    if (follow(tracer, link, file)) note(tracer, use);
    else note_unknown(tracer, number);
}

/* Notes the path at `address` in the process, which starts from `folder`. */
static void note_path(struct tracer *tracer, enum use use, int folder, long address, long number) {
    char name[PATH_LIMIT], text[64];
    if (tracer->opened != tracer->process) {
        call(SYS_CLOSE, tracer->memory, 0, 0);
        tracer->memory = call(SYS_OPEN, (long)with_number(text, "/proc/", tracer->process, "/mem"), CLOSE_ON_EXEC, 0);
        tracer->opened = tracer->process;
    }
    long size = 0, length = 0, start = 0;
    for (; length == size; size += start) {
        start = size < PATH_LIMIT - 256 ? call6(__NR_pread64, tracer->memory, (long)name + size, 256, address + size, 0, 0) : 0;
        if (start <= 0) return note_unknown(tracer, number);
        while (length < size + start && name[length]) length++;
    }
    /* With no name, a call fails, or is about a file that is open already. */
    if (!length) return;
    start = 0;
    if (*name != '/') {
        start = folder == WORKING_FOLDER ? follow(tracer, "/cwd", -1) : follow(tracer, "/fd/", folder);
        if (!start) return note_unknown(tracer, number);
        tracer->path[start++] = '/';
    }
    if (join(tracer->path + start, PATH_LIMIT - start, (const char *[]){name, NULL})) note(tracer, use);
    else note_unknown(tracer, number);
}

static enum use use_of_open(long flags) {
    enum { ACCESS = 3, MAKE = 0100, EXCLUSIVE = 0200, TRUNCATE = 01000, FOLDER = 0200000 };
    if (flags & (FOLDER | PLACE_ONLY)) return LOOK;
    if (!(flags & (ACCESS | MAKE | TRUNCATE))) return READ;
    return flags & MAKE && flags & EXCLUSIVE ? CREATE : flags & TRUNCATE ? REPLACE : flags & AT_END ? APPEND : CHANGE;
}

static void note_call(struct tracer *tracer) {
    enum { CODE_64 = 0x33, ANONYMOUS = 0x20, STATX = 332, ACCESS_AT_2 = 439 };
    struct registers at;
    struct status status;
    char text[64];
    /* It has been killed meanwhile. */
    if (call6(__NR_ptrace, GET_REGISTERS, tracer->process, 0, (long)&at, 0, 0) < 0) return;
#define PATH(use, address) note_path(tracer, use, WORKING_FOLDER, address, at.number)
#define PATH_AT(use) note_path(tracer, use, at.first, at.second, at.number)
    switch (at.cs == CODE_64 ? at.number : -1) {
    case __NR_open: return PATH(use_of_open(at.second), at.first);
    case __NR_openat: return PATH_AT(use_of_open(at.third));
    case __NR_creat: return PATH(REPLACE, at.first);
    case __NR_stat: case __NR_access: case __NR_chdir: return PATH(LOOK, at.first);
    case __NR_lstat: case __NR_readlink: return PATH(LOOK_AT_LINK, at.first);
    case __NR_faccessat: case ACCESS_AT_2: return PATH_AT(LOOK);
    case __NR_readlinkat: return PATH_AT(LOOK_AT_LINK);
    case __NR_newfstatat: return PATH_AT(at.fourth & NO_FOLLOW ? LOOK_AT_LINK : LOOK);
    case STATX: return PATH_AT(at.third & NO_FOLLOW ? LOOK_AT_LINK : LOOK);
    case __NR_chmod: return PATH(CHANGE, at.first);
    case __NR_fchmodat: return PATH_AT(CHANGE);
    case __NR_unlink: return PATH(REMOVE, at.first);
    case __NR_unlinkat: return PATH_AT(REMOVE);
    case __NR_rename: return PATH(CHANGE, at.first), PATH(REPLACE, at.second);
    case __NR_renameat: return PATH_AT(CHANGE), note_path(tracer, REPLACE, at.third, at.fourth, at.number);
    case __NR_execve: return PATH(START, at.first);
    case __NR_getdents: case __NR_getdents64: return note_link(tracer, LIST, "/fd/", (int)at.first, at.number);
    case __NR_mmap:
        if (!(at.fourth & ANONYMOUS)) note_link(tracer, MAP_CODE, "/fd/", (int)at.fifth, at.number);
        return;
    case __NR_connect:
        /* glibc asks nscd about users. Any other family gives a name that is not there, and so is told apart here. */
        PATH(LOOK, at.second + 2);
        if (!ends_with(tracer->path, "/nscd/socket") || !call(SYS_STAT, (long)tracer->path, (long)&status, 0)) break;
        *tracer->path = 0;
        return;
    case __NR_read: case __NR_pread64: case __NR_readv:
        /* Under -pipe, the assembler reads the compiler's output. */
        call(SYS_STAT, (long)with_number(text, "/proc/", tracer->process, "/fd/0"), (long)&status, 0);
        if (status.device == tracer->input.device && status.inode == tracer->input.inode) put_use(tracer, READ_INPUT, "");
        return;
    }
    note_unknown(tracer, at.number);
}

_Noreturn static void become_compiler(const char *path, char **argv, char **environment, const long streams[2], long events) {
    /* If memory runs out, the kernel is to kill a compile, which can be run again, and not the build tool. */
    long score = call(SYS_OPEN, (long)"/proc/self/oom_score_adj", 1 | CLOSE_ON_EXEC, 0);
    write_all(score, "1000", 4);
    if (call6(__NR_ptrace, TRACE_ME, 0, 0, 0, 0, 0) == 0) {
        call(__NR_dup2, streams[0], 1, 0);
        call(__NR_dup2, streams[1], 2, 0);
        if (call(SYS_FCNTL, EVENTS_FILE, GET_FLAGS, 0) < 0) call(__NR_dup2, events, EVENTS_FILE, 0);
        if (install_filter() && call(__NR_kill, call(SYS_GETPID, 0, 0, 0), STOP, 0) == 0)
            call(__NR_execve, (long)path, (long)argv, (long)environment);
    }
    for (;;) call(SYS_EXIT_GROUP, 127, 0, 0);
}

static long compiler;

static void pass_on(int signal) {
    call(__NR_kill, compiler, signal, 0);
}

__attribute__((naked)) static void return_from_signal(void) {
    __asm__("mov $15, %eax; syscall");
}

/* A request to end is for the compiler, which clears up after itself. One that the caller ignores stays ignored. */
static void replace_handlers(void (*old)(int), void (*new)(int)) {
    enum { HANG_UP = 1, INTERRUPT = 2, TERMINATE = 15, HAS_RESTORER = 0x04000000 };
    for (const char *signal = (const char[]){HANG_UP, INTERRUPT, TERMINATE, 0}; *signal; signal++) {
        struct { void (*handler)(int); long flags; void (*restorer)(void); long mask; } action = {0};
        call6(__NR_rt_sigaction, *signal, 0, (long)&action, 8, 0, 0);
        if (action.handler != old) continue;
        action.handler = new, action.flags = HAS_RESTORER, action.restorer = return_from_signal;
        call6(__NR_rt_sigaction, *signal, (long)&action, 0, 8, 0, 0);
    }
}

int trace(const char *path, char **argv, char **environment, const long streams[2], struct traced *traced) {
    static struct tracer tracer;
    tracer.events = &traced->events;
    tracer.events->size = traced->killed = tracer.opened = 0;
    tracer.memory = -1;
    call(SYS_FSTAT, 0, (long)&tracer.input, 0);
    int has_started = 0;
    long events = call(SYS_MEMFD_CREATE, (long)EVENTS_NAME, 1, 0);
    compiler = call(SYS_FCNTL, events, SET_STATUS, AT_END) ?: call6(__NR_clone, CHILD, 0, 0, 0, 0, 0);
    if (compiler == 0) become_compiler(path, argv, environment, streams, events);
    if (compiler < 0) return call(SYS_CLOSE, events, 0, 0), 0;
    replace_handlers(NULL, pass_on);
    for (;;) {
        struct { long times[4], most_memory, rest[13]; } usage;
        int status = 0;
        tracer.process = call6(__NR_wait4, -1, (long)&status, ALL_CHILDREN, (long)&usage, 0, 0);
        if (tracer.process == INTERRUPTED) continue;
        if (tracer.process < 0) {
            has_started = 0;
            break;
        }
        if ((status & 0xff) != 0x7f) {
            traced->killed += (status & 0x7f) == KILL;
            if (tracer.process == tracer.opened) tracer.opened = 0;
            if (tracer.process != compiler) continue;
            traced->status = status;
            traced->memory = usage.most_memory;
            break;
        }
        int event = status >> 16, signal = status >> 8 & 0xff;
        if (!has_started) call6(__NR_ptrace, SET_OPTIONS, compiler, 0, OPTIONS, 0, 0);
        if (event == FILTER_EVENT) note_call(&tracer);
        if (event == EXEC_EVENT) {
            has_started = 1;
            tracer.opened = 0;
            note_link(&tracer, PROGRAM, "/exe", -1, __NR_execve);
        }
        tracer.events->is_cut |= !write_all(events, tracer.events->bytes, tracer.events->size);
        tracer.events->size = 0;
        /* Each new process starts with a stop of its own. */
        call6(__NR_ptrace, CONTINUE, tracer.process, 0, event || signal == STOP ? 0 : signal, 0, 0);
    }
    replace_handlers(pass_on, NULL);
    /* It may be run again, and then none of this run may be left. */
    for (int other, state = 0; traced->killed && (other = call6(__NR_wait4, -1, (long)&state, ALL_CHILDREN, 0, 0, 0)) > 0;)
        if ((state & 0xff) == 0x7f) call(__NR_kill, other, KILL, 0);
    long count = 0;
    for (long place = 0; (count = call6(__NR_pread64, events, (long)tracer.path, PATH_LIMIT, place, 0, 0)) > 0; place += count)
        put_bytes(tracer.events, tracer.path, count);
    tracer.events->is_cut |= count < 0;
    call(SYS_CLOSE, events, 0, 0);
    call(SYS_CLOSE, tracer.memory, 0, 0);
    return has_started;
}
