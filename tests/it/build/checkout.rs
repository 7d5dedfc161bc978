//! The source is what the user has: stamps, git's rules, links, and folders that outputs went to.

use std::collections::BTreeSet;
use std::process::Command;

use crate::dice::Dice;
use crate::engine::tiny;
use crate::fixture::{BINARY, Output, Project, run};
use crate::harness::{need, need_root};

const COMMIT: &str = "git init -q; git add -A; git commit -qm one";
const LIST: &str = "run = 'find . ! -type d ! -name made | sort | xargs echo >made'";

/// A build by a user whose home is the folder around the project.
fn build(project: &Project, args: &[&str]) -> Output {
    let mut command = project.command(&[&["build"], args].concat());
    run(command
        .env("HOME", project.outside(""))
        .env_remove("XDG_CONFIG_HOME")
        .env_remove("GIT_CONFIG_GLOBAL"))
}

#[track_caller]
fn made(project: &Project) -> String {
    build(project, &[]).succeeds();
    project.read("hermetic-out/main/made").trim_end().to_owned()
}

/// Writes twice through one mapping, with a build after each write. The arguments are the build's command.
const MAPPED_EDITS: &str = r#"
import mmap, subprocess, sys, time
with open("data", "r+b") as file:
    mapping = mmap.mmap(file.fileno(), 0)
for letter in b"AB":
    mapping[0] = letter
    time.sleep(0.4)
    subprocess.run(sys.argv[1:], check=True)
    print(open("hermetic-out/main/made").read(), end="")
"#;

fn mapped_edits(project: &Project, folder: &std::path::Path, launcher: &[&str]) {
    let mut python = Command::new("python3");
    python.args(["-c", MAPPED_EDITS]).args(launcher).args([BINARY, "build"]).current_dir(folder);
    python.envs(project.command(&[]).get_envs().filter_map(|(name, value)| Some((name, value?))));
    assert_eq!(run(&mut python).succeeds().stdout, "AB");
}

fn with_data() -> Project {
    need(&["python3"]);
    let project = tiny::project("run = 'cp data made'");
    project.write("data", "0");
    project
}

#[apply(test!)]
fn an_edit_through_a_mapping_is_seen() {
    let project = with_data();
    mapped_edits(&project, &project.dir, &[]);
}

#[apply(test!)]
fn an_edit_through_a_mapping_is_seen_in_another_users_file() {
    need_root("giving a file to another user");
    need(&["setpriv"]);
    let project = with_data();
    project.sh("chown 1234 data");
    mapped_edits(&project, &project.dir, &["setpriv", "--bounding-set=-lease", "--inh-caps=-lease"]);
}

#[apply(test!)]
fn an_edit_through_a_mapping_is_seen_on_tmpfs() {
    let (project, memory) = (with_data(), tempfile::tempdir_in("/dev/shm").unwrap());
    project.sh(&format!("cp -r . '{0}/project'; cp ../tiny.lock ../tiny.tar '{0}'", memory.path().display()));
    mapped_edits(&project, &memory.path().join("project"), &[]);
}

