/* Redirecting a program's imports. Exported functions would do that in every process of the
 * step, and would hide those of the user's own preloaded libraries; this library exports nothing. */

#include <elf.h>

#include "cures.h"

enum { PAGE = 4096, READABLE = 1, WRITABLE = 2 };

/* The start of glibc's `struct dl_phdr_info`: the program, or a library. */
struct object {
    uintptr_t base;
    const char *name;
    const Elf64_Phdr *segments;
    uint16_t count;
};

struct request {
    const struct replacement *list;
    enum callers callers;
    int failed;
};

IMPORTED int dl_iterate_phdr(int (*)(const struct object *, size_t, struct request *), struct request *);

/* The linker defines it as this library's own dynamic section. */
extern const Elf64_Dyn _DYNAMIC[] __attribute__((visibility("hidden")));

static const Elf64_Phdr *segment(const struct object *object, uint32_t type) {
    for (int i = 0; i < object->count; i++)
        if (object->segments[i].p_type == type) return &object->segments[i];
    return NULL;
}

static uintptr_t number(const Elf64_Dyn *entry, int64_t tag) {
    for (; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) return entry->d_un.d_val;
    return 0;
}

/* glibc has made these addresses absolute, unless the dynamic section is read-only. */
static const void *table(const struct object *object, const Elf64_Dyn *dynamic, int64_t tag) {
    uintptr_t address = number(dynamic, tag);
    return (const void *)(address < object->base ? object->base + address : address);
}

static int write_slot(const struct object *object, uintptr_t slot, void *function) {
    /* The pages that the loader made read-only after it filled them in. */
    const Elf64_Phdr *sealed = segment(object, PT_GNU_RELRO);
    uintptr_t page = slot & -(uintptr_t)PAGE, start = sealed ? object->base + sealed->p_vaddr : 0;
    int is_sealed = sealed && page + PAGE > start && page + PAGE <= start + sealed->p_memsz;
    if (is_sealed && call(SYS_MPROTECT, page, PAGE, READABLE | WRITABLE) < 0) return 0;
    *(void **)slot = function;
    return !is_sealed || call(SYS_MPROTECT, page, PAGE, READABLE) == 0;
}

static void replace_in(const struct object *object, const Elf64_Dyn *dynamic, int64_t slots, int64_t size,
                       struct request *request) {
    const Elf64_Sym *symbols = table(object, dynamic, DT_SYMTAB);
    const char *names = table(object, dynamic, DT_STRTAB);
    const Elf64_Rela *slot = table(object, dynamic, slots);
    for (size_t left = number(dynamic, size) / sizeof *slot; left; left--, slot++) {
        uint32_t type = ELF64_R_TYPE(slot->r_info);
        if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT) continue;
        const char *name = names + symbols[ELF64_R_SYM(slot->r_info)].st_name;
        for (const struct replacement *wanted = request->list; wanted->name; wanted++)
            if (same(name, wanted->name) && !write_slot(object, object->base + slot->r_offset, wanted->function))
                request->failed = 1;
    }
}

/* The main program comes first. Returns whether to stop. */
static int visit(const struct object *object, size_t size __attribute__((unused)), struct request *request) {
    const Elf64_Phdr *found = segment(object, PT_DYNAMIC);
    const Elf64_Dyn *dynamic = found ? (const Elf64_Dyn *)(object->base + found->p_vaddr) : NULL;
    /* The replacements must still reach the real functions. */
    if (dynamic && dynamic != _DYNAMIC) {
        replace_in(object, dynamic, DT_JMPREL, DT_PLTRELSZ, request);
        replace_in(object, dynamic, DT_RELA, DT_RELASZ, request);
    }
    return request->callers == MAIN_PROGRAM;
}

int replace_imports(const struct replacement *list, enum callers callers) {
    struct request request = {list, callers, 0};
    dl_iterate_phdr(visit, &request);
    return !request.failed;
}
