"""Lets a new g++ link programs that run on the libstdc++ of manylinux_2_28.

The linker is given a stand-in for libstdc++.so.6 that offers only the promised symbols, and after it libstdc++.a for
the rest. In that archive each promised symbol is made undefined. So streams, locales and exceptions exist once in a
process, in the system's library, and a module holds a private copy only of what that library lacks.
"""

from __future__ import annotations

import re
import struct

from elf import is_promised, version_numbers
from job import WORK, output, run, write

FOLDER = WORK / "runtime"
SYMBOL = re.compile(r"(?m)^ *\d+: \w+ +(\w+) (FUNC|IFUNC|OBJECT|TLS) .* \d+ (\S+?)(@@?)(\S+)")
SECTIONS = {"OBJECT": (".bss", "object"), "TLS": ('.section .tbss,"awT",%nobits', "tls_object")}
# Since gcc 13, <iostream> names this symbol and leaves it to the library to construct the standard streams.
START_STREAMS = """
void construct(char *) __asm__("_ZNSt8ios_base4InitC1Ev");
void destroy(void *) __asm__("_ZNSt8ios_base4InitD1Ev");
int __cxa_atexit(void (*)(void *), void *, void *);
extern void *__dso_handle;
static char streams;
__attribute__((constructor(101), visibility("hidden"))) void _ZSt21ios_base_library_initv(void) {
    construct(&streams);
    __cxa_atexit(destroy, &streams, &__dso_handle);
}
"""


def stand_in(gcc: str, soname: str) -> set[bytes]:
    """Writes the library, and gives the names that a new object can be bound to."""
    real = output(gcc, "-print-file-name=" + soname)
    symbols = SYMBOL.findall(output("readelf", "--wide", "--dyn-syms", real))
    current = {name for _, _, name, at, _ in symbols if at == "@@"}
    default = {}
    for _, _, name, _, version in sorted(symbols, key=lambda symbol: version_numbers(symbol[4])):
        if name in current and is_promised(version):
            default[name] = version
    lines = []
    # The other versions stay, for the libraries that are linked against them already.
    for index, (size, kind, name, _, version) in enumerate(symbols):
        section, kind = SECTIONS.get(kind, (".text", "function"))
        size = 4 if kind == "function" else int(size, 0)
        at = "@@" if default.get(name) == version else "@"
        lines.append(f"{section}\n.balign 16\n.globl s{index}\n.type s{index},%{kind}\n.size s{index},{size}")
        lines.append(f"s{index}: .zero {size}\n.symver s{index},{name}{at}{version}")
    source = write(FOLDER / "symbols.s", "\n".join(lines) + '\n.section .note.GNU-stack,""\n')
    versions = "".join(f"{version} {{}};\n" for version in sorted({symbol[4] for symbol in symbols}))
    script = write(FOLDER / "versions", versions + "PRIVATE { local: s[0-9]*; };\n")
    options = f"-Wl,-soname,{soname},--version-script,{script}"
    run(gcc, "-shared", "-nostdlib", options, source, "-o", FOLDER / ("stand-in-" + soname))
    return {name.encode() for name in default}


def undefine(archive: bytearray, names: set[bytes]) -> None:
    """Changes the symbol tables of the archive's 64-bit objects in place."""
    start = len("!<arch>\n") + 60
    while start < len(archive):
        if archive.startswith(b"\x7fELF", start):
            table, count = struct.unpack_from("<Q12xH", archive, start + 40)
            sections = [struct.unpack_from("<4xI16xQQI", archive, start + table + 64 * index) for index in range(count)]
            for _, offset, size, link in (section for section in sections if section[0] == 2):
                for entry in range(start + offset, start + offset + size, 24):
                    name, info, _, section = struct.unpack_from("<IBBH", archive, entry)
                    name += start + sections[link][1]
                    if section and info >> 4 and bytes(archive[name : archive.index(0, name)]) in names:
                        struct.pack_into("<BBHQQ", archive, entry + 4, 0x10 | info & 0xF, 0, 0, 0, 0)
        start += (int(archive[start - 12 : start - 2]) + 1 & ~1) + 60


def linker_options(gcc: str, strip: str) -> str:
    """Prepares the libraries for this compiler, and gives the options that make ld take them."""
    stand_in(gcc, "libgcc_s.so.1")
    write(FOLDER / "libgcc_s.so", f"GROUP({FOLDER}/stand-in-libgcc_s.so.1 -lgcc)\n")

    newer = FOLDER / "libstdc++-newer.a"
    run(strip, "--strip-debug", "-o", newer, output(gcc, "-print-file-name=libstdc++.a"))
    archive = bytearray(newer.read_bytes())
    undefine(archive, stand_in(gcc, "libstdc++.so.6"))
    newer.write_bytes(archive)
    run(gcc, "-O2", "-fPIC", "-c", write(FOLDER / "streams.c", START_STREAMS), "-o", FOLDER / "streams.o")
    run("ar", "rcsD", FOLDER / "libstreams.a", FOLDER / "streams.o")
    write(FOLDER / "libstdc++.so", f"GROUP({FOLDER}/stand-in-libstdc++.so.6 {FOLDER}/libstreams.a {newer})\n")
    return f"-L{FOLDER} --exclude-libs={newer.name}:libstdc++.a"
