//! The errors that users meet most, each compared whole: the exit code, stdout and stderr.

use regex::Regex;
use similar::TextDiff;

use crate::build::{COPIED, COPY, RECEIPT, build, copying, manifest, project};
use crate::fixture::{Project, repository};
use crate::image::server::{Reply, Server};

/// Runs `hermetic` with the words of `args`, and compares the result with `expected`, less its indentation.
/// Text that can differ between runs is replaced with a name in brackets.
#[track_caller]
fn snapshot(project: &Project, args: &str, expected: &str) {
    let output = project.hermetic(&Vec::from_iter(args.split(' ')));
    let code = output.code.expect("a signal ended it");
    let mut actual = format!("exit code: {code}\n--- stdout\n{}--- stderr\n{}", output.stdout, output.stderr);
    let temp = regex::escape(project.dir.parent().unwrap().to_str().unwrap());
    for (pattern, name) in [
        (&*temp, "[TEMP]"),
        (r"\S*/images/shell\.toml", "[DEFINITION]"),
        (r"127\.0\.0\.1:\d+", "[SERVER]"),
        (r"\b\d+\.\ds\b", "[TIME]"),
        (r"\S+\.conda \(sha256:\w+\)", "[PACKAGE]"),
    ] {
        actual = Regex::new(pattern).unwrap().replace_all(&actual, name).into_owned();
    }

    let expected = expected.trim_start_matches('\n').trim_end_matches(' ');
    let indent = expected.len() - expected.trim_start().len();
    let expected: String =
        expected.lines().flat_map(|line| [line.get(indent..).unwrap_or(line), "\n"]).collect();
    let diff = TextDiff::from_lines(&expected, &actual);
    assert!(actual == expected, "{}", diff.unified_diff().context_radius(100).header("expected", "actual"));
}

/// A mistake in the manifest stops `hermetic build` before it writes anything. Line 1 names the lock.
#[track_caller]
fn bad_manifest(steps: &str, expected: &str) {
    let project = project(steps);
    snapshot(&project, "build", expected);
    assert!(!project.path("hermetic-out").exists());
}

/// A project whose toolchain is assembled already, so that no message tells of that work.
fn with_toolchain(steps: &str) -> Project {
    build(&copying(""), &[]);
    project(steps)
}

/// A manifest's lines for a step and for a source that it downloads from `server`.
fn downloading(server: &Server, keys: &str) -> String {
    format!("[source.lib]\nurl = 'http://{}/lib.c'\nunpack = false\n{keys}\n[step.a]\nrun = ':'", server.host)
}

#[apply(test!)]
fn an_unknown_command() {
    snapshot(
        &Project::empty(),
        "biuld",
        r"
        exit code: 2
        --- stdout
        --- stderr
        error: unrecognized subcommand 'biuld'

          tip: some similar subcommands exist: 'bundle', 'build'

        Usage: hermetic [OPTIONS] <COMMAND>

        For more information, try '--help'.
        ",
    );
}

#[apply(test!)]
fn no_manifest() {
    snapshot(
        &Project::empty(),
        "build",
        r"
        exit code: 2
        --- stdout
        --- stderr
        error: there is no hermetic.toml in [TEMP]/project or above it
        hint: `hermetic init` writes one
        ",
    );
}

#[apply(test!)]
fn a_manifest_for_a_newer_version() {
    snapshot(
        Project::empty().write("hermetic.toml", "version = 2\nnovel = true"),
        "build",
        r"
        exit code: 2
        --- stdout
        --- stderr
        error: this hermetic cannot read version 2 of this file
         --> hermetic.toml:1:11
          |
        1 | version = 2
          |           ^
        hint: upgrade hermetic
        ",
    );
}

#[apply(test!)]
fn an_unclosed_string() {
    bad_manifest(
        "[step.a]\nrun = 'true\n",
        r"
        exit code: 2
        --- stdout
        --- stderr
        error: invalid literal string, expected `'`
         --> hermetic.toml:3:12
          |
        3 | run = 'true
          |            ^
        ",
    );
}

