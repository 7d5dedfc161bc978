from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildExtensions(build_ext):
    def build_extension(self, extension):
        """The cores are made from the same sources, so each gets its own folder for objects."""
        self.compiler.src_extensions.append(".S")
        self.build_temp = f"build/{extension.name}"
        super().build_extension(extension)


def core(name, flag):
    return Extension(
        "canoe." + name,
        ["module.c", "core/canoe.c", "core/kernels.S"],
        depends=["core/canoe.h"],
        define_macros=[("NAME", name), ("BLAS_HEADER", "<cblas.h>"), ("KERNELS", '"/in/kernels/kernels.ptx"')],
        include_dirs=["core"],
        extra_compile_args=[flag],
        libraries=["openblas"],
    )


setup(
    name="canoe",
    version="1.5.0",
    packages=["canoe"],
    ext_modules=[core("core_avx", "-mavx"), core("core_noavx", "-mno-avx")],
    cmdclass={"build_ext": BuildExtensions},
)
