/* What hermetic tells the library. It is in a file, since a build tool may clear the environment. */

#include "cures.h"

IMPORTED char *getenv(const char *);

/* Each entry is NAME=VALUE and a zero byte. An empty entry ends them. */
static char entries[1024];

const char *setting(const char *prefix) {
    if (!*entries) {
        long file = call(SYS_OPEN, (long)SETTINGS_FILE, 0, 0);
        call(SYS_READ, file, (long)entries, sizeof entries - 2);
        call(SYS_CLOSE, file, 0, 0);
    }
    for (const char *entry = entries; *entry;) {
        const char *value = after(entry, prefix);
        if (value) return value;
        while (*entry++) continue;
    }
    return NULL;
}

static char *getenv_or_setting(const char *name) {
    char *value = getenv(name), prefix[32];
    if (value || !join(prefix, sizeof prefix, (const char *[]){"$", name, "=", NULL})) return value;
    return (char *)setting(prefix);
}

/* Every step has HOSTNAME. While that is there, a variable that is missing was unset on purpose.
 * The environment itself stays as it is, for the program to list or pass on. */
void restore_variables(char **environment) {
    static const struct replacement list[] = {
        {"getenv", getenv_or_setting},
        /* No program in a step gains privileges, so these do the same. */
        {"secure_getenv", getenv_or_setting},
        {"__secure_getenv", getenv_or_setting},
        {NULL, NULL},
    };
    /* This also reads the file, before the program has threads. */
    if (!find(environment, "HOSTNAME=") && setting("$")) replace_imports(list, LIBRARIES_TOO);
}
