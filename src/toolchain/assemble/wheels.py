"""Describes the toolchain's Python, or installs wheels with its pip, each into a folder of its own.

It runs on a read-only root, and on any Python from 2.7.
"""

import hashlib
import json
import multiprocessing
import os
import re
import runpy
import sys
import sysconfig

INSTALLED = re.compile(r"(.+?)(-\d.*)?\.(dist-info|egg-info|egg-link|egg)$")
OPTIONS = "--no-index --find-links /in/files --no-deps --no-compile --no-cache-dir --ignore-installed"


def describe():
    # type: () -> None
    pip = __import__("pip")
    paths = [os.path.join(sys.prefix, "pip.conf")]
    for folder, _, names in os.walk(os.path.dirname(pip.__file__ or "")):
        paths += [os.path.join(folder, name) for name in names if name.endswith(".py")]
    installer = hashlib.sha256(repr((sys.executable, sys.version, sorted(sysconfig.get_paths().items()))).encode())
    for path in sorted(filter(os.path.isfile, paths)):
        with open(path, "rb") as source:
            installer.update(hashlib.sha256(source.read()).digest())
    names = [os.path.basename(entry) for entry in sys.path]
    for folder in filter(os.path.isdir, sys.path):
        names += os.listdir(folder)
    facts = {
        "installer": installer.hexdigest(),
        "pip": [int(number) for number in re.findall(r"\d+", pip.__version__)[:2]],
        "installed": [found.group(1) for found in map(INSTALLED.match, names) if found],
    }
    with open("python.json", "w") as file:
        json.dump(facts, file)


def install(requirement):
    # type: (str) -> None
    """Into the folder that has the requirement for its name."""
    root = os.path.abspath(requirement)
    sys.argv[1:] = ["install", "--root", root, requirement] + OPTIONS.split()
    try:
        runpy.run_module("pip", run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        if ending.code:
            raise
    # pip 8 lists scripts by their whole path.
    for folder, _, names in os.walk(root):
        if folder.endswith(".dist-info") and "RECORD" in names:
            with open(os.path.join(folder, "RECORD"), "r+b") as record:
                text = record.read().replace(root.encode() + b"/", b"/")
                record.seek(0)
                record.write(text)
                record.truncate()


def install_each(requirements):
    # type: (list[str]) -> None
    """pip takes longer to start than to install most wheels, so it is loaded once, and forked for each."""
    # For anyone but root, Debian's older pips install into the home folder.
    os.geteuid = lambda: 0
    try:
        __import__("pip._internal.commands.install")
    except ImportError:
        __import__("pip")
    running = failures = 0
    while requirements or running:
        if requirements and running < multiprocessing.cpu_count():
            requirement = requirements.pop()
            if os.fork() == 0:
                return install(requirement)
            running += 1
        else:
            failures += os.wait()[1] != 0
            running -= 1
    sys.exit(failures > 0)


if __name__ == "__main__":
    del sys.path[0]
    if sys.argv[1:]:
        install_each(sys.argv[1:])
    else:
        describe()
