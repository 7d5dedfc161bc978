//! Letting the toolchain's own pip choose wheels, with regard to what its Python already has.

use std::collections::BTreeMap;

use super::pip::{self, Pip};
use super::resolver::Resolver;
use super::wheel;
use crate::base::{Error, Result, from_here};
use crate::model::definition::{pypi_name, words};
use crate::model::lock::Content;
use crate::model::{Pin, WheelPin};
use crate::sandbox::Exit;
use crate::source::requirements::{self, Requirement, Requirements, Scope, wheel_rank};
use crate::toolchain::assemble::pypi::{self, WHEELS};
use crate::toolchain::assemble::runner::Output;
use crate::toolchain::assemble::{self, rootfs};

const ONLY_WHEELS: &str =
    "only wheels are taken; to build a source distribution, pin it as a source of the project";

/// Each of these two writes `chosen`: the projects that the requirements add or change, as `NAME==VERSION`.
/// A source distribution is never taken, since building it would run code that nothing pins.
const REPORT: &str = r#"
pip install "$@" --only-binary :all: --dry-run --report report -c /in/files/constraints -r /in/files/wanted
"$python" -c "
import json
for item in json.load(open('report', 'rb'))['install']:
    print(item['metadata']['name'] + '==' + item['metadata']['version'])" >chosen
"#;
const INSTALL: &str = r#"
pip freeze --all >before
pip install "$@" --only-binary :all: --no-compile -c /in/files/constraints -r /in/files/wanted
pip freeze --all >after
"$python" -c "
import sys
sys.stdout.writelines(set(open('after')) - set(open('before')))" >chosen
"#;
/// pip takes hashes for all of a call's requirements or for none.
const DOWNLOAD: &str = r#"
"$python" -c "
import re, sys
others = open('/in/files/others').read().split()
sys.stdout.writelines(line for line in open('chosen')
    if re.sub(r'[-_.]+', '-', line.split('==')[0].lower()) not in others)" >new
for list in new /in/files/hashed; do
    if [ -s $list ]; then pip download "$@" --no-deps --only-binary :all: -d wheels -r $list; fi
done
"#;

type Pins = BTreeMap<String, WheelPin>;

/// Pins the wheels of `pypi` and `requirements`, whose paths start from the lock's folder.
/// If the definition came from a lock, which works alone, those files may be absent.
pub fn resolve(resolver: &Resolver<'_>, content: &mut Content, is_from_lock: bool) -> Result<()> {
    let paths = requirements::paths(&content.definition, resolver.output.parent().unwrap_or(resolver.output));
    if paths.is_empty() && content.definition.pypi.is_empty() {
        return Ok(());
    }
    let path_of = |content: &Content| content.definition.env.get("PATH").map(|text| text.get_ref().clone());
    content.python_path =
        match resolver.previous.filter(|old| !old.pypi.is_empty() && path_of(old) == path_of(content)) {
            Some(old) => old.python_path.clone(),
            None => path_of(content),
        };
    let same_lists = resolver.unchanged(|old| {
        let mut base = old.before_script(0);
        base.pypi.clear();
        (&old.definition.pypi, &old.definition.requirements)
            == (&content.definition.pypi, &content.definition.requirements)
            && old.definition.index == content.definition.index
            && base.files_id() == content.files_id()
    });
    let mut named = Requirements::default();
    if is_from_lock && same_lists.is_some() && !paths.iter().any(|path| path.exists()) {
        content.requirements = same_lists.and_then(|old| old.requirements);
        content.indexes = same_lists.is_some_and(|old| old.indexes);
    } else {
        for (path, text) in paths.iter().zip(&content.definition.requirements) {
            requirements::read(&requirements::from_disk, path, &mut named).map_err(|error| {
                if error.place.is_some() { error } else { error.at(resolver.place(text)) }
            })?;
        }
        content.requirements = (!paths.is_empty()).then(|| named.digest());
        content.indexes = named.names_indexes() || !named.graphs.is_empty();
    }
    if let Some(address) = content.definition.index.values().next().filter(|_| content.indexes) {
        let message = "`index` cannot be used with requirements files that say where to fetch";
        return Err(Error::input(message).at(resolver.place(address)));
    }
    named.add_own_indexes(&content.definition, |text| resolver.place(text));
    content.pypi = match same_lists.filter(|old| old.requirements == content.requirements) {
        Some(old) => old.pypi.clone(),
        None => choose(resolver, content, &named)?.into_values().collect(),
    };
    Ok(())
}

