/* Redirecting the main program's imports. Exported functions would do that in every process of the
 * step, and would hide those of the user's own preloaded libraries; this library exports nothing. */

#include <elf.h>

#include "preload.h"

enum { PAGE = 4096, READABLE = 1, WRITABLE = 2 };

struct program {
    uintptr_t base;
    const Elf64_Dyn *dynamic;
    /* The pages that the loader made read-only after it filled them in. */
    uintptr_t sealed_start, sealed_end;
};

static uintptr_t auxiliary(uint64_t type) {
    long file = call(SYS_OPEN, (long)"/proc/self/auxv", 0, 0);
    Elf64_auxv_t entry;
    uintptr_t value = 0;
    while (!value && call(SYS_READ, file, (long)&entry, sizeof entry) == sizeof entry)
        if (entry.a_type == type) value = entry.a_un.a_val;
    call(SYS_CLOSE, file, 0, 0);
    return value;
}

static struct program main_program(void) {
    const Elf64_Phdr *first = (const Elf64_Phdr *)auxiliary(AT_PHDR), *end = first + auxiliary(AT_PHNUM);
    struct program program = {0, NULL, 0, 0};
    /* PT_PHDR comes before every segment that is loaded. */
    for (const Elf64_Phdr *segment = first; segment < end; segment++) {
        uintptr_t address = program.base + segment->p_vaddr;
        if (segment->p_type == PT_PHDR) program.base = (uintptr_t)first - segment->p_vaddr;
        if (segment->p_type == PT_DYNAMIC) program.dynamic = (const Elf64_Dyn *)address;
        if (segment->p_type == PT_GNU_RELRO) {
            program.sealed_start = address & -(uintptr_t)PAGE;
            program.sealed_end = (address + segment->p_memsz) & -(uintptr_t)PAGE;
        }
    }
    if (!program.dynamic) refuse("cannot find the program's imports");
    return program;
}

/* glibc has already made the addresses in the dynamic section absolute. */
static uintptr_t lookup(const struct program *program, int64_t tag) {
    for (const Elf64_Dyn *entry = program->dynamic; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) return entry->d_un.d_val;
    return 0;
}

static void replace_in(const struct program *program, int64_t table, int64_t size,
                       const struct replacement *list) {
    const Elf64_Sym *symbols = (const Elf64_Sym *)lookup(program, DT_SYMTAB);
    const char *names = (const char *)lookup(program, DT_STRTAB);
    const Elf64_Rela *slot = (const Elf64_Rela *)lookup(program, table);
    for (size_t left = lookup(program, size) / sizeof *slot; left; left--, slot++) {
        uint32_t type = ELF64_R_TYPE(slot->r_info);
        if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT) continue;
        const char *name = names + symbols[ELF64_R_SYM(slot->r_info)].st_name;
        for (const struct replacement *wanted = list; wanted->name; wanted++)
            if (same(name, wanted->name)) *(void **)(program->base + slot->r_offset) = wanted->function;
    }
}

static void protect(const struct program *program, long access) {
    if (call(SYS_MPROTECT, program->sealed_start, program->sealed_end - program->sealed_start, access) < 0)
        refuse("cannot change the program's imports");
}

void replace_imports(const struct replacement *list) {
    struct program program = main_program();
    protect(&program, READABLE | WRITABLE);
    replace_in(&program, DT_JMPREL, DT_PLTRELSZ, list);
    replace_in(&program, DT_RELA, DT_RELASZ, list);
    protect(&program, READABLE);
}
