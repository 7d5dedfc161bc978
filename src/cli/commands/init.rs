//! `hermetic init`.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use crate::base::{Document, Error, IoContext, Result};
use crate::cli::global::Global;
use crate::cli::render::streams::say;
use crate::cli::save::{create, write_or_keep};
use crate::model::lock::Content;
use crate::model::manifest::FILE as MANIFEST;
use crate::model::shipped_locks;
use crate::recipes::wheels::table::Table;
use crate::recipes::{self, Recipe, Toolchain, free_name};
use crate::source::project::{self, LOCKS_FOLDER};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hermetic init\n  hermetic init --lock py36")]
pub struct Args {
    /// The shipped lock to start from, such as gcc7, cuda12 or py36. In a project that has a manifest,
    /// it is copied and nothing else is written [default: one that suits this folder]
    #[arg(long, value_name = "NAME")]
    lock: Option<String>,
}

pub fn run(_: &Global, args: Args) -> Result<ExitCode> {
    let exists = || {
        Error::input(format!("{MANIFEST} exists already"))
            .hint("`init` never overwrites a file; `init --lock NAME` adds a shipped lock to this project")
    };
    let asked = args.lock.as_deref().map(|name| name.strip_suffix(".lock").unwrap_or(name));
    if fs::symlink_metadata(MANIFEST).is_ok() {
        let name = asked.ok_or_else(exists)?;
        write_or_keep(Path::new(""), &format!("{name}.lock"), shipped_locks::text(name)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let root = Path::new(".").canonicalize().cannot_input("open", "the current folder")?;
    let checkout = project::checkout(&root)?;
    let mut recipe = recipes::detect(&checkout)?;
    let today = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now()).date();
    let finish = |manifest: &str, recipe: &Recipe, guesses: &[String], next: &str| {
        if !create(Path::new(MANIFEST), manifest)? {
            return Err(exists());
        }
        say(format_args!("wrote {MANIFEST}, for {}", recipe.what));
        recipe.guesses.iter().chain(guesses).for_each(|guess| say(format_args!("guessed: {guess}")));
        say(format_args!("next: {next}"));
        Ok(ExitCode::SUCCESS)
    };
    if asked.is_none()
        && let Some(table) = Table::of(&recipe, &checkout)?
    {
        let start = Content::parse(&Document::new(recipe.lock, shipped_locks::text(recipe.lock)?))?;
        let guesses = [Toolchain::new(&recipe, &start, false).guesses, table.guesses.clone()].concat();
        return finish(
            &table.manifest(today),
            &recipe,
            &guesses,
            "hermetic lock && hermetic build --collect dist",
        );
    }
    recipes::choose_for_step(&mut recipe);
    let shipped = asked.unwrap_or(recipe.lock);
    let text = shipped_locks::text(shipped)?;
    let toolchain = Toolchain::new(&recipe, &Content::parse(&Document::new(shipped, text))?, asked.is_some());

    let (name, is_locked) = write_toolchain(&toolchain, shipped, text, asked.is_some())?;
    let lock = if is_locked && recipe.dependencies.is_empty() { "" } else { "hermetic lock && " };
    finish(&recipe.manifest(&name, today), &recipe, &toolchain.guesses, &format!("{lock}hermetic build"))
}

/// Writes the definition, with the `shipped` lock if that is its lock. Gives its name, and whether it is locked.
fn write_toolchain(
    toolchain: &Toolchain,
    shipped: &str,
    text: &str,
    is_asked: bool,
) -> Result<(String, bool)> {
    // A lock's name is tried in the manifest's folder first, and a definition in `images`.
    let is_taken = |name: &str| {
        let files = [".", "images", LOCKS_FOLDER]
            .map(|folder| ["lock", "toml"].map(|end| format!("{folder}/{name}.{end}")));
        files.iter().flatten().any(|file| fs::symlink_metadata(file).is_ok())
    };
    if is_asked && (is_taken(shipped) || !toolchain.is_shipped) {
        write_or_keep(Path::new(""), &format!("{shipped}.lock"), text)?;
        if toolchain.is_shipped {
            return Ok((shipped.to_owned(), true));
        }
    }
    let name = free_name(if toolchain.is_shipped { shipped } else { "toolchain" }, is_taken);
    write_or_keep(Path::new(""), &format!("{name}.toml"), &toolchain.to_toml())?;
    match Vec::from_iter(toolchain.added()).join(", ") {
        _ if toolchain.is_shipped => write_or_keep(Path::new(""), &format!("{name}.lock"), text)?,
        added if added.is_empty() => {}
        added => say(format_args!("  it adds to `{shipped}`: {added}")),
    }
    Ok((name, toolchain.is_shipped))
}
