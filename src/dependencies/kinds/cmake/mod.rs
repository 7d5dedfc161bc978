//! What CMake downloads while it configures: FetchContent, and so CPM, and `file(DOWNLOAD)`.
//!
//! Only running a project's CMake code shows what it asks for. So a step's `cmake` is a script that adds
//! `hook.cmake`, which gives each request its pinned package and stops at one that has none. `hermetic lock` runs the
//! step, pins the request that stopped it, and runs it again.
//!
//! ```text
//! packages/HASH    a file, or a commit's files. With other content the path differs, and CMake populates again
//! requests/KEY     a link to its package
//! left-out/KEY
//! ```

mod calls;
mod host_path;
mod request;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::{Cause, Error, Result, printable};
use crate::dependencies::files::parent;
use crate::dependencies::kind::{Kind, Locking, Request, Setup, Trial, TrialResult, bin_folder, stand_in};
use crate::dependencies::packages::{addresses_of, stored_tree, wrong_pin};
use crate::dependencies::scope::Scope;
use crate::model::dependencies::{DependencyPins, Package};
use crate::model::{Env, JobId, Leaf, Node, Tree, contract};
use crate::source::pinned::is_local;
use crate::store::Context;

/// A project that makes up a new address each time would never end.
const MAX_PACKAGES: usize = 500;

/// Comes before the real `cmake`. `hermetic lock` sets the two variables.
const BEFORE_CMAKE: &str = r#"case ${1-} in
    --build | --install)
        if [ -n "${HERMETIC_CONFIGURE_ONLY-}" ]; then
            echo skipped >>"$HERMETIC_REPORT"
            exit
        fi
        exec "$real" "$@"
        ;;
    '' | -E | --version | -version | --help* | --workflow | --open | --find-package | --system-information)
        exec "$real" "$@"
        ;;
esac
for word; do
    case $word in -P*) exec "$real" "$@" ;; esac
done
set -- -DCMAKE_PROJECT_INCLUDE_BEFORE:FILEPATH=@HOOK@ "$@"
if [ -n "${HERMETIC_REPORT-}" ]; then
    "$real" "$@" && exit
    echo failed >>"$HERMETIC_REPORT"
    exit 1
fi
"#;

pub struct CMake;

