//! The error for a step that failed, with hints drawn from its log.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use super::exec::Failure;
use super::sources::Sources;
use crate::base::{Blob, Error, RelPath, from_here};
use crate::model::{Job, JobId, Lock, contract};
use crate::recipes::missing::{self, Target};
use crate::source::definition_file;
use crate::store::Store;

const MOST_VARIABLES: usize = 3;
const TAIL_LINES: usize = 15;
const TAIL_BYTES: u64 = 8 << 10;
/// A parallel build goes on printing after its first error, so more is searched than is shown.
const SEARCHED_BYTES: u64 = 256 << 10;

/// What the end of a log may say, and the usual cause.
const USUAL_MISTAKES: [(&[&str], &str); 4] = [
    (
        &["fatal: repository '/"],
        "git clones a path only if it exists; for a [source] with `history`, put `file://` before the path",
    ),
    (
        &["is not a clone of", "already exists and is not an empty directory"],
        "if the files of a [source] are where the step clones it to, leave them out of `inputs`; `history` works without them",
    ),
    (
        &[
            "Network is unreachable",
            "Could not resolve host",
            "failure in name resolution",
            "Name or service not known",
        ],
        "a step has no network; pin what it downloads as a [source] or in the toolchain",
    ),
    (
        &["Read-only file system", "create directory ‘/", "create directory '/", "Permission denied: '/"],
        "a step can write only in /src, /tmp, /var/tmp and $HOME; to install, use DESTDIR or a prefix under /src",
    ),
];

/// How programs say that a file is missing.
const NO_SUCH_FILE: [&str; 3] = ["No such file", "No rule to make target", "Cannot find source file"];

/// What of a failed step can still be looked at.
pub enum Kept {
    Nothing,
    Log,
    /// And the log.
    Files,
}

/// The error for a step that failed.
pub fn explain(
    store: &Store,
    lock: &Lock,
    failure: Failure,
    log: Blob,
    kept: Kept,
    sources: &Sources<'_>,
    id: JobId,
) -> Error {
    let job = sources.job(id);
    let name = &job.name;
    let what = match failure {
        Failure::Refused(error) => return error.within(format_args!("step `{name}`")),
        Failure::Missing { index, written } => {
            let error =
                Error::step(format!("step `{name}` made no file that matches `{}`", job.outputs[index]));
            let error = error.at(job.output_places[index].clone());
            return if written.is_empty() {
                error
            } else {
                error.hint(format!("it wrote {}", written.join(", ")))
            };
        }
        Failure::Exit(code) => format!("failed with exit code {code}"),
        Failure::TimedOut => format!("timed out after {:?}", job.timeout.unwrap_or_default()),
    };
    let tail = last_lines(&end_of(store, log, TAIL_BYTES).unwrap_or_default());
    let mut error = Error::step(match tail.as_str() {
        "" => format!("step `{name}` {what}, and printed nothing"),
        _ => format!("step `{name}` {what}; its log ends:{tail}"),
    });
    for (_, cure) in USUAL_MISTAKES.iter().filter(|(signs, _)| signs.iter().any(|sign| tail.contains(sign))) {
        error = error.hint(*cure);
    }
    let searched = end_of(store, log, SEARCHED_BYTES).unwrap_or_default();
    error = package_hints(&searched, lock, sources, id).into_iter().fold(error, Error::hint);
    error = variable_hints(&tail, job, lock).take(MOST_VARIABLES).fold(error, Error::hint);
    if let Some(path) = missed_paths(&tail).find(|path| sources.leaves_out(id, path)) {
        error = error.hint(format!(
            "`{path}` is in the checkout, but the step cannot see it: git ignores it, or `inputs` leaves it out"
        ));
    }
    let log = format!("`hermetic log {name}` shows the whole log");
    match kept {
        Kept::Nothing => error,
        Kept::Log => error.hint(log),
        Kept::Files => error.hint(format!("{log}; `hermetic shell --failed {name}` opens its files")),
    }
}

