/* Has make, Ninja and cargo join the step's jobserver (jobserver.rs) where they would run $JOBS jobs, or one for
 * each core. A tool that is given -j leaves a jobserver, so it is started again without that option.
 *
 * The step's environment never names the jobserver, since every plain `make` would then run in parallel. */

#include "cures.h"

#define FIFO "/.hermetic/jobserver"

enum { MOST_WORDS = 256, READ_WRITE = 2, SYS_LSEEK = 8, SYS_EXECVE = 59 };

IMPORTED char *getenv(const char *);
IMPORTED extern char **environ;

/* A command line without its -j option, and that option's value: NULL if there was none. */
struct command {
    char *words[MOST_WORDS], cluster[32];
    const char *jobs;
};

static int is_one_of(char letter, const char *letters) {
    while (*letters && *letters != letter) letters++;
    return *letters != 0;
}

static int is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/* `switches` are the tool's letters that take no value. Returns 0 for a command that is better left alone. */
static int parse(char **argv, const char *switches, struct command *command) {
    char **kept = command->words;
    command->jobs = NULL;
    for (int has_options = 1; *argv; argv++) {
        if (kept == command->words + MOST_WORDS - 1) return 0;
        const char *word = *argv, *letter = word + (*word == '-'), *value = NULL;
        has_options &= !same(word, "--");
        while (is_one_of(*letter, switches)) letter++;
        if (has_options) value = *word == '-' && *letter == 'j' ? letter + 1 : after(word, "--jobs");
        if (!value || (*value && *value != '=' && !is_digit(*value))) {
            *kept++ = *argv;
            continue;
        }
        if (command->jobs || letter - word >= (long)sizeof command->cluster) return 0;
        if (!*value && !(value = *++argv)) return 0;
        command->jobs = value + (*value == '=');
        if (letter - word > 1) {
            join(command->cluster, letter - word + 1, (const char *[]){word, NULL});
            command->cluster[letter - word] = 0;
            *kept++ = command->cluster;
        }
    }
    *kept = NULL;
    return 1;
}

/* Any other number is a limit that somebody chose. A space may end it. */
static int is_default(const char *jobs) {
    const char *rest = after(jobs, setting("jobs="));
    if (rest && (!*rest || *rest == ' ')) return 1;
    rest = after(jobs, setting("cores="));
    return rest && (!*rest || *rest == ' ');
}

static int file_holds(const char *path, const char *text) {
    enum { PIECE = 1 << 15, OVERLAP = 64 };
    char piece[PIECE + 1];
    long file = call(SYS_OPEN, (long)path, 0, 0), count, found = 0;
    while (!found && (count = call(SYS_READ, file, (long)piece, PIECE)) > 0) {
        piece[count] = 0;
        for (long i = 0; i < count && !found; i++) found = piece[i] == *text && after(piece + i, text);
        if (count == PIECE) call(SYS_LSEEK, file, -OVERLAP, 1);
    }
    call(SYS_CLOSE, file, 0, 0);
    return found;
}

/* Tells which versions of the protocol the program speaks. */
static int knows(const char *text) { return file_holds("/proc/self/exe", text); }

static int has_fifo(void) {
    struct status status;
    return call(SYS_STAT, (long)FIFO, (long)&status, 0) == 0;
}

/* Opens the FIFO as the two ends of a pipe, and writes their numbers as "R,W". */
static int open_as_pipe(char numbers[static 16]) {
    for (int end = 0; end < 2; end++) {
        long file = call(SYS_OPEN, (long)FIFO, READ_WRITE, 0), digits = 1;
        if (file < 3 || file > 99999) return 0;
        for (long rest = file; rest > 9; rest /= 10) digits++;
        for (long i = digits; i--; file /= 10) numbers[i] = '0' + file % 10;
        numbers += digits;
        *numbers++ = end ? 0 : ',';
    }
    return 1;
}

/* If this fails, the tool goes on as it was called. */
static void restart(const char *path, struct command *command) {
    call(SYS_EXECVE, (long)path, (long)command->words, (long)environ);
}

/* The value of the last -j among make's options in `flags`, which end at `end`. */
static const char *jobs_in(const char *flags, const char *end) {
    const char *jobs = NULL, *value;
    for (const char *word = flags; word < end; word++)
        if ((word == flags || word[-1] == ' ') && ((value = after(word, "-j")) || (value = after(word, "--jobs"))))
            jobs = value + is_one_of(*value, " =");
    return jobs;
}

