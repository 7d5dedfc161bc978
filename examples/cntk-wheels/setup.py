import os

from setuptools import Extension, setup
from setuptools.command.build import build

HAS_CUDA = "CUDA_HOME" in os.environ


class Build(build):
    """SWIG writes a module of the package, so the extension comes first."""

    sub_commands = sorted(build.sub_commands, key=lambda command: command[0] != "build_ext")


bindings = Extension(
    "tally._bindings",
    ["tally/bindings.i", "core/tally.c"],
    depends=["core/tally.h"],
    include_dirs=["core"],
    swig_opts=["-Icore"],
    define_macros=[("WITH_CUDA", None)] if HAS_CUDA else [],
    libraries=["cudart"] if HAS_CUDA else [],
    extra_compile_args=["-fopenmp"],
    extra_link_args=["-fopenmp"],
)
setup(name="tally", version="2.7", packages=["tally"], ext_modules=[bindings], cmdclass={"build": Build})
