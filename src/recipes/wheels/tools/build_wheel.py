"""Calls the project's PEP 517 back end: to build a wheel or an sdist, or to ask what it needs."""

from __future__ import annotations

import argparse
import email
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import compilers
import cross
import libraries
from job import IS_ABI3, IS_WINDOWS, MAJOR, MINOR, SOURCE, WORK, fail, lines_of, prepend, run, write

from build import BuildBackendException, ProjectBuilder  # type: ignore[import-not-found]

if sys.version_info >= (3, 11):
    from tomllib import loads
else:
    from tomli import loads

# What `hermetic lock` read in the project's build files.
FOUND = json.loads(Path(__file__).with_name("project.json").read_text())
BACK_ENDS = {"scikit-build-core": "scikit_build_core", "meson-python": "mesonpy", "maturin": "maturin"}
MADE = WORK / "made"
ABI3_TAG = f"cp{MAJOR}{MINOR}"


def text_of(name: str) -> str:
    return Path(name).read_text("utf-8-sig", "replace") if os.path.isfile(name) else ""


def back_end_of(system: dict[str, Any]) -> str:
    """Its top module; for one that wraps a back end that we know, that one's."""
    name = str(system.get("build-backend", "setuptools")).split(".")[0]
    required = " ".join(system.get("requires", [])).replace("_", "-")
    wrapped = [module for project, module in BACK_ENDS.items() if project in required]
    return wrapped[0] if wrapped and name not in ("setuptools", "hatchling", *BACK_ENDS.values()) else name


def ask_for_abi3(project: dict[str, Any], back_end: str, settings: dict[str, list[str]]) -> None:
    os.environ["DIST_EXTRA_CONFIG"] = str(write(WORK / "abi3.cfg", f"[bdist_wheel]\npy_limited_api = {ABI3_TAG}\n"))
    os.environ["SETUPTOOLS_EXT_SUFFIX"] = ".pyd" if IS_WINDOWS else ".abi3.so"
    if back_end == "scikit_build_core":
        settings.setdefault("wheel.py-api", [ABI3_TAG])
    if back_end == "maturin":
        maturin = project.get("tool", {}).get("maturin", {})
        features = [feature for feature in maturin.get("features", []) if isinstance(feature, str)]
        manifest = text_of(maturin.get("manifest-path", "Cargo.toml"))
        if not re.search(r'(?m)^(pyo3|features|default) *=.*"(pyo3/)?abi3-py', manifest):
            features.append(f"pyo3/abi3-py{MAJOR}{MINOR}")
            prepend("MATURIN_PEP517_ARGS", "--features=" + ",".join(features), " ")


def set_up(project: dict[str, Any], back_end: str, given: list[str]) -> dict[str, str | list[str]]:
    """Prepares the compilers, and gives the back end's settings."""
    compilers.install()
    if compilers.IS_CROSS:
        cross.set_up()
    settings: dict[str, list[str]] = {}
    for name, _, value in (setting.partition("=") for setting in FOUND["settings"] + given):
        settings.setdefault(name, []).append(value)
    # By default its name is random, and reaches the library.
    if back_end in ("mesonpy", "scikit_build_core"):
        settings.setdefault("build-dir", [str(WORK / "build")])
    if back_end == "mesonpy" and compilers.IS_CROSS:
        settings.setdefault("setup-args", []).append(cross.meson_option())
    if IS_ABI3:
        ask_for_abi3(project, back_end, settings)
    if "CUDAARCHS" in os.environ and os.path.exists("/usr/local/cuda"):
        prepend("CMAKE_ARGS", "-DCMAKE_CUDA_ARCHITECTURES=" + os.environ["CUDAARCHS"], " ")
    prepend("CMAKE_ARGS", " ".join(FOUND["cmake"]), " ")
    for name in ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "CARGO_BUILD_JOBS"):
        os.environ.setdefault(name, os.environ["JOBS"])
    return {name: values[0] if len(values) == 1 else values for name, values in settings.items()}


def remove_leftovers() -> None:
    """What an earlier build on the host left would get into the wheel."""
    for path in [*Path("build").glob("lib"), *Path("build").glob("*.linux-*"), SOURCE / "dist"]:
        shutil.rmtree(path, ignore_errors=True)


def commit_the_source() -> None:
    """`meson dist` packs a commit, and nothing else."""
    if not (SOURCE / ".git").exists():
        run("git", "init", "--quiet", "--initial-branch=main", SOURCE)
    os.environ["GIT_AUTHOR_DATE"] = os.environ["GIT_COMMITTER_DATE"] = f"@{os.environ['SOURCE_DATE_EPOCH']} +0000"
    git = ["git", "-c", "user.name=hermetic", "-c", "user.email=hermetic"]
    run(*git, "add", "--all", "--force", "--", ".", ":!PKG-INFO")
    if subprocess.call([*git, "diff", "--cached", "--quiet"]):
        run(*git, "commit", "--quiet", "--message=source")


def unmet(builder: ProjectBuilder, settings: object) -> list[str]:
    return sorted({chain[0] for chain in builder.check_dependencies("wheel", settings)})


def report(builder: ProjectBuilder, project: dict[str, Any], settings: object, has_test: bool) -> dict[str, Any]:
    """What the toolchain lacks; and once it lacks nothing, what the wheel will depend on."""
    lacking, table = unmet(builder, settings), project.get("project")
    if lacking or not has_test:
        return {"build": lacking, "run": []}
    if table and "dependencies" not in table.get("dynamic", []):
        return {"build": [], "run": table.get("dependencies", [])}
    folder = builder.prepare("wheel", MADE, settings) or builder.metadata_path(MADE)
    needed = email.message_from_bytes(Path(folder, "METADATA").read_bytes()).get_all("Requires-Dist", [])
    return {"build": [], "run": [text for text in needed if not re.search(r";.*\bextra\b", text)]}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=["wheel", "sdist"])
    parser.add_argument("--folder", default=".")
    parser.add_argument("--report", type=Path)
    parser.add_argument("--has-test", action="store_true")
    args = parser.parse_args()
    os.chdir(SOURCE / args.folder)
    project = loads(text_of("pyproject.toml"))
    back_end = back_end_of(project.get("build-system", {}))
    remove_leftovers()
    settings = set_up(project, back_end, lines_of("HERMETIC_WHEEL_SETTINGS"))
    builder = ProjectBuilder(".")
    if args.report:
        args.report.write_text(json.dumps(report(builder, project, settings, args.has_test)))
        return
    if args.kind == "sdist" and back_end == "mesonpy":
        commit_the_source()
    # In an unpacked sdist, maturin refuses the files that it wrote itself.
    if args.kind == "sdist" and back_end == "maturin":
        for path in [*Path().glob("PKG-INFO"), *Path().rglob("Cargo.toml.orig")]:
            path.unlink()
    try:
        made = Path(builder.build(args.kind, MADE, settings))
    except BuildBackendException:
        lacking = args.kind == "wheel" and unmet(builder, settings)
        fail(f"the back end asks for {', '.join(lacking)}: run `hermetic lock`" if lacking else "the back end failed")
    if args.kind == "wheel":
        libraries.gather(made, lines_of("HERMETIC_WHEEL_EXCLUDE"))
    shutil.rmtree(SOURCE / "dist", ignore_errors=True)
    shutil.move(str(MADE), SOURCE / "dist")


if __name__ == "__main__":
    try:
        main()
    except BuildBackendException as cause:
        fail(str(cause))
