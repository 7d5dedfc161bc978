"""What the rows share: the work folder, the binary, toolchains, trees and the Docker engine."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from . import engine, trees
from .process import Command, require, require_text, run
from .race import Runner
from .trees import RAN, SAY_RAN, Tree

REPOSITORY = Path(__file__).resolve().parents[2]


def lock(name: str) -> Path:
    own = Path(__file__).with_name(f"{name}.lock")
    return own if own.exists() else REPOSITORY / "lockfiles" / own.name


@dataclass
class Lab:
    binary: Path
    #: Generated trees and downloads, which may outlive the run.
    kept: Path
    #: All else. Nothing in it is removed before the end, since ext4 is slow to reuse inodes just freed.
    scratch: Path
    quick: bool
    cleanup: ExitStack
    _toolchains: dict[str, Path] = field(default_factory=dict)

    def folder(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.scratch))

    def tree(self, files: int, size: int = 8192, tracked: bool = True) -> Tree:
        return Tree.generate(self.kept, files // 20 if self.quick else files, size, tracked)

    def project(self, manifest: str = f'[step.nothing]\nrun = "{SAY_RAN}"\n') -> Path:
        root = self.folder("project")
        (root / "hermetic.toml").write_text(manifest)
        trees.commit(root)
        return root

    @cached_property
    def engine(self) -> engine.Engine:
        return self.cleanup.enter_context(engine.start(self.folder("docker")))

    def hermetic(self, cache: Path, verb: str, toolchain: str | Path) -> Command:
        path = lock(toolchain) if isinstance(toolchain, str) else toolchain
        return [self.binary, "--cache-dir", cache, verb, "--lock", path]

    def fetched(self, toolchain: str) -> Path:
        """A cache that holds the toolchain's downloads."""
        cache = self.kept / f"downloads-{toolchain}"
        run(*self.hermetic(cache, "fetch", toolchain), cwd=self.project())
        return cache

    def toolchain(self, name: str) -> Path:
        """A cache that holds this toolchain, assembled, and nothing else."""
        if name not in self._toolchains:
            self._toolchains[name] = self.downloads(self.fetched(name))
            run(*self.hermetic(self._toolchains[name], "shell", name), "--", "true", cwd=self.project())
        return self._toolchains[name]

    def downloads(self, *caches: Path) -> Path:
        """A new cache with only the downloads of `caches`."""
        cache = self.folder("cache")
        (cache / "v1").mkdir()
        for other in caches:
            run("cp", "-alf", other / "v1/blobs", cache / "v1")
        return cache

    def cache(self, toolchain: str) -> Path:
        """A new cache, in which the toolchain is present."""
        cache = self.folder("cache")
        run("cp", "-alT", self.toolchain(toolchain), cache)
        return cache

    def root(self, toolchain: str) -> Path:
        roots = list(self.toolchain(toolchain).glob("v1/roots/*/root"))
        require(len(roots) == 1, f"expected one root for `{toolchain}`, and found {len(roots)}")
        return roots[0]


def saying_ran(name: str, folder: Path, start: Callable[[int], Command]) -> Runner:
    """A runner whose only work is to reach `SAY_RAN`."""
    return Runner(name, folder, start, lambda output: require_text(RAN, output))