#[apply(test!)]
fn typographic_quotes() {
    bad_manifest(
        "[step.a]\nrun = “true”",
        r"
        exit code: 2
        --- stdout
        --- stderr
        error: string values must be quoted, expected literal string
         --> hermetic.toml:3:7
          |
        3 | run = “true”
          |       ^^^^^^
        hint: U+201C only looks like a quote; type a plain one
        ",
    );
}

#[apply(test!)]
fn an_unknown_key() {
    bad_manifest(
        "[step.a]\nrun = 'true'\nouputs = ['x']",
        r"
        exit code: 2
        --- stdout
        --- stderr
        error: unknown key `ouputs`
         --> hermetic.toml:4:1
          |
        4 | ouputs = ['x']
          | ^^^^^^
        hint: did you mean `outputs`?
        ",
    );
}

#[apply(test!)]
fn a_missing_key() {
    bad_manifest(
        "[step.a]\noutputs = []",
        r"
        exit code: 2
        --- stdout
        --- stderr
        error: missing key `run`
         --> hermetic.toml:2:1
          |
        2 | [step.a]
          | ^^^^^^^^
        ",
    );
}

#[apply(test!)]
fn a_value_of_the_wrong_type() {
    bad_manifest(
        "[step.a]\nrun = 'true'\noutputs = 'x'",
        r#"
        exit code: 2
        --- stdout
        --- stderr
        error: invalid type: string "x", expected a sequence
         --> hermetic.toml:4:11
          |
        4 | outputs = 'x'
          |           ^^^
        "#,
    );
}

#[apply(test!)]
fn an_input_outside_the_project() {
    bad_manifest(
        "[step.a]\nrun = 'true'\ninputs = ['/etc']",
        r#"
        exit code: 2
        --- stdout
        --- stderr
        error: the path "/etc" is absolute
         --> hermetic.toml:4:11
          |
        4 | inputs = ['/etc']
          |           ^^^^^^
        hint: patterns start at the manifest's folder and stay inside it
        "#,
    );
}

#[apply(test!)]
fn an_unknown_step_in_needs() {
    bad_manifest(
        "[step.core]\nrun = ':'\n[step.b]\nrun = ':'\nneeds = ['cor']",
        r"
        exit code: 2
        --- stdout
        --- stderr
        error: there is no step `cor`
         --> hermetic.toml:6:10
          |
        6 | needs = ['cor']
          |          ^^^^^
        hint: did you mean `core`?
        ",
    );
}

#[apply(test!)]
fn a_cycle_of_steps() {
    bad_manifest(
        "[step.a]\nrun = ':'\nneeds = ['b']\n[step.b]\nrun = ':'\nneeds = ['a']",
        r"
        exit code: 2
        --- stdout
        --- stderr
        error: the steps form a cycle: a -> b -> a
         --> hermetic.toml:7:10
          |
        7 | needs = ['a']
          |          ^^^
        ",
    );
}

#[apply(test!)]
fn an_unknown_placeholder() {
    bad_manifest(
        "[step.a]\nmatrix.python = [1]\nrun = 'echo {{pyton}}'",
        r"
        exit code: 2
        --- stdout
        --- stderr
        error: `{{pyton}}` is undefined: this step has no axis or option `pyton`
         --> hermetic.toml:4:13
          |
        4 | run = 'echo {{pyton}}'
          |             ^^^^^^^^^
        hint: did you mean `python`?
        hint: to write two plain braces, use {{'{{'}}
        ",
    );
}

#[apply(test!)]
fn an_unknown_step_on_the_command_line() {
    snapshot(
        &project("[step.compile]\nrun = ':'\n[step.link]\nrun = ':'"),
        "build lnik",
        r"
        exit code: 2
        --- stdout
        --- stderr
        error: there is no step or job `lnik`
        hint: did you mean `link`?
        hint: `hermetic plan` lists the jobs
        ",
    );
}

