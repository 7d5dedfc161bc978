//! A program gives away its date, its build path and its compiler.

use crate::audit::hermetic;
use crate::conformance::Runtime;
use crate::fixture::Project;

const SOURCE: &str =
    "int puts(const char *);\nint main(void) { return puts(__DATE__ \" \" __TIME__) < 0; }\n";

/// The project, and its program as built at another time in `folder`, which is `../app`.
fn built_in(folder: &str, keys: &str) -> Project {
    let manifest = |rest: &str| format!("lock = 'gcc7.lock'\n[step.main]\noutputs = ['out/app']\n{rest}\n");
    let build = "mkdir out; cd out; cc -g ../main.c -o app";
    let elsewhere = format!("mkdir -p {folder}; cp main.c {folder}; cd {folder}; {build}; cp -R ../out /src");
    let project = Project::new(&format!(
        "epoch = '2024-03-02T11:30:05Z'\n{}",
        manifest(&format!("run = '{elsewhere}'\n{keys}"))
    ));
    project.write("main.c", SOURCE).hermetic(&["build"]).succeeds();
    project.sh("mv hermetic-out/main/out/app ..; rm -r hermetic-out");
    project.write("hermetic.toml", manifest(&format!("run = '{build}'")));
    project
}

#[apply(test!)]
fn the_date_and_the_build_path_are_taken_from_the_program() {
    let project = built_in("/home/zoe/work/app", "caches = ['/home/zoe']");
    let output = hermetic(&project, "reproduce ../app --strict").succeeds().prints("../app: identical");
    output.prints("the date 2024-03-02 11:30:05 UTC").prints("the build path /home/zoe/work/app\n");
    project.write("main.c", SOURCE.replace("< 0", "< 1"));
    hermetic(&project, "reproduce ../app").exits(3).prints("differs in: content").prints("in `main`");
}

#[apply(test!)]
fn another_compiler_is_named_with_its_line() {
    let project = built_in("/tmp/a/b", "");
    let output = hermetic(&project, "reproduce ../app --lock gcc12").exits(3);
    let line = r#"closer = ["gcc_linux-64=7.5.0", "gxx_linux-64=7.5.0"]"#;
    output
        .prints("it was made with gcc 7.5.0, and ours with 12.4.0")
        .prints(&format!("write `{line}` last under [conda]"));
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn an_engine_builds_at_that_path_too() {
    let project = built_in("/build/app-1.0", "caches = ['/build']");
    Runtime::Docker.runner().hermetic(&project, &["reproduce", "../app", "--strict"]).succeeds();
}

#[apply(test!)]
fn another_build_id_is_set_aside_with_its_checksum_and_no_other_byte_is() {
    crate::harness::need(&["dpkg-deb", "ar"]);
    let project = crate::engine::tiny::project("run = 'unxz < ours.data > made'\nnormalize = false");
    let pack = |id: &str, change: &str, to: &str| {
        project.sh(&format!(
            "rm -rf ../r; mkdir -p ../r/DEBIAN; cd ../r; echo 'int main(void) {{ return 3; }}' | cc -xc - -Wl,--build-id=0x{id} -o app
            printf 'Package: p\\nVersion: 1\\nArchitecture: all\\nMaintainer: m\\nDescription: d\\n' > DEBIAN/control
            md5sum app > DEBIAN/md5sums; {change}; SOURCE_DATE_EPOCH=1600000000 dpkg-deb -b . ../{to}"
        ));
    };
    pack("11223344", ":", "ours");
    project.sh("xz < ../ours > ours.data");
    pack("55667788", ":", "made");
    let output = hermetic(&project, "reproduce ../made").succeeds().prints("set aside: a program's build id");
    output.prints("set aside: the checksums of equivalent members");
    for change in [
        "echo >> app; md5sum app > DEBIAN/md5sums",
        "sed -i s/GCC:/GCD:/ app; md5sum app > DEBIAN/md5sums",
        "md5sum /dev/null >> DEBIAN/md5sums",
        "chown 7 app DEBIAN . || chmod g+s app",
    ] {
        pack("55667788", change, "made");
        hermetic(&project, "reproduce ../made").exits(3);
    }
}
