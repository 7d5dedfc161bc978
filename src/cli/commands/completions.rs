//! `hermetic completions`.

use clap::Command;

use crate::base::Result;
use crate::cli::render::streams::print;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hermetic completions bash > ~/.local/share/bash-completion/completions/hermetic
  hermetic completions zsh > ~/.zfunc/_hermetic
  hermetic completions fish > ~/.config/fish/completions/hermetic.fish")]
pub struct Args {
    /// The shell that will read the script
    shell: clap_complete::Shell,
}

pub fn run(all: Command, args: Args) -> Result<()> {
    // The generator would offer hidden commands too.
    let mut shown = Command::new("hermetic")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()));
    // The generator panics when a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut shown, "hermetic", &mut script);
    print(script)
}
