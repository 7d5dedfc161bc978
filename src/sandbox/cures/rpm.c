/* Has rpm read rpm.macros just after its own defaults, so that every other setting outranks ours. */

#include "cures.h"

IMPORTED void rpmInitMacros(void *, const char *);

/* `files` is a list with colons. A list that the user gave, with other defaults, stays as it is. */
static void init_with_ours(void *context, const char *files) {
    static const char defaults[] = "/rpm/macros";
    char first[4 * PATH_LIMIT], all[sizeof first], *end = first;
    if (files && join(first, sizeof first, (const char *[]){files, NULL})) {
        while (*end && *end != ':') end++;
        *end = 0;
        const char *parts[] = {first, ":" MOUNT "/rpm.macros", files + (end - first), NULL};
        if (ends_with(first, defaults) && join(all, sizeof all, parts)) files = all;
    }
    rpmInitMacros(context, files);
}

void cure_rpm(const char *program, char **environment) {
    static const struct replacement list[] = {{"rpmInitMacros", init_with_ours}, {NULL, NULL}};
    if (!is_named(program, "rpmbuild") && !same(program, "rpm")) return;
    restore_variables(environment);
    replace_imports(list, LIBRARIES_TOO);
}
