//! A compiler's call: its key, and what its arguments alone say of it.

use std::io;

use super::trial;
use crate::base::{Blob, Digest, Hashing};
use crate::model::ResultKey;
use crate::sandbox::compiles::{Agent, Call};

/// Build tools and hermetic set these for themselves, and they differ between builds of the same source. They are not in
/// the key. No compiler reads one, and a call is not cached if any other program or a script that names one takes part.
pub const IDLE_VARIABLES: [&str; 18] = [
    "CARGO_BUILD_JOBS",
    "CARGO_MAKEFLAGS",
    "CMAKE_BUILD_PARALLEL_LEVEL",
    "GIT_COMMIT",
    "GIT_DESCRIBE",
    "JOBS",
    "MAKEFLAGS",
    "MAKELEVEL",
    "MAKEOVERRIDES",
    "MAKE_RESTARTS",
    "MAKE_TERMERR",
    "MAKE_TERMOUT",
    "MAX_JOBS",
    "MFLAGS",
    "NUM_JOBS",
    "OLDPWD",
    "SHLVL",
    "_",
];

const SOURCE_ENDINGS: [&str; 18] = [
    "c", "cc", "cp", "cpp", "cxx", "c++", "C", "cu", "i", "ii", "s", "S", "m", "mm", "h", "hpp", "cppm",
    "f90",
];
/// Options whose value is the next word, and is no source.
const WITH_VALUE: [&str; 8] =
    ["-o", "-MF", "-MT", "-MQ", "-include", "-imacros", "--output-file", "--dependency-output"];
/// What is in the names that Go and rustc choose anew for each call.
const RANDOM_NAMES: [&str; 2] = ["/go-build", "/symbols.o"];

const LEAST_FILE_LIMIT: u64 = 256 << 20;

pub struct Named {
    pub key: ResultKey,
    pub call: Call,
    pub trial: trial::Names,
    words: Vec<String>,
    variables: Vec<String>,
}

