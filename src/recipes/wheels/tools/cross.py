"""Makes this machine's Python describe the other platform's, and tells each build system of the cross compiler."""

from __future__ import annotations

import os
import re
import sysconfig

from compilers import BIN, TARGET_HEADERS, TRIPLET, WINDOWS_PYTHON, real
from job import ARM_SYSROOT, IS_ABI3, IS_WINDOWS, MAJOR, MINOR, TARGET, WORK, prepend, write

CC, CXX = (f"{BIN}/{TRIPLET}-{name}" for name in ("gcc", "g++"))
SYSTEM, CPU = ("Windows", "x86_64") if IS_WINDOWS else ("Linux", "aarch64")
SOABI = f"cp{MAJOR}{MINOR}-win_amd64" if IS_WINDOWS else f"cpython-{MAJOR}{MINOR}-aarch64-linux-gnu"
SUFFIX = f".{SOABI}.pyd" if IS_WINDOWS else f".{SOABI}.so"
MODULE = "_sysconfigdata_wheel"


def describe_python() -> None:
    """sysconfig imports the module before it works out any path."""
    variables = dict(sysconfig.get_config_vars())
    variables.update(
        CC=CC,
        CXX=CXX,
        AR=real("ar"),
        LDSHARED=CC + " -shared",
        BLDSHARED=CC + " -shared",
        LDCXXSHARED=CXX + " -shared",
        CFLAGS="-O2 -DNDEBUG -fwrapv",
        CCSHARED="" if IS_WINDOWS else "-fPIC",
        CPPFLAGS="",
        LDFLAGS="",
        SOABI=SOABI,
        EXT_SUFFIX=SUFFIX,
        SHLIB_SUFFIX=".dll" if IS_WINDOWS else ".so",
        MULTIARCH="" if IS_WINDOWS else "aarch64-linux-gnu",
        INCLUDEPY=str(TARGET_HEADERS),
        CONFINCLUDEPY=str(TARGET_HEADERS),
        LIBDIR=str(TARGET / ("libs" if IS_WINDOWS else "lib")),
        LIBPC=str(TARGET / "lib/pkgconfig"),
        Py_ENABLE_SHARED=0,
    )
    headers = str(TARGET_HEADERS)
    write(
        WORK / "python" / f"{MODULE}.py",
        f"import sysconfig\nbuild_time_vars = {variables!r}\n"
        f"for scheme in sysconfig._INSTALL_SCHEMES.values():\n"
        f"    scheme.update(include={headers!r}, platinclude={headers!r})\n",
    )
    prepend("PYTHONPATH", WORK / "python")
    os.environ["_PYTHON_SYSCONFIGDATA_NAME"] = MODULE
    os.environ["_PYTHON_HOST_PLATFORM"] = "win-amd64" if IS_WINDOWS else "linux-aarch64"
    os.environ["SETUPTOOLS_EXT_SUFFIX"] = ".pyd" if IS_WINDOWS and IS_ABI3 else SUFFIX


def tell_cmake() -> None:
    settings = {
        "CMAKE_SYSTEM_NAME": SYSTEM,
        "CMAKE_SYSTEM_PROCESSOR": "AMD64" if IS_WINDOWS else CPU,
        "CMAKE_C_COMPILER": CC,
        "CMAKE_CXX_COMPILER": CXX,
        "CMAKE_FIND_ROOT_PATH": f"{TARGET};{ARM_SYSROOT}",
        "CMAKE_FIND_ROOT_PATH_MODE_PROGRAM": "NEVER",
        "PYTHON_MODULE_EXTENSION": os.environ["SETUPTOOLS_EXT_SUFFIX"],
        "PYTHON_MODULE_DEBUG_POSTFIX": "",
        "PYTHON_IS_DEBUG": "OFF",
    }
    for package in ("Python", "Python3", "PYTHON"):
        settings[f"{package}_INCLUDE_DIR"] = str(TARGET_HEADERS)
        if IS_WINDOWS:
            settings[f"{package}_LIBRARY"] = f"{TARGET}/libs/python{MAJOR}{MINOR}.lib"
            settings[f"{package}_SABI_LIBRARY"] = str(WINDOWS_PYTHON.with_name(f"python{MAJOR}.lib"))
    if IS_WINDOWS:
        settings["CMAKE_RC_COMPILER"] = real("windres")
    lines = "".join(f'set({name} "{value}" CACHE STRING "" FORCE)\n' for name, value in settings.items())
    os.environ["CMAKE_TOOLCHAIN_FILE"] = str(write(WORK / "cross.cmake", lines))
    # These name this machine's binutils.
    os.environ["CMAKE_ARGS"] = re.sub(r"-DCMAKE_\w+=/opt/base/\S*", "", os.environ.get("CMAKE_ARGS", ""))


def meson_option() -> str:
    programs = {"c": CC, "cpp": CXX, "ar": real("ar"), "strip": real("strip"), "pkg-config": "pkg-config"}
    programs.update({"windres": real("windres")} if IS_WINDOWS else {})
    machine = {"system": SYSTEM.lower(), "cpu_family": CPU, "cpu": CPU, "endian": "little"}
    text = "".join(
        f"[{name}]\n" + "".join(f"{key} = '{value}'\n" for key, value in table.items())
        for name, table in (("binaries", programs), ("host_machine", machine))
    )
    return f"--cross-file={write(WORK / 'cross.ini', text)}"


def set_up() -> None:
    describe_python()
    tell_cmake()
    for name in ("LIBRARY_PATH", "CMAKE_PREFIX_PATH", "PKG_CONFIG_PATH", "MESON_ARGS", "CPP"):
        os.environ.pop(name, None)
    for name in ("AR", "AS", "LD", "NM", "RANLIB", "STRIP", "OBJCOPY", "OBJDUMP"):
        os.environ[name] = real(name.lower())
    os.environ.update(HOST=TRIPLET, host_alias=TRIPLET, PKG_CONFIG_LIBDIR=f"{TARGET}/lib/pkgconfig")
    if not IS_WINDOWS:
        os.environ.update(
            CARGO_BUILD_TARGET="aarch64-unknown-linux-gnu",
            CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=CC,
            HOST_CC="cc",
            HOST_CXX="c++",
            PYO3_CROSS_LIB_DIR=str(WORK / "python"),
            PYO3_CROSS_PYTHON_VERSION=f"{MAJOR}.{MINOR}",
        )
