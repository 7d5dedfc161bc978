/* What the parts of the compile cache share inside a step. They hold no policy: hermetic decides, over a socket.
 * `../compiles/agent.rs` is the other end, and says what each message means. */

#include "cures.h"

enum {
    SYS_FSTAT = 5,
    SYS_LSTAT = 6,
    SYS_MMAP = 9,
    SYS_GETPPID = 110,
    SYS_CLOCK_GETTIME = 228,
    CLOSE_ON_EXEC = 02000000,
    PLACE_ONLY = 010000000,
    INTERRUPTED = -4,
};

/* As a first argument, it hides `readlinkat` and `openat` from the tracer, and makes `getppid` give this error in a traced process. */
enum { OWN_CALL = 0x48657221, WE_ARE_TRACED = 4001 };

static inline int is_traced(void) {
    return call(SYS_GETPPID, OWN_CALL, 0, 0) == -WE_ARE_TRACED;
}

static inline long call6(long number, long first, long second, long third, long fourth, long fifth, long sixth) {
    register long r10 __asm__("r10") = fourth, r8 __asm__("r8") = fifth, r9 __asm__("r9") = sixth;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

/* message.c: a message is made of 64-bit numbers, and of texts that each follow their length. */

struct message {
    char *bytes;
    size_t size, room;
    /* Memory ran out, so it lacks something. */
    int is_cut;
};

void put_bytes(struct message *message, const void *bytes, size_t size);
void put_number(struct message *message, uint64_t number);
void put_text(struct message *message, const char *bytes, size_t size);
void put_string(struct message *message, const char *string);
/* `result` is that of the call that filled `status`. */
void put_status(struct message *message, long result, const struct status *status);
/* Writes all of `bytes`, or returns 0. */
int write_all(long file, const char *bytes, size_t size);
/* Writes `start` and then the digits of `number` and then `end`. */
char *with_number(char buffer[static 64], const char *start, long number, const char *end);
/* The time that a file would get now, in nanoseconds. */
int64_t file_clock(void);

/* Until the clock ticks, another change would leave its times as they are. */
static inline int has_just_changed(const struct status *file) {
    return file->changed.seconds * 1000000000 + file->changed.nanoseconds == file_clock();
}

/* trace.c */

/* `Use` in agent.rs. */
enum use { LOOK, LOOK_AT_LINK, READ, LIST, CREATE, REPLACE, CHANGE, APPEND, REMOVE, START, PROGRAM, MAP_CODE, READ_INPUT, UNKNOWN };

/* The events go to a file in memory. A traced process inherits it under this number and name, and may add its own. */
enum { EVENTS_FILE = 1000 };
#define EVENTS_NAME "hermetic-events"

struct traced {
    /* As `wait` gives it. */
    int status;
    /* How many of its processes died of SIGKILL, and the most kilobytes that one used. */
    long killed, memory;
    struct message events;
};

/* Runs the program with these two files as its stdout and stderr. Returns 0 if nothing can be traced here. */
int trace(const char *path, char **argv, char **environment, const long streams[2], struct traced *traced);

/* filter.c: makes this process stop for its tracer at each call that may reach a file by name, or is unknown. */

int install_filter(void);
