"""Runs uv or pip so that it finds the files of a lock in a folder: `redirect.py FOLDER PROGRAM ARGUMENT...`.

Both download from the addresses in a lock, whatever their settings, so they are given its text with other addresses.
The project's own files stay as they are, since a build may pack them.
"""

import fcntl
import os
import re
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import unquote, urlsplit

ADDRESS = re.compile(r"""(\burl\s*=\s*["'])(https?://[^"']+)""")
PYLOCK = re.compile(r"(-r|--[a-z-]+=)?((?:.*/)?pylock\.(?:[^/]+\.)?toml)")
# Names the uv.lock that an enclosing uv was offered.
OFFERED = "HERMETIC_UV_LOCK"


def redirected(lock: Path, folder: Path) -> bytes:
    def local(found: "re.Match[str]") -> str:
        file = folder / unquote(urlsplit(found.group(2)).path.rpartition("/")[2])
        return found.group(1) + file.as_uri() if file.is_file() else found.group(0)

    return ADDRESS.sub(local, lock.read_bytes().decode()).encode()


def option(command: "list[str]", name: str, variable: str) -> str:
    for word, following in zip(command, command[1:] + [""]):
        if word.partition("=")[0] == name:
            return word.partition("=")[2] or following
    return os.environ.get(variable, ".")


def uv_lock(command: "list[str]") -> "Path | None":
    """The file that this command installs from."""
    verb = next((word for word in command if word in ("sync", "run", "pip", "tool")), None)
    if verb not in ("sync", "run") or {"--no-sync", "--no-project"} & set(command) or os.environ.get("UV_NO_SYNC"):
        return None
    start = Path(option(command, "--directory", "UV_WORKING_DIR"), option(command, "--project", "UV_PROJECT")).resolve()
    return next((folder / "uv.lock" for folder in [start, *start.parents] if (folder / "uv.lock").exists()), None)


def run_with_pipe(command: "list[str]", lock: Path, folder: Path) -> int:
    """uv has no option for the lock's path. So a pipe takes the file's place, only until uv has opened it."""
    if os.environ.get(OFFERED) == str(lock) and lock.is_fifo():
        return subprocess.call(command, close_fds=False)
    turn = os.open(lock.parent, os.O_RDONLY)
    fcntl.flock(turn, fcntl.LOCK_EX)
    text, original = redirected(lock, folder), lock.with_name(".uv.lock.original")
    lock.rename(original)
    os.mkfifo(lock)
    once = threading.Lock()

    def put_back() -> None:
        with once:
            if original.exists() and lock.is_fifo():
                original.replace(lock)
            fcntl.flock(turn, fcntl.LOCK_UN)

    def serve() -> None:
        with lock.open("wb") as pipe:
            put_back()
            pipe.write(text)

    threading.Thread(target=serve, daemon=True).start()
    try:
        return subprocess.call(command, close_fds=False, env={**os.environ, OFFERED: str(lock)})
    finally:
        put_back()


def main() -> int:
    folder, command = Path(sys.argv[1]), sys.argv[2:]
    lock = uv_lock(command)
    if lock:
        return run_with_pipe(command, lock, folder)
    copies = []
    for index, found in enumerate(map(PYLOCK.fullmatch, command)):
        if found and {"install", "sync", "download", "wheel"} & set(command) and Path(found.group(2)).is_file():
            # Beside the lock, since paths in it start from there.
            copies.append(Path(found.group(2)).with_name(f"pylock.offline-{os.getpid()}-{index}.toml"))
            copies[-1].write_bytes(redirected(Path(found.group(2)), folder))
            command[index] = (found.group(1) or "") + str(copies[-1])
    try:
        return subprocess.call(command, close_fds=False)
    finally:
        for copy in copies:
            copy.unlink()


if __name__ == "__main__":
    status = main()
    sys.exit(status if status >= 0 else 128 - status)
