//! The help is complete, and its examples are right.

use clap::{Command, CommandFactory, Parser};

use super::run::Cli;

/// `shown` says that the command above it has examples which may stand for its own.
fn check(command: &Command, shown: bool) {
    let name = command.get_bin_name().unwrap_or("hermetic");
    for arg in command.get_arguments().filter(|arg| !arg.is_hide_set()) {
        assert!(arg.get_help().is_some(), "`{name}` does not explain {arg}");
    }
    let text = command.get_after_help().map(ToString::to_string).unwrap_or_default().replace("\\\n", "");
    let examples: Vec<_> = text.lines().filter(|line| line.starts_with("  hermetic ")).collect();
    let shown = shown || !examples.is_empty();
    assert!(shown || command.has_subcommands(), "`{name} --help` shows no example");
    for example in examples {
        let words = shlex::split(example).unwrap().into_iter();
        let parsed = Cli::try_parse_from(words.take_while(|word| !word.starts_with(['>', '|', '&'])));
        assert!(parsed.is_ok(), "{example}\n{}", parsed.err().unwrap());
    }
    for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
        check(inner, shown && name != "hermetic");
    }
}

#[test]
fn every_command_explains_its_flags_and_shows_examples_that_parse() {
    let mut top = Cli::command().disable_help_subcommand(true);
    top.build();
    check(&top, false);
}
