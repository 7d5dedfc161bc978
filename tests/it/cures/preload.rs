//! The list of preloaded libraries reaches every program, and stays out of their way.

use std::path::Path;

use super::{project, report, report_on};
use crate::conformance::{Runner, on_every_runtime};
use crate::harness::{need, skip};
use crate::image::samples::{Layout, busybox_layer};

on_every_runtime!(it_reaches_a_cleared_environment, an_images_own_list_comes_first);

fn it_reaches_a_cleared_environment(runner: &Runner) {
    let script =
        r#"echo "[$LD_PRELOAD]"; env -i $(command -v grep) -o -m1 '/.hermetic/cures' /proc/self/maps"#;
    assert_eq!(report_on(runner, &project("shell.lock", "", script)), "[]\n/.hermetic/cures\n");
}

fn an_images_own_list_comes_first(runner: &Runner) {
    let project = project("t.lock", "", "cat /etc/ld.so.preload");
    let layer = busybox_layer().file("etc/ld.so.preload", "/lib/one.so /lib/two.so");
    project.write("t.toml", format!("image = {:?}", Layout::new(&project.outside("image")).only(&[&layer])));
    project.hermetic(&["lock", "t.toml", "-o", "t.lock"]).succeeds();
    let report = report_on(runner, &project);
    assert!(report.starts_with("/lib/one.so /lib/two.so\n/.hermetic/cures/"), "{report}");
}

#[apply(test!)]
fn ldd_lists_only_a_programs_own_libraries() {
    let script = r#"ldd /bin/sh > listed; grep -c 'libc.so.6 =>' listed; grep -c hermetic listed || :
ldd -u $(command -v cat) | grep -c hermetic || :
ldd /etc/passwd > /dev/null 2>&1 || echo "status $?""#;
    assert_eq!(report(&project("shell.lock", "", script)), "1\n0\n0\nstatus 1\n");
}

#[apply(test!)]
fn emulated_arm_programs_run_without_a_warning() {
    need(&["qemu-aarch64-static", "qemu-arm-static"]);
    for (cpu, system) in [("aarch64", "aarch64-linux-gnu"), ("arm", "arm-linux-gnueabihf")] {
        if !Path::new(&format!("/usr/{system}/lib/libc.so.6")).exists() {
            skip(&format!("the glibc for {system} is not installed"));
        }
        let project = project("shell.lock", "", "./qemu ./ld-linux* --library-path . ./libc.so.6 > version");
        project.sh(&format!(
            "cp $(command -v qemu-{cpu}-static) qemu; cp /usr/{system}/lib/ld-linux* /usr/{system}/lib/libc.so.6 ."
        ));
        assert_eq!(report(&project), "");
    }
}
