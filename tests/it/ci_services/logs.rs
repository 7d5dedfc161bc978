//! Folded groups and the summary.

use crate::fixture::{Output, Project, run};

const OVERLAPPING: &str = r#"
lock = "shell.lock"
[step.talk]
matrix = { who = ["a", "b", "c"] }
outputs = ["made"]
run = "for n in 1 2 3; do echo {{who}}$n; sleep 0.3; done; printf unended; touch made"
"#;

/// What a compiler's message may quote from a source file.
const COMMAND_LIKE: &str = r#"
lock = "shell.lock"
[step.names]
outputs = ["*.txt"]
run = "touch '##[error]a|<b>.txt'"
[step.fails]
outputs = ["made"]
run = 'printf "::endgroup::\n1%%\r::error::x\n##[error]y\n\033[0Ksection_end:1:z\r\033[0K\n\140\140\140\n"; exit 3'
"#;

fn build(project: &Project, service: &str) -> Output {
    let mut command = project.command(&["build", "-j3", "--no-cache", "--keep-going"]);
    run(command.env(service, "true").env("GITHUB_STEP_SUMMARY", project.outside("summary.md")))
}

#[apply(test!)]
fn jobs_that_run_at_once_get_groups_that_do_not_mix() {
    let project = Project::new(OVERLAPPING);
    for (service, start, end) in [
        ("GITHUB_ACTIONS", "::group::", "::endgroup::"),
        ("GITLAB_CI", "\x1b[0Ksection_start:", "\x1b[0Ksection_end:"),
    ] {
        let log = build(&project, service).succeeds().stderr;
        let (mut open, mut printed) = (None, Vec::new());
        for line in log.lines() {
            if line.starts_with(start) {
                assert!(open.replace(line.split_once("log of ").unwrap().1).is_none(), "{log}");
            } else if line.starts_with(end) {
                assert!(open.take().is_some(), "{log}");
            } else {
                let output = line.split_once(" | ");
                assert_eq!(output.map(|(job, _)| job), open, "{log}");
                printed.extend(output);
            }
        }
        assert_eq!(open, None);
        printed.sort_by_key(|(job, _)| *job);
        let texts: Vec<&str> = printed.iter().map(|(_, text)| *text).collect();
        assert_eq!(texts.join(" "), "a1 a2 a3 unended b1 b2 b3 unended c1 c2 c3 unended");
    }
    let summary = project.read("../summary.md");
    assert_eq!(summary.matches("### hermetic build succeeded").count(), 2, "each build appends");
    assert!(summary.contains("| talk/b | built | "), "{summary}");
    assert!(summary.contains(&project.sh("sha256sum hermetic-out/receipt.json").stdout[..64]));
}

#[apply(test!)]
fn a_steps_text_stays_text() {
    let project = Project::new(COMMAND_LIKE);
    let log = build(&project, "GITHUB_ACTIONS").exits(1).says("fails | ::error::x").stderr;
    let commands: Vec<&str> = log.split(['\n', '\r']).filter(|line| line.trim().starts_with("::")).collect();
    assert!(commands.chunks(2).all(|pair| pair == ["::group::log of fails", "::endgroup::"]), "{log}");
    assert!(!log.contains("##[") && !log.contains('\r'), "{log}");
    let summary = project.read("../summary.md");
    assert!(summary.contains("### hermetic build failed"), "{summary}");
    assert!(summary.contains(r"| names/\#\#\[error\]a\|\<b\>.txt (0 B) |"), "{summary}");
    let (_, error) = summary.split_once("    error: step `fails` failed with exit code 3").unwrap();
    assert!(error.contains("```") && error.lines().skip(1).all(|line| line.starts_with("    ")), "{error}");
}

#[apply(test!)]
fn a_summary_that_cannot_be_written_is_only_a_warning() {
    let project = Project::new(&crate::native::manifest("true"));
    project.hermetic(&["build", "--summary", "absent/summary.md"]).succeeds().says("warning: cannot write");
}
