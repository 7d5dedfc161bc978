//! A toolchain's own pip, set up to choose files from the indexes that the user and the project name.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;
use url::Url;

use crate::base::{Error, Place, Result};
use crate::formats::confined::Confined;
use crate::model::Lock;
use crate::model::definition::pypi_name;
use crate::sandbox::RuntimeChoice;
use crate::source::requirements::{Address, Graph, Package, Requirement, Requirements, Scope, Sources};
use crate::store::Context;
use crate::toolchain::assemble::runner::{Command, Output, Runner};
use crate::toolchain::assemble::{self, pypi};

/// A Python that was installed without pip still has a copy of it, for its virtual environments.
const FIND_PIP: &str = r#"
if ! "$python" -c 'import pip' 2>/dev/null; then
    PYTHONPATH=$("$python" -c "
import ensurepip, glob
print(glob.glob(ensurepip.__path__[0] + '/_bundled/pip-*.whl')[0])" 2>/dev/null) || :
    export PYTHONPATH
fi
"#;
const FIRST_INDEX: &str = r#"
if [ -n "$HERMETIC_INDEXES" ]; then
    pip() { "$python" /in/files/first_index.py "$python" -m pip "$@"; }
fi
"#;

pub struct Pip<'a> {
    runner: &'a Runner<'a>,
    named: &'a Requirements,
    version: [u32; 2],
    /// Those of the wheels that fit, the best first. None before pip 20.
    pub tags: Vec<String>,
    /// The markers that are true.
    holding: HashSet<String>,
    default_index: Option<Url>,
}

/// What `interpreter.py` writes.
#[derive(Deserialize)]
struct Facts {
    pip: [u32; 2],
    index: String,
    tags: Vec<String>,
    /// `None` for one that is not valid.
    markers: Vec<Option<bool>>,
}

impl<'a> Pip<'a> {
    pub fn new(runner: &'a Runner<'a>, named: &'a Requirements) -> Result<Self> {
        Self::find(runner, named)?.ok_or_else(pypi::no_pip)
    }

    /// `None` if the toolchain has no Python with pip.
    pub fn find(runner: &'a Runner<'a>, named: &'a Requirements) -> Result<Option<Self>> {
        let own = named.wanted.iter().chain(&named.constraints);
        let own = own.filter_map(|requirement| Some((requirement.marker.clone()?, &requirement.place)));
        let markers: BTreeMap<String, &Place> =
            own.chain(named.graphs.iter().flat_map(Graph::markers)).collect();
        let mut command = pypi::script(runner, &format!("{FIND_PIP}\"$python\" /in/files/interpreter.py"))?;
        let files = command.input_dir()?;
        files.write("interpreter.py", include_str!("interpreter.py"), 0o644)?;
        files.write("markers.json", serde_json::json!(Vec::from_iter(markers.keys())).to_string(), 0o644)?;
        let unclear = || Error::step("the toolchain's Python cannot tell which wheels fit it");
        let output = command.run()?;
        if pypi::missing_pip(&output).is_some() {
            return Ok(None);
        }
        let output = output.success_or(|_| unclear())?;
        let facts: Facts = serde_json::from_str(&output.read("interpreter.json")?).map_err(|_| unclear())?;
        let mut holding = HashSet::new();
        for ((marker, place), holds) in markers.into_iter().zip(facts.markers) {
            let invalid =
                || Error::input(format!("`{marker}` is not a marker that the toolchain's pip knows"));
            if holds.ok_or_else(|| invalid().at(place.clone()))? {
                holding.insert(marker);
            }
        }
        let default_index = Url::parse(&format!("{}/", facts.index.trim_end_matches('/'))).ok();
        Ok(Some(Self { runner, named, version: facts.pip, tags: facts.tags, holding, default_index }))
    }

