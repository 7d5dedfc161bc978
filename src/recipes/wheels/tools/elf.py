"""What a shared library or a program needs in order to run, and what manylinux_2_28 promises it."""

from __future__ import annotations

import re
from pathlib import Path

from job import IS_ARM, IS_WINDOWS, files_in, output

X86_64, AARCH64 = 62, 183
# The newest symbol version of each family, as PEP 600's policy has them.
NEWEST = {"GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}
SYSTEM_LIBRARY = re.compile(
    r"(ld-linux.*|libpython3.*|lib(c|m|mvec|dl|rt|anl|util|pthread|resolv|gcc_s|stdc\+\+|atomic|z|expat"
    r"|X11|Xext|Xrender|ICE|SM|GL|(gobject|gthread|glib)-2\.0)\.so\.\d+|libnsl\.so\.1)$"
)


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version))


def is_promised(version: str) -> bool:
    family = version.rpartition("_")[0]
    return family not in NEWEST or version_numbers(version) <= NEWEST[family]


def machine(path: Path) -> int:
    """The processor of a 64-bit ELF program or library; 0 for any other file."""
    with path.open("rb") as file:
        head = file.read(20)
    return int.from_bytes(head[18:], "little") if head.startswith(b"\x7fELF\2\1") and head[16:17] in b"\2\3" else 0


class Elf:
    def __init__(self, path: Path) -> None:
        self.path = path
        text = output("readelf", "--wide", "--dynamic", "--version-info", path)
        self.needed: list[str] = re.findall(r"\(NEEDED\).*\[(.*)\]", text)
        self.run_path = [part for found in re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", text) for part in found.split(":")]
        self.has_rpath = "(RPATH)" in text
        versions = re.findall(r"Name: (\S+)", text.partition("Version needs section")[2])
        self.too_new: list[str] = sorted((name for name in versions if not is_promised(name)), key=version_numbers)


def elf_files(folder: Path) -> list[Elf]:
    """Those for the wheel's platform. Any other is data."""
    wanted = AARCH64 if IS_ARM else X86_64
    return [Elf(path) for path in files_in(folder) if not IS_WINDOWS and machine(path) == wanted]
