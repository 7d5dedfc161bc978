import os

from setuptools import Extension, setup

setup(
    name=os.environ["PACKAGE"],
    version="2.7",
    packages=["tally"],
    package_data={"tally": ["libs/*"]},
    ext_modules=[
        Extension(
            "tally._bindings",
            ["tally_wrap.c"],
            include_dirs=["../core"],
            library_dirs=["tally/libs"],
            runtime_library_dirs=["$ORIGIN/libs"],
            libraries=["tally"],
        )
    ],
)
