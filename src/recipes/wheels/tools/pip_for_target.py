"""Makes pip choose and install the packages of the platform that the tests are emulated on. A .pth file imports it."""

from __future__ import annotations

import importlib

WINDOWS = {"os_name": "nt", "sys_platform": "win32", "platform_system": "Windows", "platform_machine": "AMD64"}


def pretend(platform: str) -> None:
    markers = importlib.import_module("pip._vendor.packaging.markers")
    tags = importlib.import_module("pip._vendor.packaging.tags")
    if platform == "win_amd64":
        facts, platforms = WINDOWS, [platform]
    else:
        facts = {"platform_machine": "aarch64"}
        platforms = [f"manylinux_2_{minor}_aarch64" for minor in range(28, 16, -1)] + ["manylinux2014_aarch64"]
    environment = {**markers.default_environment(), **facts}
    vars(markers)["default_environment"] = environment.copy
    vars(tags)["platform_tags"] = platforms.copy
