//! Wheels: fetched and installed by the toolchain's own pip.
//!
//! Only options that pip 8 (Ubuntu 16.04, Python 2.7) has are used; newer ones are set as variables,
//! which an old pip ignores.

use super::runner::{Command, Ran, Sandbox};
use super::{lay_out, rootfs};
use crate::base::{Error, Result};
use crate::formats::confined::Confined;
use crate::model::lock::{Pin, WheelPin};
use crate::net::fetch::not_cached;
use crate::sandbox::Mount;
use crate::store::Config;

/// The folder in `/src` into which wheels are downloaded.
pub const WHEELS: &str = "wheels";

/// Defines `pip` as that of the first Python on `PATH`, under either of its names.
const PRELUDE: &str = r#"
python=$(IFS=:; for dir in $PATH; do for name in python3 python; do
    if [ -x "$dir/$name" ]; then echo "$dir/$name"; exit; fi
done; done)
if [ -z "$python" ]; then echo 'No module named pip: there is no Python on PATH'; exit 1; fi
pip() { "$python" -m pip "$@"; }
"#;

/// A script that may call `pip`.
pub fn script<'a>(sandbox: &'a Sandbox<'_>, script: &str, args: &[&str]) -> Result<Command<'a>> {
    let mut command = sandbox.script(&format!("{PRELUDE}{script}"), args)?;
    command.env("PYTHONDONTWRITEBYTECODE", "1");
    command.env("PIP_DISABLE_PIP_VERSION_CHECK", "1");
    command.env("PIP_BREAK_SYSTEM_PACKAGES", "1");
    command.env("PIP_ROOT_USER_ACTION", "ignore");
    command.env("PIP_NO_INPUT", "1");
    command.env("PIP_PROGRESS_BAR", "off");
    Ok(command)
}

/// Gives pip the network, and the user's mirrors in the place of its own index. Returns their addresses as
/// pip sees them. pip merges what they offer, which is safe only for files that are held to a hash.
pub fn connect(config: &Config, command: &mut Command<'_>) -> Result<Vec<String>> {
    command.process.connect();
    let (mut indexes, mut plain_hosts) = (Vec::new(), Vec::new());
    for mirror in config.pypi_mirrors() {
        if let (Ok(host), "file") = (mirror.to_file_path(), mirror.scheme()) {
            let at = format!("/in/index-{}", indexes.len());
            indexes.push(format!("file://{at}/"));
            command.process.mounts.push(Mount { host, at });
            continue;
        }
        plain_hosts.extend(mirror.host_str().filter(|_| mirror.scheme() == "http").map(str::to_owned));
        indexes.push(mirror.into());
    }
    if let Some((first, others)) = indexes.split_first() {
        command.env("PIP_INDEX_URL", first);
        command.env("PIP_EXTRA_INDEX_URL", &others.join(" "));
        command.env("PIP_TRUSTED_HOST", &plain_hosts.join(" "));
    }
    Ok(indexes)
}

/// `error`, unless the log shows that there was no pip to fail.
pub fn blame(ran: &Ran, error: Error) -> Error {
    if !ran.log.contains("No module named pip") {
        return error;
    }
    Error::input("`pypi` needs a Python with pip in the toolchain")
        .hint("add `pip` beside `python` under [conda], or `python3-pip` to `apt`")
}

/// `sandbox` is a draft of `root`.
pub(super) fn install(sandbox: &Sandbox<'_>, root: &Confined, pins: &[WheelPin]) -> Result<()> {
    rootfs::change_in_place(
        root,
        |_| false,
        || {
            fetch(sandbox, pins)?;
            let _task = sandbox.cx.events.task(format!("installing {} wheels", pins.len()), None);
            // Bytecode would record the time of the installation.
            let text = r#"pip install --no-index --find-links /in/files --no-deps --no-compile --force-reinstall --upgrade "$@""#;
            let mut wanted: Vec<String> = pins.iter().map(requirement).collect();
            wanted.sort();
            let mut command = script(sandbox, text, &wanted.iter().map(String::as_str).collect::<Vec<_>>())?;
            lay_out(sandbox.cx, pins, &command.input()?)?;
            let failed =
                |ran: &Ran| blame(ran, Error::step("the toolchain's pip cannot install the pinned wheels"));
            command.run()?.or(failed).map(drop)
        },
    )
}

pub fn requirement(pin: &WheelPin) -> String {
    format!("{}=={}", pin.name, pin.version)
}

/// With the hash in hand, pip passes over a release's other wheels.
fn fetch(sandbox: &Sandbox<'_>, pins: &[WheelPin]) -> Result<()> {
    let cx = sandbox.cx;
    let missing: Vec<&WheelPin> = pins.iter().filter(|pin| !cx.store.has(pin.blob())).collect();
    let Some(first) = missing.first() else { return Ok(()) };
    if cx.offline {
        return Err(not_cached(first.file_name(), first.sha256));
    }
    let _task = cx.events.task(format!("fetching {} wheels", missing.len()), None);
    let text = format!("pip download --no-deps --only-binary :all: -d {WHEELS} -r /in/files/list");
    let mut command = script(sandbox, &text, &[])?;
    let line = |pin: &&WheelPin| format!("{} --hash=sha256:{}\n", requirement(pin), pin.sha256.hex());
    command.input()?.write("list", missing.iter().map(line).collect::<String>(), 0o644)?;
    connect(&sandbox.cx.config, &mut command)?;
    let ran = command.run()?.or(|ran| {
        if ran.log.contains("DO NOT MATCH THE HASHES") {
            return Error::mismatch("the index served a wheel that is not the pinned one");
        }
        let error = Error::machine("the toolchain's pip cannot fetch the pinned wheels")
            .hint("if one has left the index, add a copy of it to `pypi.mirrors` in the configuration file")
            .hint("or move to today's wheels with `hermetic lock --update LOCK`");
        blame(ran, error)
    })?;
    for name in rootfs::names(&ran.files, WHEELS)? {
        cx.store.put(ran.files.open_file(format!("{WHEELS}/{name}"))?)?;
    }
    match missing.iter().find(|pin| !cx.store.has(pin.blob())) {
        Some(pin) => Err(Error::mismatch(format!("pip did not fetch {} ({})", pin.file_name(), pin.sha256))),
        None => Ok(()),
    }
}
