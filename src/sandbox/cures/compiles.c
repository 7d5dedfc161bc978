/* Turns a compiler that has just started into hermetic's agent, which looks at files, writes cached ones, or runs the
 * compiler under trace.c. If anything goes wrong before the compiler has run, it returns, and the compiler runs as called. */

#include <asm/unistd.h>

#include "compiles.h"

/* `Order` in agent.rs. */
enum order { DESCRIBE = 1, SEND, WRITE, UNLINK, CONFIRM, HOLD, EXIT, RUN, FINISH, PLAIN };
enum { PIECE = 1 << 16, TYPE = 0170000, FOLDER = 0040000, LINK = 0120000, NO_SIGNAL = 0x4000 };

/* In the abstract namespace, which each step has its own of. ../compiles/mod.rs and docker/init.c have the same name. */
static const struct {
    uint16_t family;
    char name[18];
} ADDRESS = {1, "\0hermetic-compiles"};

static long hermetic, streams[2] = {-1, -1};
static int is_lost, write_failed, has_ending;
static struct message reply;
static struct traced traced;
/* What has come from hermetic and is not yet used. */
static char *received, *piece;
static long first_unused, received_size;

static void send(void) {
    for (size_t sent = 0; !is_lost && sent < reply.size;) {
        long count = call6(__NR_sendto, hermetic, (long)reply.bytes + sent, reply.size - sent, NO_SIGNAL, 0, 0);
        if (count != INTERRUPTED) is_lost = count <= 0 || reply.is_cut, sent += count;
    }
    reply.size = 0;
}

/* Gives up to `*size` bytes, and sets that to how many it gave. */
static const char *receive(size_t *size) {
    while (!is_lost && first_unused == received_size) {
        long count = call(SYS_READ, hermetic, (long)received, PIECE);
        is_lost = count <= 0 && count != INTERRUPTED;
        if (count > 0) first_unused = 0, received_size = count;
    }
    if (*size > (size_t)(received_size - first_unused)) *size = received_size - first_unused;
    first_unused += *size;
    return received + first_unused - *size;
}

static void take(char *to, size_t left) {
    for (size_t size; (size = left) && !is_lost; left -= size) {
        const char *bytes = receive(&size);
        for (size_t i = 0; i < size; i++) *to++ = bytes[i];
    }
}

static uint64_t take_number(void) {
    uint64_t number = 0;
    take((char *)&number, sizeof number);
    return is_lost ? 0 : number;
}

static const char *take_path(char path[static PATH_LIMIT]) {
    uint64_t length = take_number();
    is_lost |= length >= PATH_LIMIT;
    take(path, length);
    path[is_lost ? 0 : length] = 0;
    return path;
}

/* Takes the pieces of a file. */
static void take_into(long file) {
    for (size_t left; (left = take_number());) {
        for (size_t size; (size = left) && !is_lost; left -= size) {
            const char *bytes = receive(&size);
            write_failed = write_failed || !write_all(file, bytes, size);
        }
    }
}

static void put_link(const char *link) {
    long length = call(SYS_READLINK, (long)link, (long)piece, PATH_LIMIT);
    put_text(&reply, piece, length < 0 ? 0 : length);
}

static void describe(const char *path) {
    struct status status;
    char own[64];
    long result = call(SYS_LSTAT, (long)path, (long)&status, 0);
    put_status(&reply, result, &status);
    if (result) return;
    if ((status.mode & TYPE) == LINK) {
        put_link(path);
        result = call(SYS_STAT, (long)path, (long)&status, 0);
        put_status(&reply, result, &status);
        if (result) return;
    }
    long file = call(SYS_OPEN, (long)path, PLACE_ONLY, 0);
    put_link(with_number(own, "/proc/self/fd/", file, ""));
    call(SYS_CLOSE, file, 0, 0);
}

