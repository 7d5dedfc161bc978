//! The test harness runs every test, and reports those that cannot run.

use std::process::Command;

use super::files;
use crate::fixture::{Output, run};
use crate::harness::need;

const NEEDS_A_SHELL: &str = "house::harness::a_test_runs_where_its_programs_are_installed";

/// Runs this test binary again, with no program on `PATH`.
fn run_tests(args: &[&str], variables: &[(&str, &str)]) -> Output {
    let mut again = Command::new(std::env::current_exe().unwrap());
    run(again.args(args).env("PATH", "/nowhere").env_remove("CI").envs(variables.iter().copied()))
}

#[apply(test!)]
fn a_test_runs_where_its_programs_are_installed() {
    need(&["sh"]);
    run(Command::new("sh").args(["-c", "exit 7"])).exits(7);
}

#[apply(test!)]
fn a_test_that_cannot_run_is_ignored_with_its_reason() {
    run_tests(&[NEEDS_A_SHELL], &[])
        .succeeds()
        .prints("... ignored (`sh` is not installed)")
        .prints("0 passed; 0 failed; 1 ignored")
        .prints("1 ignored: `sh` is not installed");
}

#[apply(test!)]
fn in_ci_a_test_that_cannot_run_fails() {
    let output = run_tests(&[NEEDS_A_SHELL], &[("CI", "true")])
        .exits(101)
        .prints(&format!("---- {NEEDS_A_SHELL} ----\npanicked at {}:", file!()))
        .prints("this test cannot run: `sh` is not installed")
        .prints("0 passed; 1 failed; 0 ignored");
    assert_eq!(output.stderr, "");
}

#[apply(test!)]
fn filters_add_up_and_slow_tests_run_only_on_request() {
    let slow = "faults::five_hundred_rounds";
    run_tests(&[NEEDS_A_SHELL, slow], &[])
        .prints("running 2 tests")
        .prints("ignored (slow: ci/full runs it)");
    run_tests(&["--ignored", NEEDS_A_SHELL, slow], &[]).prints("running 1 test\n").prints("is not installed");
}

/// Without Rust's own harness, the compiler drops such a function and gives no warning.
#[apply(test!)]
fn no_test_has_the_built_in_attribute() {
    let built_in = regex::Regex::new(r"#\[(\w+::)*test[\](]").unwrap();
    let found = files("tests/it", "rs").into_iter().filter(|(_, text)| built_in.is_match(text));
    let paths: Vec<_> = found.map(|(path, _)| path).collect();
    assert!(paths.is_empty(), "these tests never run; mark them `#[apply(test!)]`: {paths:#?}");
}