/// What to add to the toolchain, for what the log says is missing.
fn package_hints(log: &str, lock: &Lock, sources: &Sources<'_>, id: JobId) -> Vec<String> {
    let has_own_definition = definition_file::has_own_definition(lock);
    let definition = definition_file::path_of(lock).ok().flatten().filter(|_| !has_own_definition);
    let file = from_here(definition.as_deref().unwrap_or(lock.path())).to_string_lossy();
    let files = LazyCell::new(|| sources.tree(id).map(|tree| tree.listing()).unwrap_or_default());
    let is_own = |name: &str| {
        files.keys().any(|path| Path::new(path.as_str()).ends_with(name))
            || RelPath::new(name).is_ok_and(|path| sources.leaves_out(id, &path))
    };
    let job = sources.job(id);
    let wheel_step = job.has_wheel_lock().then_some(&job.step[..]);
    missing::hints(
        log,
        &Target { lock: lock.content(), file: &file, is_lock: definition.is_none(), wheel_step },
        is_own,
    )
}

/// For each variable that the log speaks of and that the user did not set: who did.
fn variable_hints<'a>(log: &'a str, job: &'a Job, lock: &'a Lock) -> impl Iterator<Item = String> {
    let ours = contract::base_env().into_keys().chain(["JOBS".to_owned()]);
    let mut setters = BTreeMap::from_iter(ours.map(|name| (name, "hermetic".to_owned())));
    let content = lock.content();
    let toolchains =
        content.activation.keys().chain(content.definition.env.keys().map(|name| name.get_ref()));
    setters.extend(toolchains.map(|name| (name.clone(), format!("the toolchain {}", lock.name()))));
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    // `NAME=` is a command that is echoed, and a line that starts with the name is make's short form of one.
    let is_named = move |name: &str| {
        log.match_indices(name).any(|(start, _)| {
            let (before, after) = (&log[..start], &log[start + name.len()..]);
            let is_part = before.ends_with(is_word) || after.starts_with(is_word);
            let starts_line = before.trim_end_matches(' ').ends_with("\n  |");
            let is_command = after.starts_with('=') || starts_line && after.starts_with("  ");
            !is_part && !is_command
        })
    };
    let is_users = |name: &str| job.env.contains_key(name) || job.run.contains(&format!("{name}="));
    let named =
        setters.into_iter().filter(move |(name, _)| name != "PATH" && is_named(name) && !is_users(name));
    named.map(|(name, setter)| {
        format!("{setter} sets {name}; `unset {name}` in `run` removes it, and the step's `env` changes it")
    })
}

/// Each word that could be a source path, in the lines that complain of a missing file.
fn missed_paths(log: &str) -> impl Iterator<Item = RelPath> {
    log.lines()
        .filter(|line| NO_SUCH_FILE.iter().any(|sign| line.contains(sign)))
        .flat_map(|line| line.split(|c: char| c.is_whitespace() || ":,'`\"‘’".contains(c)))
        .filter_map(|word| RelPath::new(word.trim_start_matches("/src/").trim_start_matches("./")).ok())
}

fn end_of(store: &Store, log: Blob, size: u64) -> io::Result<String> {
    let mut file = File::open(store.blob_path(log.digest))?;
    file.seek(SeekFrom::Start(log.size.saturating_sub(size)))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(console::strip_ansi_codes(&String::from_utf8_lossy(&bytes)).into_owned())
}

fn last_lines(text: &str) -> String {
    // Of a line that a progress meter rewrites, only the last state is of interest.
    let lines: Vec<&str> = text
        .lines()
        .map(|line| line.rsplit('\r').find(|state| !state.is_empty()).unwrap_or_default())
        .collect();
    lines[lines.len().saturating_sub(TAIL_LINES)..].iter().map(|line| format!("\n  | {line}")).collect()
}
