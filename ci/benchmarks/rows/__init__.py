"""The rows of the table, by the names that choose them, in the order in which they are shown."""

from collections.abc import Callable

from ..figure import Figure
from ..lab import Lab
from . import compiles, sandbox, source, toolchain

ROWS: dict[str, Callable[[Lab], list[Figure]]] = {
    "no-op": source.no_op,
    "build": source.first_build_and_edit,
    "step": sandbox.empty_step,
    "docker": sandbox.empty_step_in_docker,
    "pull": toolchain.pull,
    "assemble": toolchain.assemble,
    "compile": sandbox.real_compile,
    "matrix": source.matrix,
    "scale": source.scale,
    "outputs": source.many_outputs,
    "cache-c++": compiles.cxx,
    "cache-cuda": compiles.cuda,
    "cache-libgit2": compiles.libgit2,
}