#[apply(test!)]
fn random_ignore_rules_leave_out_what_git_leaves_out() {
    need(&["git"]);
    const NAMES: [&str; 9] = ["a", "b.c", "B.o", "{a,b}", "x y", "é", "[a]", "#a", "!a"];
    const PARTS: [&str; 20] = [
        "a",
        "b.c",
        "*",
        "**",
        "*.c",
        "*.{c,o}",
        "{a,b}",
        "?",
        "??",
        "[a-b]*",
        "[!a]*",
        "[[:upper:]]*",
        r"\[a]",
        r"\#a",
        r"\!a",
        "x y ",
        "é",
        "[a",
        "b.O",
        "***",
    ];
    let project = tiny::project("run = 'touch made'");
    let mut dice = Dice::new(12);
    for folder in ["", "d/", "d/a.d/", "e/d/"] {
        NAMES.iter().for_each(|name| _ = project.write(&format!("{folder}{name}"), ""));
    }
    project.sh("git init -q; git add hermetic.toml d/b.c; git commit -qm one");
    for round in 0..40 {
        let mut files = String::new();
        for file in [".gitignore", "d/.gitignore", ".git/info/exclude", "../.config/git/ignore", "../named"] {
            let mut line = || {
                let [not, start, end] =
                    [["", "", "!"], ["", "/", "d/"], ["", "", "/"]].map(|them| *dice.pick(&them));
                let parts: Vec<_> = (0..1 + dice.below(2)).map(|_| *dice.pick(&PARTS)).collect();
                format!("{not}{start}{}{end}{}", parts.join("/"), dice.pick(&["\n", "\r\n"]))
            };
            let text = line() + &line();
            files += &format!("{file}: {text:?}\n");
            project.write(file, text);
        }
        let settings = ["", "excludesFile = ~/named", "ignoreCase = true"][round % 3];
        project.write("../.gitconfig", format!("[core]\n{settings}\n"));
        let git =
            "unset GIT_CONFIG_GLOBAL XDG_CONFIG_HOME; HOME=$PWD/.. git ls-files -zco --exclude-standard";
        let listed = project.sh(git).stdout;
        let expected: BTreeSet<_> =
            listed.split_terminator('\0').filter(|&name| name != "hermetic.toml").collect();
        build(&project, &[]).succeeds();
        let sources: serde_json::Value =
            serde_json::from_str(&project.read("hermetic-out/sources.json")).unwrap();
        let found: BTreeSet<_> =
            sources["files"].as_array().unwrap().iter().filter_map(|file| file["path"].as_str()).collect();
        assert_eq!(found, expected, "{settings}\n{files}");
    }
}

#[apply(test!)]
fn a_linked_work_tree_has_its_repositorys_excludes() {
    need(&["git"]);
    let project = tiny::project(LIST);
    project.sh(&format!("touch a; {COMMIT}; echo .env >>.git/info/exclude; git worktree add -q ../linked; touch ../linked/.env"));
    project.hermetic(&["-C", "../linked", "build"]).succeeds();
    assert_eq!(project.read("../linked/hermetic-out/main/made"), "./a\n");
}

#[apply(test!)]
fn a_sparse_checkout_builds_only_if_it_has_what_is_selected() {
    need(&["git"]);
    let project = tiny::project(LIST);
    project.sh(&format!("mkdir a b; touch a/f b/f; {COMMIT}; git sparse-checkout set --sparse-index a"));
    build(&project, &[]).exits(2).says("sparse checkout").says("b/f");
    tiny::set_step(&project, &format!("{LIST}\ninputs = ['!b']"));
    assert_eq!(made(&project), "./a/f");
}

#[apply(test!)]
fn a_link_that_leaves_the_project_stops_the_steps_that_reach_it() {
    let project = tiny::project(LIST);
    project.sh("mkdir ../common; touch ../common/v a; ln -s ../common/v version; ln -s $PWD/../common shared; ln -s a b");
    for (inputs, link) in
        [("'version'", "`version` is a symlink to `../common/v`"), ("'shared/v'", "`shared` is a symlink")]
    {
        tiny::set_step(&project, &format!("{LIST}\ninputs = [{inputs}]"));
        build(&project, &[]).exits(2).says(link).says("outside the project");
    }
    tiny::set_step(&project, &format!("{LIST}\ninputs = ['!version', '!shared']"));
    assert_eq!(made(&project), "./a ./b");
}

#[apply(test!)]
fn the_users_files_stay_source_where_outputs_once_went() {
    for prepare in [COMMIT, "true"] {
        let project = tiny::project(LIST);
        project.sh(&format!("mkdir docs; touch docs/old; {prepare}"));
        build(&project, &["--out", "docs"]).succeeds();
        project.write("docs/new", "");
        assert_eq!(made(&project), "./docs/new ./docs/old");
    }
}

