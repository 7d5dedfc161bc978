/* `m4_esyscmd([date])` in a configure.ac writes the day of the build into configure, and from there into the
 * program. A `date` that m4 starts gives SOURCE_DATE_EPOCH. Any other keeps the clock, as scripts time things by it. */

#include "cures.h"

/* m4 starts a shell, which may start a subshell for a pipe. */
enum { GENERATIONS = 3, SYS_GETPPID = 110 };

static int64_t epoch;

static int64_t number(const char *digits) {
    int64_t value = 0;
    for (; *digits >= '0' && *digits <= '9' && value < INT64_C(1) << 40; digits++) value = value * 10 + *digits - '0';
    return value;
}

static int epoch_clock(int clock, int64_t *time) {
    (void)clock;
    time[0] = epoch;
    time[1] = 0;
    return 0;
}

static int descends_from_m4(void) {
    int64_t id = call(SYS_GETPPID, 0, 0, 0);
    for (int generation = 0; generation < GENERATIONS && id > 1; generation++) {
        char digits[24], *first = digits + sizeof digits - 1, path[48], line[128];
        for (*first = 0; id; id /= 10) *--first = '0' + id % 10;
        join(path, sizeof path, (const char *[]){"/proc/", first, "/stat", NULL});
        long file = call(SYS_OPEN, (long)path, 0, 0), length = call(SYS_READ, file, (long)line, sizeof line - 1);
        call(SYS_CLOSE, file, 0, 0);
        if (length <= 0) return 0;
        line[length] = 0;
        /* The line is the id, the name in brackets, a letter for the state, and the parent's id. */
        const char *end = find_text(line, ") ");
        if (!end || find_text(line, " (m4) ") || find_text(line, " (gm4) ")) return end != NULL;
        id = number(end + 4);
    }
    return 0;
}

void cure_date(const char *program, char **environment) {
    static const struct replacement list[] = {{"clock_gettime", epoch_clock}, {NULL, NULL}};
    const char *seconds = same(program, "date") ? find(environment, "SOURCE_DATE_EPOCH=") : NULL;
    if (seconds && (epoch = number(seconds)) && descends_from_m4()) replace_imports(list, MAIN_PROGRAM);
}
