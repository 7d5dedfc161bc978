//! Machines that deny the sandbox, made for real inside a namespace of the test's own.

use super::{OWN_NAMESPACE, build, seen, step, wrapped};
use crate::fixture::Project;
use crate::harness::{need, skip};

pub const NO_NAMESPACES: &str = "echo 0 >/proc/sys/user/max_user_namespaces; exec \"$@\"";
/// A container masks parts of `/proc`, and the kernel then refuses a new one.
const MASKED_PROC: &str = "mount --bind /dev/null /proc/uptime; exec \"$@\"";
/// As on Ubuntu 24.04, the namespace is made and the user cannot then be mapped into it.
const NO_MAPPING: &str = "exec setpriv --bounding-set -setfcap --inh-caps -setfcap \"$@\"";

/// The toolchain is assembled already, so that the step is the first to need a sandbox.
fn project() -> Project {
    need(&["unshare", "mount", "setpriv"]);
    let project = step("echo $HOSTNAME");
    seen(&project, "");
    std::fs::remove_dir_all(project.path("hermetic-out")).unwrap();
    project
}

#[apply(test!)]
fn with_no_engine_each_denial_stops_the_build_with_a_remedy() {
    let project = project();
    let mut command = project.command(&["build", "--no-cache"]);
    command.env("DOCKER_HOST", format!("unix://{}", project.outside("no.sock").display()));
    for (machine, cause, remedy) in [
        (NO_NAMESPACES, "cannot create a user namespace", "sysctl -w user.max_user_namespaces="),
        (NO_MAPPING, "cannot map the user", "allow"),
        (MASKED_PROC, "cannot mount /proc", "allow"),
    ] {
        wrapped(OWN_NAMESPACE, machine, &command)
            .exits(4)
            .says(cause)
            .says(remedy)
            .says("provide Docker or Podman");
        assert!(!project.path("hermetic-out/it").exists());
    }
}

#[apply(test!)]
fn an_engine_stands_in_with_a_notice_unless_native_was_asked_for() {
    let project = project();
    if super::doctor::check(&project.hermetic(&["doctor", "--json"]), "engine")["status"] != "ok" {
        skip("no container engine answers");
    }
    wrapped(OWN_NAMESPACE, MASKED_PROC, &build(&project)).exits(4).says("denies the native sandbox");
    let automatic = project.command(&["build", "--no-cache"]);
    wrapped(OWN_NAMESPACE, MASKED_PROC, &automatic)
        .succeeds()
        .says("because this machine denies the native sandbox");
    assert_eq!(project.read("hermetic-out/it/seen"), "hermetic\n");
}

#[apply(test!)]
fn a_cache_hit_needs_no_sandbox() {
    let project = project();
    project.hermetic(&["build"]).succeeds();
    wrapped(OWN_NAMESPACE, NO_NAMESPACES, &project.command(&["build", "--runtime", "native"])).succeeds();
    assert_eq!(project.read("hermetic-out/it/seen"), "hermetic\n");
}
