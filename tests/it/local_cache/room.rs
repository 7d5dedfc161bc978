//! The cache keeps to its size, can always be emptied, and removes only what is its own.

use super::independent;
use crate::build::build;
use crate::build::gate::{Gate, Started};
use crate::engine::tiny;
use crate::fixture::Project;
use crate::harness::need;
use crate::image::configure;
use crate::native::{OWN_NAMESPACE, wrapped};

const TEN_MEGABYTES: &str = "run = 'head -c 10000000 /dev/urandom >made'";

fn size(project: &Project) -> u64 {
    project.hermetic(&["cache", "info", "--json"]).succeeds().json()["bytes"].as_u64().unwrap()
}

#[apply(test!)]
fn a_folder_that_is_somebody_elses_is_refused_or_left_as_it_is() {
    for file in ["v1/orders/list", "v1/users/registration/list", "v1/tmp/notes", "v1/results/2026.csv"] {
        let project = Project::empty();
        project.write(&format!("api/{file}"), "mine");
        project
            .hermetic(&["--cache-dir", "api", "cache", "gc", "--max-size", "0"])
            .exits(2)
            .says("not a hermetic cache");
        assert_eq!(project.sh("find api -type f").stdout, format!("api/{file}\n"));
    }
    // A tag there would keep the user's own files out of their backups.
    let project = Project::empty();
    project.write("home/notes", "mine").hermetic(&["--cache-dir", "home", "cache", "info"]).succeeds();
    assert_eq!(project.sh("ls home").stdout, "notes\nv1\n");
}

#[apply(test!)]
fn the_cache_trims_itself_and_keeps_the_latest() {
    let project = tiny::project(TEN_MEGABYTES);
    configure(&project, "cache.max-size = '40M'");
    for round in 0..8 {
        project.write("round", round.to_string());
        // The disk's use tells when to measure, and other tests change it.
        project.sh("rm -f ../cache/v1/local/size");
        build(&project, &[]);
        assert!(size(&project) <= 40 << 20);
    }
    project.write("round", "6");
    assert_eq!(build(&project, &[]), "main:cached");
    project.write("round", "0");
    assert_eq!(build(&project, &[]), "main:built");
}

#[apply(test!)]
fn trimming_spares_what_this_build_and_running_ones_use() {
    let gate = Gate::new();
    let project = tiny::project(&format!("run = 'cp a b; {}; cp a made'", gate.wait()));
    configure(&project, "cache.max-size = '1K'");
    project.write("a", "mine").write("../other/hermetic.toml", "lock = '../tiny.lock'\n[step.it]\nrun = ':'");
    let started = Started::new(&mut project.command(&["build"]));
    gate.holds(1);
    project.hermetic(&["-C", "../other", "build"]).succeeds();
    gate.open();
    assert!(!started.finish().succeeds().stderr.contains("anew"));
    assert_eq!(build(&project, &[]), "main:cached");
}

#[apply(test!)]
fn gc_frees_a_disk_that_has_no_room_and_no_inode() {
    need(&["unshare", "mount"]);
    let project = tiny::project(TEN_MEGABYTES);
    let script = r#"mkdir ../small; mount -t tmpfs -o size=40M,nr_inodes=2000 none ../small
        export HERMETIC_CACHE=$PWD/../small/cache; "$1" build; rm -r $HERMETIC_CACHE/v1/locks $HERMETIC_CACHE/v1/users
        (cat /dev/zero >../small/fill; for name in $(seq 2000); do touch ../small/$name || break; done) 2>/dev/null || :
        "$@"; du -sk $HERMETIC_CACHE | cut -f1"#;
    let output =
        wrapped(OWN_NAMESPACE, script, &project.command(&["cache", "gc", "--max-size", "0"])).succeeds();
    assert!(output.stdout.lines().last().unwrap().parse::<u32>().unwrap() < 20, "{}", output.stdout);
}

#[apply(test!)]
fn a_failed_step_with_very_deep_folders_is_counted_and_removed() {
    let runner = independent("");
    let nest = "cd /tmp; p=$(printf 'd/%.0s' {1..1500}); head -c 30M /dev/zero >big
        mkdir -p a/$p b/$p; mv big b/$p; mv b a/$p; exit 1";
    runner.write("hermetic.toml", format!("lock = 'shell.lock'\n[step.it]\nrun = '''\n{nest}'''"));
    let few_files = |args: &[&str]| wrapped(&[], r#"ulimit -Sn 200; exec "$@""#, &runner.command(args));
    few_files(&["build"]).exits(1);
    let kinds = few_files(&["cache", "info", "--json"]).succeeds().json()["kinds"].clone();
    let sources = kinds.as_array().unwrap().iter().find(|kind| kind["kind"] == "sources").unwrap();
    assert!(sources["bytes"].as_u64().unwrap() > 30 << 20, "{kinds}");
    few_files(&["cache", "gc", "--max-size", "0"]).succeeds();
    assert_eq!(runner.sh("find ../cache -name d -prune").stdout, "");
}
