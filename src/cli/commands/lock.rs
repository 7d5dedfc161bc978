//! `hermetic lock`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::lock_wheels::Locker;
use crate::base::{Document, Error, IoContext, Result, from_here};
use crate::cli::flags::ProjectFlags;
use crate::cli::global::Global;
use crate::cli::render::streams::say;
use crate::cli::save::save_bytes;
use crate::model::lock::Content;
use crate::model::{Definition, Lock, ProjectLock, project_lock};
use crate::sandbox::{RuntimeChoice, RuntimeKind};
use crate::source::outdated_lock::{self, Outdated};
use crate::source::{Project, definition_file, project};
use crate::store::Context;
use crate::toolchain::local_files;
use crate::toolchain::resolve::{self, Channels, Request};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hermetic lock images/gcc7.toml              # write lockfiles/gcc7.lock
  hermetic lock --update lockfiles/gcc7.lock  # move it to today's packages
  hermetic lock                               # bring the project's toolchains, dependencies and sources up to date")]
pub struct Args {
    /// A toolchain definition, or a lock whose own definition was edited [default: all that the manifest names]
    #[arg(conflicts_with_all = ["lock", "set"])]
    definition: Option<PathBuf>,
    /// Where to write the lock [default: lockfiles/NAME.lock for images/NAME.toml, else beside the definition]
    #[arg(short, long, value_name = "FILE", requires = "definition")]
    output: Option<PathBuf>,
    /// Take the newest of everything, in place of keeping the pins that still fit
    #[arg(long)]
    update: bool,
    /// Use no network
    #[arg(long)]
    offline: bool,
    /// Where the toolchain's own programs run
    #[arg(long)]
    runtime: Option<RuntimeKind>,
    #[command(flatten)]
    project: ProjectFlags,
}

pub fn run(global: &Global, args: Args) -> Result<()> {
    let cx = global.context(args.offline)?;
    match &args.definition {
        Some(definition) => lock_toolchain(&cx, definition, args.output.as_deref(), &args),
        None => {
            let root = project::find_root()
                .map_err(|error| error.hint("to lock a toolchain, name its definition"))?;
            let has_locked = lock_toolchains(&cx, &root, &args)?;
            lock_project(&cx, &root, &args, has_locked)
        }
    }
}

/// Locks those of the project's toolchains that are missing or stale. Says whether there were any.
fn lock_toolchains(cx: &Context, root: &Path, args: &Args) -> Result<bool> {
    let (_, plan) = project::plan(root, &args.project.set, None)?;
    let chosen = args.project.lock.as_deref();
    let named = plan
        .jobs
        .iter()
        .filter(|job| !job.has_wheel_lock())
        .filter_map(|job| job.lock.as_ref())
        .filter(|lock| lock.own || chosen.is_none());
    let mut has_locked = false;
    for name in BTreeSet::from_iter(named.map(|lock| &lock.name[..]).chain(chosen)) {
        if let Some(Outdated { from, lock }) =
            outdated_lock::find(root, name, args.update, |lock| local_files::have_changed(cx, lock))?
        {
            lock_toolchain(cx, from_here(&from), Some(from_here(&lock)), args)?;
            has_locked = true;
        }
    }
    Ok(has_locked)
}

fn lock_toolchain(cx: &Context, path: &Path, output: Option<&Path>, args: &Args) -> Result<()> {
    let document = Document::read(path)?;
    let is_lock = path.extension().is_some_and(|extension| extension == "lock");
    let own = is_lock.then(|| Content::parse(&document)).transpose()?;
    let definition =
        own.as_ref().map_or_else(|| Definition::parse(&document), |own| Ok(own.definition.clone()))?;
    let source = canonical(path)?;
    let shown = output
        .map(Path::to_owned)
        .unwrap_or_else(|| if is_lock { path.to_owned() } else { default_output(path, &source) });
    let output = canonical(&shown)?;

    let old =
        output.exists().then(|| Document::read(&output).and_then(|text| Content::parse(&text))).transpose();
    let old = match old {
        // `--update` needs nothing from a damaged lock, but another kind of file is never replaced.
        Err(_) if args.update && output.extension().is_some_and(|extension| extension == "lock") => None,
        old => {
            old.map_err(|error| error.hint("--update replaces a damaged NAME.lock; -o writes elsewhere"))?
        }
    };
    let request = Request {
        definition,
        document: &document,
        dir: source.parent().unwrap_or(&source),
        output: &output,
        previous: own.as_ref().or(old.as_ref()).filter(|_| !args.update),
        recheck: is_lock,
        channels: &Channels::default(),
    };
    let lock = resolve::toolchain(cx, &RuntimeChoice::new(args.runtime), request)?;
    let lock = match own {
        Some(own) => definition_file::remade_from(lock, &Lock::new(&source, own)?)?,
        None => definition_file::made_from(lock, &source),
    };
    write_lock(&lock, old, &shown)
}

