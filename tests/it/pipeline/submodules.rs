//! Which submodules come with a source, and a source in the place of one.

use crate::build::mistakes::refused;
use crate::build::{build, manifest, project};
use crate::fixture::Project;
use crate::harness::need;

const LIST: &str = "[step.a]\nrun = 'echo $(find . -name f | sort) > out'\noutputs = ['out']\n";

/// `new NAME [PATH=OTHER]…` makes the repository `../NAME`, with the file `f` and those submodules.
pub const NEW: &str = r#"new() (
    git init -qb main ../$1; cd ../$1; echo $1 > f; shift
    for inner; do git -c protocol.file.allow=always submodule -q add ../${inner#*=} ${inner%=*}; done
    git add .; git commit -qm first
)
optional() { git -C ../$1 config -f .gitmodules submodule.$2.update none; git -C ../$1 commit -qam optional; }
"#;

/// `top` has `third/mid`, which has `one` and `two`; and `dead`, whose repository has moved to `moved`.
fn with_repositories() -> Project {
    need(&["git"]);
    let project = project("");
    project.sh(&format!(
        "{NEW} new leaf; new dead; new mid one=leaf two=leaf; new top third/mid=mid dead=dead; mv ../dead ../moved"
    ));
    project
}

fn choose(project: &Project, keys: &str) {
    project.write("hermetic.toml", manifest(&format!("[source.top]\ngit = '../top'\n{keys}\n{LIST}")));
}

#[track_caller]
fn listed(project: &Project, keys: &str) -> String {
    choose(project, keys);
    project.hermetic(&["lock"]).succeeds();
    build(project, &[]);
    project.read("hermetic-out/a/out").replace("./top/", "").trim().to_owned()
}

#[apply(test!)]
fn only_the_listed_submodules_are_fetched() {
    let project = with_repositories();
    choose(&project, "");
    project.hermetic(&["lock"]).exits(4).says("submodule `dead`").says("fetches only those listed");
    assert_eq!(listed(&project, "submodules = []"), "f");
    assert_eq!(
        listed(&project, "submodules = ['third/mid/']"),
        "f third/mid/f third/mid/one/f third/mid/two/f"
    );
    assert_eq!(listed(&project, "submodules = ['third/mid/two']"), "f third/mid/f third/mid/two/f");
    choose(&project, "submodules = ['third/mid/one']");
    project.hermetic(&["build"]).exits(2).says("has changed since it was pinned");
}

#[apply(test!)]
fn a_path_that_is_no_submodule_is_pointed_at() {
    let project = with_repositories();
    for (path, hint) in [
        ("third/mod", "did you mean `third/mid`?"),
        ("mid", "did you mean `third/mid`?"),
        ("third/mid/twoo", "did you mean `third/mid/two`?"),
        ("f", "there are submodules at dead, third/mid"),
    ] {
        choose(&project, &format!("submodules = [\n'third/mid',\n'{path}']"));
        let refusal = project.hermetic(&["lock"]).exits(2).says(&format!("no submodule at `{path}`"));
        refusal.says("hermetic.toml:6:1").says(hint);
    }
    refused("[source.a]\ngit = 'x'\nsubmodules = ['../b']\n[step.a]\nrun = ':'", "4:15", "contains `..`");
    refused("[source.a]\ngit = 'x'\nsubmodules = 'b'\n[step.a]\nrun = ':'", "4:14", "a list of paths");
}

#[apply(test!)]
fn a_submodule_with_update_none_comes_only_if_it_is_listed_or_was_pinned() {
    let project = with_repositories();
    project.sh(&format!("{NEW} mv ../moved ../dead; optional top dead"));
    assert_eq!(listed(&project, ""), "f third/mid/f third/mid/one/f third/mid/two/f");
    assert_eq!(listed(&project, "submodules = ['dead']"), "dead/f f");

    // What 0.1.0 pinned for `submodules = true`.
    listed(&project, "submodules = ['dead', 'third/mid']");
    let old = project.read("hermetic.lock").replace(r#"["dead", "third/mid"]"#, "true");
    project.write("hermetic.lock", &old);
    assert!(listed(&project, "").starts_with("dead/f f third/mid/f"));
    assert_eq!(project.read("hermetic.lock"), old);
    project.write("hermetic.toml", project.read("hermetic.toml") + "git-info = 'top'");
    project.hermetic(&["lock"]).succeeds();
    assert!(project.read("hermetic.lock").contains("\ndead = "));
}

#[apply(test!)]
fn the_checkout_may_lack_a_submodule_with_update_none() {
    need(&["git"]);
    let project = project(LIST);
    project.sh(&format!(
        "{NEW} new leaf; new project needed=leaf extra=leaf; optional project extra; git submodule -q deinit --all"
    ));
    project.hermetic(&["build"]).exits(2).says("the submodule `needed` is not checked out");
    project.sh("git -c protocol.file.allow=always submodule -q update --init");
    build(&project, &[]);
    assert_eq!(project.read("hermetic-out/a/out"), "./f ./needed/f\n");
}

#[apply(test!)]
fn a_source_lies_inside_another_through_inputs_bundles_and_the_sbom() {
    let project = with_repositories();
    let inner = "[source.inner]\ngit = '../leaf'\nat = 'top/dead/inner'\n[source.moved]\ngit = '../moved'\nat = 'top/dead'\n";
    let outer = "[source.top]\ngit = '../top'\nsubmodules = false\n";
    let narrow = "[step.b]\ninputs = ['top/dead', '!top/dead/inner']\nrun = 'find . -type f ! -name out > out'\noutputs = ['out']";
    project.write("hermetic.toml", manifest(&format!("{inner}{outer}{LIST}{narrow}")));
    project.hermetic(&["lock"]).succeeds();
    build(&project, &[]);
    assert_eq!(project.read("hermetic-out/a/out"), "./top/dead/f ./top/dead/inner/f ./top/f\n");
    assert_eq!(project.read("hermetic-out/b/out"), "./top/dead/f\n");
    project
        .hermetic(&["sbom"])
        .succeeds()
        .prints("generic/inner@")
        .prints("generic/moved@")
        .prints("generic/top@");
    project.hermetic(&["bundle", "--thin", "-o", "../bundle.tar"]).succeeds();
    project.sh("rm -rf ../top ../moved ../leaf");
    project.hermetic(&["verify", "--bundle", "../bundle.tar", "--rebuild"]).succeeds();
}

#[apply(test!)]
fn a_source_may_not_cover_a_file_of_another() {
    let project = with_repositories();
    let inside =
        |at: &str| format!("submodules = ['third/mid']\n[source.other]\ngit = '../moved'\nat = '{at}'");
    choose(&project, &inside("top/third/mid"));
    project.hermetic(&["lock"]).exits(2).says("hermetic.toml:7:6").says("to replace that submodule");
    listed(&project, &inside("top/new"));
    for (at, file) in [("top/f", "top/f"), ("top/f/x", "top/f"), ("top/third", "top/third/mid/.gitmodules")] {
        choose(&project, &inside(at));
        project
            .hermetic(&["build"])
            .exits(2)
            .says(&format!("land on `{file}`, which is a file of the source `top`"));
    }
    let other = "[source.b]\ngit = 'x'\nat = 'a/b'\n[step.a]\nrun = ':'";
    refused(&format!("[source.a]\nurl = 'x'\n{other}"), "6:6", "is the one file `a`");
    refused(&format!("[source.a]\ngit = 'x'\nat = 'a/b'\n{other}"), "7:6", "both are at `a/b`");
}
