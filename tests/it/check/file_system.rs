//! Another file system's order, sizes and inode numbers.

use super::{each, one_step};
use crate::conformance::{Runner, on_every_runtime};

const WAYS: [&str; 6] = ["readdir", "getdents", "scandir", "glob", "fts", "nftw"];

on_every_runtime!(order_and_sizes_are_varied);

fn order_and_sizes_are_varied(runner: &Runner) {
    let project = one_step("shell", "mkdir d; touch d/a d/b; find d > out; du -sk d >> out");
    let verdict = runner.hermetic(&project, &["check", "--json"]).exits(3).json();
    assert_eq!(each(&verdict["jobs"][0]["causes"], "cause"), ["folder-order", "sizes"]);
}

#[apply(test!)]
fn every_way_to_list_a_folder_is_varied_and_can_be_sorted() {
    let run = format!(
        "cc walk.c -o walk; mkdir d; touch d/e d/b d/f d/a d/d d/c d/h d/g\n\
         mkdir out; for way in {}; do ./walk $way d > out/$way; done",
        WAYS.join(" ")
    );
    let project = one_step("gcc7", &run);
    project.write("walk.c", include_str!("walk.c"));
    let verdict = project.hermetic(&["check", "--fix", "--json"]).succeeds().json();
    assert_eq!(verdict["fixed"][0]["wrote"][0], "stabilize = [\"folder-order\"]");
    project.hermetic(&["build"]).succeeds();
    for way in WAYS {
        assert_eq!(project.read(&format!("hermetic-out/one/out/{way}")), "a b c d e f g h \n", "{way}");
    }

    let project = one_step("gcc7", &run);
    project.write("walk.c", include_str!("walk.c"));
    let verdict = project.hermetic(&["check", "--json"]).exits(3).json();
    let differences = verdict["jobs"][0]["differences"].as_array().unwrap();
    for way in WAYS {
        assert!(differences.iter().any(|found| found["at"][0] == format!("out/{way}")), "{way}: {verdict:#}");
    }
}

#[apply(test!)]
fn programs_still_tell_files_apart() {
    let run = r#"exec > out 2>&1
        mkdir -p d/inner e; echo x > d/a; ln d/a d/b; echo y > d/c; ln -s .. d/inner/loop
        cp -a d copy; tar c --sort=name d | tar x -C e; stat -c '%n %h' copy/? e/d/?
        find d -samefile d/a | sort; [ d/a -ef d/b ] && ! [ d/a -ef d/c ]
        find -L d -name c 2>&1 | sort; cp d/a d/b || true
        (cd d/inner; unset PWD; env pwd -P)
        mkdir many; (cd many; seq 3000 | xargs touch); ls many | wc -l; rm -r many"#;
    one_step("shell", run).hermetic(&["check"]).succeeds().prints("\nvaried: inode numbers");
}