fn choose(resolver: &Resolver<'_>, content: &Content, named: &Requirements) -> Result<Pins> {
    resolver.need_network("choose wheels")?;
    let mut runner = resolver.runner(resolver.prepare_without_env(content)?);
    runner.env = assemble::for_pip(runner.env, content);
    let _task = resolver.cx.events.task("choosing wheels", None);
    let first = content.definition.pypi.iter().chain(&content.definition.requirements).next();
    let pip = Pip::new(&runner, named).map_err(|error| match first {
        Some(text) if error.place.is_none() => error.at(resolver.place(text)),
        _ => error,
    })?;
    let locked = locked(resolver, &pip)?;
    for folder in &named.folders {
        left_out(resolver, from_here(folder).display());
    }
    if content.definition.pypi.is_empty() && named.wanted.is_empty() {
        return Ok(locked);
    }
    // An older pip must install, so it needs a copy of the root to write in.
    if pip.is_modern() {
        return Choice::new(resolver, content, named, pip, locked)?.make();
    }
    let mut copy =
        assemble::prepare_scratch(resolver.cx, &resolver.lock(content.clone())?, resolver.runtime)?;
    copy.runner.env.clone_from(&runner.env);
    Choice::new(resolver, content, named, Pip::new(&copy.runner, named)?, locked)?.make()
}

/// The wheels that the project's own locks have for this Python.
fn locked(resolver: &Resolver<'_>, pip: &Pip<'_>) -> Result<Pins> {
    let (sources, mut pins) = (pip.sources(), Pins::new());
    for package in pip.locked(Scope::Default)? {
        let refuse =
            |flaw: &str| Error::input(format!("`{}` {flaw}", package.name)).at(package.place.clone());
        if package.is_local() {
            left_out(resolver, &package.name);
            continue;
        }
        let file = package.file_for(&pip.tags)?.filter(|file| file.name.ends_with(".whl"));
        let file = file.ok_or_else(|| refuse("has no wheel for the toolchain's Python").hint(ONLY_WHEELS))?;
        let pin = wheel::pin(&resolver.cx.store, &file.name, sources.pin(&package.name, file)?)?;
        if pins.insert(pin.name.clone(), pin.clone()).is_some_and(|other| other != pin) {
            return Err(refuse("is locked twice, to different files"));
        }
    }
    Ok(pins)
}

fn left_out(resolver: &Resolver<'_>, project: impl std::fmt::Display) {
    resolver
        .cx
        .events
        .notice(format!("the toolchain gets what `{project}` depends on, but not that project itself"));
}

/// The work of choosing wheels for requirements.
struct Choice<'a> {
    resolver: &'a Resolver<'a>,
    content: &'a Content,
    named: &'a Requirements,
    pip: Pip<'a>,
    /// Pinned whatever pip says.
    settled: Pins,
    /// Those that list hashes, and have no pin yet. They get a wheel even if the Python has their version.
    hashed: Vec<&'a Requirement>,
}

impl<'a> Choice<'a> {
    fn new(
        resolver: &'a Resolver<'a>,
        content: &'a Content,
        named: &'a Requirements,
        pip: Pip<'a>,
        settled: Pins,
    ) -> Result<Self> {
        let mut choice = Self { resolver, content, named, pip, settled, hashed: Vec::new() };
        for requirement in named.wanted.iter().filter(|requirement| !requirement.hashes.is_empty()) {
            let Some(version) = requirement.exact_version() else {
                return Err(Error::input("a requirement with hashes needs one version, as `NAME==VERSION`")
                    .at(requirement.place.clone()));
            };
            if !choice.pip.applies(requirement) || choice.settled.contains_key(&requirement.name) {
                continue;
            }
            let is_listed = |pin: &&WheelPin| {
                (&pin.name, &pin.version[..]) == (&requirement.name, version)
                    && requirement.hashes.contains(&pin.sha256.to_string())
            };
            match choice.previous().filter(is_listed).find(|pin| choice.is_at_hand(pin)) {
                Some(pin) => drop(choice.settled.insert(pin.name.clone(), pin.clone())),
                None => choice.hashed.push(requirement),
            }
        }
        Ok(choice)
    }

    fn make(self) -> Result<Pins> {
        let mut kept = self.kept();
        let mut output = self.run(&kept)?;
        // Until pip has chosen, it has changed nothing.
        if output.exit != Exit::Code(0) && !kept.is_empty() && output.files.resolve("chosen")?.is_none() {
            kept.clear();
            output = self.run(&kept)?;
        }
        let own = self.content.definition.pypi.iter();
        let own = own.map(|text| (pypi_name(text.get_ref()), self.resolver.place(text)));
        let lines = Vec::from_iter(own.chain(pip::lines(&self.named.wanted)));
        let output = output.success_or(|output| pip::failure(output, self.unmet(&output.log), &lines))?;

        let chosen: Vec<String> = output.read("chosen")?.lines().map(pypi_name).collect();
        let reused = kept.into_iter().filter(|pin| self.can_reuse(pin) && chosen.contains(&pin.name));
        let mut pins: Pins =
            reused.chain(self.settled.values()).map(|pin| (pin.name.clone(), pin.clone())).collect();
        let store = &self.resolver.cx.store;
        for name in rootfs::list(&output.files, WHEELS)? {
            let pin =
                wheel::pin(store, &name, store.put(output.files.open_file(format!("{WHEELS}/{name}"))?)?)?;
            pins.insert(pin.name.clone(), pin);
        }
        self.check_hashes(&pins).map(|()| pins)
    }

