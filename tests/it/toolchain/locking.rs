//! `hermetic lock` on conda packages: what it chooses, what it keeps and what it refuses.

use super::channel::{Bench, Package};
use super::{LOCK, pins, probe, seen};
use crate::fixture::Project;

fn packages() -> [Package; 5] {
    [
        Package::new("tool", "1.0", &["zlib 1.*"]),
        Package::new("tool", "2.0", &["zlib 2.*"]),
        Package::new("zlib", "1.1", &[]),
        Package::new("zlib", "2.1", &[]),
        Package::new("extra", "1.0", &["zlib 1.*"]),
    ]
}

#[apply(test!)]
fn prefixes_hold_versions_that_cannot_share_one_and_the_last_comes_first() {
    let bench = Bench::new(&packages());
    bench.define("[conda]\nnew = ['tool']\nancient = ['tool=1']").hermetic(LOCK).succeeds();
    assert_eq!(pins(&bench.project, "conda.new"), ["tool 2.0", "zlib 2.1"]);
    assert_eq!(pins(&bench.project, "conda.ancient"), ["tool 1.0", "zlib 1.1"]);
    assert!(!bench.project.read("t.lock").contains(&bench.channel.server.host));
    assert_eq!(bench.sees("tool; /opt/new/bin/tool; echo $FROM_IMAGE"), "tool 1.0\ntool 2.0\nyes\n");
}

#[apply(test!)]
fn locking_again_changes_nothing_without_update() {
    let bench = Bench::new(&packages());
    let Bench { project, channel, .. } = &bench;
    bench.define("[conda]\nbase = ['tool=1']").hermetic(LOCK).succeeds().says("wrote t.lock");
    let (first, asked) = (project.read("t.lock"), channel.server.requests("").len());
    channel.publish(&Package::new("zlib", "1.2", &[]));
    for args in [LOCK, &["lock", "t.lock"], &["lock", "--offline", "t.toml"]] {
        bench.hermetic(args).succeeds().says("t.lock is up to date");
        assert_eq!(project.read("t.lock"), first);
    }
    assert_eq!(channel.server.requests("").len(), asked);

    bench.define("[conda]\nbase = ['tool=1', 'extra']").hermetic(LOCK).succeeds().says("+ base/extra 1.0");
    assert_eq!(pins(project, "conda.base"), ["extra 1.0", "tool 1.0", "zlib 1.1"]);
    bench.hermetic(&["lock", "--update", "t.toml"]).succeeds().says("~ base/zlib 1.1");
    assert_eq!(pins(project, "conda.base"), ["extra 1.0", "tool 1.0", "zlib 1.2"]);
}

#[apply(test!)]
fn one_more_package_fetches_and_unpacks_only_itself() {
    let bench = Bench::new(&packages());
    let Bench { project, channel, .. } = &bench;
    let define = |more| bench.define(&format!("[conda]\nnew = ['tool']\nbase = ['tool=1'{more}]"));
    let inodes = || project.sh("stat -c %i ../cache/v1/roots/*/root/opt/base/bin/tool | sort -u").stdout;
    define("").hermetic(LOCK).succeeds();
    let (before, downloads) = (inodes(), channel.server.requests(".conda").len());
    channel.publish(&Package::new("tool", "1.5", &["zlib 1.*"]));

    let locked = define(", 'extra'").hermetic(LOCK).succeeds().says("solving `base`");
    assert!(!locked.stderr.contains("solving `new`") && !locked.stderr.contains('~'), "{}", locked.stderr);
    assert_eq!(channel.server.requests(".conda").len(), downloads + 1);
    assert_eq!(inodes(), before);
    assert_eq!(bench.sees("tool; extra"), "tool 1.0\nextra 1.0\n");
}

#[apply(test!)]
fn an_edited_lock_is_stale_until_it_is_locked_again() {
    let bench = Bench::new(&packages());
    let project = &bench.project;
    bench.define("[conda]\nbase = ['tool=1']").hermetic(LOCK).succeeds();
    project.write("t.lock", project.read("t.lock").replace("\"tool=1\"", "\"tool=2\""));
    probe(project, "tool");
    bench.hermetic(&["build"]).exits(2).says("no pin satisfies `tool=2`").says("hermetic lock");
    bench.hermetic(&["lock", "t.lock"]).succeeds();
    assert_eq!(bench.sees("tool; zlib"), "tool 2.0\nzlib 2.1\n");
}

#[apply(test!)]
fn a_failed_check_shows_its_output_and_leaves_the_old_lock() {
    let bench = Bench::new(&packages());
    let failing = "check = 'tool; exit 7'\n[conda]\nbase = ['tool']";
    bench.define(failing).hermetic(LOCK).exits(1).says("check failed (exit status 7)").says("tool 2.0");
    assert!(!bench.project.path("t.lock").exists());

    bench.define("check = 'tool'\n[conda]\nbase = ['tool']").hermetic(LOCK).succeeds();
    let good = bench.project.read("t.lock");
    assert!(good.contains("checked = true"));
    bench.define(failing).hermetic(LOCK).exits(1).says("t.toml:2:9");
    assert_eq!(bench.project.read("t.lock"), good);
}

