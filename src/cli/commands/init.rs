//! `hermetic init`.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use crate::base::{Document, Error, IoContext, Result};
use crate::cli::global::Global;
use crate::cli::render::streams::say;
use crate::model::lock::Content;
use crate::model::manifest::FILE as MANIFEST;
use crate::model::shipped_locks;
use crate::recipes;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hermetic init\n  hermetic init --lock py36")]
pub struct Args {
    /// The shipped lock to copy, such as gcc7, cuda12 or py36. In a project that has a manifest,
    /// nothing else is written [default: one that suits this folder]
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
        write_or_keep("lockfiles", &format!("{name}.lock"), shipped_locks::text(name)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut recipe = recipes::detect(Path::new("."));
    let name = asked.unwrap_or(recipe.lock);
    let text = shipped_locks::text(name)?;
    let lock = Content::parse(&Document::new(name, text))?;
    if let Some(package) = recipe.missing_from(&lock) {
        say(format_args!("`{name}` has no {package}; `{}` would suit {}", recipe.lock, recipe.what));
        recipe = recipes::PLACEHOLDER;
    }

    write_or_keep("lockfiles", &format!("{name}.lock"), text)?;
    let mut next = "hermetic build".to_owned();
    if let Some(definition) = recipe.extended_definition(&lock) {
        let text = toml::to_string_pretty(&definition).expect("a definition has string keys");
        next =
            format!("hermetic lock {} && {next}", write_or_keep("images", &format!("{name}.toml"), &text)?);
    }
    let today = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now()).date();
    if !create(MANIFEST, &recipe.manifest(name, today))? {
        return Err(exists());
    }
    say(format_args!("wrote {MANIFEST}, for {}", recipe.what));
    say(format_args!("next: {next}"));
    Ok(ExitCode::SUCCESS)
}

/// Writes a file or keeps the existing one, tells the user which it did, and returns the path.
fn write_or_keep(folder: &str, name: &str, text: &str) -> Result<String> {
    fs::create_dir_all(folder).cannot("create", folder)?;
    let path = format!("{folder}/{name}");
    say(format_args!("{} {path}", if create(&path, text)? { "wrote" } else { "kept the existing" }));
    Ok(path)
}

/// Writes a new file. Returns false if something is at `path` already.
fn create(path: &str, text: &str) -> Result<bool> {
    let mut file = match File::create_new(path) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => return Ok(false),
        created => created.cannot("create", path)?,
    };
    // A partial file is removed, or the next `init` would keep it.
    file.write_all(text.as_bytes()).inspect_err(|_| drop(fs::remove_file(path))).cannot("write", path)?;
    Ok(true)
}