/* Sends the rest of a file in pieces, and then an empty one. Of a folder it sends the names. Returns 0 or an error. */
static long send_pieces(long file, int is_folder) {
    for (;;) {
        long count = call(is_folder ? __NR_getdents64 : SYS_READ, file, (long)piece, PIECE);
        if (count == INTERRUPTED) continue;
        if (count <= 0 || is_lost) return put_number(&reply, 0), count;
        if (!is_folder) put_text(&reply, piece, count);
        for (char *entry = piece; is_folder && entry < piece + count; entry += *(uint16_t *)(entry + 16)) {
            put_string(&reply, entry + 19);
            put_string(&reply, "/");
        }
        if (reply.size >= PIECE) send();
    }
}

static void send_file(const char *path) {
    enum { NO_WAIT = 04000 };
    struct status status;
    long file = call(SYS_OPEN, (long)path, NO_WAIT, 0), result = file < 0 ? file : call(SYS_FSTAT, file, (long)&status, 0);
    result = send_pieces(file, !result && (status.mode & TYPE) == FOLDER) ?: call(SYS_FSTAT, file, (long)&status, 0);
    put_status(&reply, result, &status);
    call(SYS_CLOSE, file, 0, 0);
}

/* hermetic has named all the paths before the answer starts, or both sides could wait to write. */
static void for_each_path(void (*work)(const char *)) {
    static struct message paths;
    char path[PATH_LIMIT];
    paths.size = 0;
    for (uint64_t count = take_number(); count && !is_lost; count--) {
        size_t length = 0;
        for (take_path(path); path[length++];) continue;
        put_text(&paths, path, (length + 7) & -8);
    }
    is_lost |= paths.is_cut;
    put_number(&reply, file_clock());
    for (char *next = paths.bytes; !is_lost && next < paths.bytes + paths.size; next += 8 + *(uint64_t *)next) work(next + 8);
    send();
}

static void write_file(const char *path) {
    enum { WRITE_NEW = 01 | 0100 | 0200 };
    long mode = take_number();
    call(SYS_UNLINK, (long)path, 0, 0);
    long file = call(SYS_OPEN, (long)path, WRITE_NEW, 0600);
    take_into(file);
    write_failed |= (call(__NR_fchmod, file, mode, 0) < 0) | (call(SYS_CLOSE, file, 0, 0) < 0);
}

/* A file in memory. It is opened once more, since only then do its writers take turns. */
static long new_stream(void) {
    char own[64];
    long first = call(SYS_MEMFD_CREATE, (long)"output", 1, 0);
    long second = call(SYS_OPEN, (long)with_number(own, "/proc/self/fd/", first, ""), 2 | CLOSE_ON_EXEC, 0);
    call(SYS_CLOSE, first, 0, 0);
    return second;
}

static void close_streams(void) {
    for (int i = 0; i < 2; i++) call(SYS_CLOSE, streams[i], 0, 0), streams[i] = -1;
}

static void open_streams(void) {
    close_streams();
    for (int i = 0; i < 2; i++) streams[i] = new_stream();
}

static void run(const char *path, char **argv, char **environment, int has_one_stream) {
    open_streams();
    long given[2] = {streams[0], streams[!has_one_stream]};
    int has_run = streams[0] >= 0 && streams[1] >= 0 && trace(path, argv, environment, given, &traced);
    put_number(&reply, has_run);
    if (!has_run) return send();
    has_ending = 1;
    put_number(&reply, traced.status);
    put_number(&reply, traced.killed);
    put_number(&reply, traced.memory);
    put_number(&reply, traced.events.is_cut);
    put_text(&reply, traced.events.bytes, traced.events.is_cut ? 0 : traced.events.size);
    for (int i = 0; i < 2; i++) call(__NR_lseek, streams[i], 0, 0), send_pieces(streams[i], 0);
    send();
}

/* Prints what the compiler printed, and ends as it ended. */
_Noreturn static void finish(void) {
    int is_printed = 1;
    for (int i = 0; i < 2; i++) {
        call(__NR_lseek, streams[i], 0, 0);
        for (long count; (count = call(SYS_READ, streams[i], (long)piece, PIECE)) > 0;) is_printed &= write_all(i + 1, piece, count);
    }
    int signal = traced.status & 0x7f;
    if (signal) call(__NR_kill, call(SYS_GETPID, 0, 0, 0), signal, 0);
    for (;;) call(SYS_EXIT_GROUP, signal ? 128 + signal : traced.status >> 8 ?: !is_printed, 0, 0);
}

