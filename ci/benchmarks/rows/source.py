"""The rows whose cost is the source tree's."""

import os
from pathlib import Path

from ..builders import Bazel, Builder, BuildKit, Hermetic, Nix
from ..figure import Figure
from ..lab import Lab
from ..process import Command, require, require_text, run
from ..race import Runner, race
from ..trees import MANIFEST, RAN, Tree, settle

JOBS = 100


def _built(lab: Lab, tree: Tree) -> Hermetic:
    """It has shown that the tree's last file is an input, and has since built the tree as it is."""
    hermetic = Hermetic(lab, tree)
    hermetic.forget()
    hermetic.build()
    tree.edit(-1)
    require_text('"built"', run(*hermetic.command(), "--json", cwd=tree.root))
    return hermetic


def no_op(lab: Lab) -> list[Figure]:
    figures = []
    for files, target in ((100_000, 1.0), (10_000, 1.5)):
        tree = lab.tree(files)
        hermetic = _built(lab, tree)
        tree.restore()
        settle()
        hermetic.build()
        work, ours = f"No-op build, {tree.files:,} files", hermetic.no_op()
        git = Runner(
            "`git status`",
            tree.root,
            lambda _: ["git", "status"],
            lambda output: require_text("nothing to commit", output),
        )
        race(work, [ours, git], rounds=30, warm_ups=2)
        figures.append(Figure.of_time(work, ours, git, target))
        if files == 100_000:
            weighed = hermetic.no_op()
            weighed.weighed = True
            race(f"{work}: memory", [weighed], rounds=5, warm_ups=0)
            figures.append(Figure(work, "a limit on memory", "MB", weighed.megabytes, [100] * 5, 1.0))
    return figures


def first_build_and_edit(lab: Lab) -> list[Figure]:
    """One row, since the edits start from what the first builds left."""
    tree = lab.tree(100_000)
    builders: list[Builder] = [tool(lab, tree) for tool in (Hermetic, Bazel, BuildKit, Nix)]
    settle()

    work, copying = f"First build, {tree.files:,} files", _copying(lab, tree)
    ours, *peers = [builder.first_build() for builder in builders]
    race(work, [ours, copying, *peers], rounds=3, warm_ups=0, flush=True)
    first = [Figure.of_time(work, ours, peer, 1.0) for peer in peers]
    first.append(Figure.of_time(work, ours, copying, 1.5))

    work = f"One file edited, {tree.files:,} files"
    ours, *peers = [builder.after_edit() for builder in builders]
    race(work, [ours, *peers], rounds=5, warm_ups=1, flush=True)
    return [Figure.of_time(work, ours, peer, 0.4) for peer in peers] + first


def _copying(lab: Lab, tree: Tree) -> Runner:
    copies: list[Path] = []

    def start(_: int) -> Command:
        copies.append(lab.folder("copy"))
        return ["cp", "-r", "tree", copies[-1]]

    def check(_: str) -> None:
        found = len(run("find", copies[-1], "-type", "f", "-printf", "."))
        require(found == tree.files, f"{found} files were copied")

    return Runner("`cp -r`", tree.root, start, check)


def matrix(lab: Lab) -> list[Figure]:
    tree = lab.tree(10_000)
    twin = Tree(lab.folder("matrix"), tree.files, tree.size)
    run("cp", "-rT", tree.root, twin.root)
    values = ", ".join(f'"{number}"' for number in range(JOBS))
    (twin.root / "hermetic.toml").write_text(f"{MANIFEST}matrix = {{ number = [{values}] }}\n")
    one, many = _built(lab, tree), _built(lab, twin)
    settle()

    def check(output: str) -> None:
        require(RAN not in output and output.count("cached") == JOBS, f"not {JOBS} cache hits:\n{output}")
        for number in range(JOBS):
            twin.require_copy(twin.root / f"hermetic-out/copy/{number}/copy")

    work = f"No-op of {JOBS} jobs, {tree.files:,} files"
    ours, peer = Runner(f"{JOBS} jobs", twin.root, lambda _: many.command(), check), one.no_op()
    peer.name = "hermetic, one job"
    race(work, [ours, peer], rounds=30, warm_ups=2)
    return [Figure.of_time(work, ours, peer, 2.0)]


def scale(lab: Lab) -> list[Figure]:
    large, small = (_built(lab, lab.tree(files, size=64, tracked=False)) for files in (1_000_000, 100_000))
    settle()
    figures = []
    for kind, runner in (("No-op build", Hermetic.no_op), ("One file edited", Hermetic.after_edit)):
        work, ours, peer = f"{kind}, {large.tree.files:,} small files", runner(large), runner(small)
        peer.name = f"hermetic, {small.tree.files:,} files"
        ours.weighed = peer.weighed = True
        race(work, [ours, peer], rounds=5, warm_ups=1)
        figures.append(Figure.of_time(work, ours, peer, 12))
        figures.append(Figure(work, f"{peer.name}: memory", "MB", ours.megabytes, peer.megabytes, 10))
    return figures


def many_outputs(lab: Lab) -> list[Figure]:
    def runner(count: int) -> Runner:
        """Each file is another, and a folder has a hundred."""
        write = 'awk \'{ file = "out/" int($1 / 100) "/" $1; print > file; close(file) }\''
        script = f"mkdir -p $(seq -f out/%.0f 0 {count // 100}); seq {count} | {write}"
        project = lab.project(f"[step.many]\noutputs = ['out']\nrun = \'\'\'{script}\n\'\'\'\n")
        outs: list[Path] = []

        def start(_: int) -> Command:
            outs.append(lab.folder("out") / "out")
            return [*lab.hermetic(lab.cache("shell"), "build", "shell"), "--out", outs[-1]]

        def check(_: str) -> None:
            found = sum(len(files) for _, _, files in os.walk(outs[-1] / "many"))
            require(found == count, f"{found} files were published, and not {count}")

        return Runner(f"hermetic, {count:,} files", project, start, check)

    count = 5_000 if lab.quick else 100_000
    work, ours, peer = f"A step with {count:,} output files", runner(count), runner(count // 10)
    race(work, [ours, peer], rounds=3, warm_ups=0, flush=True)
    return [Figure.of_time(work, ours, peer, 12)]
