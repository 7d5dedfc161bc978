//! What a step's files are now, as one agent reports them, and in the words that a record holds.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::LazyLock;

use parking_lot::Mutex;
use regex::bytes::{Regex, RegexSet};

use super::call::IDLE_VARIABLES;
use crate::base::{Blob, Digest};
use crate::sandbox::compiles::{ABSENT, Agent, Description, Found, Status};
use crate::store::compiles::{Role, Seen};

/// A call that reads, writes or prints more in one file is not cached.
pub const MAX_FILE_BYTES: u64 = 1 << 30;
const SECOND: i64 = 1_000_000_000;
/// An engine's clock may be this far from ours.
const CLOCK_SLACK: i64 = 600 * SECOND;
/// After this long, even a file system with whole seconds shows the next change.
const SETTLED: [i64; 2] = [SECOND / 50, 2 * SECOND];
const LARGE_BYTES: u64 = 1 << 20;
/// A file is text if there is no zero in so many.
const HEAD_BYTES: u64 = 1024;
const MOST_NAMED: usize = 8;

static CLOCK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("__(?:DATE__|TIME__|TIMESTAMP__)").expect("it is valid"));
static ONCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?-u)[pP]ragma[ \t("]+once"#).expect("it is valid"));
/// The first is what only C has. The others are what a script, a specs file or a file of options may use and no trace shows.
static WORDS: LazyLock<RegexSet> = LazyLock::new(|| {
    let variables = IDLE_VARIABLES.iter().filter(|name| **name != "_").copied().collect::<Vec<_>>().join("|");
    let unseen = format!(
        r"(?-u)\b(?:{variables}|S?RANDOM|SECONDS|EPOCH[A-Z]+|PPID|BASHPID)\b|\$\$|\$\{{?[_!]\W| -[no]t |=native"
    );
    let patterns =
        [r"(?m-u)^[ \t]*#[ \t]*(?:include|define|ifn?def|pragma)\b", &unseen, r"%:getenv|%\(\w+\)T"];
    RegexSet::new(patterns).expect("they are valid")
});
static SHELL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\A#! ?(?:/usr)?/bin/(?:env )?(?:ba|da)?sh(?: -\w+)?\n").expect("it is valid")
});

/// A file's bytes, or a folder's names.
#[derive(Clone, Copy)]
pub struct Content {
    pub digest: Digest,
    pub names_date: bool,
    pub names_own_time: bool,
    /// It is text that steers a call, by something that a trace does not show.
    pub steers_unseen: bool,
    pub is_shell_script: bool,
    pub is_read_once: bool,
}

impl Content {
    /// Only text is held in memory.
    fn read(path: &str, bytes: &mut dyn Read) -> io::Result<Self> {
        let mut start = Vec::new();
        bytes.take(HEAD_BYTES).read_to_end(&mut start)?;
        if start.contains(&0) {
            return Ok(Self {
                digest: Blob::copy(start.chain(bytes), io::sink())?.digest,
                ..Self::of(&start, path)
            });
        }
        bytes.take(MAX_FILE_BYTES).read_to_end(&mut start)?;
        Ok(Self::of(&start, path))
    }

    pub fn of(bytes: &[u8], path: &str) -> Self {
        let is_text = !bytes.iter().take(HEAD_BYTES as usize).any(|byte| *byte == 0);
        let macros = || CLOCK.find_iter(if is_text { bytes } else { &[] }).map(|found| found.len());
        let is_source =
            [".c", ".h", ".cc", ".cpp", ".hpp", ".cu", ".cuh", ".s", ".S", ".i", ".ii", ".inc", ".def"];
        let steers =
            is_text && (bytes.starts_with(b"#!") || !is_source.iter().any(|ending| path.ends_with(ending)));
        let words = Some(bytes).filter(|_| steers).map(|bytes| WORDS.matches(bytes));
        Self {
            digest: Digest::of(bytes),
            names_date: macros().any(|length| length == "__DATE__".len()),
            names_own_time: macros().any(|length| length > "__DATE__".len()),
            steers_unseen: words
                .is_some_and(|words| words.matched_any() && (bytes.starts_with(b"#!") || !words.matched(0))),
            is_read_once: is_text && ONCE.is_match(bytes),
            is_shell_script: bytes.starts_with(b"#!") && SHELL.is_match(bytes),
        }
    }
}

/// The contents that a step's calls have read, for as long as their files stay the same.
pub struct Contents {
    epoch: i64,
    started: i64,
    known: Mutex<HashMap<(Status, Option<String>), Content>>,
}

impl Contents {
    pub fn new(epoch: u64) -> Self {
        Self { epoch: epoch.cast_signed().saturating_mul(SECOND), started: now(), known: Mutex::default() }
    }

    /// Whether the clock gave the file its mtime during this step. Such a time differs between clean builds too.
    pub fn is_recent(&self, file: &Status) -> bool {
        file.modified > self.epoch
            && (self.started - CLOCK_SLACK..now() + CLOCK_SLACK).contains(&file.modified)
    }

    /// A write through a mapping can leave a file's times alone, so of the files that the step wrote only large ones are kept.
    fn may_keep(&self, file: &Status, read_at: i64) -> bool {
        let settled = SETTLED[usize::from(file.changed % SECOND == 0)];
        file.kind().is_file()
            && file.changed < read_at - settled
            && (file.modified <= self.epoch || file.size >= LARGE_BYTES)
    }
}

fn now() -> i64 {
    i64::try_from(jiff::Timestamp::now().as_nanosecond()).unwrap_or(i64::MAX)
}

