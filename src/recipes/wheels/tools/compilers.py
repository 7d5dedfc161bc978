"""Puts scripts in front of the compilers, so that every build system makes code for the wheel's platform."""

from __future__ import annotations

import os
import shlex
import shutil
import sysconfig
from pathlib import Path

from job import IS_ABI3, IS_ARM, IS_WINDOWS, MAJOR, MINOR, TARGET, WORK, prepend, write
from old_runtime import linker_options

NATIVE = "x86_64-conda-linux-gnu"
TRIPLET = "x86_64-w64-mingw32" if IS_WINDOWS else "aarch64-conda-linux-gnu" if IS_ARM else NATIVE
IS_CROSS = TRIPLET != NATIVE
BIN = WORK / "bin"
DRIVERS = {"cc": "gcc", "gcc": "gcc", "c++": "g++", "g++": "g++", "gfortran": "gfortran"}
TARGET_HEADERS = TARGET / ("include" if IS_WINDOWS else f"include/python{MAJOR}.{MINOR}")
WINDOWS_PYTHON = TARGET / "libs" / (f"python{MAJOR}.lib" if IS_ABI3 else f"python{MAJOR}{MINOR}.lib")


def real(tool: str) -> str:
    return f"/opt/{'cross' if IS_CROSS else 'base'}/bin/{TRIPLET}-{tool}"


def options() -> list[str]:
    """The linker's are in a specs file: on the command line they would make `gcc -v` link."""
    found = ["-ffile-prefix-map=/opt/="]
    if IS_ABI3:
        found.append(f"-DPy_LIMITED_API=0x{MAJOR:02X}{MINOR:02X}0000")
    if IS_CROSS:
        found.append(f"-I{TARGET_HEADERS}")
    # torch's headers include those of CUDA's libraries, which its own dependencies carry.
    packages = Path(sysconfig.get_path("platlib"))
    found += [f"-idirafter{folder}" for folder in sorted(packages.glob("nvidia/*/include"))]
    if IS_WINDOWS:
        found += ["-DMS_WIN64=", "-static"]
        specs = f"*link:\n+ --no-insert-timestamp --strip-debug -L{TARGET}/libs\n\n*lib:\n+ {WINDOWS_PYTHON}\n\n"
    else:
        libraries = f" -L{TARGET}/lib -rpath-link {TARGET}/lib" if IS_ARM else ""
        found += [f"-idirafter{TARGET}/include"] if IS_ARM else []
        specs = f"*link:\n+ {linker_options(real('gcc'), real('strip'))}{libraries}\n\n"
    return [f"-specs={write(WORK / 'specs', specs)}", *found]


def install() -> None:
    added = options()
    for name, driver in DRIVERS.items():
        if not os.path.exists(real(driver)):
            continue
        script = f'#!/bin/sh\nexec {shlex.join([real(driver), *added])} "$@"\n'
        write(BIN / f"{TRIPLET}-{name}", script)
        # A cross build still needs this machine's compiler, for the programs that it runs.
        if not IS_CROSS:
            write(BIN / name, script)
    prepend("PATH", BIN)
    for variable in ("CC", "CXX", "FC", "GCC", "GXX"):
        name = os.path.basename(os.environ.get(variable, "")).replace(NATIVE, TRIPLET)
        if (BIN / name).is_file():
            os.environ[variable] = str(shutil.which(name))
