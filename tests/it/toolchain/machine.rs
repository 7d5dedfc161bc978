//! A root has what a distribution's builder has.

use super::channel::{Bench, Package};
use super::{LOCK, probe, seen};
use crate::fixture::Project;
use crate::image::samples::bullseye;

#[apply(test!)]
fn a_conda_root_has_the_usual_files_even_from_an_old_lock() {
    let project = Project::new("");
    let script = r"getent protocols tcp | xargs; getent services https/tcp | xargs; id -u nobody
        printf 'b\nA\na\nB\n' | LC_ALL=en_US.UTF-8 sort | xargs
        localedef -i de_DE -f UTF-8 /tmp/mine.UTF-8; LOCPATH=/tmp LC_ALL=mine.UTF-8 locale decimal_point
        echo 'echo plain $1' >plain; chmod +x plain; printf 'all:\n\t@./plain script\n' | make -f -
        /sbin/ldconfig -p | grep -o '/.*/libgmp.so.*'; . /etc/os-release; echo $ID
        cat /etc/mtab /etc/shells /etc/localtime /usr/share/terminfo/*/xterm >/dev/null
        find /opt /usr /etc -type f -newermt @946684800";
    probe(project.write("t.lock", include_str!("version-1.lock")), script);
    let expected = "tcp 6 TCP\nhttps 443/tcp\n65534\na A b B\n,\nplain script\n\
        /opt/base/lib/libgmp.so.10\n/opt/base/lib/libgmp.so\nhermetic\n";
    assert_eq!(seen(&project, project.hermetic(&["build"])), expected);
}

/// The start of an x86-64 shared library.
const LIBRARY: &[u8] = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x03\0\x3e\0";

#[apply(test!)]
fn the_loader_is_given_the_newest_library_of_each_name() {
    let with_library = |name: &str, version: &str, file: &str| {
        Package::new("libgcc", version, &[]).with(|files| {
            let files = files.file(&format!("lib/{file}"), LIBRARY).symlink("lib/libstdc++.so.6", file);
            files.file("lib/libgomp.so.1", LIBRARY).file(&format!("lib/lib{name}.so"), "INPUT(-lother)")
        })
    };
    let bench = Bench::new(&[
        with_library("new", "14", "libstdc++.so.6.0.33"),
        with_library("old", "5", "libstdc++.so.6.0.9"),
    ]);
    bench.define("[conda]\na = ['libgcc=5']\nb = ['libgcc=14']\nc = ['libgcc=5']").hermetic(LOCK).succeeds();
    let listed = bench.sees(r"tr '\0' '\n' </etc/ld.so.cache | grep '^/opt' | grep -v '6\.0'");
    assert_eq!(listed, "/opt/b/lib/libstdc++.so.6\n/opt/b/lib/libgomp.so.1\n");
}

#[apply(test!)]
fn a_library_that_can_be_linked_against_goes_before_a_newer_one() {
    let with_library = |version: &str, links: &'static [&str]| {
        let file = format!("libblas.so.0.{version}");
        Package::new("blas", version, &[]).with(|files| {
            let files = files.file(&format!("lib/{file}"), LIBRARY);
            links.iter().fold(files, |files, link| files.symlink(&format!("lib/{link}"), &file))
        })
    };
    let bench = Bench::new(&[
        with_library("1", &["libblas.so.0", "libblas.so"]),
        with_library("2", &["libblas.so.0"]),
    ]);
    bench.define("[conda]\na = ['blas=1']\nb = ['blas=2']").hermetic(LOCK).succeeds();
    let listed = bench.sees(r"tr '\0' '\n' </etc/ld.so.cache | grep '^/opt.*so.0$'");
    assert_eq!(listed, "/opt/a/lib/libblas.so.0\n");
}

#[apply(test!)]
fn only_a_source_whose_bytecode_records_its_time_stays_newer_than_the_epoch() {
    let time = 1_500_000_000u32.to_le_bytes();
    let package = Package::new("tool", "1.0", &[]).with(|files| {
        let files = ["new", "old", "hashed", "bare"]
            .iter()
            .fold(files, |all, name| all.file(&format!("{name}.py"), ""));
        files
            .file("__pycache__/new.cpython-312.pyc", [*b"\xcb\r\r\n", [0; 4], time].concat())
            .file("__pycache__/hashed.cpython-312.pyc", [*b"\xcb\r\r\n", [1, 0, 0, 0], time].concat())
            .file("old.pyc", [*b"\x03\xf3\r\n", time].concat())
    });
    let bench = Bench::new(&[package]);
    bench.define("[conda]\nbase = ['tool']").hermetic(LOCK).succeeds();
    let script = "find /bin /etc /opt -type f -newer /etc/hostname | sort; grep -w tcp /etc/protocols";
    assert_eq!(bench.sees(script), "/opt/base/new.py\n/opt/base/old.py\ntcp 6 TCP\n");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn an_image_gets_en_us_from_its_sources_and_keeps_its_libraries_but_for_an_older_libstdcxx() {
    let project = Project::new("");
    let definition = "apt = ['locales', 'netbase']\n[conda]\nbase = ['libstdcxx>=13', 'zlib']";
    project.write("t.toml", format!("image = '{}'\n{definition}", bullseye())).hermetic(LOCK).succeeds();
    let script = r"printf 'b\nA\na\nB\n' | LC_ALL=en_US.UTF-8 sort | xargs; grep -c ^xtp /etc/protocols
        ldd /usr/bin/apt-get | grep -E 'lib(z|stdc..)\.so' | cut -d' ' -f3 | sort; apt-get --version >&2";
    probe(&project, script);
    let expected = "a A b B\n1\n/lib/x86_64-linux-gnu/libz.so.1\n/opt/base/lib/libstdc++.so.6\n";
    assert_eq!(seen(&project, project.hermetic(&["build"])), expected);
}
