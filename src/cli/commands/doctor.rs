//! `hermetic doctor`: what this machine can run, and how to fix what it cannot.

use std::process::ExitCode;

use console::{Color, style};
use indicatif::HumanBytes;
use serde::Serialize;

use crate::base::{Error, Fault, IoContext, Result};
use crate::cli::global::Global;
use crate::cli::render::streams::{print, print_json};
use crate::sandbox;
use crate::sandbox::{Engine, View, gpu};
use crate::source::git;
use crate::store::Context;

/// A CUDA toolchain takes about this much, as downloads and unpacked.
const ENOUGH_SPACE: u64 = 5 << 30;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  hermetic doctor")]
pub struct Args {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    version: u32,
    /// The runtime that a build would use.
    runtime: Option<&'static str>,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: Status,
    detail: String,
    hints: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Limited,
    Missing,
}

pub fn run(global: &Global, args: Args) -> Result<ExitCode> {
    let mut report = Report { version: 1, runtime: None, checks: Vec::new() };
    let cache = global.context(false).and_then(|cx| Ok((cache(&cx)?, cx)));
    match cache {
        Ok((cache, cx)) => {
            // A bad HERMETIC_SOURCE_MODE is an error, and not a finding.
            sandbox::source_mode()?;
            let native = sandbox::try_native(&cx);
            let engine = Engine::connect(&cx).map(|engine| engine.describe());
            report.runtime = native.as_ref().map(|_| "native").or(engine.as_ref().map(|_| "docker")).ok();
            let source = native.as_ref().ok().map(source);
            report.checks.push(Check::of("native", native.map(|_| "rootless namespaces work".to_owned())));
            report.checks.extend(source);
            report.checks.extend([Check::of("engine", engine), cache]);
        }
        Err(error) => {
            let error = error.hint("choose another folder with --cache-dir or HERMETIC_CACHE");
            report.checks.push(Check::of("cache", Err(error)));
        }
    }
    report.checks.extend([Check::of("gpu", gpus()), Check::of("git", git_version())]);
    if args.json { print_json(&report) } else { print(report.text()) }?;
    Ok(if report.runtime.is_some() { ExitCode::SUCCESS } else { Fault::Machine.into() })
}

fn source(view: &View) -> Check {
    let (kind, reason) = match view {
        View::Overlay { .. } => ("an overlay", None),
        View::Copy { forced_by, .. } => {
            ("a copy", Some(forced_by.as_deref().unwrap_or("HERMETIC_SOURCE_MODE says so")))
        }
    };
    let order = if view.sorted() { "sorted" } else { "in no set order" };
    let because = reason.map(|reason| format!(", because {reason}")).unwrap_or_default();
    let check = Check::of("source", Ok(format!("/src is {kind}{because}; its folders list {order}")));
    match view {
        View::Copy { forced_by: Some(_), .. } => check
            .limited("an overlay needs Linux 5.11, and a cache on a local disk or a volume: see --cache-dir"),
        _ if !view.sorted() => {
            check.limited("sort the build's own globs; `hermetic check` finds those that matter")
        }
        _ => check,
    }
}

fn cache(cx: &Context) -> Result<Check> {
    let writable = cx.store.scratch()?;
    let space = rustix::fs::statvfs(writable.path()).cannot("examine", writable.path())?;
    let free = space.f_bavail.saturating_mul(space.f_frsize);
    let folder = cx.store.root();
    let check = Check::of("cache", Ok(format!("{}, with {} free", folder.display(), HumanBytes(free))));
    Ok(if free < ENOUGH_SPACE {
        check.limited(
            "a large toolchain may not fit: free some space, or choose another disk with --cache-dir",
        )
    } else {
        check
    })
}

fn gpus() -> Result<String> {
    let gpus = gpu::find(&["all".to_owned()])?;
    let found = match gpus.described_by.first() {
        Some(file) => format!("described by {}", file.display()),
        None => "found without a CDI file".to_owned(),
    };
    if gpus.uuids.is_empty() {
        return Ok(format!(
            "{found}; no `nvidia-smi`, so results are reused only until the machine restarts"
        ));
    }
    let facts = gpus.facts().into_iter().map(|(name, value)| format!("{} {value}", name.replace('_', " ")));
    Ok(facts.chain([found]).collect::<Vec<_>>().join("; "))
}

fn git_version() -> Result<String> {
    let version = git::run(git::command(git::Config::User).arg("--version")).map_err(|_| {
        Error::machine("git cannot be run")
            .hint("install it to build in a git work tree or to pin a git source")
    })?;
    Ok(String::from_utf8_lossy(&version).trim().to_owned())
}

impl Check {
    fn of(name: &'static str, found: Result<String>) -> Self {
        match found {
            Ok(detail) => Self { name, status: Status::Ok, detail, hints: Vec::new() },
            Err(Error { message, hints, .. }) => {
                Self { name, status: Status::Missing, detail: message, hints }
            }
        }
    }

    fn limited(self, hint: &str) -> Self {
        Self { status: Status::Limited, hints: vec![hint.to_owned()], ..self }
    }
}

impl Report {
    fn text(&self) -> String {
        let indent = format!("\n{:17}", "");
        let mut text = String::new();
        for Check { name, status, detail, hints } in &self.checks {
            let (word, color) = match status {
                Status::Ok => ("ok", Color::Green),
                Status::Limited => ("limited", Color::Yellow),
                Status::Missing => ("missing", Color::Red),
            };
            let hints = hints.iter().map(|hint| format!("hint: {hint}"));
            let lines: Vec<_> = detail.lines().map(str::to_owned).chain(hints).collect();
            text += &format!("{name:8}{:9}{}\n", style(word).fg(color), lines.join(&indent));
        }
        text + &match self.runtime {
            Some(runtime) => format!("\nBuilds use the {runtime} runtime.\n"),
            None => "\nNo build can run on this machine.\n".to_owned(),
        }
    }
}