    pub fn sources(&self) -> Sources<'a> {
        Sources::new(self.runner.cx, self.named, self.default_index.clone())
    }

    /// Whether a requirement or constraint of the project's files is meant for this Python.
    pub fn applies(&self, requirement: &Requirement) -> bool {
        requirement.marker.as_ref().is_none_or(|marker| self.holding.contains(marker))
    }

    /// The packages of the project's locks that this Python needs.
    pub fn locked(&self, scope: Scope) -> Result<Vec<&'a Package>> {
        if self.tags.is_empty() && !self.named.graphs.is_empty() {
            return Err(Error::input("uv.lock and pylock.toml need pip 20 or later in the toolchain"));
        }
        Ok(self.named.graphs.iter().flat_map(|graph| graph.select(scope, &self.holding)).collect())
    }

    /// Whether it can say what it would install, and be led to a file by a constraint.
    pub fn is_modern(&self) -> bool {
        self.version >= [22, 2]
    }

    /// The line of a constraints file that keeps a pin. If its `file` is in `/in/files`, no index is asked for it.
    pub fn keep(&self, name: &str, version: &str, file: Option<&str>) -> String {
        match file.filter(|_| self.is_modern()) {
            Some(file) => format!("{name} @ file:///in/files/{file}\n"),
            None => format!("{name}=={version}\n"),
        }
    }

    /// A script with the network, whose `$@` is the options of the project's files; and its `/in/files`.
    ///
    /// The user's mirrors stand in for pip's own index. pip merges that with the extra ones of the project.
    pub fn script(&self, script: &str) -> Result<(Command<'a>, Confined)> {
        let Requirements { index, extra_indexes, find_links, no_index, options, own_indexes, .. } =
            self.named;
        let mut command =
            pypi::script(self.runner, &format!("{FIND_PIP}{FIRST_INDEX}{script}"))?.args(options);
        let files = command.input_dir()?;
        files.write("first_index.py", include_str!("first_index.py"), 0o644)?;
        let mirrors = pypi::connect(&self.runner.cx.config, &mut command)?;
        let mut reach = |address: &Address, url: Url| {
            if url.to_file_path().is_ok_and(|path| url.scheme() == "file" && !path.exists()) {
                return Err(
                    Error::input(format!("there is nothing at {}", address.text)).at(address.place.clone())
                );
            }
            let is_mirrored = !mirrors.is_empty() && Some(&url) == self.default_index.as_ref();
            Ok(if is_mirrored { mirrors.clone() } else { vec![pypi::make_reachable(&mut command, url)] })
        };
        let first = index.as_ref().map_or(Ok(mirrors.clone()), |index| reach(index, index.folder_url()?))?;
        let extra = extra_indexes.iter().map(|index| reach(index, index.folder_url()?));
        let extra = extra.collect::<Result<Vec<_>>>()?.concat();
        let links =
            find_links.iter().map(|page| reach(page, page.url()?)).collect::<Result<Vec<_>>>()?.concat();
        let own = own_indexes
            .iter()
            .map(|(project, index)| Ok(format!("{project}={}", reach(index, index.folder_url()?)?[0])));
        let own = own.collect::<Result<Vec<_>>>()?;
        first.iter().take(1).for_each(|index| command.env("PIP_INDEX_URL", index));
        let usual = match &self.default_index {
            Some(default) if first.is_empty() => default.to_string(),
            _ => first.join(" "),
        };
        command.env("HERMETIC_INDEXES", if first.len() > 1 || !own.is_empty() { &usual } else { "" });
        command.env("HERMETIC_OWN_INDEXES", &own.join(" "));
        if !first.is_empty() || !extra.is_empty() {
            command.env("PIP_EXTRA_INDEX_URL", &extra.join(" "));
        }
        if !links.is_empty() {
            command.env("PIP_FIND_LINKS", &links.join(" "));
        }
        if *no_index {
            command.env("PIP_NO_INDEX", "1");
        }
        Ok((command, files))
    }
}

/// The names of the files of `project` in `index`, or else in the index that the pip of `lock` would ask.
pub fn offered(
    cx: &Context,
    runtime: &RuntimeChoice,
    lock: &Lock,
    project: &str,
    index: Option<(&str, Place)>,
) -> Result<Vec<String>> {
    let (project, mut named) = (pypi_name(project), Requirements::default());
    if let Some((address, place)) = index {
        named.own_indexes.insert(project.clone(), Address::new(address, lock.dir(), place));
        return Sources::new(cx, &named, None).files_of(&project);
    }
    let toolchain = assemble::prepare(cx, lock, runtime)?;
    let runner = Runner::read_only(cx, runtime, toolchain.id, toolchain.dir, toolchain.env);
    Pip::new(&runner, &named)?.sources().files_of(&project)
}

/// Why pip chose nothing. `lines` has each project that was asked for, and where.
pub fn failure(output: &Output, unmet: Error, lines: &[(String, Place)]) -> Error {
    if output.log.contains("cannot read the index ") {
        return Error::machine(
            "one of `pypi.mirrors`, or a package's own index, cannot be read, and no other may stand in for it",
        );
    }
    let (error, subject) = match output.log.split_once("DO NOT MATCH THE HASHES") {
        Some((_, rest)) => (
            Error::mismatch("the index served a file whose hash the requirement does not list"),
            rest.lines().nth(1),
        ),
        None if output.log.contains("Retrying (Retry(") => {
            return Error::machine("the toolchain's pip cannot reach its index");
        }
        None => {
            let signs = ["No matching distribution found for ", "The user requested "];
            (unmet, signs.iter().find_map(|sign| Some(output.log.split_once(sign)?.1)))
        }
    };
    let last = output.log.rsplit_once("Collecting ").map(|(_, rest)| rest);
    let subject = subject.or(last).map(|text| pypi_name(text.trim_start()));
    match lines.iter().find(|(name, _)| Some(name) == subject.as_ref()).or(lines.first()) {
        Some((_, place)) => error.at(place.clone()),
        None => error,
    }
}

/// For `failure`.
pub fn lines(requirements: &[Requirement]) -> impl Iterator<Item = (String, Place)> {
    requirements.iter().map(|requirement| (requirement.name.clone(), requirement.place.clone()))
}