/// A name's ending bears on `Content`.
fn identity(file: Status, path: &str) -> (Status, Option<String>) {
    (file, path.rsplit_once('.').map(|(_, ending)| ending.to_owned()))
}

pub struct View<'a> {
    contents: &'a Contents,
    described: HashMap<String, Description>,
    /// `None` for what could not be read as it was described.
    read: HashMap<String, Option<Content>>,
}

impl<'a> View<'a> {
    pub fn new(contents: &'a Contents) -> Self {
        Self { contents, described: HashMap::new(), read: HashMap::new() }
    }

    pub fn describe<'p>(
        &mut self,
        agent: &mut Agent<'_>,
        paths: impl Iterator<Item = &'p str>,
    ) -> io::Result<()> {
        let new = Vec::from_iter(paths.filter(|path| !self.described.contains_key(*path)));
        let descriptions = agent.describe(&new)?;
        self.described.extend(new.into_iter().map(str::to_owned).zip(descriptions));
        Ok(())
    }

    /// It must have been described.
    pub fn at(&self, path: &str) -> &Description {
        &self.described[path]
    }

    /// They must have been described, as files or folders.
    pub fn read<'p>(
        &mut self,
        agent: &mut Agent<'_>,
        paths: impl Iterator<Item = &'p str>,
    ) -> io::Result<()> {
        let mut unknown = Vec::new();
        for path in paths {
            let file = self.described[path].target.ok().filter(|file| file.size <= MAX_FILE_BYTES);
            let known = file.and_then(|file| self.contents.known.lock().get(&identity(file, path)).copied());
            if !self.read.contains_key(path) {
                self.read.insert(path.to_owned(), known);
                unknown.extend((known.is_none() && file.is_some()).then_some(path));
            }
        }
        let (read_at, found) = agent.read(&unknown, Content::read)?;
        let contents = Vec::from_iter(unknown.iter().zip(found).map(|(path, (content, file))| {
            let (content, file) =
                content.ok().zip(file.ok()).filter(|_| file == self.described[*path].target)?;
            if self.contents.may_keep(&file, read_at) {
                self.contents.known.lock().insert(identity(file, path), content);
            }
            Some(content)
        }));
        self.read.extend(unknown.into_iter().map(str::to_owned).zip(contents));
        Ok(())
    }

    pub fn content(&self, path: &str) -> Option<Content> {
        *self.read.get(path)?
    }

    /// What is at each of the inputs `paths`, as far as a compiler can tell without reading it. That includes which of them
    /// are one file.
    pub fn words<'p>(&self, paths: impl Iterator<Item = &'p str>) -> Vec<String> {
        let mut first_names = HashMap::new();
        let word = |path: &'p str| {
            let Description { own, link, target, real } = self.at(path);
            let mut words = match target {
                &ABSENT => String::new(),
                Err(number) => format!("error {number}"),
                Ok(folder) if folder.kind().is_dir() => format!("{:o}", folder.mode),
                Ok(file) if self.contents.is_recent(file) => format!("{:o} {} new", file.mode, file.size),
                Ok(file) => format!("{:o} {} {}", file.mode, file.size, file.modified),
            };
            if own.is_ok_and(|own| own.kind().is_symlink()) {
                words += &format!(" link \"{}\"", link.escape_ascii());
            }
            if !real.is_empty() && real != path.as_bytes() {
                words += &format!(" at \"{}\"", real.escape_ascii());
            }
            if let Some(file) = target.ok().filter(|file| file.kind().is_file() && file.links > 1) {
                let (first, first_real) =
                    *first_names.entry((file.device, file.inode)).or_insert((path, real));
                words += &if first_real == real { String::new() } else { format!(" same as {first:?}") };
            }
            words
        };
        paths.map(word).collect()
    }

    /// Some of the paths that are not as they were `seen`; none if all are.
    pub fn changed(&mut self, agent: &mut Agent<'_>, seen: &[Seen]) -> io::Result<Vec<String>> {
        self.describe(agent, seen.iter().map(|Seen(path, ..)| &path[..]))?;
        let (inputs, outputs): (Vec<_>, Vec<_>) =
            seen.iter().partition(|Seen(_, role, ..)| *role == Role::Input);
        let words = self.words(inputs.iter().map(|Seen(path, ..)| &path[..]));
        let inputs_changed =
            inputs.iter().zip(words).filter(|(Seen(_, _, then, _), now)| then != now).map(|(seen, _)| seen);
        let outputs_changed = outputs
            .iter()
            .filter(|Seen(path, _, then, _)| output_words(self.at(path).own).as_ref() != Some(then));
        let mut changed = Vec::from_iter(inputs_changed.chain(outputs_changed).copied());
        if changed.is_empty() {
            let read = || inputs.iter().copied().filter(|Seen(.., content)| content.is_some());
            self.read(agent, read().map(|Seen(path, ..)| &path[..]))?;
            changed.extend(
                read().filter(|Seen(path, .., then)| self.content(path).map(|now| now.digest) != *then),
            );
        }
        let name = |Seen(path, ..): &Seen| {
            let real = String::from_utf8_lossy(&self.at(path).real);
            let path = if real.is_empty() { path } else { &*real };
            path.strip_prefix("/src/").unwrap_or(path).to_owned()
        };
        let mut names = Vec::from_iter(changed.into_iter().take(MOST_NAMED).map(name));
        names.sort();
        names.dedup();
        Ok(names)
    }
}

/// What is in an output's place. `None` unless that is nothing, or a file with one name.
pub fn output_words(own: Found) -> Option<String> {
    match own {
        Err(number) => Some(format!("error {number}")),
        Ok(file) => (file.kind().is_file() && file.links == 1).then(|| format!("{:o}", file.mode)),
    }
}