#[apply(test!)]
fn no_toolchain() {
    snapshot(
        Project::empty().write("hermetic.toml", COPY),
        "build",
        r#"
        exit code: 2
        --- stdout
        --- stderr
        error: step `copy` has no toolchain
         --> hermetic.toml:1:7
          |
        1 | [step.copy]
          |       ^^^^
        hint: put `lock = "NAME.lock"` at the top of the manifest, or pass --lock
        "#,
    );
}

#[apply(test!)]
fn a_missing_lock() {
    bad_manifest(
        "[step.a]\nrun = 'true'\nlock = 'shel.lock'",
        r"
        exit code: 2
        --- stdout
        --- stderr
        error: cannot find the lock `shel.lock`
         --> hermetic.toml:4:8
          |
        4 | lock = 'shel.lock'
          |        ^^^^^^^^^^^
        hint: did you mean `shell.lock`?
        hint: it was tried as a path, then in `lockfiles/` beside the manifest and in each folder above
        ",
    );
}

#[apply(test!)]
fn a_stale_toolchain_lock() {
    let shipped = |path: &str| std::fs::read_to_string(repository(path)).unwrap();
    let project = Project::empty();
    project.write("hermetic.toml", manifest(COPY));
    project.write("lockfiles/shell.lock", shipped("lockfiles/shell.lock"));
    project.write("images/shell.toml", format!("env.LEVEL = 'new'\n{}", shipped("images/shell.toml")));
    snapshot(
        &project,
        "build",
        r"
        exit code: 2
        --- stdout
        --- stderr
        error: lockfiles/shell.lock is stale: its definition images/shell.toml has changed since it was locked
        hint: run `hermetic lock images/shell.toml -o lockfiles/shell.lock`, which keeps the pins that still fit
        ",
    );
}

#[apply(test!)]
fn a_source_that_is_not_pinned() {
    let server = Server::start(|_| Reply::new(200, ""));
    bad_manifest(
        &downloading(&server, ""),
        r"
        exit code: 2
        --- stdout
        --- stderr
        error: hermetic.lock is stale: the source `lib` is not pinned
         --> hermetic.toml:2:9
          |
        2 | [source.lib]
          |         ^^^
        hint: run `hermetic lock`
        ",
    );
}

#[apply(test!)]
fn a_mistake_in_the_configuration() {
    snapshot(
        copying("").write("../config.toml", "[registry]\nplain_http = []\n"),
        "build",
        r"
        exit code: 2
        --- stdout
        --- stderr
        error: [TEMP]/config.toml:2: unknown key `plain_http`
        hint: did you mean `plain-http`?
        ",
    );
}

#[apply(test!)]
fn a_toolchain_that_is_not_fetched_when_offline() {
    let project = Project::empty();
    project.write("hermetic.toml", manifest(COPY)).write("in", "");
    std::fs::copy(repository("lockfiles/shell.lock"), project.path("shell.lock")).unwrap();
    snapshot(
        &project,
        "build --offline",
        r"
        exit code: 4
        --- stdout
        --- stderr
        assembling shell.lock
        error: [PACKAGE] is not in the cache, and --offline forbids fetching it
        hint: run `hermetic fetch`, or this command without --offline, while online
        ",
    );
}

#[apply(test!)]
fn a_failed_download() {
    let server = Server::start(|_| Reply::new(404, ""));
    snapshot(
        &project(&downloading(&server, "")),
        "lock",
        r"
        exit code: 4
        --- stdout
        --- stderr
        fetching lib.c
        error: source `lib`: cannot fetch its file
          there is no file at http://[SERVER]/lib.c
        ",
    );
}

#[apply(test!)]
fn a_download_with_another_hash() {
    let server = Server::start(|_| Reply::new(200, "other bytes"));
    let project = project(&downloading(&server, &format!("sha256 = '{}'", "1".repeat(64))));
    snapshot(
        &project,
        "lock --cache-dir ../empty",
        r"
        exit code: 3
        --- stdout
        --- stderr
        fetching lib.c
        error: source `lib`: cannot fetch its file
          http://[SERVER]/lib.c: the hash does not match
            expected sha256:1111111111111111111111111111111111111111111111111111111111111111
            found    sha256:a3ead5eedad5df82318c51685dbc1c147a36d1ff8584fc82de6b08d0bf63a795
        ",
    );
}

