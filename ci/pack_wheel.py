"""pack_wheel.py BINARY: packs hermetic into a wheel in the current folder, which has Cargo.toml and the README."""

import base64
import hashlib
import sys
import tomllib
import zipfile
from pathlib import Path

# ci/release checks that the binary needs no more than this.
TAGS = ["manylinux_2_17_x86_64", "manylinux2014_x86_64"]


def files(binary: Path) -> tuple[str, dict[str, bytes]]:
    """The distribution's name with its version, and its files."""
    package = tomllib.loads(Path("Cargo.toml").read_text())["package"]
    stem = f"{package['name'].replace('-', '_')}-{package['version']}"
    licenses = sorted(Path().glob("LICENSE-*"))
    fields = [
        "Metadata-Version: 2.4",
        f"Name: {package['name']}",
        f"Version: {package['version']}",
        f"Summary: {package['description']}",
        f"License-Expression: {package['license']}",
        *(f"License-File: {path}" for path in licenses),
        "Description-Content-Type: text/markdown",
    ]
    wheel = ["Wheel-Version: 1.0", "Generator: hermetic", "Root-Is-Purelib: false"]
    return stem, {
        f"{stem}.data/scripts/hermetic": binary.read_bytes(),
        f"{stem}.dist-info/METADATA": "\n".join([*fields, "", Path("README.md").read_text()]).encode(),
        f"{stem}.dist-info/WHEEL": "\n".join([*wheel, *(f"Tag: py3-none-{tag}" for tag in TAGS), ""]).encode(),
        **{f"{stem}.dist-info/licenses/{path}": path.read_bytes() for path in licenses},
    }


def main() -> None:
    stem, content = files(Path(sys.argv[1]))
    record = ""
    for name, data in content.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        record += f"{name},sha256={digest},{len(data)}\n"
    content[f"{stem}.dist-info/RECORD"] = f"{record}{stem}.dist-info/RECORD,,\n".encode()
    with zipfile.ZipFile(f"{stem}-py3-none-{'.'.join(sorted(TAGS))}.whl", "w") as archive:
        for name, data in content.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o100755 if "/scripts/" in name else 0o100644) << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main()