/* make hands its jobserver to its recipes in MAKEFLAGS, whether that is its own or ours. */
static void join_make(const char *path, char **argv, const char *flags) {
    struct command command;
    char options[PATH_LIMIT], all[4 * PATH_LIMIT], numbers[16] = "";
    const char *variables = after(flags, "-- ") ? flags : find_text(flags, " -- ");
    if (!variables)
        for (variables = flags; *variables;) variables++;
    if (!parse(argv, "bmBdeikLnpqrRsStvw", &command) || variables - flags >= PATH_LIMIT) return;
    const char *jobs = command.jobs ?: jobs_in(flags, variables);
    if (!jobs || !is_default(jobs) || !has_fifo()) return;

    /* The FIFO is from 4.4. Before 4.2 the option has another name, and a number after -j leaves the jobserver. */
    int has_fifos = knows("jobserver-style"), has_number = has_fifos || knows("jobserver-auth");
    if (!has_number && !knows("jobserver-fds")) return;
    if (!has_fifos && !open_as_pipe(numbers)) return;
    const char *option = has_fifos ? " --jobserver-auth=fifo:" FIFO : has_number ? " --jobserver-auth=" : " --jobserver-fds=";
    join(options, variables - flags + 1, (const char *[]){flags, NULL});
    options[variables - flags] = 0;
    const char *parts[] = {
        options, " -j", has_number ? setting("jobs=") : "", option, numbers, *variables == '-' ? " " : "", variables, NULL,
    };
    if (join(all, sizeof all, parts) && setenv("MAKEFLAGS", all, 1) == 0 && command.jobs) restart(path, &command);
}

static const char *shown_name;
static char shown_value[64];

static char *getenv_with_jobserver(const char *name) { return same(name, shown_name) ? shown_value : getenv(name); }

/* Lets only the program itself find the variable, and none that it starts. */
static void show(const char *name, const char *const *parts) {
    static const struct replacement list[] = {{"getenv", getenv_with_jobserver}, {NULL, NULL}};
    shown_name = name;
    if (join(shown_value, sizeof shown_value, parts)) replace_imports(list, MAIN_PROGRAM);
}

static void join_ninja(const char *path, char **argv) {
    struct command command;
    if (find(argv, "-t") || !parse(argv, "nv", &command) || (command.jobs && !is_default(command.jobs))) return;
    if (!has_fifo() || !knows("Jobserver mode detected")) return;
    if (command.jobs) restart(path, &command);
    else show("MAKEFLAGS", (const char *[]){" -j --jobserver-auth=fifo:" FIFO, NULL});
}

/* After any other command, -j may be meant for another program. */
static int builds(char **argv) {
    static const char names[][8] = {"b", "bench", "build", "c", "check", "doc", "install", "package", "rustc", "t", "test"};
    for (argv++; *argv && **argv == '-';) argv++;
    for (size_t i = 0; *argv && i < sizeof names / sizeof *names; i++)
        if (same(*argv, names[i])) return 1;
    return 0;
}

static void join_cargo(const char *path, char **argv, char **environment) {
    struct command command;
    char numbers[16];
    if (find(environment, "CARGO_MAKEFLAGS=") || !builds(argv) || !parse(argv, "qrv", &command)) return;
    const char *variable = find(environment, "CARGO_BUILD_JOBS=");
    if ((command.jobs && !is_default(command.jobs)) || (variable && !is_default(variable))) return;
    if (file_holds(".cargo/config.toml", "jobs") || file_holds(".cargo/config", "jobs") || find(argv, "build.jobs")) return;
    if (!has_fifo() || !knows("CARGO_MAKEFLAGS")) return;
    if (command.jobs) restart(path, &command);
    /* It passes the jobserver on to build scripts in the form that it got, and their make may be old. */
    else if (open_as_pipe(numbers))
        show("CARGO_MAKEFLAGS", (const char *[]){"-j --jobserver-fds=", numbers, " --jobserver-auth=", numbers, NULL});
}

void join_jobserver(const char *path, char **argv, char **environment) {
    const char *program = file_name(path);
    int is_make = is_named(program, "make") || is_named(program, "gmake"), is_ninja = is_named(program, "ninja");
    if (!(is_make || is_ninja || same(program, "cargo")) || !setting("jobs=")) return;
    const char *flags = find(environment, "MAKEFLAGS=") ?: "";
    if (find_text(flags, "--jobserver-")) return;
    if (is_make) join_make(path, argv, flags);
    else if (is_ninja) join_ninja(path, argv);
    else join_cargo(path, argv, environment);
}