static void put_list(char **words) {
    long count = 0;
    while (words[count]) count++;
    put_number(&reply, count);
    for (; *words; words++) put_string(&reply, *words);
}

/* Returns whether stdout and stderr are one file. */
static int introduce(const char *path, char **argv, char **environment, const struct status standard[3]) {
    enum { FILE_SIZE = 1, STACK = 3, ADDRESSES = 9, NULL_DEVICE = 0x103, GET_TERMINAL = 0x5401 };
    put_string(&reply, path);
    put_link("/proc/self/cwd");
    put_list(argv);
    put_list(environment);
    long mask = call(__NR_umask, 0, 0, 0), limits[2];
    call(__NR_umask, mask, 0, 0);
    put_number(&reply, mask);
    for (const char *kind = (const char[]){FILE_SIZE, STACK, ADDRESSES, 0}; *kind; kind++)
        call(__NR_getrlimit, *kind, (long)limits, 0), put_number(&reply, limits[0]);
    int has_one_stream = standard[1].device == standard[2].device && standard[1].inode == standard[2].inode;
    put_number(&reply, standard[0].special_device == NULL_DEVICE);
    put_number(&reply, has_one_stream);
    put_number(&reply, !call(__NR_ioctl, 1, GET_TERMINAL, (long)piece) || !call(__NR_ioctl, 2, GET_TERMINAL, (long)piece));
    send();
    return has_one_stream;
}

/* Such as `gcc`, `x86_64-linux-gnu-g++-12` or `nvcc.real`; not `gcc-ar` or `clang-format`. */
static int is_compiler(const char *program) {
    static const char names[][8] = {"gcc", "g++", "cc", "c++", "clang", "clang++", "nvcc"};
    for (const char *word = program; *word; word++) {
        for (size_t i = 0; (word == program || word[-1] == '-') && i < sizeof names / sizeof *names; i++) {
            const char *rest = after(word, names[i]);
            if (rest && (!*rest || *rest == '.' || (*rest == '-' && rest[1] >= '0' && rest[1] <= '9'))) return 1;
        }
    }
    return 0;
}

void cache_compile(const char *path, char **argv, char **environment) {
    enum { UNIX = 1, STREAM = 1, READ_WRITE = 3, PRIVATE_ANONYMOUS = 0x22 };
    if (!is_compiler(file_name(path)) || !setting("compile-cache=") || is_traced()) return;
    struct status standard[3];
    for (int i = 0; i < 3; i++)
        if (call(SYS_FSTAT, i, (long)&standard[i], 0) < 0) return;
    long room = call6(SYS_MMAP, 0, 2 * PIECE, READ_WRITE, PRIVATE_ANONYMOUS, -1, 0);
    received = (char *)room;
    piece = received + PIECE;
    hermetic = call(__NR_socket, UNIX, STREAM | CLOSE_ON_EXEC, 0);
    is_lost = room < 0 || call(__NR_connect, hermetic, (long)&ADDRESS, sizeof ADDRESS) < 0;
    int has_one_stream = !is_lost && introduce(path, argv, environment, standard);

    char name[PATH_LIMIT];
    for (uint64_t order; (order = take_number()) && order != PLAIN;) {
        if (order == DESCRIBE) for_each_path(describe);
        if (order == SEND) for_each_path(send_file);
        if (order == WRITE) write_file(take_path(name));
        if (order == UNLINK) call(SYS_UNLINK, (long)take_path(name), 0, 0);
        if (order == CONFIRM) put_number(&reply, !write_failed), send();
        /* Nothing is printed while hermetic speaks: a full pipe would hold up an engine's relay. */
        if (order == HOLD) open_streams(), take_into(streams[0]), take_into(streams[1]);
        if (order == EXIT) traced.status = take_number() << 8, has_ending = !is_lost;
        if (order == RUN) has_ending = 0, run(path, argv, environment, has_one_stream);
        if (order == FINISH || order == EXIT) break;
    }
    if (has_ending) finish();
    close_streams();
    call(SYS_CLOSE, hermetic, 0, 0);
}
