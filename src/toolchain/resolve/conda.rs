//! Choosing conda packages with rattler's solver.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rattler_conda_types::{GenericVirtualPackage, MatchSpec, PackageName, RepoDataRecord, Version};
use rattler_repodata_gateway::sparse::{PackageFormatSelection, SparseRepoData};
use rattler_solve::{SolveError, SolverImpl, SolverTask, resolvo};
use rayon::prelude::*;

use super::resolver::Resolver;
use crate::base::{Cause, Digest, Error, IoContext, RelPath, Result};
use crate::formats::confined::decompress;
use crate::model::definition::{ARCHSPEC, Text, conda_spec, split_channel};
use crate::model::lock::Content;
use crate::model::{CondaPin, Definition};
use crate::net::fetch::{Fetcher, redacted};
use crate::store::Context;
use crate::toolchain::assemble::conda::{SYSROOT_PACKAGE, addresses, channel};

const FORMATS: PackageFormatSelection = PackageFormatSelection::PreferConda;
/// The largest real index has about 300 MB.
const MAX_INDEX_BYTES: u64 = 4 << 30;
/// Its packages run on every x86-64 machine.
const BASE_CPU: &str = "x86_64";
const MAX_EXPLANATION_LINES: usize = 16;

struct Index {
    channel: String,
    data: SparseRepoData,
}

/// The channels' indexes that have been read, by channel and platform, for as many locks as one command makes.
#[derive(Default)]
pub struct Channels(Mutex<HashMap<ChannelAndPlatform, Option<Arc<Index>>>>);

type ChannelAndPlatform = (String, String);

