//! When an engine is used, when it is not, and what is said if there is none.

use std::os::unix::net::UnixListener;
use std::process::Command;

use super::{dockerd, tiny};
use crate::conformance::Service;
use crate::fixture::{Project, run};

const MANIFEST: &str = "lock = 'shell.lock'\n[step.main]\nrun = 'env | grep -v ^JOBS= | sort > made; ls -R /opt >> made'\noutputs = ['made']";

/// `hermetic build` in a user namespace that may have none below it.
fn denied_build(project: &Project, engine: &str) -> Command {
    let build = project.command(&["build"]);
    let mut command = Command::new("unshare");
    command.args([
        "--user",
        "--map-root-user",
        "sh",
        "-ec",
        r#"echo 0 > /proc/sys/user/max_user_namespaces; exec "$@""#,
        "sh",
    ]);
    command
        .arg(build.get_program())
        .args(build.get_args())
        .current_dir(&project.dir)
        .env("DOCKER_HOST", engine);
    command.envs(build.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

fn takes_over_where_native_is_denied(engine: &Service) {
    let native = Project::new(MANIFEST);
    native.hermetic(&["build", "--runtime", "native"]).succeeds();

    // It has the downloads, but assembles its own toolchain.
    let denied = Project::new(MANIFEST);
    for area in ["roots", "layers"] {
        std::fs::remove_file(denied.cache.join("v1").join(area)).unwrap();
    }
    run(&mut denied_build(&denied, &engine.address())).succeeds().says(&engine.address()).says("because");
    assert_eq!(denied.read("hermetic-out/receipt.json"), native.read("hermetic-out/receipt.json"));
    assert_eq!(engine.leftovers(), "");
    assert!(!engine.docker(&["images"]).contains("draft"));
}

#[apply(test!)]
fn docker_takes_over_where_native_is_denied() {
    takes_over_where_native_is_denied(&dockerd());
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn podman_takes_over_where_native_is_denied() {
    takes_over_where_native_is_denied(&Service::podman());
}

#[apply(test!)]
fn with_no_engine_the_error_gives_the_remedy() {
    let project = tiny::project("run = 'touch made'");
    let nowhere = format!("unix://{}", project.outside("no.sock").display());
    let build =
        |address: &str| run(project.command(&["build", "--runtime", "docker"]).env("DOCKER_HOST", address));
    build(&nowhere).exits(4).says(&format!("no engine answers at {nowhere}")).says("start the engine");
    build("fd://").exits(4).says("only unix:// and plain tcp://");
}

#[apply(test!)]
fn a_cache_hit_contacts_no_daemon() {
    let (engine, project) = (dockerd(), tiny::project("run = 'touch made'"));
    let build =
        |address: &str| run(project.command(&["build", "--runtime", "docker"]).env("DOCKER_HOST", address));
    build(&engine.address()).succeeds();

    let socket = project.outside("engine.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    listener.set_nonblocking(true).unwrap();
    build(&format!("unix://{}", socket.display())).succeeds();
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[apply(test!)]
fn with_remapped_users_a_step_still_has_a_network() {
    let (engine, project) =
        (Service::remapping_dockerd(), tiny::project("network = true\nrun = 'ls /sys/class/net > made'"));
    run(&mut crate::conformance::Runner::on(&engine).command(&project, &["lock"])).succeeds();
    run(&mut crate::conformance::Runner::on(&engine).command(&project, &["build"])).succeeds();
    assert!(project.read("hermetic-out/main/made").contains("eth0"));
}

#[apply(test!)]
fn requests_name_the_newest_version_of_the_api_that_both_sides_know() {
    use crate::image::server::{Reply, Server};
    for (offered, used) in [("1.44", "/v1.44/"), ("1.99", "/v1.53/")] {
        let engine = Server::start(move |request| match &request.target[..] {
            "/_ping" => Reply::new(200, "OK").header("API-Version", offered),
            _ => Reply::new(404, ""),
        });
        let project = Project::empty();
        project.write("t.toml", "image = 'docker-daemon:absent'");
        run(project.command(&["lock", "t.toml"]).env("DOCKER_HOST", format!("tcp://{}", engine.host)))
            .exits(2);
        assert_eq!(engine.requests("images")[0].target, format!("{used}images/absent/json"));
    }
}

/// Under the AppArmor profile of Ubuntu's snap, runc cannot start a program once that bit is set.
#[apply(test!)]
fn the_engine_is_not_asked_for_no_new_privileges_and_a_step_has_the_bit() {
    let runc = r#"#!/bin/sh
for word; do
    test "$last" = --bundle && grep -q '"noNewPrivileges":true' "$word/config.json" && exit 1
    last=$word
done
PATH=${PATH#*:} exec runc "$@"
"#;
    let engine = Service::dockerd(&[("runc", runc)]);
    let project = tiny::project("run = 'grep NoNewPrivs /proc/self/status > made'");
    crate::conformance::Runner::on(&engine).hermetic(&project, &["build"]).succeeds();
    assert_eq!(project.read("hermetic-out/main/made"), "NoNewPrivs:\t1\n");
}
