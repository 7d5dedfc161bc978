//! `/src`: its two modes, and the order of its folders.

use std::fs;

use super::{OWN_NAMESPACE, build, seen, step, wrapped};
use crate::fixture::{Project, run};
use crate::harness::need;

const NAMES: [&str; 9] = ["m.c", "Z.c", "a b.c", "é.c", "10.c", "9.c", "_.c", "k.c", "b.c"];

fn with_files(script: &str) -> Project {
    let project = step(script);
    for name in NAMES {
        project.write(&format!("lib/{name}"), name).write(&format!("lib/deep/{name}"), name);
    }
    project
}

fn sorted_under(top: &str) -> String {
    let mut paths: Vec<_> =
        NAMES.iter().flat_map(|name| [format!("{top}/{name}"), format!("{top}/deep/{name}")]).collect();
    paths.sort();
    paths.join("\n") + "\n"
}

#[apply(test!)]
fn folders_list_in_byte_order_also_after_a_write() {
    let project = with_files("echo more >>lib/k.c; find lib -type f");
    assert_eq!(seen(&project, "overlay"), sorted_under("lib"));
}

#[apply(test!)]
fn the_outputs_of_a_needed_step_list_in_byte_order() {
    let project = with_files("");
    project.write(
        "hermetic.toml",
        super::manifest("find /in/first/lib -type f")
            + "needs = ['first']\n[step.first]\nrun = ':'\noutputs = ['lib']\n",
    );
    for mode in ["overlay", "copy"] {
        assert_eq!(seen(&project, mode), sorted_under("/in/first/lib"), "{mode}");
    }
}

#[apply(test!)]
fn a_copy_shows_what_an_overlay_shows() {
    let project = with_files(
        "stat -f -c %T /src >&2
         find . ! -name seen -mindepth 1 -printf '%p %y %m %U:%G %T@ %l\\n' | sort
         rm -r lib/deep; mkdir lib/deep; echo new >lib/deep/k.c; mv lib moved; ls moved/deep; cat moved/b.c",
    );
    project.sh("echo : >tool; chmod 700 tool; ln -s lib/k.c link; ln -s nowhere dangling");
    let overlay = seen(&project, "overlay");
    assert!(
        overlay.contains("./tool f 755 1000:1000 946684800.0") && overlay.ends_with("\nk.c\nb.c"),
        "{overlay}"
    );
    let copied = run(build(&project).env("HERMETIC_SOURCE_MODE", "copy")).succeeds();
    assert!(!copied.stderr.contains("overlay"), "{}", copied.stderr);
    assert_eq!(project.read("hermetic-out/it/seen"), overlay);
    assert_eq!(project.read("lib/deep/k.c"), "k.c");
}

#[apply(test!)]
fn renaming_a_source_folder_gets_a_hint_whose_cure_works() {
    let project = with_files("./rename lib moved; cat moved/k.c");
    project.write(
        "rename.c",
        "#include <stdio.h>\nint main(int n, char **v) { return rename(v[1], v[2]) && (perror(v[1]), 1); }\n",
    );
    project.sh("cc -static -o rename rename.c");
    run(build(&project).env("HERMETIC_SOURCE_MODE", "overlay")).exits(1).says("HERMETIC_SOURCE_MODE=copy");
    assert_eq!(seen(&project, "copy"), "k.c");
}

#[apply(test!)]
fn a_cache_on_an_overlay_gets_a_copy_and_a_notice() {
    need(&["unshare", "mount"]);
    let project = with_files("cat lib/k.c");
    let in_container = |mode| {
        let script = "cd ..; top=$(mktemp -d -p .); mkdir $top/upper $top/work
                      mount -t overlay -o userxattr,lowerdir=cache,upperdir=$top/upper,workdir=$top/work none cache
                      cd project; \"$@\" || status=$?; chmod -R u+rwx ../$top; exit $status";
        wrapped(OWN_NAMESPACE, script, build(&project).env("HERMETIC_SOURCE_MODE", mode))
    };
    seen(&project, "");
    fs::remove_dir_all(project.path("hermetic-out")).unwrap();
    // Blobs arrive by rename, so they cannot stay shared with the other tests.
    fs::remove_file(project.cache.join("v1/blobs")).unwrap();
    in_container("").succeeds().says("the cache folder is itself on an overlay");
    assert_eq!(project.read("hermetic-out/it/seen"), "k.c");
    in_container("overlay").exits(4).says("/src cannot be an overlay");
}

#[apply(test!)]
fn an_unknown_source_mode_is_refused() {
    run(build(&step(":")).env("HERMETIC_SOURCE_MODE", "bind")).exits(2).says("`overlay` or `copy`");
}

#[apply(test!)]
fn a_failed_steps_files_can_be_opened_again_in_the_mode_that_it_had() {
    for (mode, later) in [("overlay", "copy"), ("copy", "overlay")] {
        let project = with_files("rm -r lib/deep; echo changed >lib/k.c; touch /tmp/left; exit 1");
        run(build(&project).env("HERMETIC_SOURCE_MODE", mode)).exits(1);
        let look = "test ! -e lib/deep && ls -A /tmp && cat lib/k.c lib/b.c";
        let mut shell = project.command(&["shell", "--failed", "--", "sh", "-c", look]);
        assert_eq!(
            run(shell.env("HERMETIC_SOURCE_MODE", later)).succeeds().stdout,
            "left\nchanged\nb.c",
            "{mode}"
        );
    }
}

#[apply(test!)]
fn a_copy_on_tmpfs_lists_in_byte_order() {
    need(&["unshare", "mount"]);
    let project = with_files(":");
    let on_tmpfs = r#"mkdir ../ram; mount -t tmpfs none ../ram; cp -a ../cache/v1 ../ram
        HERMETIC_CACHE=$PWD/../ram exec "$@""#;
    let mut shell = project.command(&["shell", "--runtime", "native", "--", "find", "lib", "-type", "f"]);
    project.hermetic(&["shell", "--", "true"]).succeeds();
    let listed = wrapped(OWN_NAMESPACE, on_tmpfs, shell.env("HERMETIC_SOURCE_MODE", "copy")).succeeds();
    assert_eq!(listed.stdout, sorted_under("lib"));
}
