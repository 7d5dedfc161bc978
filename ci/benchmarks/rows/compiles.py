"""The compile cache, beside the same step with none, with ccache and with sccache."""

import os
import re
from collections.abc import Callable

from .. import nginx, programs
from ..figure import Figure
from ..lab import Lab
from ..process import Command, require, require_text, run
from ..programs import Program
from ..race import Runner, race
from ..trees import RAN, SAY_RAN, commit

TOOLCHAIN = "compilers"
KEPT = 'compile-cache = false\ncaches = ["/kept"]\n'
TOOLS = {
    "hermetic": "",
    "no cache": "compile-cache = false\n",
    "ccache": KEPT + 'env = { LAUNCHER = "ccache", CCACHE_DIR = "/kept" }\n',
    "sccache": KEPT + 'env = { LAUNCHER = "sccache", SCCACHE_DIR = "/kept" }\n',
}


class Checkout:
    def __init__(self, lab: Lab, program: Program, tool: str) -> None:
        self.lab, self.program, self.tool = lab, program, tool
        self.root, self.cache = lab.folder("project"), lab.cache(TOOLCHAIN)
        run("cp", "-rT", program.source, self.root)
        step = f"[step.c]\noutputs = ['program']\nrun = '''\n{program.script}\n{SAY_RAN}\n'''\n"
        (self.root / "hermetic.toml").write_text(step + TOOLS[tool])
        commit(self.root)
        self.original = (self.root / program.edited).read_text()

    def build(self, *flags: str) -> Command:
        """The step runs, since a file that no compiler reads is new."""
        (self.root / "notes").write_text(os.urandom(8).hex())
        return [*self.lab.hermetic(self.cache, "build", TOOLCHAIN), *flags]

    def first(self, *flags: str) -> Command:
        self.cache = self.lab.cache(TOOLCHAIN)
        return self.build(*flags)

    def edit(self, number: int) -> Command:
        (self.root / self.program.edited).write_text(f"{self.original}int edited = {number};\n")
        return self.build()

    def runner(self, start: Callable[["Checkout", int], Command], counts: str) -> Runner:
        def check(output: str) -> None:
            require_text(RAN, output)
            require(self.tool != "hermetic" or bool(re.search(counts, output)), f"no `{counts}` in:\n{output}")

        return Runner(self.tool, self.root, lambda number: start(self, number), check)

    def made(self) -> bytes:
        return (self.root / "hermetic-out/c/program").read_bytes()


def _figures(lab: Lab, program: Program) -> list[Figure]:
    ours, plain, *peers = (Checkout(lab, program, tool) for tool in TOOLS)
    kinds = ("First build", "All hits", "One edit", "New runner")
    first, hits, edit, shared = (f"{kind}, {program.name}" for kind in kinds)

    # CMake makes one trial compile twice.
    cold = [one.runner(lambda one, _: one.first(), ": (0 hits|1 hit),") for one in (ours, plain, *peers)]
    race(first, cold, rounds=3, warm_ups=0)
    warm = [one.runner(lambda one, _: one.build(), ", 0 misses") for one in (ours, *peers)]
    race(hits, warm, rounds=3, warm_ups=1)
    require(ours.made() == plain.made(), "the hits made another program than a clean build")

    with nginx.serve(lab.folder("nginx")) as address:
        run(*ours.build("--remote-cache", address, "--push"), cwd=ours.root)
        new = ours.runner(lambda one, _: one.first("--remote-cache", address), ", 0 misses")
        race(shared, [new], rounds=3, warm_ups=0)
    require(ours.made() == plain.made(), "the new runner made another program than a clean build")

    edited = [one.runner(Checkout.edit, ", 1 miss") for one in (ours, *peers)]
    race(edit, edited[:2], rounds=10, warm_ups=1)
    race(edit, edited[2:], rounds=3, warm_ups=0)
    clean = cold[1]
    return [
        Figure.of_time(first, cold[0], clean, 1.1),
        *(Figure.of_time(first, cold[0], peer, 1.1) for peer in cold[2:]),
        *(Figure.of_time(hits, warm[0], peer, 1) for peer in warm[1:]),
        Figure.of_time(edit, edited[0], clean, 0.1),
        *(Figure.of_time(edit, edited[0], peer, 1) for peer in edited[1:]),
        Figure.of_time(shared, new, clean, 0.2),
    ]


def cxx(lab: Lab) -> list[Figure]:
    return _figures(lab, programs.generated(lab, "C++", "cc", programs.CXX_UNIT))


def cuda(lab: Lab) -> list[Figure]:
    return _figures(lab, programs.generated(lab, "CUDA", "cu", programs.CUDA_UNIT))


def libgit2(lab: Lab) -> list[Figure]:
    return _figures(lab, programs.libgit2(lab))