#[apply(test!)]
fn a_tracked_file_is_source_in_any_folder_that_hermetic_has_marked() {
    need(&["git"]);
    let project = tiny::project(LIST);
    build(&project, &["--out", "release"]).succeeds();
    project.hermetic(&["--cache-dir", "store", "cache", "info"]).succeeds();
    project
        .sh("touch release/notes release/stray store/notes; git init -q; git add -f hermetic.toml */notes");
    assert_eq!(made(&project), "./release/notes ./store/notes");
    project.sh("git add -f hermetic-out; touch hermetic-out/mine; git add -f hermetic-out/mine");
    assert_eq!(made(&project), "./hermetic-out/mine ./release/notes ./store/notes");
}

#[apply(test!)]
fn any_edit_to_what_is_tracked_is_described_as_dirty() {
    need(&["git"]);
    let project = tiny::project("git-info = true\nrun = 'echo $GIT_DESCRIBE >made'");
    project.sh(&format!(
        "git init -q ../lib; (cd ../lib; echo a >f; {COMMIT}); echo a >f; git init -q
         git -c protocol.file.allow=always submodule -q add ../lib; {COMMIT}; git tag v1"
    ));
    for (edit, described) in [
        ("touch f untracked", "v1"),
        ("echo b >f", "v1-dirty"),
        ("rm f", "v1-dirty"),
        ("git add untracked", "v1-dirty"),
        ("echo b >lib/f", "v1-dirty"),
        ("git update-index --assume-unchanged f", "v1"),
        ("git update-index --assume-unchanged f; echo b >f", "v1-dirty"),
        (
            "git config filter.x.clean 'touch ../ran; cat'; echo '* filter=x' >.git/info/attributes; touch -d 2001-01-01 f",
            "v1",
        ),
    ] {
        project.sh(&format!(
            "git update-index --no-assume-unchanged f; git reset -q --hard; git -C lib checkout -q f; {edit}"
        ));
        assert_eq!(made(&project), described, "{edit}");
    }
    assert!(!project.outside("ran").exists(), "the repository's own filter was run");
}

#[apply(test!)]
fn the_users_own_filter_runs_in_the_users_locale() {
    need(&["git"]);
    let project = tiny::project("git-info = true\nrun = 'echo $GIT_DESCRIBE >made'");
    let settings = project.outside("gitconfig");
    project.sh(&format!(
        "export LC_ALL=C.UTF-8 GIT_CONFIG_GLOBAL='{}'; git config --global filter.x.clean 'sed s/./x/'
         echo 'f filter=x' >.gitattributes; echo é >f; git init -q; {COMMIT}; git tag v1; touch -d 2001-01-01 f",
        settings.display()
    ));
    let mut build = project.command(&["build"]);
    crate::fixture::run(build.env("LC_ALL", "C.UTF-8").env("GIT_CONFIG_GLOBAL", settings)).succeeds();
    assert_eq!(project.read("hermetic-out/main/made"), "v1\n");
}

#[apply(test!)]
fn the_commit_is_gits_own_however_it_is_stored() {
    need(&["git"]);
    let project = tiny::project("run = 'touch made'");
    let recorded_commit = |path: &str| {
        project.sh("rm -rf hermetic-out");
        run(project.command(&["build"]).env("PATH", path)).succeeds();
        let observations: serde_json::Value =
            serde_json::from_str(&project.read("hermetic-out/observations.json")).unwrap();
        observations["commit"].as_str().map(|commit| format!("{commit}\n"))
    };
    let with_git = std::env::var("PATH").unwrap();
    project.sh("git init -q");
    assert_eq!(recorded_commit(&with_git), None);
    let commit = "commit --allow-empty -m text";
    for (change, is_loose) in
        [(commit, true), ("pack-refs --all", false), (commit, true), ("checkout --detach HEAD~", true)]
    {
        project.sh(&format!("git {change}"));
        let head = project.sh("git rev-parse HEAD").stdout;
        assert_eq!(recorded_commit(&with_git).as_ref(), Some(&head), "{change}");
        // A loose ref is read without running git.
        assert_eq!(recorded_commit("/nowhere"), is_loose.then_some(head), "{change}");
    }
}
