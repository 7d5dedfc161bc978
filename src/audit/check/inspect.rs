//! Reading a job's outputs, command and log for what a second run cannot show.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::dates::{DatePatterns, Origin, Search, Sighting};
use super::hazards::{Hazards, Warning};
use super::trial::Trial;
use crate::base::{Blob, IoContext, Result};
use crate::formats::diff::{self, Entry, Part};
use crate::model::Leaf;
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
                        Part::Closed(reason) => hazards.not_searched(at, reason),
                        _ => {}
                    }
                    search.read_output(at, &part)
                })?
            }
        }
    }

    // A recent SOURCE_DATE_EPOCH is the right way to get today's date into an output.
    let epoch = action
        .env
        .get("SOURCE_DATE_EPOCH")
        .and_then(|text| jiff::Timestamp::from_second(text.parse().ok()?).ok());
    let epoch = epoch.map(|time| time.strftime("%F and %Y").to_string());
    for text in variables.chain([action.run.clone()]).chain(epoch) {
        search.explain(Origin::Input, &Part::Text(&text)).cannot("search", "the step's command")?;
    }
    explain_by_folder(
        store,
        &mut search,
        Origin::Input,
        &trial.staged.inputs(trial.id, action)?.source.folder,
    )?;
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
