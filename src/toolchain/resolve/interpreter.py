"""Tells which wheels and markers fit this Python, by the libraries inside its pip. It runs on any Python from 2.7."""

import importlib
import json
import os
import re

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401


def load(*names):
    # type: (*str) -> Any
    """The first of these modules that this version of pip has, or None."""
    for name in names:
        try:
            return importlib.import_module("pip." + name)
        except ImportError:
            pass
    return None


def holds(marker):
    # type: (str) -> bool | None
    try:
        return bool(load("_vendor.packaging.markers").Marker(marker).evaluate({"extra": ""}))
    except (ValueError, KeyError):
        return None


def index():
    # type: () -> str
    settings = {}  # type: dict[str, str]
    module = load("_internal.configuration")
    if module:
        configuration = module.Configuration(isolated=False)
        configuration.load()
        for key, value in configuration.items():
            # Later versions list the settings by file.
            settings.update(value if isinstance(value, dict) else {key: value})
    own = load("_internal.models.index", "models.index").PyPI.simple_url  # type: str
    return os.environ.get("PIP_INDEX_URL") or settings.get("global.index-url") or own


def main():
    # type: () -> None
    version = importlib.import_module("pip").__version__
    tags = load("_vendor.packaging.tags")
    with open("/in/files/markers.json") as markers, open("interpreter.json", "w") as file:
        facts = {
            "pip": [int(number) for number in re.findall(r"\d+", version)[:2]],
            "index": index(),
            "tags": [str(tag) for tag in tags.sys_tags()] if tags else [],
            "markers": [holds(marker) for marker in json.load(markers)],
        }
        json.dump(facts, file)


if __name__ == "__main__":
    main()
