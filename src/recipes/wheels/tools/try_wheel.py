"""Installs the repaired wheel, and runs the project's tests on it."""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from job import ARM_SYSROOT, IS_ARM, IS_WINDOWS, MAJOR, MINOR, SOURCE, TARGET, WORK, fail, prepend, write

ENVIRONMENT, BIN = WORK / "venv", WORK / "bin"
INSTALLED = ENVIRONMENT / f"lib/python{MAJOR}.{MINOR}/site-packages"
LEFT_OUT = Path("/in/wheel-build/dist/left-out")
TESTS = ("test", "tests")


def install() -> None:
    (wheel,) = Path("/in/wheel-repair").glob("*.whl")
    venv.create(ENVIRONMENT, system_site_packages=True, symlinks=True)
    pip = [str(ENVIRONMENT / "bin/python"), "-Im", "pip", "--disable-pip-version-check"]
    if subprocess.call([*pip, "install", "--no-index", "--no-compile", str(wheel)]):
        fail("pip cannot install the wheel; if its dependencies have changed, run `hermetic lock`")


def remove_package(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink()
    elif path.name not in TESTS:
        for inner in path.iterdir():
            remove_package(inner)
        if not any(path.iterdir()):
            path.rmdir()


def hide_source(project: Path) -> None:
    """Removes each copy of what the wheel installs, except its tests, so that no import finds it."""
    names = {path.name.split(".")[0] for path in INSTALLED.iterdir()}
    tops = {SOURCE, project, *(path for path in project.iterdir() if path.is_dir() and path.name not in TESTS)}
    for path in [path for top in sorted(tops) for path in top.iterdir()]:
        if not path.exists() or path == project or path in project.parents:
            continue
        if path.suffix in (".egg-info", ".dist-info") and not path.is_symlink() and path.is_dir():
            shutil.rmtree(path)
        elif path.name.split(".")[0] in names and (path.suffix in (".py", ".so") or any(path.glob("*.py"))):
            remove_package(path)


def interpreter() -> list[str]:
    """The command that starts the platform's Python, with the installed packages on its path."""
    folders = [INSTALLED, Path(sysconfig.get_path("platlib"))]
    if not IS_ARM and not IS_WINDOWS:
        return [str(ENVIRONMENT / "bin/python")]
    # Unlike PYTHONPATH, this follows .pth files.
    lines = "".join(f"site.addsitedir({str(folder)!r})\n" for folder in folders)
    # The kernel cannot start the real one.
    lines += f"sys.executable = '{BIN}/python'\n" if IS_ARM else ""
    os.environ["PYTHONPATH"] = str(write(WORK / "site/sitecustomize.py", "import site, sys\n" + lines).parent)
    if IS_ARM:
        os.environ["QEMU_LD_PREFIX"] = str(ARM_SYSROOT)
        os.environ["QEMU_SET_ENV"] = f"LD_LIBRARY_PATH={TARGET}/lib:{LEFT_OUT}"
        return ["qemu-execve-aarch64", str(TARGET / f"bin/python{MAJOR}.{MINOR}")]
    os.environ.update(WINEPREFIX=str(WORK / "wine"), WINEDEBUG="-all", WINEPATH=f"Z:{TARGET}/Library/bin")
    # Python's `platform` hangs on the first, and a crash would wait for the second.
    os.environ["WINEDLLOVERRIDES"] = "wbemprox=;winedbg.exe=d;mscoree=;mshtml="
    return ["wine", str(TARGET / "python.exe")]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--folder", default=".")
    parser.add_argument("command")
    args = parser.parse_args()
    install()
    hide_source(SOURCE / args.folder)
    python = shlex.join(interpreter())
    # A toolchain's own scripts name a Python that does not see the wheel.
    for script in [*Path(sys.prefix, "bin").iterdir(), *(ENVIRONMENT / "bin").iterdir()]:
        with script.open("rb") as file:
            line = file.readline(200)
        if line.startswith(b"#!") and b"python" in line:
            write(BIN / script.name, f'#!/bin/sh\nexec {python} {shlex.quote(str(script))} "$@"\n')
    for name in ("python", "python3", f"python{MAJOR}.{MINOR}"):
        write(BIN / name, f'#!/bin/sh\nexec {python} "$@"\n')
    prepend("PATH", f"{BIN}:{ENVIRONMENT}/bin")
    if LEFT_OUT.exists() and not IS_ARM:
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(LEFT_OUT)]))
    os.chdir(SOURCE / args.folder)
    os.execv("/bin/sh", ["sh", "-e", "-c", "--", args.command])


if __name__ == "__main__":
    main()