#[apply(test!)]
fn a_conflict_is_explained_in_a_few_lines_however_many_builds_there_are() {
    let bench = Bench::new(&packages());
    for minor in 1..60 {
        bench.channel.publish(&Package::new(
            "tool",
            &format!("2.{minor}"),
            &[&format!("zlib >=2.0.{minor}")],
        ));
    }
    let refused = bench.define("[conda]\nbase = ['tool=2', 'extra']").hermetic(LOCK).exits(2);
    let refused = refused.says("the packages of `base` cannot be installed together").says("t.toml:3:1");
    let refused = refused.says("zlib").says("extra").says("a prefix of its own");
    assert!(refused.stderr.lines().count() < 25, "{}", refused.stderr);
}

#[apply(test!)]
fn the_machine_that_the_solver_assumes_comes_from_the_definition() {
    let bench = Bench::new(&[Package::new("kernels", "1.0", &["__cuda >=12"])]);
    bench.define("[conda]\nbase = ['kernels']").hermetic(LOCK).exits(2).says("under [virtual]");
    bench.define("[conda]\nbase = ['kernels']\n[virtual]\ncuda = '12.4'").hermetic(LOCK).succeeds();
}

#[apply(test!)]
fn activation_is_pinned_and_link_scripts_never_run() {
    let package = Package::new("tool", "1.0", &[])
        .program(".tool-post-link.sh", "touch $PREFIX/linked")
        .with(|files| files.file("etc/conda/activate.d/tool.sh", "export TOOL_HOME=$CONDA_PREFIX/share"))
        .with(|files| files.file("etc/conda/env_vars.d/tool.json", r#"{"TOOL_MODE": "a b"}"#));
    let bench = Bench::new(&[package]);
    bench.define(
        "[conda]\nbase = ['tool']\n[env]\nBOTH = '${TOOL_HOME}:$x'\n[links]\n'/usr/tool' = '/opt/base'",
    );
    bench.hermetic(LOCK).succeeds().says("post-link scripts are never run; these have one: tool");
    assert!(bench.project.read("t.lock").contains("TOOL_HOME = \"/opt/base/share\""));
    assert_eq!(bench.sees("echo $BOTH $TOOL_MODE; ls /usr/tool/"), "/opt/base/share:$x a b\nbin\netc\n");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn conda_forge_gives_a_root_with_a_python_that_cannot_share_the_shells_prefix() {
    let project = Project::new("");
    let base = "[conda]\nbase = ['sysroot_linux-64=2.17', 'bash=5.2', 'coreutils'";
    project.write("t.toml", format!("{base}, 'python=3.4']"));
    let refused = project.hermetic(LOCK).exits(2).says("cannot be installed together").says("python");
    assert!(refused.stderr.lines().count() < 35, "{}", refused.stderr);

    project.write("t.toml", format!("{base}]\npython = ['python=3.4']")).hermetic(LOCK).succeeds();
    probe(&project, "python -c 'import sys; print(sys.prefix, sys.version[:3], sys.stdout.encoding)'");
    assert_eq!(seen(&project, project.hermetic(&["build"])), "/opt/python 3.4 UTF-8\n");
}

#[apply(test!)]
fn the_cpu_is_the_oldest_x86_64_unless_the_definition_names_one() {
    let bench = Bench::new(&[
        Package::new("plain", "1.0", &["__archspec 1.* x86_64"]),
        Package::new("tuned", "1.0", &["__archspec 1.* x86_64_v3"]),
    ]);
    bench.define("[conda]\nbase = ['plain']").hermetic(LOCK).succeeds();
    bench.define("[conda]\nbase = ['tuned']").hermetic(LOCK).exits(2).says("archspec = ");
    bench.define("[conda]\nbase = ['tuned']\n[virtual]\narchspec = 'x86_64_v3'").hermetic(LOCK).succeeds();
}

#[apply(test!)]
fn a_file_that_activation_writes_is_pinned() {
    let script = "echo '[binaries]' > $CONDA_PREFIX/cross.txt; export CROSS=$CONDA_PREFIX/cross.txt";
    let package =
        Package::new("cross", "1.0", &[]).with(|files| files.file("etc/conda/activate.d/a.sh", script));
    let bench = Bench::new(&[package, Package::new("other", "1.0", &[])]);
    for list in ["'cross'", "'cross', 'other'"] {
        let locked = bench.define(&format!("[conda]\nbase = [{list}]")).hermetic(LOCK).succeeds();
        assert!(!locked.stderr.contains("Read-only"), "{}", locked.stderr);
        bench.hermetic(LOCK).succeeds().says("up to date");
        assert_eq!(bench.sees("cat $CROSS"), "[binaries]\n");
    }
}
