"""Turns a back end's wheel into one that can be published: vendored, tagged, and with its local version."""

from __future__ import annotations

import argparse
import base64
import csv
import hashlib
import importlib
import io
import os
import platform
import re
import shutil
import sys
import zipfile
from pathlib import Path

from elf import Elf, elf_files
from job import IS_ABI3, IS_ARM, IS_WINDOWS, PLATFORM, SOURCE, WORK, fail, files_in, lines_of, run

BUILT = Path("/in/wheel-build/dist")
UNPACKED, VENDOR = WORK / "unpacked", WORK / "vendor"
ARCHITECTURE = "aarch64" if IS_ARM else "x86_64"


def unpack(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            is_program = member.is_dir() or member.external_attr >> 16 & 0o100
            Path(archive.extract(member, UNPACKED)).chmod(0o755 if is_program else 0o644)


def pack(wheel: Path, compression: int) -> None:
    (info,) = UNPACKED.glob("*.dist-info")
    (info / "RECORD").unlink()
    record, rows = f"{info.name}/RECORD", io.StringIO()
    table = csv.writer(rows, lineterminator="\n")
    with zipfile.ZipFile(wheel, "w", compression, strict_timestamps=False) as archive:
        for path in files_in(UNPACKED):
            with path.open("rb") as file:
                digest = base64.urlsafe_b64encode(hashlib.file_digest(file, "sha256").digest()).decode().rstrip("=")
            table.writerow([path.relative_to(UNPACKED), "sha256=" + digest, path.stat().st_size])
            archive.write(path, path.relative_to(UNPACKED))
        table.writerow([record, "", ""])
        (info / "RECORD").write_text(rows.getvalue())
        archive.write(info / "RECORD", record)


def edit(name: str, pattern: str, replacement: str, count: int) -> None:
    (path,) = UNPACKED.glob("*.dist-info/" + name)
    path.write_bytes(re.sub(pattern.encode(), replacement.encode(), path.read_bytes(), count=count, flags=re.MULTILINE))


def add_local_version(version: str, label: str) -> str:
    added = ("." if "+" in version else "+") + label
    edit("METADATA", r"^(Version: \S+)", rf"\g<1>{added}", 1)
    for folder in [*UNPACKED.glob("*.dist-info"), *UNPACKED.glob(f"*-{version}.data")]:
        folder.rename(folder.with_name(folder.stem + added + folder.suffix))
    return version + added


def install_scheme(path: Path) -> list[str]:
    """An installer moves the folders of `NAME.data` apart, from each other and from the packages."""
    return re.findall(rf"^{VENDOR}/|^{UNPACKED}/[^/]+\.data/[^/]+/", str(path))


def drop_outside_run_paths(file: Elf) -> None:
    """Where a library of the wheel was found by such a path, a relative one takes its place."""
    kept = [folder for folder in file.run_path if re.match(r"\$ORIGIN|\$\{ORIGIN\}", folder)]
    if kept == file.run_path:
        return
    for library in (path for path in files_in(UNPACKED) if path.name in file.needed):
        if install_scheme(library) == install_scheme(file.path):
            kept.append("$ORIGIN/" + os.path.relpath(library.parent, file.path.parent))
        else:
            shutil.copyfile(library, VENDOR / library.name)
    # Setting it overwrites the old text, which removing it does not.
    run("patchelf", *["--force-rpath"] * file.has_rpath, "--set-rpath", ":".join(dict.fromkeys(kept)), file.path)
    if not kept:
        run("patchelf", "--remove-rpath", file.path)


def prepare_libraries() -> None:
    VENDOR.mkdir()
    for path in files_in(BUILT / "vendor"):
        shutil.copyfile(path, VENDOR / path.name)
    for file in elf_files(UNPACKED) + elf_files(VENDOR):
        drop_outside_run_paths(file)


def check_abi3(wheel: Path, abi: str) -> None:
    tied = [path.name for path in files_in(UNPACKED) if re.search(r"\.(cpython-|cp)3\d+-.*\.(so|pyd)$", path.name)]
    if tied or abi not in ("abi3", "none"):
        fail(
            f"the table asks for abi3, and the back end made {(tied or [wheel.name])[0]}; "
            "with Meson, set `limited_api` and `tool.meson-python.limited-api`; with CMake, pass USE_SABI"
        )
    if abi == "abi3":
        run("abi3audit", "--strict", "--verbose", wheel)


def auditwheel(wheel: Path, left_out: list[str]) -> None:
    """It offers only the tags of the processor that it finds itself on."""
    platform.machine = lambda: ARCHITECTURE
    sys.argv = ["auditwheel", "repair", "--only-plat", f"--plat={PLATFORM}", f"--wheel-dir={SOURCE}", str(wheel)]
    sys.argv += [f"--exclude={pattern}" for pattern in left_out]
    os.environ["AUDITWHEEL_LD_LIBRARY_PATH"] = str(VENDOR)
    sys.exit(importlib.import_module("auditwheel.main").main())


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--local-version")
    args = parser.parse_args()
    (built,) = BUILT.glob("*.whl")
    name, version, *tags, tag = built.stem.split("-")
    unpack(built)
    if args.local_version:
        version = add_local_version(version, args.local_version)
    has_elf = bool(elf_files(UNPACKED))
    # setuptools names a module with `py_limited_api` as this machine's Python would.
    for path in list(UNPACKED.rglob("*.abi3.so")) if IS_WINDOWS else []:
        path.rename(path.with_name(path.name.removesuffix(".abi3.so") + ".pyd"))
    # A package that carries a library for ctypes often calls itself pure.
    if has_elf or tag != "any":
        tag = "linux_" + ARCHITECTURE if has_elf else PLATFORM
        edit("WHEEL", r"^(Tag: [^-]+-[^-]+-)\S+", rf"\g<1>{tag}", 0)
        edit("WHEEL", r"^(Root-Is-Purelib: )\S+", r"\g<1>false", 1)
    if has_elf:
        prepare_libraries()
    wheel = (WORK if has_elf else SOURCE) / ("-".join([name, version, *tags, tag]) + ".whl")
    pack(wheel, zipfile.ZIP_STORED if has_elf else zipfile.ZIP_DEFLATED)
    if IS_ABI3:
        check_abi3(wheel, tags[-1])
    if has_elf:
        auditwheel(wheel, lines_of("HERMETIC_WHEEL_EXCLUDE"))


if __name__ == "__main__":
    main()