impl Named {
    pub fn new(call: Call, setting: Digest) -> Self {
        let is_idle = |entry: &[u8]| {
            IDLE_VARIABLES
                .iter()
                .any(|name| entry.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"=")))
        };
        let mut env = Vec::from_iter(call.env.iter().filter(|entry| !is_idle(entry)));
        // Of two entries with one name the first counts, so those keep their order.
        env.sort_by_key(|entry| entry.split(|byte| *byte == b'=').next());
        // A link with LTO warns if it finds no jobserver.
        let is_jobserver = |entry: &Vec<u8>| {
            entry.starts_with(b"MAKEFLAGS=") && memchr::memmem::find(entry, b"--jobserver").is_some()
        };
        let may_use_jobs = !call.argv.iter().any(|word| word == b"-c") && call.env.iter().any(is_jobserver);
        let facts =
            format!("{setting} {may_use_jobs} {:?} {} {}", call.limits, call.has_one_stream, call.argv.len());
        let texts = || [&call.program, &call.folder].into_iter().chain(&call.argv).chain(env.iter().copied());
        let trial = trial::Names::of(texts());
        let mut hash = Hashing::new(io::sink());
        for part in std::iter::once(facts.as_bytes().into()).chain(texts().map(|text| trial.mask_text(text)))
        {
            io::Write::write_all(&mut hash, &[&part.len().to_le_bytes()[..], &part].concat())
                .expect("a sink takes all");
        }
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
        let (words, variables) =
            (call.argv.iter().skip(1).map(text).collect(), env.into_iter().map(text).collect());
        Self { key: ResultKey(hash.finish().1.digest), words, variables, trial, call }
    }

    /// `configure` and its kin make one call hundreds of times, with another text in its source. Each text gets a key.
    pub fn tell_probes_apart(&mut self, agent: &mut Agent<'_>) -> io::Result<()> {
        let file = self.source().or_else(|| self.free_words().find(|word| word.ends_with(".o")));
        if let Some(probe) = file.filter(|file| file.starts_with("conftest.") || !self.trial.is_empty()) {
            let (_, read) = agent.read(&[probe], |_, text| Blob::copy(text, io::sink()).ok())?;
            self.key = ResultKey(Digest::of_json(&(self.key, read[0].0)));
        }
        Ok(())
    }

    /// A question such as `gcc --version` is answered sooner than a server could.
    pub fn is_worth_sharing(&self) -> bool {
        self.words.iter().any(|word| !word.starts_with('-'))
    }

    /// The words that are no option's value.
    fn free_words(&self) -> impl Iterator<Item = &str> {
        let before = std::iter::once("").chain(self.words.iter().map(String::as_str));
        self.words
            .iter()
            .zip(before)
            .filter(|(_, before)| !WITH_VALUE.contains(before))
            .map(|(word, _)| &word[..])
    }

    fn source(&self) -> Option<&str> {
        let has_ending =
            |word: &&str| word.rsplit_once('.').is_some_and(|(_, ending)| SOURCE_ENDINGS.contains(&ending));
        self.free_words().filter(has_ending).find(|word| !word.starts_with('-'))
    }

    /// Whether it counts as a compile.
    pub fn compiles(&self) -> bool {
        self.source().is_some() || self.free_words().any(|word| ["-c", "-S", "-"].contains(&word))
    }

    /// Its source; or else the program, with the start of its arguments.
    pub fn label(&self) -> String {
        match self.source() {
            Some(source) => source.strip_prefix("/src/").unwrap_or(source).to_owned(),
            None => format!("`{} {:.60}`", self.program(), self.words.join(" ")),
        }
    }

    fn program(&self) -> String {
        String::from_utf8_lossy(self.call.program.rsplit(|byte| *byte == b'/').next().unwrap_or_default())
            .into_owned()
    }

    pub fn is_nvcc(&self) -> bool {
        self.program().starts_with("nvcc")
    }

    /// Its arguments and variables.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.words.iter().chain(&self.variables).map(String::as_str)
    }

    /// Whether a compiler that knows `SOURCE_DATE_EPOCH` finds it. In a cleared environment, the preloaded library gives it.
    pub fn has_date(&self) -> bool {
        let has = |start: &str| self.variables.iter().any(|entry| entry.starts_with(start));
        has("SOURCE_DATE_EPOCH=") || !has("HOSTNAME=")
    }

    /// Such a call is traced and looked up only if that is `/dev/null`. The key does not say what stdin is: make gives its
    /// own to one job at a time.
    pub fn names_its_input(&self) -> bool {
        self.free_words().any(|word| word == "-")
    }

    /// Why it must run just as it was called, with its own streams and without waiting.
    pub fn cannot_be_traced(&self) -> Option<&'static str> {
        let has = |parts: &[&str]| self.words.iter().any(|word| parts.iter().any(|part| word.contains(part)));
        let folder = String::from_utf8_lossy(&self.call.folder);
        [
            (self.call.limits[1] < LEAST_FILE_LIMIT, "its limit on a file's size leaves no room for a trace"),
            (self.call.has_terminal, "it prints to a terminal"),
            (!self.call.has_no_input && self.names_its_input(), "it reads its standard input"),
            (has(&["/dev/std", "/dev/fd/", "/proc/self/fd/"]), "it names one of its open files"),
            (
                self.words.iter().any(|word| word == "-wrapper") || has(&["-fmodule-mapper"]),
                "it works with another program",
            ),
            (
                has(&RANDOM_NAMES) || RANDOM_NAMES.iter().any(|name| folder.contains(name)),
                "its build tool gave it a random name",
            ),
        ]
        .into_iter()
        .find_map(|(applies, reason)| applies.then_some(reason))
    }

    /// Why no run of it can stand for another.
    pub fn cannot_be_cached(&self, is_nvcc_steady: bool) -> Option<&'static str> {
        let is_native =
            |text: &str| text.contains("=native") || text == "native" || text.contains("arch native");
        // nvcc hands its arguments to a shell.
        let is_expanded = |text: &str| text.replace("$ORIGIN", "").contains(['$', '`']);
        let holds_options = |entry: &&String| {
            ["NVCC_", "CCC_", "PTXAS_FLAGS=", "INCLUDES=", "LIBRARIES="]
                .iter()
                .any(|start| entry.starts_with(start))
        };
        let options =
            || self.words.iter().chain(self.variables.iter().filter(holds_options)).map(String::as_str);
        [
            (options().any(is_native), "it asks what this machine's processor or GPU is"),
            (self.is_nvcc() && !is_nvcc_steady, "the step has `deterministic-nvcc = false`"),
            (self.is_nvcc() && options().any(is_expanded), "a shell expands its arguments"),
        ]
        .into_iter()
        .find_map(|(applies, reason)| applies.then_some(reason))
    }
}