#[apply(test!)]
fn a_failed_step() {
    snapshot(
        &with_toolchain("[step.a]\nrun = 'echo compiling; echo broken >&2; exit 3'"),
        "build",
        r"
        exit code: 1
        --- stdout
        --- stderr
        building a
        a | compiling
        a | broken
        stopped a after [TIME]
        error: step `a` failed with exit code 3; its log ends:
          | compiling
          | broken
        hint: `hermetic log a` shows the whole log; `hermetic shell --failed a` opens its files
        ",
    );
}

#[apply(test!)]
fn a_program_that_the_toolchain_lacks() {
    snapshot(
        &with_toolchain("[step.a]\nrun = 'cmake .'"),
        "build",
        r#"
        exit code: 1
        --- stdout
        --- stderr
        building a
        a | /bin/sh: line 1: cmake: command not found
        stopped a after [TIME]
        error: step `a` failed with exit code 127; its log ends:
          | /bin/sh: line 1: cmake: command not found
        hint: the program `cmake` is in the package `cmake`: add `"cmake=3",` to `base` under [conda] in [DEFINITION], and run `hermetic lock`
        hint: `hermetic log a` shows the whole log; `hermetic shell --failed a` opens its files
        "#,
    );
}

#[apply(test!)]
fn an_output_that_was_not_made() {
    let project = with_toolchain(
        "[step.wheel]\nrun = 'mkdir -p build/dist; touch build/dist/x.whl junk'\noutputs = ['dist/*.whl']",
    );
    snapshot(
        &project,
        "build",
        r"
        exit code: 1
        --- stdout
        --- stderr
        building wheel
        finished wheel after [TIME]
        error: step `wheel` made no file that matches `dist/*.whl`
         --> hermetic.toml:4:12
          |
        4 | outputs = ['dist/*.whl']
          |            ^^^^^^^^^^^^
        hint: it wrote build/dist/x.whl
        ",
    );
    assert!(!project.path(RECEIPT).exists());
}

#[apply(test!)]
fn a_timeout() {
    snapshot(
        &with_toolchain("[step.a]\ntimeout = '1s'\nrun = 'sleep 600'"),
        "build",
        r"
        exit code: 1
        --- stdout
        --- stderr
        building a
        stopped a after [TIME]
        error: step `a` timed out after 1s, and printed nothing
        hint: `hermetic log a` shows the whole log; `hermetic shell --failed a` opens its files
        ",
    );
}

#[apply(test!)]
fn a_file_of_the_user_in_the_way_of_an_output() {
    let project = with_toolchain(COPY);
    snapshot(
        project.write("in", "").write(COPIED, "mine"),
        "build",
        r"
        exit code: 2
        --- stdout
        --- stderr
        building copy
        finished copy after [TIME]
        error: [TEMP]/project/hermetic-out/copy/out is in the way of an output, and hermetic did not write it
        hint: move it away, or choose another folder with --out
        ",
    );
}

#[apply(test!)]
fn nothing_to_verify() {
    snapshot(
        &copying(""),
        "verify",
        r"
        exit code: 2
        --- stdout
        --- stderr
        error: cannot read [TEMP]/project/hermetic-out/receipt.json: No such file or directory (os error 2)
        hint: `hermetic build` writes a receipt
        ",
    );
}

#[apply(test!)]
fn a_changed_artifact() {
    let project = copying("built");
    build(&project, &[]);
    snapshot(
        project.write(COPIED, "changed"),
        "verify",
        r"
        exit code: 3
        --- stdout
        --- stderr
        error: not verified
          changed: copy/out
            expected sha256:586a866f990ab55e36decfffc2011f172e4452d5141c939a5436baffba11111d, 5 bytes
            found    sha256:d67e2e944994496c8d8ec76eed0cf9f09679448d584b532bebf941852a37f5ed, 7 bytes
        ",
    );
}
