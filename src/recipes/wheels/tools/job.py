"""What the programs of the wheel steps share. They run on Python 3.8 and later."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

PLATFORM = os.environ.get("MATRIX_PLATFORM", "")
IS_WINDOWS = PLATFORM == "win_amd64"
IS_ARM = PLATFORM.endswith("_aarch64")
IS_ABI3 = os.environ.get("MATRIX_PYTHON", "").endswith("-abi3")

MAJOR, MINOR = sys.version_info[:2]
SOURCE = Path("/src")
WORK = Path("/tmp/wheel")
# The prefix of another platform's Python and libraries.
TARGET = Path("/opt/target")
ARM_SYSROOT = Path("/opt/cross/aarch64-conda-linux-gnu/sysroot")


def fail(message: str) -> NoReturn:
    sys.exit("error: " + message)


def run(*command: str | Path) -> None:
    """A failure ends the step with the command's own words."""
    sys.stdout.flush()
    status = subprocess.call(command)
    if status:
        sys.exit(status)


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True, errors="replace").strip()


def write(path: Path, text: str) -> Path:
    """A text that starts with `#!` becomes a program."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755 if text.startswith("#!") else 0o644)
    return path


def prepend(name: str, value: str | Path, separator: str = os.pathsep) -> None:
    os.environ[name] = separator.join(filter(None, [str(value), os.environ.get(name)]))


def lines_of(name: str) -> list[str]:
    return os.environ.get(name, "").splitlines()


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())