impl Kind for CMake {
    fn name(&self) -> &'static str {
        "cmake"
    }

    fn examples(&self) -> &'static str {
        calls::FILE
    }

    fn takes(&self, file_name: &str) -> bool {
        file_name == calls::FILE
    }

    fn request(&self, scope: &Scope<'_>) -> Result<Request> {
        let mut request = Request::default();
        for (path, _) in scope.documents()? {
            request.other.extend(calls::of_project(scope.files, path.as_str())?);
        }
        Ok(request)
    }

    fn resolve(&self, scope: &Scope<'_>, locking: &Locking<'_>) -> Result<Vec<Package>> {
        // An old pin that the cache lacks is fetched only on request, since its address may be dead.
        let is_stored = |pin: &&Package| {
            scope.stored_file(pin).is_some()
                || pin.tree.and_then(|tree| stored_tree(&scope.cx.store, tree)).is_some()
        };
        let kept = locking.previous.iter().filter(is_stored);
        let pins = BTreeMap::from_iter(kept.map(|pin| (request::key(pin), pin.clone())));
        let mut search = Search { scope, locking, pins, used: BTreeSet::new(), left_out: None };
        let (plan, mut is_whole) = (&scope.project.plan, true);
        let tops = Vec::from_iter(scope.documents()?.into_iter().map(|(path, _)| path.to_string()));
        let mut first_step = BTreeMap::new();
        for id in plan.with_needs(scope.jobs()) {
            let job = &plan.jobs[id];
            let mut seen = Vec::from_iter(tops.iter().filter(|top| scope.sees(id, top).unwrap_or(false)));
            // Trying a step builds those that it needs, which is too much for one that only tests or packs.
            if !job.needs.is_empty() && !job.run.contains("cmake") {
                seen.retain(|top| first_step.get(top).is_none_or(|step| *step == &job.step));
            }
            if job.network || seen.is_empty() || !scope.has_program(id, "cmake")? {
                continue;
            }
            let result = search.try_job(id, &seen)?;
            is_whole &= !has_failed(&result);
            for top in seen.into_iter().filter(|top| has_begun(&result, top)) {
                first_step.entry(top).or_insert(&job.step);
            }
        }
        if first_step.is_empty() {
            scope.job_with(scope.jobs(), "cmake", "learn what the project downloads")?;
        }
        let Search { mut pins, used, .. } = search;
        pins.retain(|key, _| used.contains(key) || !is_whole);
        // Other values of the manifest's options may ask for the rest.
        for pin in locking.previous.iter().filter(|_| locking.is_unchanged) {
            pins.entry(request::key(pin)).or_insert_with(|| pin.clone());
        }
        Ok(pins.into_values().collect())
    }

    fn lay_out(&self, cx: &Context, pins: &DependencyPins) -> Result<Arc<Tree>> {
        let mut all = Tree::empty();
        for pin in &pins.packages {
            let key = request::key(pin);
            let (hash, node) = match (pin.file(), pin.tree) {
                _ if pin.left_out => {
                    let mark = Node::Leaf(Leaf::file(cx.store.put_bytes(b"")?, false));
                    all = all.graft(&format!("left-out/{key}"), mark);
                    continue;
                }
                (Some(file), _) => (file.digest, Node::Leaf(Leaf::file(file, false))),
                (_, Some(tree)) => (tree.0, Node::Folder(cx.store.read_tree(tree, None)?)),
                _ => return Err(wrong_pin(pin, "it lacks a hash")),
            };
            let place = format!("packages/{}", hash.hex());
            let link = Node::Leaf(Leaf::Link { link: format!("../{place}") });
            all = all.graft(&place, node).graft(&format!("requests/{key}"), link);
        }
        Ok(all)
    }

    fn set_up(&self, pins: &DependencyPins) -> Setup {
        let hook = format!("{}/cmake-hook/hook.cmake", contract::DEPENDENCIES_DIR);
        let has_downloads = pins.packages.iter().any(request::is_download).to_string();
        let fill = |text: &str| {
            text.replace("@HOOK@", &hook)
                .replace("@PINS@", &self.folder())
                .replace("@HAS_DOWNLOADS@", &has_downloads)
        };
        let program = format!("{}/cmake", bin_folder());
        Setup {
            // scikit-build-core would otherwise prefer the one in Python's `cmake` package.
            env: Env::from([("CMAKE_EXECUTABLE".to_owned(), program.clone())]),
            files: BTreeMap::from([
                (program, stand_in("cmake", &fill(BEFORE_CMAKE))),
                (hook.clone(), fill(include_str!("hook.cmake"))),
            ]),
        }
    }

    fn hints(&self) -> &'static [(&'static str, &'static str)] {
        &[
            (
                "hermetic.lock is stale: it does not pin",
                "run `hermetic lock`, with the same --set as this build",
            ),
            ("`hermetic lock` could not fetch", "run `hermetic lock` where that address can be reached"),
        ]
    }
}

/// The rest of each line of the report that starts with `what`.
fn reported<'a>(result: &'a TrialResult, what: &'a str) -> impl Iterator<Item = &'a str> {
    result.report.lines().filter_map(move |line| Some(line.strip_prefix(what)?.trim_start_matches('\t')))
}

fn has_failed(result: &TrialResult) -> bool {
    reported(result, "failed").next().is_some()
}

/// Whether CMake reached the `project()` of the file at `top`.
fn has_begun(result: &TrialResult, top: &str) -> bool {
    let folder = format!("{}/{}", contract::SOURCE_DIR, parent(top));
    reported(result, "project").any(|found| found == folder.trim_end_matches('/'))
}

struct Search<'a> {
    scope: &'a Scope<'a>,
    locking: &'a Locking<'a>,
    /// By `request::key`.
    pins: BTreeMap<String, Package>,
    /// The keys that a step has asked for.
    used: BTreeSet<String>,
    /// Why the last `file(DOWNLOAD)` was left out.
    left_out: Option<Error>,
}

