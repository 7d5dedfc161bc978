"""Finds the shared libraries that a new wheel needs, while the build's folders are still there."""

from __future__ import annotations

import glob
import os
import re
import shutil
import sysconfig
import zipfile
from fnmatch import fnmatchcase
from pathlib import Path

from compilers import real
from elf import SYSTEM_LIBRARY, X86_64, Elf, elf_files, machine
from job import ARM_SYSROOT, IS_ARM, IS_WINDOWS, SOURCE, TARGET, WORK, fail, files_in, output

# The stubs stand in for the driver's libraries, which are always left out, in a test with no GPU.
NATIVE_FOLDERS = ["/opt/base/lib", "/opt/python/lib", "/usr/local/cuda/lib64", "/usr/local/cuda/lib64/stubs", "/lib64"]
ARM_FOLDERS = [f"{TARGET}/lib", f"{ARM_SYSROOT.parent}/lib", f"{ARM_SYSROOT}/lib64"]


def made_by_the_build(name: str) -> list[Path]:
    return [path for top in (Path("/in"), SOURCE, WORK / "build") for path in sorted(top.rglob(glob.escape(name))) if path.is_file()]


def find(name: str, user: Elf) -> Path | None:
    """As the loader would. Installing often drops a run path, so the build's own files count too."""

    def first(folders: list[str]) -> list[Path]:
        paths = [Path(folder, name[:-2] if folder.endswith("stubs") else name) for folder in folders if folder]
        return [path for path in paths if path.is_file()][:1]

    run_path = [re.sub(r"\$ORIGIN|\$\{ORIGIN\}", str(user.path.parent), folder) for folder in user.run_path]
    found = first(run_path + os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    found = found or first(ARM_FOLDERS if IS_ARM else NATIVE_FOLDERS) + made_by_the_build(name)
    if len(found) > 1 and len({path.read_bytes() for path in found}) > 1:
        fail(f"{name} may be any of {', '.join(map(str, found))}; name its folder in LD_LIBRARY_PATH under `env`")
    return found[0] if found else None


def check_cross_compiled(unpacked: Path) -> None:
    """A program for this machine is data if the source has it, where it is dated no later than the epoch."""
    epoch = int(os.environ["SOURCE_DATE_EPOCH"])
    for path in (path for path in files_in(unpacked) if machine(path) == X86_64):
        given = (other for other in made_by_the_build(path.name) if other.stat().st_mtime <= epoch)
        if not any(other.read_bytes() == path.read_bytes() for other in given):
            fail(f"{path.name} is for x86-64 Linux: the build did not compile it with $CC")


def check_dlls(unpacked: Path, is_left_out: list[str]) -> None:
    own = {path.name.lower() for path in files_in(unpacked)}
    for path in (path for path in files_in(unpacked) if path.name.endswith((".pyd", ".dll", ".exe", ".abi3.so"))):
        for name in re.findall(r"DLL Name: (\S+)", output(real("objdump"), "-p", path)):
            is_missing = name.lower() not in own and not any(fnmatchcase(name, text) for text in is_left_out)
            if is_missing and (made_by_the_build(name) or any(Path("/opt/cross").rglob(name))):
                fail(f"{path.name} needs {name}, which the wheel lacks; install it beside that file, or link it statically")


def gather(wheel: Path, left_out: list[str]) -> None:
    """Copies those to vendor into `vendor` beside the wheel, and those left to the user's machine into `left-out`."""
    unpacked = WORK / "unpacked"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(unpacked)
    if IS_WINDOWS or IS_ARM:
        check_cross_compiled(unpacked)
    if IS_WINDOWS:
        check_dlls(unpacked, left_out)
        return
    seen = {path.name for path in files_in(unpacked)}
    waiting = [(user, "vendor") for user in elf_files(unpacked)]
    while waiting:
        # A library that both kinds need must be vendored.
        waiting.sort(key=lambda entry: entry[1] != "vendor")
        user, kind = waiting.pop(0)
        if kind == "vendor" and user.too_new:
            fail(
                f"{user.path.name} needs {user.too_new[-1]}, which manylinux_2_28 does not promise; "
                "compile that library with the project, or name an older build of it in `libraries`"
            )
        for name in user.needed:
            if name in seen or SYSTEM_LIBRARY.match(name):
                continue
            if "/" in name:
                fail(f"{user.path.name} names a library by the path {name}; link that library with -soname")
            seen.add(name)
            folder = "left-out" if any(fnmatchcase(name, text) for text in left_out) else kind
            path = find(name, user)
            if path is None and folder == "vendor":
                fail(f"{user.path.name} needs {name}, which cannot be found; if users have it, add it to `exclude-libs`")
            # A Python package's library comes with that package.
            if path is None or (folder == "left-out" and Path(sysconfig.get_path("platlib")) in path.parents):
                continue
            (wheel.parent / folder).mkdir(exist_ok=True)
            shutil.copyfile(path, wheel.parent / folder / name)
            waiting.append((Elf(path), folder))
