//! A lock whose definition has changed is stale.

use crate::engine::tiny;
use crate::fixture::Project;

fn with_definition(definition: &str, lock: &str, flags: &[&str]) -> Project {
    let project = tiny::project("run = ':'");
    let up = "../".repeat(definition.matches('/').count() + 1);
    project.write(definition, format!("image = 'docker-archive:{up}tiny.tar'\nenv.LEVEL = 'old'\n"));
    project.write(
        "hermetic.toml",
        format!("lock = '{lock}'\n[step.it]\ninputs = []\nrun = 'echo $LEVEL >made'\noutputs = ['made']"),
    );
    project.hermetic(&[&["lock", definition], flags].concat()).succeeds();
    project.hermetic(&["build"]).succeeds();
    project
}

#[apply(test!)]
fn wherever_the_definition_lies() {
    for (definition, lock, flags) in [
        ("images/t.toml", "lockfiles/t.lock", &[][..]),
        ("t.toml", "t.lock", &[]),
        ("ci/deep/other.toml", "t.lock", &["-o", "t.lock"]),
    ] {
        let project = with_definition(definition, lock, flags);
        project.write(
            definition,
            format!("\u{feff}# A remark.\r\n{}", project.read(definition).replace('\n', "\r\n")),
        );
        project.hermetic(&["build"]).succeeds();

        project.write(definition, project.read(definition).replace("old", "new"));
        for command in ["build", "check", "shell"] {
            project.hermetic(&[command]).exits(2).says(&format!("{lock} is stale")).says(definition);
        }
        project.hermetic(&["verify", "--rebuild"]).succeeds();
        project.hermetic(&["lock", definition, "-o", lock]).succeeds();
        project.hermetic(&["build"]).succeeds();
        assert_eq!(project.read("hermetic-out/it/made"), "new\n");
    }
}

#[apply(test!)]
fn a_lock_that_was_edited_itself_is_stale_only_when_the_file_changes_again() {
    let project = with_definition("t.toml", "t.lock", &[]);
    project.write("t.lock", project.read("t.lock").replace("\"old\"", "\"own\""));
    project.hermetic(&["lock", "t.lock"]).succeeds();
    project.hermetic(&["build"]).succeeds();
    project.write("t.toml", project.read("t.toml").replace("old", "new"));
    project.hermetic(&["build"]).exits(2).says("t.toml has changed");
}

#[apply(test!)]
fn a_broken_definition_is_reported_and_another_programs_file_is_not() {
    let project = with_definition("t.toml", "t.lock", &[]);
    project
        .write("t.toml", project.read("t.toml") + "chek = ':'")
        .hermetic(&["build"])
        .exits(2)
        .says("t.toml:3");
    project.write("t.toml", "[server]\nport = 1").hermetic(&["build"]).succeeds();
}

#[apply(test!)]
fn lock_with_no_argument_renews_whichever_file_was_edited() {
    for (definition, lock, flags) in
        [("images/t.toml", "lockfiles/t.lock", &[][..]), ("ci/other.toml", "t.lock", &["-o", "t.lock"])]
    {
        let project = with_definition(definition, lock, flags);
        let before = project.read(lock);
        project.hermetic(&["lock"]).succeeds().says("up to date");
        assert_eq!(project.read(lock), before);
        project.write(definition, project.read(definition).replace("old", "new"));
        project.hermetic(&["lock"]).succeeds();
        project.hermetic(&["build"]).succeeds();
        assert_eq!(project.read("hermetic-out/it/made"), "new\n");
    }
}

#[apply(test!)]
fn lock_with_no_argument_loses_no_edit_inside_a_lock() {
    let project = with_definition("t.toml", "t.lock", &[]);
    let edited = project.read("t.lock").replace("\"old\"", "\"own\"");
    project.write("t.lock", &edited).hermetic(&["lock"]).exits(2).says("either may hold an edit");
    assert_eq!(project.read("t.lock"), edited);
}

#[apply(test!)]
fn lock_with_no_argument_replaces_a_damaged_lock_only_on_request() {
    let project = with_definition("t.toml", "t.lock", &[]);
    let whole = project.read("t.lock");
    project.write("t.lock", format!("<<<<<<< ours\n{whole}"));
    project.hermetic(&["lock"]).exits(2).says("t.lock:1").says("--update");
    project.hermetic(&["lock", "--update"]).succeeds();
    assert_eq!(project.read("t.lock"), whole);
}
