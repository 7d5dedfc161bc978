//! Other programs at work in the cache folder: cleaners, other builds, and a disk that fills up.

use crate::build::gate::{Gate, Started};
use crate::build::{build, statuses};
use crate::conformance::{Runner, Runtime};
use crate::engine::tiny;
use crate::fixture::{Project, run};
use crate::harness::need;
use crate::native::{OWN_NAMESPACE, wrapped};

const MADE: &str = "hermetic-out/main/made";
const CLEAN_BY_AGE: &str = "find ../cache -mtime +30 ! -type d -delete";
/// It passes over what is missing, and so makes less.
const GATHER: &str = "{ cat src/*; ls /bin/yes || :; wc -c </etc/hostname; } >made";
const GATHERED: &str = "ab/bin/yes\n9\n";

fn gathering(before: &str) -> Project {
    let project = tiny::project(&format!("run = '{before}; {GATHER}'"));
    project.write("src/a", "a").write("src/b", "b");
    project
}

#[apply(test!)]
fn what_was_damaged_between_builds_is_mended() {
    let project = gathering(":");
    build(&project, &[]);
    for damage in [
        CLEAN_BY_AGE,
        "rm ../cache/v1/local/sources/*/0/*/files/src/src/b",
        "echo more >>$(echo ../cache/v1/local/sources/*/0/*/files/src/src/a)",
        "cd ../cache/v1/local/sources/*/0/*/files/src; echo x >src/added",
        "rm ../cache/v1/roots/*/root/bin/yes",
        ": >$(echo ../cache/v1/roots/*/root/etc/hostname)",
        "cd ../cache/v1/roots/*/root; rm bin/yes; touch -r etc bin",
        "rm -r ../cache/v1/roots ../cache/v1/layers/*/root/bin/yes",
        "rm ../cache/CACHEDIR.TAG ../cache/v1/CACHEDIR.TAG ../cache/v1/roots/*/env.json",
    ] {
        project.sh(damage);
        build(&project, &["--no-cache"]);
        assert_eq!(project.read(MADE), GATHERED, "{damage}");
    }
}

#[apply(test!)]
fn an_archive_of_the_cache_that_lacks_a_file_is_mended_before_any_step() {
    let project = tiny::project("");
    project.write("hermetic.toml", "lock = '../tiny.lock'\n[step.main]\nrun = 'ls /bin/yes || echo lost'");
    build(&project, &[]);
    project
        .sh("cd ..; tar -cf saved.tar --exclude='*/roots/*/bin/yes' cache; rm -r cache; tar -xpf saved.tar");
    let output = project.hermetic(&["build", "--no-cache"]).succeeds();
    assert_eq!(
        Vec::from_iter(output.stderr.lines().filter(|line| line.starts_with("main | "))),
        ["main | /bin/yes"]
    );
}

#[apply(test!)]
fn a_step_that_lost_files_while_it_ran_is_run_again() {
    for damage in
        ["rm ../cache/v1/local/sources/*/0/*/files/src/src/b", "rm ../cache/v1/roots/*/root/bin/yes"]
    {
        let gate = Gate::new();
        let project = gathering(&gate.wait());
        let mut started = Started::new(&mut project.command(&["build"]));
        gate.holds(1);
        project.sh(damage);
        crate::conformance::eventually("the build ends", || {
            gate.open();
            started.has_ended()
        });
        started.finish().succeeds().says("making it anew");
        assert_eq!(project.read(MADE), GATHERED, "{damage}");
    }
}

#[apply(test!)]
fn toolchains_that_come_and_go_change_nothing_that_a_step_sees() {
    let (gate, look) = (Gate::new(), "stat -c \"%h %z\" /bin/busybox >>made");
    let project = tiny::project(&format!("run = '{look}; {}; {look}'", gate.wait()));
    let lock = |name: &str| {
        project.sh(&format!(
            "{{ cat ../tiny.toml; echo \"links = {{ '/{name}' = '/bin' }}\"; }} >../{name}.toml"
        ));
        project.hermetic(&["lock", &format!("../{name}.toml")]).succeeds();
    };
    let names = || project.sh("stat -c %h ../cache/v1/layers/*/root/bin/busybox").stdout;
    lock("old");
    assert_eq!(names(), "3\n");
    std::thread::sleep(std::time::Duration::from_millis(20));

    let started = Started::new(&mut project.command(&["build"]));
    gate.holds(1);
    project.hermetic(&["cache", "gc", "--max-size", "0"]).succeeds();
    lock("new");
    gate.open();
    started.finish().succeeds();
    let seen = project.read(MADE);
    assert!(matches!(Vec::from_iter(seen.lines())[..], [before, after] if before == after), "{seen}");

    project.hermetic(&["cache", "gc", "--max-size", "0"]).succeeds();
    assert_eq!(project.sh("find ../cache -name busybox").stdout, "");
}

#[apply(test!)]
fn a_step_that_hid_a_full_disk_fails() {
    let step =
        "run = '(set +e; head -c 30000000 /dev/zero >/tmp/t 2>&-; cat /tmp/t; rm /tmp/t) | wc -c >made'";
    need(&["unshare", "mount"]);
    let project = tiny::project(step);
    let script = r#"mkdir ../small; mount -t tmpfs -o size=20M none ../small; export HERMETIC_CACHE=$PWD/../small
        "$@" || echo "exit $?"; mount -o remount,size=200M none ../small; "$@""#;
    let output = wrapped(OWN_NAMESPACE, script, &project.command(&["build"])).succeeds();
    output.prints("exit 4").says("the disk is full");
    assert_eq!(project.read(MADE), "30000000\n");
}

#[apply(test!)]
fn a_step_that_complained_of_a_full_disk_is_not_cached() {
    let project = tiny::project("run = 'cat /bin/yes >/dev/full || :; touch made'");
    let shared = format!("file://{}", project.outside("shared").display());
    for _ in 0..2 {
        let output = project.hermetic(&["build", "--json", "--push", "--remote-cache", &shared]);
        assert_eq!(statuses(&output.succeeds().says("not cached").json()), "main:built");
    }
}

fn a_copys_result_is_only_for_those_who_copy(copier: &Runner, takes_the_overlays: bool) {
    let project = tiny::project("run = 'find src -type f | xargs cat >made'");
    "abcdefgh".chars().for_each(|name| _ = project.write(&format!("src/{name}"), name.to_string()));
    let shared = format!("file://{}", project.outside("shared").display());
    let args = ["build", "--json", "--push", "--remote-cache", &shared];
    let copying = || statuses(&run(&mut copier.command(&project, &args)).succeeds().json());
    assert_eq!(copying(), "main:built");
    project.sh("rm -r ../cache/v1/results");
    assert_eq!(copying(), "main:cached");

    assert_eq!(build(&project, &args[2..]), "main:built");
    assert_eq!(project.read(MADE), "abcdefgh");
    project.hermetic(&["cache", "evict", "main", "--remote-cache", &shared]).succeeds();
    assert_eq!(build(&project, &[]), "main:built");
    assert_eq!(copying(), if takes_the_overlays { "main:cached" } else { "main:built" });
}

#[apply(test!)]
fn the_source_modes_have_different_keys() {
    a_copys_result_is_only_for_those_who_copy(&Runtime::NativeCopy.runner(), false);
}

#[apply(test!)]
fn an_engines_result_is_not_given_to_the_native_sandbox() {
    a_copys_result_is_only_for_those_who_copy(&Runtime::Docker.runner(), true);
}
