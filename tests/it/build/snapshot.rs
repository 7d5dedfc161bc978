//! Which files a step gets.

use super::{build, manifest, project};
use crate::fixture::Project;
use crate::harness::need;

const LIST: &str = "[step.list]\nrun = 'find . ! -type d -printf \"%P\\n\" | sort > /tmp/list; mv /tmp/list .'\noutputs = ['list']\n";

#[track_caller]
fn listed(project: &Project) -> String {
    build(project, &[]);
    project.read("hermetic-out/list/list").trim_end().replace('\n', " ")
}

#[apply(test!)]
fn in_git_it_is_what_is_tracked_or_not_ignored() {
    need(&["git"]);
    let project = project(LIST);
    project.sh(
        "git init -q; printf '*.o\\r\\nbuild/\\r\\n' > .gitignore; mkdir build sub; echo '!kept.o' > sub/.gitignore
        touch a.c a.o forced.o build/x build/tracked sub/kept.o sub/b.o untracked excluded-here
        git add .gitignore a.c hermetic.toml; git add -f forced.o build/tracked; git commit -qm first
        echo excluded-here > .git/info/exclude; echo untracked > ../ignore; git config core.excludesFile $PWD/../ignore",
    );
    assert_eq!(listed(&project), ".gitignore a.c build/tracked forced.o sub/.gitignore sub/kept.o");
}

#[apply(test!)]
fn a_clone_and_a_tarball_of_it_are_the_same_source() {
    need(&["git"]);
    let project = project(LIST);
    project.sh(
        "git init -q; mkdir lib empty; echo a > lib/a; ln -s lib/a link; touch run; chmod +x run
        git add .; git commit -qm first; mkdir ../tarball; git archive HEAD | tar -xC ../tarball; (umask 077; git clone -q . ../clone)",
    );
    assert_eq!(listed(&project), "lib/a link run");
    assert_eq!(build(&project, &["-C", "../tarball"]), "list:cached");
    assert_eq!(build(&project, &["-C", "../clone/lib"]), "list:cached");
}

#[apply(test!)]
fn hermetic_s_own_files_are_left_out_unless_named() {
    let project = project(LIST);
    project.sh("mkdir lockfiles; cp ../lockfiles/shell.lock .; touch lockfiles/x.lock Cargo.lock");
    assert_eq!(listed(&project), "Cargo.lock");
    project.write("hermetic.toml", manifest(&format!("{LIST}inputs = ['hermetic.toml', 'lockfiles']")));
    assert_eq!(listed(&project), "hermetic.toml lockfiles/x.lock");
}

#[apply(test!)]
fn inputs_narrow_the_source() {
    let project = project(&format!("{LIST}inputs = ['*.c', 'src/**/*.h', 'docs', '!docs/big', 'absent']"));
    project.sh("mkdir -p src/x docs/big; touch a.c a.h src/b.c src/b.h src/x/c.h docs/d docs/big/e");
    project.hermetic(&["build"]).succeeds().says("the input `absent` of `list` matches no file");
    assert_eq!(listed(&project), "a.c docs/d src/b.h src/x/c.h");
}

#[apply(test!)]
fn a_missing_submodule_is_named() {
    need(&["git"]);
    let project = project(LIST);
    project.sh(
        "git init -q ../lib; (cd ../lib; touch lib.c; git add .; git commit -qm first)
        git init -q; git -c protocol.file.allow=always submodule -q add ../lib vendor/lib; git add .; git commit -qm first
        git clone -q . ../clone",
    );
    assert_eq!(listed(&project), ".gitmodules vendor/lib/lib.c");
    project
        .hermetic(&["-C", "../clone", "build"])
        .exits(2)
        .says("the submodule `vendor/lib` is not checked out");
}

#[apply(test!)]
fn lfs_pointers_are_listed() {
    let project = project(LIST);
    let pointer =
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 12345\n", "a".repeat(64));
    project.write("models/a.bin", &pointer).write("b.bin", &pointer).write("c", "");
    project.hermetic(&["build"]).exits(2).says("Git LFS pointers").says("  b.bin\n  models/a.bin");
    project.write("hermetic.toml", manifest(&format!("{LIST}inputs = ['!**/*.bin']")));
    assert_eq!(listed(&project), "c");
}

#[apply(test!)]
fn odd_names_work_or_are_named() {
    let project = project(LIST);
    project.write("$(touch x) é,:*", "").write("-rf", "");
    assert_eq!(listed(&project), "$(touch x) é,:* -rf");
    project.sh(r#"touch "$(printf 'caf\351')""#);
    project.hermetic(&["build"]).exits(2).says(r"caf\xE9").says("is not UTF-8");
}

#[apply(test!)]
fn a_symlink_is_its_text_and_brings_in_no_other_file() {
    let project = project(
        "[step.a]\nrun = 'readlink link > out; test ! -e link'\noutputs = ['out']\ninputs = ['link']",
    );
    project.write("secret", "one").sh("ln -s ./secret link");
    build(&project, &[]);
    assert_eq!(project.read("hermetic-out/a/out"), "./secret\n");
    project.write("secret", "two");
    assert_eq!(build(&project, &[]), "a:cached");
}

#[apply(test!)]
fn folders_past_the_limit_of_depth_are_refused() {
    let project = project(LIST);
    project.write(&("d/".repeat(210) + "file"), "");
    project.hermetic(&["build"]).exits(2).says("200");
}
