"""Installs the repaired wheel, and runs the project's tests on it."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from job import ARM_SYSROOT, IS_ARM, IS_WINDOWS, MAJOR, MINOR, SOURCE, TARGET, WORK, fail, files_in, prepend, run, write

ENVIRONMENT, BIN = WORK / "venv", WORK / "bin"
INSTALLED = ENVIRONMENT / f"lib/python{MAJOR}.{MINOR}/site-packages"
LEFT_OUT = Path("/in/wheel-build/dist/left-out")
TEST = re.compile(r"(^|/)(_?tests?(/|$)|conftest\.py$|test_[^/]*$)|_test\.py$")


def install() -> None:
    (wheel,) = Path("/in/wheel-repair").glob("*.whl")
    venv.create(ENVIRONMENT, system_site_packages=True, symlinks=True)
    pip = [str(ENVIRONMENT / "bin/python"), "-Im", "pip", "--disable-pip-version-check", "install", "--no-index"]
    # The toolchain may have this very release, as a dependency of a test's requirement.
    run(*pip, "--no-compile", "--no-deps", "--ignore-installed", wheel)
    if subprocess.call([*pip, "--quiet", str(wheel)]):
        fail("the toolchain lacks a dependency of the wheel: run `hermetic lock`")


def hide_source(project: Path) -> None:
    """Removes each copy of a module that the wheel installs, so that no import finds it. Tests stay."""
    installed = [path.relative_to(INSTALLED) for path in files_in(INSTALLED) if path.suffix in (".py", ".so")]
    modules = [path for path in installed if not TEST.search(str(path))]
    for top in {SOURCE, project, *(path for path in project.iterdir() if path.is_dir() and not TEST.search(path.name))}:
        for path in (top / module for module in modules):
            if path.is_file():
                path.unlink()
        for path in top.glob("*.egg-info"):
            shutil.rmtree(path, ignore_errors=True)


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
    os.execv("/bin/sh", ["sh", "-e", "-c", "--", os.environ["HERMETIC_WHEEL_TEST"]])


if __name__ == "__main__":
    main()