impl Channels {
    fn load(&self, cx: &Context, definition: &Definition, subdir: &str) -> Result<Vec<Arc<Index>>> {
        let names = definition.channels().into_iter();
        let wanted = Vec::from_iter(
            names.flat_map(|name| [subdir, "noarch"].map(|dir| (name.to_owned(), dir.to_owned()))),
        );
        let load = |key: ChannelAndPlatform| {
            let known = self.0.lock().get(&key).cloned();
            let index =
                known.map_or_else(|| load_index(cx, &key.0, &key.1).map(|index| index.map(Arc::new)), Ok)?;
            self.0.lock().insert(key, index.clone());
            Ok(index)
        };
        Ok(wanted.into_par_iter().map(load).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}

pub fn solve(
    resolver: &Resolver<'_>,
    channels: &Channels,
    content: &Content,
) -> Result<BTreeMap<String, Vec<CondaPin>>> {
    let definition = &content.definition;
    let mut prefixes = BTreeMap::new();
    for (key, specs) in &definition.conda {
        let old_pins =
            resolver.previous.and_then(|old| old.conda.get(key.get_ref())).map_or(&[][..], Vec::as_slice);
        let same = |old: &Content| {
            old.definition.conda.get(key) == Some(specs)
                && old.definition.channels() == definition.channels()
                && old.definition.subdir(key.get_ref()) == definition.subdir(key.get_ref())
                && virtual_packages(&old.definition, key).ok() == virtual_packages(definition, key).ok()
                && specs.iter().all(|spec| old.satisfies(key.get_ref(), spec))
        };
        let pins = if resolver.unchanged(same).is_some() {
            old_pins.to_vec()
        } else {
            resolver.need_network("choose conda packages")?;
            let indexes = channels.load(resolver.cx, definition, definition.subdir(key.get_ref()))?;
            solve_prefix(resolver, &indexes, definition, key, old_pins)?
        };
        prefixes.insert(key.get_ref().clone(), pins);
    }
    Ok(prefixes)
}

/// Reads the index from the first mirror that has it. With mirrors the public channel is never asked, so
/// nobody can supply a private channel's packages by taking its name there.
///
/// A channel needs only `noarch`, so it is `None` for a platform that no mirror has.
fn load_index(cx: &Context, name: &str, subdir: &str) -> Result<Option<Index>> {
    let fetcher = Fetcher::new(cx);
    let [packed, plain] =
        ["json.zst", "json"].map(|end| addresses(&cx.config, name, &format!("{subdir}/repodata.{end}")));
    let (mut failures, mut may_be_absent) = (String::new(), subdir != "noarch");
    for (packed, plain) in packed.iter().zip(&plain).take(cx.config.conda_mirrors(name).len().max(1)) {
        let found = fetcher
            .look_for(packed)
            .and_then(|found| if found.is_ok() { Ok(found) } else { fetcher.look_for(plain) });
        let blob = match found {
            Ok(Ok(blob)) => blob,
            Ok(Err(denial)) => {
                let absent = || format!("there is no {}", redacted(plain));
                failures += &format!("\n  {}", denial.map_or_else(absent, |error| error.to_string()));
                continue;
            }
            Err(error) if error.cause == Cause::Cancelled => return Err(error),
            Err(error) => {
                (failures, may_be_absent) = (format!("{failures}\n  {error}"), false);
                continue;
            }
        };
        // The solver maps the index into memory, so the file may go once it is open.
        let mut json = cx.store.temp_file()?;
        let read = File::open(cx.store.blob_path(blob.digest)).and_then(decompress).and_then(|text| {
            std::io::copy(&mut std::io::Read::take(text, MAX_INDEX_BYTES), json.as_file_mut())?;
            SparseRepoData::from_file(channel(name), subdir, json.path(), None)
        });
        return Ok(Some(Index {
            channel: name.to_owned(),
            data: read.cannot("read the index", redacted(plain))?,
        }));
    }
    if may_be_absent {
        cx.events.notice(format!("the channel {name} has no packages for {subdir}"));
        return Ok(None);
    }
    Err(Error::machine(format!("cannot fetch the index of {name}/{subdir}{failures}")))
}

fn solve_prefix(
    resolver: &Resolver<'_>,
    indexes: &[Arc<Index>],
    definition: &Definition,
    key: &Text,
    old_pins: &[CondaPin],
) -> Result<Vec<CondaPin>> {
    let _task = resolver.cx.events.task(format!("solving `{key}`"), None);
    let texts = &definition.conda[key];
    let specs: Vec<MatchSpec> = texts.iter().map(|text| conda_spec(text.get_ref())).collect::<Result<_>>()?;
    let names = specs.iter().filter_map(|spec| spec.name.as_exact().cloned());
    let mut records =
        SparseRepoData::load_records_recursive(indexes.iter().map(|index| &index.data), names, None, FORMATS)
            .cannot("read", "a channel's index")?;
    for (text, spec) in texts.iter().zip(&specs) {
        let (Some(channel), _) = split_channel(text.get_ref()) else { continue };
        let is_other = |record: &RepoDataRecord| spec.name.as_exact() != Some(&record.package_record.name);
        for (_, offered) in indexes.iter().zip(&mut records).filter(|(index, _)| index.channel != channel) {
            offered.retain(is_other);
        }
        if records.iter().flatten().all(is_other) {
            return Err(
                Error::input(format!("the channel {channel} has no such package")).at(resolver.place(text))
            );
        }
    }
    for (text, spec) in texts.iter().zip(&specs) {
        check_offered(spec, indexes, &records).map_err(|error| error.at(resolver.place(text)))?;
    }

    let old: HashSet<Digest> = old_pins.iter().map(|pin| pin.sha256).collect();
    let kept =
        records.iter().flatten().filter(|record| sha256(record).is_some_and(|hash| old.contains(&hash)));
    let task = SolverTask {
        specs,
        locked_packages: kept.collect(),
        virtual_packages: virtual_packages(definition, key)?,
        timeout: Some(Duration::from_mins(5)),
        ..records.iter().collect()
    };
    let solved = resolvo::Solver.solve(task).map_err(|cause| explain(key, &cause).at(resolver.place(key)))?;
    let pin = |record: &RepoDataRecord| {
        let from =
            |(_, offered): &(_, &Vec<RepoDataRecord>)| offered.iter().any(|other| other.url == record.url);
        let (index, _) = indexes.iter().zip(&records).find(from).expect("the solver chose among these");
        pin(index, record).ok_or_else(|| {
            Error::input(format!("the channel gives no SHA-256 or size for {}", record.identifier))
                .hint("ask for a newer build of it")
        })
    };
    let mut pins: Vec<CondaPin> = solved.records.iter().map(pin).collect::<Result<_>>()?;
    pins.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(pins)
}

/// Refuses a name or a version that no channel has, in plainer words than the solver's.
fn check_offered(spec: &MatchSpec, indexes: &[Arc<Index>], records: &[Vec<RepoDataRecord>]) -> Result<()> {
    let name = spec.name.as_exact().map_or("", PackageName::as_normalized);
    let named = records.iter().flatten().map(|record| &record.package_record);
    let mut versions: Vec<&Version> = named
        .filter(|record| record.name.as_normalized() == name)
        .map(|record| record.version.version())
        .collect();
    if versions.is_empty() {
        let known = indexes.iter().flat_map(|index| index.data.package_names(FORMATS));
        return Err(Error::input(format!("no channel has a package `{name}`")).suggest(name, known));
    }
    let Some(wanted) =
        spec.version.as_ref().filter(|wanted| !versions.iter().any(|found| wanted.matches(found)))
    else {
        return Ok(());
    };
    versions.sort();
    let mut series: Vec<String> = versions
        .iter()
        .map(|version| version.to_string().split('.').take(2).collect::<Vec<_>>().join("."))
        .collect();
    series.dedup();
    let newest = series[series.len().saturating_sub(40)..].join(", ");
    Err(Error::input(format!("no version of `{name}` is {wanted}"))
        .hint(format!("the channels have {newest}")))
}

/// What the solver assumes of the machine. It comes from the definition alone, so every host agrees.
fn virtual_packages(definition: &Definition, key: &Text) -> Result<Vec<GenericVirtualPackage>> {
    let sysroot_version = |text: &Text| {
        let rest = split_channel(text.get_ref())
            .1
            .strip_prefix(SYSROOT_PACKAGE)?
            .trim_start_matches([' ', '=', '>']);
        let digits = rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
        digits.trim_end_matches('.').parse::<Version>().ok()
    };
    // With an image, programs run on the image's glibc, and a sysroot serves only for compiling.
    let sysroots = definition.conda.values().flatten().filter(|_| definition.image.is_none());
    let glibc =
        sysroots.filter_map(sysroot_version).max().map_or("2.17".into(), |version| version.to_string());
    let mut assumed =
        BTreeMap::from([("glibc", &glibc[..]), ("linux", "4.18"), ("unix", "0"), (ARCHSPEC, BASE_CPU)]);
    for (name, version) in &definition.virtual_packages {
        assumed.insert(name.get_ref(), version.get_ref());
    }
    if definition.subdir(key.get_ref()) == "win-64" {
        assumed = BTreeMap::from([("win", "10"), (ARCHSPEC, BASE_CPU)]);
    } else if definition.subdir(key.get_ref()) == "linux-aarch64" {
        assumed.insert(ARCHSPEC, "aarch64");
    }
    let package = |(name, value): (&str, &str)| {
        let (version, build) = if name == ARCHSPEC { ("1", value) } else { (value, "0") };
        Ok(GenericVirtualPackage {
            name: PackageName::new_unchecked(format!("__{name}")),
            version: version.parse().map_err(|_| Error::input(format!("`{version}` is not a version")))?,
            build_string: build
                .parse()
                .map_err(|_| Error::input(format!("`{build}` is not a CPU's name")))?,
        })
    };
    assumed.into_iter().map(package).collect()
}

fn sha256(record: &RepoDataRecord) -> Option<Digest> {
    Some(Digest::from_bytes(record.package_record.sha256?.into()))
}

fn pin(index: &Index, record: &RepoDataRecord) -> Option<CondaPin> {
    let package = &record.package_record;
    Some(CondaPin {
        name: package.name.as_normalized().to_owned(),
        version: package.version.to_string(),
        build: package.build.to_string(),
        channel: RelPath::new(&index.channel).ok()?,
        file: RelPath::new(&format!("{}/{}", index.data.subdir(), record.identifier)).ok()?,
        size: package.size?,
        sha256: sha256(record)?,
        license: package.license.clone().filter(|text| !text.is_empty()),
    })
}

/// The solver draws a tree of every build that it tried; the first path under each request says enough.
fn explain(key: &Text, cause: &SolveError) -> Error {
    let SolveError::Unsolvable(trees) = cause else {
        return Error::input(format!("cannot solve `{key}`: {cause}"));
    };
    let whole = trees.join("\n");
    tracing::debug!("{whole}");
    let (mut lines, mut deepest) = (Vec::new(), None);
    for line in whole.lines().filter(|line| !line.starts_with("The following")) {
        let text = line.trim_start_matches(['│', '├', '└', '─', ' ']);
        let depth = ((line.chars().count() - text.chars().count()) / 3).saturating_sub(1);
        deepest = (depth == 0 || deepest.is_some_and(|above| depth > above)).then_some(depth);
        if deepest.is_some() {
            let wordy =
                [", which cannot be installed", " cannot be installed because", " can be installed with"];
            let text = wordy.iter().fold(text, |text, rest| text.split(rest).next().unwrap_or(text));
            lines.push(format!("\n  {}{text:.120}", "  ".repeat(depth)));
        }
    }
    lines.truncate(MAX_EXPLANATION_LINES);
    let hint = if whole.contains("__archspec") {
        "a package needs a newer CPU than every x86-64: name one under [virtual], as in `archspec = \"x86_64_v3\"`"
    } else if whole.contains(" __") {
        "a name that starts with `__` is a fact about the machine: state it under [virtual], as in `cuda = \"12.4\"`"
    } else {
        "loosen a version, or move a package to a prefix of its own under [conda]"
    };
    Error::input(format!("the packages of `{key}` cannot be installed together{}", lines.concat()))
        .hint(hint)
        .hint("--verbose shows the solver's whole account")
}
