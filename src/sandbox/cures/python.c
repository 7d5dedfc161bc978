/* Has pip, build and the back ends that they start run sitecustomize.py, which names their temporary folders. */

#include "cures.h"

/* The module or the script's file name, which follows the interpreter's own options. */
static const char *what_runs(char **argv) {
    for (char **word = argv + 1; *word; word++) {
        if (**word != '-') return file_name(*word);
        for (const char *letter = *word + 1; *letter && *letter != '-'; letter++) {
            /* Under -E and -I it ignores PYTHONPATH, and under -S it runs no sitecustomize. */
            if (*letter == 'c' || *letter == 'E' || *letter == 'I' || *letter == 'S') return NULL;
            if (*letter == 'm') return letter[1] ? letter + 1 : word[1];
            if (*letter == 'W' || *letter == 'X') {
                if (!letter[1] && word[1]) word++;
                break;
            }
        }
    }
    return NULL;
}

static int builds_packages(const char *name) {
    static const char names[][20] = {"pip", "build", "pyproject-build", "__pip-runner__.py", "_in_process.py"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (same(name, names[i])) return 1;
    return after(name, "pip2") || after(name, "pip3");
}

void cure_python(const char *program, char **argv, char **environment) {
    if (!after(program, "python") && !after(program, "pypy")) return;
    restore_variables(environment);
    const char *name = what_runs(argv), *old = find(environment, "PYTHONPATH=");
    if (!name || !builds_packages(name)) return;
    /* An empty PYTHONPATH adds nothing to the path, but an empty entry adds the working folder. */
    const char *parts[] = {MOUNT "/python", old && *old ? ":" : NULL, old, NULL};
    char path[8 * PATH_LIMIT];
    if (join(path, sizeof path, parts)) setenv("PYTHONPATH", path, 1);
}