    /// pip says the same of a project that is missing, has no wheel, or needs a login. So the index is asked.
    fn unmet(&self, log: &str) -> Error {
        let error = Error::input("the toolchain's pip cannot install these requirements");
        let Some((_, rest)) = log.split_once("No matching distribution found for ") else { return error };
        let project = pypi_name(rest);
        let Requirements { index, extra_indexes, find_links, no_index, .. } = self.named;
        if index.is_some() || !extra_indexes.is_empty() || !find_links.is_empty() || *no_index {
            return error.hint(format!("the requirements' indexes show no wheel of `{project}` that fits"));
        }
        match self.pip.sources().files_of(&project) {
            Err(unread) => unread,
            Ok(files) if files.is_empty() => error.hint(format!("the index has no project `{project}`")),
            Ok(files) if files.iter().all(|name| name.ends_with(".whl")) => error
                .hint(format!("no wheel of `{project}` has that version and fits the toolchain's Python")),
            Ok(_) => error.hint(ONLY_WHEELS),
        }
    }

    fn run(&self, kept: &[&WheelPin]) -> Result<Output> {
        let (command, files) =
            self.pip.script(&format!("{}{DOWNLOAD}", if self.pip.is_modern() { REPORT } else { INSTALL }))?;
        let own = words(&self.content.definition.pypi).into_iter().map(|text| format!("{text}\n"));
        let wanted: String =
            own.chain(self.named.wanted.iter().map(Requirement::line_without_hashes)).collect();
        files.write("wanted", wanted, 0o644)?;
        files.write(
            "hashed",
            String::from_iter(self.hashed.iter().map(|requirement| requirement.line())),
            0o644,
        )?;

        // pip reads a wheel that is at hand from the file, and asks no index for it.
        let reused = Vec::from_iter(
            kept.iter().copied().filter(|pin| self.can_reuse(pin)).chain(self.settled.values()),
        );
        pypi::copy_wheels(self.resolver.cx, &reused, &files)?;
        let constraint = |pin: &WheelPin| {
            self.pip.keep(&pin.name, &pin.version, reused.contains(&pin).then(|| pin.file_name()))
        };
        let pinned = kept.iter().copied().chain(self.settled.values()).map(constraint);
        let constraints = pinned.chain(self.named.constraints.iter().map(Requirement::line_without_hashes));
        files.write("constraints", String::from_iter(constraints), 0o644)?;
        let others =
            reused.iter().map(|pin| &pin.name).chain(self.hashed.iter().map(|requirement| &requirement.name));
        files.write("others", String::from_iter(others.map(|name| format!("{name}\n"))), 0o644)?;
        command.run()
    }

    fn previous(&self) -> impl Iterator<Item = &'a WheelPin> + use<'a> {
        self.resolver.previous.into_iter().flat_map(|old| &old.pypi)
    }

    /// The previous pins, except for projects whose version or file is now given otherwise.
    fn kept(&self) -> Vec<&'a WheelPin> {
        let files =
            self.named.wanted.iter().chain(&self.named.constraints).filter(|one| self.pip.applies(one));
        let all = words(&self.content.definition.pypi).into_iter().chain(files.map(|one| &one.text[..]));
        let exact =
            Vec::from_iter(all.filter_map(|text| Some((pypi_name(text), text.split_once("==")?.1.trim()))));
        let is_free = |pin: &&WheelPin| {
            let fits = |version: &str| {
                let public = pin.version.split('+').next().unwrap_or_default();
                let series = version.strip_suffix('*');
                version == pin.version || series.is_some_and(|start| format!("{public}.").starts_with(start))
            };
            let old_index = self.resolver.previous.and_then(|old| old.definition.index_of(&pin.name));
            !exact.iter().any(|(name, version)| *name == pin.name && !fits(version))
                && old_index == self.content.definition.index_of(&pin.name)
                && !self.settled.contains_key(&pin.name)
                && !self.hashed.iter().any(|requirement| requirement.name == pin.name)
        };
        self.previous().filter(is_free).collect()
    }

    fn is_at_hand(&self, pin: &WheelPin) -> bool {
        wheel_rank(pin.file_name(), &self.pip.tags).is_some() && self.resolver.cx.store.has(pin.blob())
    }

    /// Where edited files name their own indexes, or did so before, the indexes must be asked again.
    fn can_reuse(&self, pin: &WheelPin) -> bool {
        let is_same = self.resolver.previous.is_some_and(|old| old.requirements == self.content.requirements);
        let had_indexes = self.resolver.previous.is_some_and(|old| old.indexes);
        (is_same || !(had_indexes || self.named.names_indexes())) && self.is_at_hand(pin)
    }

    /// pip has checked only the hashes of `self.hashed`.
    fn check_hashes(&self, pins: &Pins) -> Result<()> {
        let sources = self.pip.sources();
        for requirement in self.named.wanted.iter().chain(&self.named.constraints) {
            if let Some(pin) = pins.get(&requirement.name).filter(|_| self.pip.applies(requirement))
                && !sources.has_hash(pin.blob(), &requirement.hashes)?
            {
                let message = format!("{} has {}, which is not listed here", pin.file_name(), pin.sha256);
                return Err(Error::mismatch(message).at(requirement.place.clone()));
            }
        }
        Ok(())
    }
}
