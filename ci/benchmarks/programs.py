"""The projects that the compile cache is timed on. Each builds `program`, and puts `$LAUNCHER` before its compilers."""

import os
from dataclasses import dataclass
from pathlib import Path

from .lab import Lab
from .process import run

CXX_UNIT = """#include <algorithm>
#include <map>
#include <string>
#include <vector>
int unit_NUMBER(int count) {
    std::map<std::string, std::vector<int>> table;
    for (int i = 0; i < count; i++) table[std::to_string(i % 7)].push_back(i * NUMBER % 101);
    for (auto &row : table) std::sort(row.second.begin(), row.second.end());
    return table.begin()->second.back();
}
"""
CUDA_UNIT = """__global__ void kernel_NUMBER(float *values) {
    for (int i = 0; i < NUMBER; i++) values[threadIdx.x] += sinf(values[i]);
}
void launch_NUMBER(float *values) { kernel_NUMBER<<<1, 32>>>(values); }
"""
MAKEFILE = """program: $(patsubst %,%.o,$(sort $(wildcard *.cc *.cu))) ; g++ -shared -o $@ $^
%.cc.o: %.cc ; $(LAUNCHER) g++ -O2 -fPIC -c $< -o $@
%.cu.o: %.cu ; $(LAUNCHER) nvcc -O2 -arch=sm_80 -Xcompiler -fPIC -c $< -o $@
"""
LIBGIT2 = """cmake -B build -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_COMPILER_LAUNCHER=$LAUNCHER \\
    -DBUILD_TESTS=OFF -DUSE_HTTPS=OFF -DUSE_BUNDLED_ZLIB=ON -DREGEX_BACKEND=builtin
ninja -C build -j$JOBS
cp build/libgit2.so program"""


@dataclass(frozen=True)
class Program:
    name: str
    source: Path
    script: str
    edited: str


def generated(lab: Lab, language: str, ending: str, unit: str) -> Program:
    source, count = lab.folder("source"), 4 if lab.quick else 40
    (source / "Makefile").write_text(MAKEFILE)
    for number in range(1, count + 1):
        (source / f"unit{number}.{ending}").write_text(unit.replace("NUMBER", str(number)))
    return Program(f"{count} {language} files", source, "make -s -j$JOBS", f"unit2.{ending}")


def libgit2(lab: Lab) -> Program:
    """As a crate carries it, so that Cargo's own settings say where it comes from."""
    crate = lab.folder("crate")
    (crate / "Cargo.toml").write_text(
        f'[package]\nname = "fetch"\nedition = "2021"\n[lib]\npath = "{os.devnull}"\n'
        '[dependencies]\nlibgit2-sys = "=0.17.0"\n'
    )
    run("cargo", "vendor", "--quiet", cwd=crate)
    return Program("libgit2 1.8.1", crate / "vendor/libgit2-sys/libgit2", LIBGIT2, "src/libgit2/commit.c")
