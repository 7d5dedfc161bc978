//! The real nvcc gives the same bytes under `-j1` and `-j4`, and compiles the right code.

use std::collections::BTreeMap;
use std::fs;

use crate::conformance::{Runner, Runtime};
use crate::fixture::{Project, repository};

/// Called as PyTorch's extension builder calls it: once a source, from a pool of threads.
const SETUP_PY: &str = r#"
import concurrent.futures, os, setuptools
from setuptools.command.build_ext import build_ext

class Build(build_ext):
    def build_extension(self, extension):
        def compile(source):
            made = os.path.join(self.build_temp, source.replace("/", "_") + ".o")
            self.spawn(["nvcc", "-std=c++14", "-Xcompiler", "-fPIC", "-c", source, "-o", made])
            return made
        os.makedirs(self.build_temp)
        with concurrent.futures.ThreadPoolExecutor(int(os.environ["WIDTH"])) as pool:
            self.spawn(["nvcc", "-shared", *pool.map(compile, extension.sources), "-o", "out/from-setup.so"])

kernels = setuptools.Extension("kernels", ["left/same.cu", "right/same.cu"])
setuptools.setup(name="kernels", packages=[], ext_modules=[kernels], cmdclass={"build_ext": Build})
"#;

const EVERYTHING: &str = r#"
make -j$WIDTH
cmake -S . -B cmake -G Ninja -DCMAKE_CUDA_STANDARD=14; ninja -C cmake -j$WIDTH
python setup.py -q build_ext
for program in program one-step rewritten from-cmake; do echo $program $(out/$program | sort); done > out/ran
"#;

type Files = BTreeMap<String, Vec<u8>>;

/// Runs `script` with `$WIDTH` 1 and 4. The second starts from other process ids, as on another machine.
fn narrow_and_wide(runner: &Runner, lock: &str, deterministic: bool, script: &str) -> [Files; 2] {
    let project = Project::new(&format!(
        r#"lock = '{lock}'
[step.s]
matrix = {{ width = ["1", "4"] }}
env = {{ WIDTH = "{{{{width}}}}" }}
deterministic-nvcc = {deterministic}
outputs = ["out"]
run = '''
mkdir out; for n in $(seq ${{WIDTH}}00); do (:); done
{script}'''
"#
    ));
    project
        .write("setup.py", SETUP_PY)
        .sh(&format!("cp -R '{}/.' .", repository("tests/it/nvcc/kernels").display()));
    runner.hermetic(&project, &["build"]).succeeds();
    [1, 4].map(|width| {
        let files = fs::read_dir(project.path(&format!("hermetic-out/s/{width}/out"))).unwrap().flatten();
        files.map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap())).collect()
    })
}

fn differing<'a>(one: &'a Files, other: &Files) -> Vec<&'a str> {
    assert!(one.keys().eq(other.keys()));
    one.keys().filter(|name| one[*name] != other[*name]).map(String::as_str).collect()
}

/// Each kernel stores a number of its own, which shows in its PTX.
#[track_caller]
fn assert_holds(files: &Files, name: &str, kernel: u32, and_not: u32) {
    let holds = |value| memchr::memmem::find(&files[name], format!(", {value};").as_bytes()).is_some();
    assert!(holds(kernel) && !holds(and_not), "{name} holds the wrong kernel");
}

#[apply(test!)]
fn nvcc_12_4_in_brief() {
    let native = Runtime::Native.runner();
    let script = "env -i PATH=$PATH make -j$WIDTH out/program; out/program | sort > out/ran";
    let [narrow, wide] = narrow_and_wide(&native, "cuda12.lock", true, script);
    assert_eq!(differing(&narrow, &wide), [""; 0]);
    assert_eq!(wide["ran"], b"7003\n7004\n");
    assert_holds(&wide, "private-7003.o", 7003, 7004);
    assert_holds(&wide, "private-7004.o", 7004, 7003);

    let [narrow, wide] = narrow_and_wide(&native, "cuda12.lock", false, "make out/main.o");
    assert_eq!(differing(&narrow, &wide), ["main.o"]);
}

fn in_full(lock: &str) {
    let (native, docker) = (Runtime::Native.runner(), Runtime::Docker.runner());
    let [narrow, wide] = narrow_and_wide(&native, lock, true, EVERYTHING);
    assert_eq!(differing(&narrow, &wide), [""; 0]);
    let ran = "program 7003 7004\none-step 7006\nrewritten 7009 7010\nfrom-cmake 7011\n";
    assert_eq!(String::from_utf8_lossy(&wide["ran"]), ran);
    assert!(wide["twin-1"] == wide["twin-2"]);
    for (name, kernel, and_not) in [
        ("private-7003.o", 7003, 7004),
        ("private-7004.o", 7004, 7003),
        ("left.o", 7001, 7002),
        ("right.o", 7002, 7001),
        ("twin-1", 7008, 7003),
    ] {
        assert_holds(&wide, name, kernel, and_not);
    }
    for in_docker in narrow_and_wide(&docker, lock, true, EVERYTHING) {
        assert_eq!(differing(&narrow, &in_docker), [""; 0]);
    }
    let [narrow, wide] = narrow_and_wide(&docker, lock, false, "make out/main.o");
    assert_eq!(differing(&narrow, &wide), ["main.o"]);

    let [narrow, wide] = narrow_and_wide(&native, lock, false, EVERYTHING);
    let compiled: Vec<_> = narrow.keys().filter(|name| *name != "ran").collect();
    assert_eq!(differing(&narrow, &wide), compiled, "with the library off, each of these should differ");
}

fn test_lock(name: &str) -> String {
    repository("tests/it/nvcc/toolchains").join(name).into_os_string().into_string().unwrap()
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn nvcc_11_2() {
    let image = crate::image::samples::nvcc();
    let project = Project::new("");
    let tools = r#"tools = ["cmake", "ninja", "python=3.12", "setuptools"]"#;
    project.write("t.toml", format!("image = {image:?}\n[conda]\n{tools}\n"));
    project.hermetic(&["lock", "t.toml", "-o", "t.lock"]).succeeds();
    in_full(project.path("t.lock").to_str().unwrap());
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn nvcc_12_4() {
    in_full(&test_lock("nvcc12.4.lock"));
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn nvcc_13_0() {
    in_full(&test_lock("nvcc13.0.lock"));
}
