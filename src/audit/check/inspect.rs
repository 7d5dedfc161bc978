//! Reading a job's outputs, command and log for what a second run cannot show: today's date, and signs
//! that the job depends on something that one machine cannot vary.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::Serialize;

use super::dates::{self, DatePatterns, Origin, Search, Sighting};
use super::trial::Trial;
use crate::base::{Blob, IoContext, Result};
use crate::formats::diff::{self, Entry, Part};
use crate::model::Leaf;
use crate::model::contract::{NEEDS_DIR, SOURCE_DIR};
use crate::store::Store;

const LONGEST_LINE: u64 = 1 << 20;

pub fn inspect(
    trial: &Trial<'_>,
    patterns: &DatePatterns,
    varied_log: Blob,
) -> Result<(Vec<Sighting>, Vec<Warning>)> {
    let (build, action) = (trial.build, &trial.plain.action);
    let store = &build.cx.store;
    let root = trial.local.toolchain(build.cx, &*build.project.lock(trial.id)?)?.dir;

    let mut hazards = Hazards::default();
    let commands = action.run.lines().filter(|line| !line.trim_start().starts_with('#')).map(str::to_owned);
    let variables = action.env.iter().map(|(name, value)| format!("{name}={value}"));
    commands.chain(variables.clone()).for_each(|line| hazards.read_line(line.as_bytes()));
    for log in trial.plain.logs.iter().chain([&varied_log]) {
        let path = store.blob_path(log.digest);
        let (mut log, mut line) = (BufReader::new(File::open(&path).cannot("read", &path)?), Vec::new());
        while log.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).cannot("read", &path)? > 0 {
            hazards.read_line(&line);
            line.clear();
        }
    }

    let mut search = Search::new(patterns);
    for (name, leaf) in trial.plain.outputs.listing() {
        let at = [name.to_string()];
        search.read_output(&at, &Part::Text(name.as_str())).cannot("search", &name)?;
        match leaf {
            Leaf::Link { link } => search.read_output(&at, &Part::Text(&link)).cannot("search", &name)?,
            Leaf::File { digest, .. } => {
                diff::walk(store, &store.blob_path(digest), name.as_str(), &mut |at, part| {
                    match part {
                        Part::LibraryPaths(folders) => hazards.read_library_paths(at, folders, &root),
                        Part::Unreadable(reason) => hazards.not_searched(at, reason),
                        _ => {}
                    }
                    search.read_output(at, &part)
                })?
            }
        }
    }

    // A recent epoch is the right way to get today's date into an output.
    for epoch in dates::epochs(action) {
        search.explain_by_epoch(epoch).cannot("search", "the step's epoch")?;
    }
    for text in variables.chain([action.run.clone()]) {
        search.explain(Origin::Input, &Part::Text(&text)).cannot("search", "the step's command")?;
    }
    explain_by_folder(store, &mut search, Origin::Input, trial.source()?)?;
    for need in trial.job.needs.iter().filter_map(|need| build.done(need.job)) {
        let files = need.outputs.listing().into_iter();
        let files = files
            .map(|(name, leaf)| (name.to_string(), leaf.blob().map(|blob| store.blob_path(blob.digest))));
        explain_by_files(store, &mut search, Origin::Input, files)?;
    }
    explain_by_folder(store, &mut search, Origin::Toolchain, &root)?;
    Ok((search.sightings(), hazards.warnings(action.host_specific)))
}

fn explain_by_folder(store: &Store, search: &mut Search<'_>, origin: Origin, folder: &Path) -> Result<()> {
    if !search.is_open_to(origin) {
        return Ok(());
    }
    let files = diff::read_folder(folder)?.into_iter().map(|(name, entry)| {
        (
            name.to_string_lossy().into_owned(),
            if let Entry::File { path, .. } = entry { Some(path) } else { None },
        )
    });
    explain_by_files(store, search, origin, files)
}

