//! Running the toolchain's own pip, and fetching pinned wheels with it.
//!
//! Only options that pip 8 (Ubuntu 16.04, Python 2.7) has are used; newer ones are set as variables,
//! which an old pip ignores.

use url::Url;

use super::rootfs;
use super::runner::{Command, Output, Runner};
use crate::base::{Cause, Document, Error, Result, parallel};
use crate::formats::confined::Confined;
use crate::model::definition::Text;
use crate::model::{Lock, Pin, WheelPin};
use crate::net::fetch::not_cached;
use crate::sandbox::Mount;
use crate::source::requirements::{self, Sources};
use crate::store::{Config, Context};

/// The folder in `/src` into which wheels are downloaded.
pub const WHEELS: &str = "wheels";

/// Defines `pip` to run with the first `python3` or `python` on `PATH`.
const PRELUDE: &str = r#"
python=$(IFS=:; for dir in $PATH; do for name in python3 python; do
    if [ -x "$dir/$name" ]; then echo "$dir/$name"; exit; fi
done; done)
if [ -z "$python" ]; then echo 'No module named pip: there is no Python on PATH'; exit 1; fi
pip() { "$python" -m pip "$@"; }
"#;

/// A script that may call `pip`.
pub fn script<'a>(runner: &'a Runner<'_>, script: &str) -> Result<Command<'a>> {
    let mut command = runner.script(&format!("{PRELUDE}{script}"))?;
    command.env("PYTHONDONTWRITEBYTECODE", "1");
    command.env("PIP_DISABLE_PIP_VERSION_CHECK", "1");
    command.env("PIP_BREAK_SYSTEM_PACKAGES", "1");
    command.env("PIP_ROOT_USER_ACTION", "ignore");
    command.env("PIP_NO_INPUT", "1");
    command.env("PIP_PROGRESS_BAR", "off");
    Ok(command)
}

/// Gives pip the network, and the user's mirrors in the place of its own index. Returns their addresses as
/// pip sees them. pip merges what they offer, which is safe only for files whose hash is pinned.
pub fn connect(config: &Config, command: &mut Command<'_>) -> Result<Vec<String>> {
    command.process.connect();
    let (mut indexes, mut plain_hosts) = (Vec::new(), Vec::new());
    for mirror in config.pypi_mirrors() {
        plain_hosts.extend(mirror.host_str().filter(|_| mirror.scheme() == "http").map(str::to_owned));
        indexes.push(make_reachable(command, mirror));
    }
    if let Some((first, others)) = indexes.split_first() {
        command.env("PIP_INDEX_URL", first);
        command.env("PIP_EXTRA_INDEX_URL", &others.join(" "));
        command.env("PIP_TRUSTED_HOST", &plain_hosts.join(" "));
    }
    Ok(indexes)
}

/// `url` as the command sees it. A file or folder of this machine is mounted.
pub fn make_reachable(command: &mut Command<'_>, url: Url) -> String {
    let (Ok(host), "file") = (url.to_file_path(), url.scheme()) else { return url.into() };
    let mounts = &mut command.process.mounts;
    let (ending, slash) = if host.is_file() { (".html", "") } else { ("", "/") };
    let at = format!("/in/index-{}{ending}", mounts.len());
    let address = format!("file://{at}{slash}");
    mounts.push(Mount { host, at });
    address
}

/// The error to report if the log shows that the toolchain has no pip.
pub fn missing_pip(output: &Output) -> Option<Error> {
    output.log.replace('\'', "").contains("No module named pip").then(no_pip)
}

pub fn no_pip() -> Error {
    Error::input("Python packages need a Python with pip in the toolchain")
        .hint("add `pip` beside `python` under [conda], or `python3-pip` to `apt`")
}

/// Copies wheels from the store, hashing each.
pub fn copy_wheels(cx: &Context, pins: &[&WheelPin], to: &Confined) -> Result<()> {
    pins.iter().try_for_each(|pin| cx.store.copy_blob(pin.sha256, to.create_file(pin.file_name(), 0o644)?))
}

pub fn requirement(pin: &WheelPin) -> String {
    format!("{}=={}", pin.name, pin.version)
}

/// Stores the wheels that the store lacks. pip is given their hashes, so it skips a release's other wheels.
pub(super) fn fetch(runner: &Runner<'_>, lock: &Lock, pins: &[&WheelPin]) -> Result<()> {
    let cx = runner.cx;
    fetch_as_named(cx, lock, pins)?;
    let missing: Vec<&WheelPin> = pins.iter().copied().filter(|pin| !cx.store.has(pin.blob())).collect();
    let Some(first) = missing.first() else { return Ok(()) };
    if cx.offline {
        return Err(not_cached(first.file_name(), first.sha256));
    }
    let _task = cx.events.task(format!("fetching {} wheels", missing.len()), None);
    let text = format!("pip download --no-deps --only-binary :all: -d {WHEELS} -r /in/files/list");
    let mut command = script(runner, &text)?;
    let line = |pin: &&WheelPin| format!("{} --hash=sha256:{}\n", requirement(pin), pin.sha256.hex());
    command.input_dir()?.write("list", missing.iter().map(line).collect::<String>(), 0o644)?;
    connect(&runner.cx.config, &mut command)?;
    let output = command.run()?.success_or(|output| {
        if output.log.contains("DO NOT MATCH THE HASHES") {
            return Error::mismatch("the index served a wheel that is not the pinned one");
        }
        let error = Error::machine("the toolchain's pip cannot fetch the pinned wheels")
            .hint("if one has left the index, add a copy of it to `pypi.mirrors` in the configuration file")
            .hint("or move to today's wheels with `hermetic lock --update LOCK`");
        missing_pip(output).unwrap_or(error)
    })?;
    for name in rootfs::list(&output.files, WHEELS)? {
        cx.store.put(output.files.open_file(format!("{WHEELS}/{name}"))?)?;
    }
    match missing.iter().find(|pin| !cx.store.has(pin.blob())) {
        Some(pin) => Err(Error::mismatch(format!("pip did not fetch {} ({})", pin.file_name(), pin.sha256))),
        None => Ok(()),
    }
}

/// A lock holds no address but those of `index`. The files of its `requirements` may, where the project has them.
/// What they do not lead to is left for pip.
fn fetch_as_named(cx: &Context, lock: &Lock, pins: &[&WheelPin]) -> Result<()> {
    let named = requirements::read_all(&requirements::paths(&lock.content().definition, lock.dir()));
    let (mut named, definition) = (named.unwrap_or_default(), &lock.content().definition);
    let place = |address: &Text| {
        Document::new(&lock.name().to_string(), address.get_ref()).place(0..address.get_ref().len())
    };
    named.add_own_indexes(definition, place);
    let is_named = |pin: &&WheelPin| {
        named.names_indexes() || !named.graphs.is_empty() || named.own_indexes.contains_key(&pin.name)
    };
    let pins = &Vec::from_iter(pins.iter().copied().filter(is_named));
    if pins.is_empty() {
        return Ok(());
    }
    let sources = Sources::new(cx, &named, None);
    let get = |pin: &&WheelPin| match sources.get(&pin.name, pin.file_name(), pin.blob()) {
        Err(error) if error.cause == Cause::WrongHash => Err(error),
        _ => cx.cancel.check(),
    };
    parallel::map(pins, Sources::CONNECTIONS, get).map(drop)
}