/// Writes `lock`, unless it is the `old` one, and says what changed.
fn write_lock(lock: &Lock, old: Option<Content>, shown: &Path) -> Result<()> {
    let text = lock.content().to_toml();
    // What a channel or an image chose must pass as a lock before it is written as one.
    Content::parse(&Document::new(&shown.to_string_lossy(), &text))?;

    if old.as_ref().is_some_and(|old| old.to_toml() == text) {
        say(format_args!("{} is up to date", shown.display()));
        return Ok(());
    }
    save_bytes(lock.path(), &text)?;
    if let Some(old) = old {
        changes(&Lock::new(lock.path(), old)?, lock).lines().for_each(say);
    }
    say(format_args!("wrote {}", shown.display()));
    Ok(())
}

/// `path` as typed, and `whole` as `canonical` gives it.
fn default_output(path: &Path, whole: &Path) -> PathBuf {
    let beside = path.with_extension("lock");
    let (Some(dir), Some(name)) = (beside.parent(), beside.file_name()) else { return beside };
    if dir.ends_with("images") {
        dir.with_file_name("lockfiles").join(name)
    } else if whole.parent().is_some_and(|dir| dir.ends_with("images")) {
        dir.join("../lockfiles").join(name)
    } else {
        beside
    }
}

/// `path`, absolute and with no symlink among its folders, which need not exist yet.
fn canonical(path: &Path) -> Result<PathBuf> {
    let whole = std::path::absolute(path).cannot_input("find", path)?;
    let mut folders = whole.ancestors().skip(1);
    let found =
        folders.find_map(|folder| Some(folder.canonicalize().ok()?.join(whole.strip_prefix(folder).ok()?)));
    found.ok_or_else(|| Error::input(format!("{} cannot name a file", path.display())))
}

fn changes(old: &Lock, new: &Lock) -> String {
    let (old, new) = (old.components(), new.components());
    let line = |name: &String| match (old.get(name), new.get(name)) {
        (None, Some(after)) => format!("  + {name} {after:.60}\n"),
        (Some(_), None) => format!("  - {name}\n"),
        (Some(before), Some(after)) if before != after => format!("  ~ {name} {before:.60} -> {after:.60}\n"),
        _ => String::new(),
    };
    old.keys().chain(new.keys()).collect::<BTreeSet<_>>().into_iter().map(line).collect()
}

/// Pins the project's sources, and its steps with a network, in `hermetic.lock`.
fn lock_project(cx: &Context, root: &Path, args: &Args, has_locked: bool) -> Result<()> {
    let Args { project: flags, runtime, update, .. } = args;
    let chosen = flags.lock.as_ref().map(|name| project::chosen_lock(root, name)).transpose()?;
    let old = project::read_pins(root);
    let start = if *update {
        let mut start = ProjectLock::empty();
        // It names the locks that may have to go.
        start.wheels = old.as_ref().ok().and_then(|old| old.wheels.clone());
        start
    } else {
        old.clone().map_err(|error| error.hint("--update replaces it"))?
    };
    let mut project = Project::with_pins(root, &flags.set, chosen, start)?;
    project.check_no_logins()?;
    let write = |lock: &Lock| {
        let old = Document::read(lock.path()).and_then(|text| Content::parse(&text)).ok();
        write_lock(lock, old, from_here(lock.path()))
    };
    crate::build::lock_project::pin(cx, &mut project, *runtime, |project, local| {
        Locker { cx, runtime: *runtime, local, update: *update, write: &write }.pin(project)
    })?;

    let (path, new) = (root.join(project_lock::FILE), &project.pins);
    let dropped = new
        .dependencies
        .iter()
        .find_map(|(kind, pins)| pins.dropped_since(old.as_ref().ok()?.dependencies.get(kind)?));
    if let Some(label) = dropped.map(|package| package.label()) {
        return Err(Error::machine(format!("cannot fetch `{label}`, which was pinned before"))
            .hint(format!("{} is unchanged; try again once its server answers", project_lock::FILE)));
    }
    if old.is_ok_and(|old| old == *new) {
        match path.exists() {
            true => say(format_args!("{} is up to date", project_lock::FILE)),
            false if has_locked => {}
            false => say("the project's locks are up to date"),
        }
        return Ok(());
    }
    save_bytes(&path, new.to_toml())?;
    for (name, pin) in &new.source {
        say(format_args!(
            "  {name} {}",
            pin.commit.clone().or(pin.file.map(|file| file.digest.to_string())).unwrap_or_default()
        ));
    }
    for (kind, pins) in &new.dependencies {
        let count = pins.given().count();
        say(format_args!("  {count} {} for {kind}", if count == 1 { "package" } else { "packages" }));
    }
    say(format_args!("wrote {}", project_lock::FILE));
    Ok(())
}
