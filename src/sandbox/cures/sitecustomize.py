"""Gives the temporary folders of pip, build and their back ends the same names on every run.

python.c puts this file's folder first in PYTHONPATH. It must run on Python 2.7 and every Python 3.
"""

import errno
import fcntl
import functools
import hashlib
import os
import sys
import tempfile
import uuid

# Tells a back end which call of pip it belongs to.
CALL_VARIABLE = "HERMETIC_PIP_CALL"
LOCK_FILE = "/tmp/.hermetic-pip"

counts = {}  # type: dict[str, int]
real_mkdtemp, real_uuid4 = tempfile.mkdtemp, uuid.uuid4


def digest(parts):
    # type: (list[str]) -> str
    return hashlib.sha256(repr(parts).encode("utf-8")).hexdigest()


def identify_call():
    # type: () -> str
    """Tells this call from those beside it. Options may count cores, and temporary names may be random."""
    with open("/proc/self/cmdline", "rb") as file:
        arguments = file.read().decode("latin-1").split("\0")[1:]
    words = [os.environ.get(CALL_VARIABLE, "")]
    for word in [sys.executable or "", os.getcwd()] + arguments:
        if "/tmp/" in word:
            words.append(os.path.basename(word) if os.path.isfile(word) else "")
        elif not word.startswith("-") and not word.isdigit():
            words.append(word)
    return digest(words)


def reserve(call):
    # type: (str) -> str
    """An identity that no live process has, since pip removes some of its folders and then makes them again.

    Each is one byte of the lock file, which the kernel frees when the process ends.
    """
    file = os.open(LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o666)
    while True:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, int(call[:12], 16))
            return call
        except EnvironmentError as error:  # noqa: UP024 (on Python 2 it is not an OSError)
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
        call = digest([call])


def next_name(kind):
    # type: (str) -> str
    counts[kind] = counts.get(kind, 0) + 1
    return digest([this_call, kind, str(counts[kind])])


@functools.wraps(real_mkdtemp)
def mkdtemp(suffix=None, prefix=None, dir=None):
    # type: (str | None, str | None, str | None) -> str
    has_bytes = bytes is not str and bytes in map(type, (suffix, prefix, dir))  # type: ignore[comparison-overlap]
    # A forked child would draw the same names as its parent.
    if has_bytes or os.getpid() != this_process:
        return real_mkdtemp(suffix, prefix, dir)
    suffix, prefix = suffix or "", "tmp" if prefix is None else prefix
    while True:
        path = os.path.join(tempfile.gettempdir() if dir is None else dir, prefix + next_name(prefix)[:8] + suffix)
        try:
            os.mkdir(path, 0o700)
        except OSError as error:
            # An earlier call may have left a folder of this name.
            if error.errno != errno.EEXIST:
                raise
        else:
            return os.path.abspath(path) if sys.version_info >= (3, 12) else path


@functools.wraps(real_uuid4)
def uuid4():
    # type: () -> uuid.UUID
    # Inside a temporary folder of its own, pip unpacks each requirement to NAME_UUID.
    if sys._getframe(1).f_globals.get("__name__") == "pip._internal.req.req_install":
        return uuid.UUID(next_name("uuid")[:32])
    return real_uuid4()


def leave_the_path():
    # type: () -> None
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    others = [folder for folder in os.environ.pop("PYTHONPATH", here).split(":") if folder != here]
    if others:
        os.environ["PYTHONPATH"] = ":".join(others)


leave_the_path()
this_process = os.getpid()
this_call = os.environ[CALL_VARIABLE] = reserve(identify_call())
tempfile.mkdtemp, uuid.uuid4 = mkdtemp, uuid4  # type: ignore[assignment]

# Python 2 empties a module that nothing holds.
sys.modules["_hermetic_sitecustomize"] = sys.modules.pop(__name__)
# The one that Python would have found. If there is none, `site` ignores the error.
__import__("sitecustomize")
