//! `check --fix`, and the cures that `check` proposes.

use serde_json::json;

use super::{each, one_step, step_with};
use crate::fixture::Project;

#[apply(test!)]
fn writes_only_what_each_step_needs() {
    // What `--fix` is to add stands between `«` and `»`.
    let marked = "\u{feff}lock = 'shell.lock' # why
[step.stamp]
run = 'echo $(date +%s%N) $(uname -r) > out'
outputs = ['out']
«stabilize = [\"clock\", \"kernel\"]
»
# A comment.
[step.split]
needs = ['stamp']
run = 'echo $JOBS | cat - /in/stamp/out > out'
outputs = ['out']
«env = { JOBS = \"1\" }
»[step.clean]
run = 'date; echo > out'
outputs = ['out']
"
    .replace('\n', "\r\n");
    let project = Project::new(&marked.split(['«', '»']).step_by(2).collect::<String>());
    let verdict = project.hermetic(&["check", "--fix", "--json"]).succeeds().json();
    assert_eq!(
        verdict["fixed"],
        json!([
            { "step": "stamp", "wrote": ["stabilize = [\"clock\", \"kernel\"]"] },
            { "step": "split", "wrote": ["env.JOBS = \"1\""] },
        ])
    );
    assert_eq!(project.read("hermetic.toml"), marked.replace(['«', '»'], ""));
    assert_eq!(project.hermetic(&["check", "--fix", "--json"]).succeeds().json()["fixed"], json!([]));
}

#[apply(test!)]
fn turns_normalize_back_on() {
    let project = step_with("shell", "echo x > x; tar cf out x", "normalize = false # for now");
    let output = project.hermetic(&["check", "--fix"]).succeeds();
    output.prints("fixed: step `one` in hermetic.toml: normalize = true\n");
    assert!(project.read("hermetic.toml").ends_with("'''\nnormalize = true # for now\n"));
}

#[apply(test!)]
fn a_cure_that_is_not_enough_is_not_written() {
    let project = one_step("shell", "uname -r > out; du -k out >> out");
    let before = project.read("hermetic.toml");
    project.hermetic(&["check", "--fix"]).exits(3).prints("not fixed: no cure was written");
    assert_eq!(project.read("hermetic.toml"), before);
}

#[apply(test!)]
fn one_step_is_cured_while_another_still_fails() {
    let other = "[step.other]\nrun = 'head -c 16 /dev/urandom > out'\noutputs = ['out']";
    let project = step_with("shell", "uname -r > out", other);
    let verdict = project.hermetic(&["check", "--fix", "--json"]).exits(3).json();
    assert_eq!((each(&verdict["fixed"], "step"), &verdict["first"]), (vec!["one"], &"other".into()));
}

#[apply(test!)]
fn no_cure_is_proposed_that_is_in_force() {
    let project = one_step("shell", "printf '%(%F)T' > out; echo $$ >> out");
    let verdict = project.hermetic(&["check", "--json"]).exits(3).json();
    let cures = each(&verdict["jobs"][0]["causes"], "cure").join("\n");
    assert!(cures.contains("`stabilize = [\"clock\"]`"), "{cures}");
    assert!(!["SOURCE_DATE_EPOCH", "normalize", "nvcc"].iter().any(|cure| cures.contains(cure)), "{cures}");
}

#[apply(test!)]
fn a_temporary_folder_in_debug_information_has_its_own_cure() {
    let project = one_step("gcc7", "cd $(mktemp -d); echo 'int a;' > a.c; cc -g -c a.c -o /src/out");
    project.hermetic(&["check"]).exits(3).prints("-ffile-prefix-map");
}