/// Each of `files` is a name, and where its bytes are if it has any.
fn explain_by_files(
    store: &Store,
    search: &mut Search<'_>,
    origin: Origin,
    files: impl Iterator<Item = (String, Option<PathBuf>)>,
) -> Result<()> {
    for (name, path) in files {
        if !search.is_open_to(origin) {
            break;
        }
        search.explain(origin, &Part::Text(&name)).cannot("search", &name)?;
        if let Some(path) = path {
            diff::walk(store, &path, &name, &mut |_, part| search.explain(origin, &part))?;
        }
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hazard {
    NativeCpu,
    GpuDetection,
    Rpath,
    NotSearched,
    MaybeYear,
    StaleFile,
}

#[derive(Serialize)]
pub struct Warning {
    pub kind: Hazard,
    pub message: String,
    pub cure: &'static str,
}

impl Warning {
    pub fn new(kind: Hazard, message: String) -> Self {
        let cure = match kind {
            Hazard::NativeCpu => "name a level, such as -march=x86-64-v3, or set `host-specific = true`",
            Hazard::GpuDetection => {
                "list the architectures, such as -arch=sm_80, or set `host-specific = true`"
            }
            Hazard::Rpath => "make it relative to $ORIGIN, or remove it with `patchelf --remove-rpath`",
            Hazard::NotSearched | Hazard::MaybeYear => "look into it yourself if a static program made it",
            Hazard::StaleFile => {
                "renew it and commit that, or leave it out of `inputs` so that the step makes it"
            }
        };
        Self { kind, message, cure }
    }
}

/// The first sign of each hazard.
#[derive(Default)]
pub struct Hazards(BTreeMap<Hazard, String>);

static SIGNS: LazyLock<[(Hazard, Regex); 2]> = LazyLock::new(|| {
    [
        (Hazard::NativeCpu, r"(?-u)(?:-march|-mtune|-mcpu|target-cpu)=native\b|\B-xHost\b"),
        (
            Hazard::GpuDetection,
            r#"(?-u)\B--?(?:arch|gpu-architecture|offload-arch)[= ]native\b|CUDA(?:_ARCHITECTURES|ARCHS)(?::\w+)?="?native\b|CUDA_ARCH_(?:NAME|LIST)="?Auto\b|hermetic saw: \S*(?:nvidia-smi|__nvcc_device_query)|Automatic GPU detection|Autodetected CUDA architecture|TORCH_CUDA_ARCH_LIST is not set"#,
        ),
    ]
    .map(|(hazard, sign)| (hazard, Regex::new(sign).expect("the pattern is valid")))
});

impl Hazards {
    /// Reads a line of the job's command, variables or log.
    pub fn read_line(&mut self, line: &[u8]) {
        for (hazard, sign) in &*SIGNS {
            if let Some(found) = sign.find(line) {
                let found = String::from_utf8_lossy(found.as_bytes());
                let found = found.trim_start_matches("hermetic saw: ");
                let part = if *hazard == Hazard::NativeCpu { "CPU" } else { "GPU" };
                self.0
                    .entry(*hazard)
                    .or_insert(format!("`{found}` fits the outputs to the builder's {part}"));
            }
        }
    }

    /// Reads the RPATH of the program `at`; `root` is the toolchain.
    pub fn read_library_paths(&mut self, at: &[String], folders: &[String], root: &Path) {
        let only_here = |folder: &&String| {
            let under = |parents: &[&str]| parents.iter().any(|parent| Path::new(folder).starts_with(parent));
            let in_toolchain =
                folder.strip_prefix('/').is_some_and(|rest| root.join(rest).symlink_metadata().is_ok());
            under(&[SOURCE_DIR, NEEDS_DIR])
                || in_toolchain && !under(&["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib"])
        };
        if let Some(folder) = folders.iter().find(only_here) {
            let message = format!("the RPATH of {} holds {folder}, a folder of the sandbox", at.join(" > "));
            self.0.entry(Hazard::Rpath).or_insert(message);
        }
    }

    pub fn not_searched(&mut self, at: &[String], reason: &str) {
        let message = format!("{} was not searched for today's date, since {reason}", at.join(" > "));
        self.0.entry(Hazard::NotSearched).or_insert(message);
    }

    /// A `host_specific` step means to depend on its machine.
    pub fn warnings(self, host_specific: bool) -> Vec<Warning> {
        let meant = |hazard| host_specific && hazard != Hazard::NotSearched;
        let warnings = self
            .0
            .into_iter()
            .filter(|(hazard, _)| !meant(*hazard))
            .map(|(kind, message)| Warning::new(kind, message));
        warnings.collect()
    }
}
