//! Prepares what the binary embeds: the shipped locks, and pieces of C to run in other people's roots.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    list_locks();
    let target =
        ["CARGO_CFG_TARGET_OS", "CARGO_CFG_TARGET_ARCH"].map(|key| env::var(key).unwrap_or_default());
    let linux_on = |architectures: &[&str]| target[0] == "linux" && architectures.contains(&&*target[1]);

    println!("cargo::rerun-if-changed=src/sandbox/cures/cures.h");
    println!("cargo::rerun-if-changed=src/sandbox/cures/compiles.h");
    let cures = [
        "compiles",
        "date",
        "enter",
        "filter",
        "gcc",
        "headers",
        "identity",
        "imports",
        "jobserver",
        "ldd",
        "message",
        "nvcc",
        "python",
        "rpm",
        "settings",
        "text",
        "trace",
    ]
    .map(|name| format!("src/sandbox/cures/{name}.c"));
    compile(
        "cures.so",
        linux_on(&["x86_64"]),
        &cures.each_ref().map(String::as_str),
        &["-shared", "-fPIC", "-fplt", "-fvisibility=hidden", "-Wl,--hash-style=both,-z,lazy"],
    );
    compile(
        "engine-init",
        linux_on(&["x86_64", "aarch64"]),
        &["src/sandbox/docker/init.c"],
        &["-static", "-fno-pie", "-no-pie"],
    );
    // Before glibc 2.34, `dlsym` is in libdl. An empty stand-in makes host.so ask for it by name alone.
    compile(
        "libdl.so",
        linux_on(&["x86_64"]),
        &[],
        &["-shared", "-Wl,-soname,libdl.so.2", "-xc", "/dev/null"],
    );
    let stand_in = format!("{}/libdl.so", env::var("OUT_DIR").expect("cargo sets it"));
    println!("cargo::rerun-if-changed=src/sandbox/host/host.h");
    println!("cargo::rerun-if-changed=src/sandbox/host/versions.map");
    compile(
        "host.so",
        linux_on(&["x86_64"]),
        &[
            "src/sandbox/host/setting.c",
            "src/sandbox/host/clock.c",
            "src/sandbox/host/files.c",
            "src/sandbox/host/folders.c",
            "src/sandbox/host/machine.c",
        ],
        &[
            "-shared",
            "-fPIC",
            "-fvisibility=hidden",
            "-Wl,--hash-style=both,-Bsymbolic,--no-as-needed",
            "-Wl,--version-script=src/sandbox/host/versions.map",
            &stand_in,
        ],
    );
}

/// Writes `locks.rs`: an array of each lock's name and text.
fn list_locks() {
    println!("cargo::rerun-if-changed=lockfiles");
    let files = fs::read_dir("lockfiles").expect("the package has lockfiles").flatten();
    let mut names: Vec<String> =
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".lock")?.to_owned())).collect();
    names.sort();
    let entry = |name: &String| {
        format!(r#"({name:?}, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/lockfiles/{name}.lock"))),"#)
    };
    let path = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join("locks.rs");
    fs::write(path, format!("[{}]", names.iter().map(entry).collect::<String>()))
        .expect("OUT_DIR is writable");
}

/// Where the target's compiler cannot make `output`, it is empty, and the code that needs it says so.
fn compile(output: &str, possible: bool, sources: &[&str], flags: &[&str]) {
    for source in sources {
        println!("cargo::rerun-if-changed={source}");
    }
    let path = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join(output);
    if !possible {
        fs::write(&path, []).expect("OUT_DIR is writable");
        return;
    }
    // The compiler alone, without CFLAGS: the result runs on other CPUs.
    // With no C library to link against, it names no glibc version.
    let compiler = cc::Build::new().get_compiler();
    let status = Command::new(compiler.path())
        .args(["-std=gnu11", "-O2", "-Wall", "-Wextra", "-U_FORTIFY_SOURCE", "-s", "-Wl,-z,noexecstack"])
        .args(["-nostdlib", "-ffreestanding", "-fno-stack-protector"])
        .args(env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|name| name == "x86_64").then_some("-march=x86-64"))
        .args(flags)
        .args(sources)
        .arg("-o")
        .arg(&path)
        .status()
        .unwrap_or_else(|cause| panic!("cannot start {}: {cause}", compiler.path().display()));
    assert!(status.success(), "{output} did not compile");
}
