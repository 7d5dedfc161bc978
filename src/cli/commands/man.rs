//! `hermetic man`.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::base::{IoContext, Result};
use crate::cli::render::streams::say;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  hermetic man ~/.local/share/man/man1")]
pub struct Args {
    /// Where to write hermetic.1 and a page for each command
    dir: PathBuf,
}

pub fn run(cli: Command, args: Args) -> Result<()> {
    let mut top = cli.disable_help_subcommand(true);
    top.build();
    fs::create_dir_all(&args.dir).cannot_input("create", &args.dir)?;
    let count = write_pages(&top, &args.dir)?;
    say(format_args!("wrote {count} pages to {}", args.dir.display()));
    Ok(())
}

/// Writes the pages of `command` and of those under it, and counts them.
fn write_pages(command: &Command, dir: &Path) -> Result<usize> {
    // An empty date must be quoted, or the next field takes its place.
    let man = Man::new(command.clone().after_help(None))
        .date("\"\"")
        .source(concat!("hermetic ", env!("CARGO_PKG_VERSION")))
        .manual("hermetic manual");
    let path = dir.join(man.get_filename());
    let mut page = Vec::new();
    man.render(&mut page).expect("a Vec takes every write");
    page.extend(closing_sections(command).to_roff().bytes());
    fs::write(&path, page).cannot("write", &path)?;

    let shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    Ok(1 + shown.map(|command| write_pages(command, dir)).sum::<Result<usize>>()?)
}

/// The end of `--help`, whose lines the generator would run together into one paragraph.
fn closing_sections(command: &Command) -> Roff {
    let mut roff = Roff::new();
    let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    for block in text.split_terminator("\n\n") {
        let (heading, lines) = block.split_once(":\n").unwrap_or(("Notes", block));
        roff.control("SH", [heading.to_uppercase().as_str()]).control("nf", []);
        for line in lines.lines() {
            roff.text([roman(line.strip_prefix("  ").unwrap_or(line))]);
        }
        roff.control("fi", []);
    }
    roff
}