impl Search<'_> {
    /// Runs the job until it asks for nothing new. `tops` are the files that it may configure.
    fn try_job(&mut self, id: JobId, tops: &[&String]) -> Result<TrialResult> {
        let (events, name) = (&self.scope.cx.events, &self.scope.project.plan.jobs[id].name);
        let _task = events.task(format!("configuring `{name}`, to learn what CMake downloads"), None);
        let mut configure_only = true;
        loop {
            let result = self.run(id, configure_only)?;
            if let Some(text) = reported(&result, "mismatch").next() {
                return Err(Error::mismatch(printable(text)).because(Cause::WrongHash));
            }
            if self.pin_requests(id, &result)? {
                continue;
            }
            let is_done = !has_failed(&result) && tops.iter().all(|top| has_begun(&result, top));
            // What was not built may be what a later part of the step needs.
            if !is_done && configure_only && reported(&result, "skipped").next().is_some() {
                configure_only = false;
                continue;
            }
            let left_out = self.left_out.take();
            if has_failed(&result) || !is_done && !result.succeeded {
                left_out.map_or(Ok(()), Err)?;
                events.warning(format!(
                    "`{name}` fails before CMake has configured it, so what it asks for after that is not pinned; \
                     `hermetic build` says more, and `hermetic lock` goes on once that is mended{}",
                    result.log
                ));
            }
            return Ok(result);
        }
    }

    fn run(&self, job: JobId, configure_only: bool) -> Result<TrialResult> {
        let (request, packages) = (self.locking.request.id(), self.pins.values().cloned().collect());
        let pins = DependencyPins { request, settings: BTreeMap::new(), packages };
        let report = format!("{}/{}", contract::SOURCE_DIR, Trial::REPORT);
        let mut env = Env::from([("HERMETIC_REPORT".to_owned(), report)]);
        env.extend(configure_only.then(|| ("HERMETIC_CONFIGURE_ONLY".to_owned(), "1".to_owned())));
        let pins = BTreeMap::from([(CMake.name().to_owned(), pins)]);
        self.locking.steps.try_out(&Trial { job, pins, script: None, env, network: false })
    }

    /// Whether any request was new.
    fn pin_requests(&mut self, job: JobId, result: &TrialResult) -> Result<bool> {
        let count = self.pins.len();
        for line in reported(result, "request") {
            let asked = request::parse(line).ok_or_else(|| {
                Error::input(format!("hermetic cannot pin this request of CMake's: {line:?}"))
            })?;
            let key = request::key(&asked);
            self.used.insert(key.clone());
            if !self.pins.contains_key(&key) {
                let pin = self.pin(job, asked)?;
                self.pins.insert(key, pin);
            }
        }
        Ok(self.pins.len() > count)
    }

    fn pin(&mut self, job: JobId, asked: Package) -> Result<Package> {
        let scope = self.scope;
        if self.pins.len() >= MAX_PACKAGES {
            return Err(Error::input(format!(
                "CMake asks for more than the limit of {MAX_PACKAGES} downloads"
            )));
        }
        // A dependency's code must not be able to read this machine's files.
        let job = &scope.project.plan.jobs[job];
        let step = Vec::from_iter(job.env.values().chain([&job.run]).cloned());
        let is_allowed = |path: &str| host_path::is_named(path, &self.locking.request.other, &step);
        let is_refused =
            |address: &&str| is_local(address) && !is_allowed(address.trim_start_matches("file://"));
        if let Some(address) = addresses_of(&asked).find(is_refused) {
            return Err(Error::input(format!(
                "CMake asks for {address:?}, which the step lacks, and the project's own files do not name its folder"
            )));
        }
        let previous = self.locking.previous.iter().filter(|pin| request::key(pin) == request::key(&asked));
        let previous = Vec::from_iter(previous.cloned());
        match scope.pin(&asked, &previous) {
            // It may look at the status, and do without.
            Err(error) if error.cause == Cause::Unavailable && request::is_download(&asked) => {
                self.left_out = Some(error.clone());
                scope.leave_out(&asked, &previous, error)
            }
            pin => pin.map_err(|error| {
                error.within(format_args!("step `{}` makes CMake ask for `{}`", job.name, asked.label()))
            }),
        }
    }
}
