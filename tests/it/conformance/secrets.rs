//! A secret reaches the step, and nothing else, on every runtime.

use std::process::Command;

use super::{Runner, on_every_runtime};
use crate::build::gate::{Gate, Started};
use crate::build::project;
use crate::fixture::run;

on_every_runtime!(a_value_is_given_and_never_shown_or_stored, a_failed_step_leaves_no_file_with_a_value);

fn a_value_is_given_and_never_shown_or_stored(runner: &Runner) {
    // This is no other test's, since all processes are searched for it.
    let (gate, token) = (Gate::new(), super::unique_sleep().replace("sleep ", "tok/"));
    let key = "first line of it\nc2Vjb25kIGxpbmU=\n";
    let project = project(&format!(
        r#"[step.a]
secrets = ["TOKEN", "KEY"]
outputs = ["sizes"]
run = '''echo "plain $TOKEN."; printf "split %s" "${{TOKEN:0:6}}"; {}; echo "${{TOKEN:6}}." >&2
echo "$KEY" | sed 's/^/line /'; echo "Basic $(printf "me:$TOKEN" | base64)"; echo "url ${{TOKEN/\//%2F}}."
cat /.hermetic/secrets 2>/dev/null | wc -c > sizes; echo ${{#TOKEN}} ${{#KEY}} >> sizes'''"#,
        gate.wait().replace("||", "2>/dev/null ||")
    ));
    let with_secrets = |args: &[&str]| {
        let mut command = runner.command(&project, args);
        command.env("TOKEN", &token).env("KEY", key);
        command
    };
    let build = Started::new(&mut with_secrets(&["build", "--json"]));
    gate.holds(1);
    for process in std::fs::read_dir("/proc").unwrap().flatten() {
        let arguments = std::fs::read(process.path().join("cmdline")).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&arguments).contains(&token));
    }
    gate.open();
    let shown = build.finish().succeeds();
    assert!(!format!("{shown:?}").contains(&token[4..]), "{shown:?}");
    assert_eq!(project.read("hermetic-out/a/sizes"), format!("0\n{} {}\n", token.len(), key.len()));

    let log = project.hermetic(&["log", "a"]).succeeds();
    let log =
        log.prints("plain ***.").prints("line ***\nline ***\n").prints("Basic bWU6***").prints("url ***.");
    assert!(!log.stdout.contains(&token[6..]), "{}", log.stdout);
    run(Command::new("grep").args(["-rqF", &token]).arg(project.outside(""))).exits(1);

    let seen = run(&mut with_secrets(&["shell", "--", "printenv", "TOKEN"])).succeeds();
    assert_eq!(seen.stdout.trim(), token);
}

fn a_failed_step_leaves_no_file_with_a_value(runner: &Runner) {
    const TOKEN: &str = "correct-horse-battery";
    let write =
        "mkdir /tmp/closed; echo $TOKEN | tee ~/.netrc /tmp/closed/a out; chmod 0 /tmp/closed/a /tmp/closed
        echo $TOKEN | gzip > packed.gz; ln -s $TOKEN link; echo 1 > harmless";
    for (ending, message) in [("exit 1", "exit code 1"), ("true", "holds the secret TOKEN")] {
        let project = project(&format!(
            "[step.a]\nsecrets = ['TOKEN']\noutputs = ['out']\nrun = '''{write}; {ending}'''"
        ));
        let failed = run(runner.command(&project, &["build"]).env("TOKEN", TOKEN));
        failed.exits(1).says(message).says("such as `.netrc`, are not kept");
        run(Command::new("grep").args(["-rqF", TOKEN]).arg(project.outside(""))).exits(1);
        let left = runner.hermetic(&project, &["shell", "--failed", "--", "ls", "-A"]).succeeds();
        assert_eq!(left.stdout, "harmless\n");

        let again = ["shell", "--failed", "--", "sh", "-c", "echo $TOKEN > ~/.netrc"];
        run(runner.command(&project, &again).env("TOKEN", TOKEN)).succeeds().says("are not kept");
        run(Command::new("grep").args(["-rqF", TOKEN]).arg(project.outside(""))).exits(1);
    }
}
