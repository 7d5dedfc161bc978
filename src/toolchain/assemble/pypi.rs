//! Wheels: fetched and installed by the toolchain's own pip.
//!
//! Only options that pip 8 (Ubuntu 16.04, Python 2.7) has are used; newer ones are set as variables,
//! which an old pip ignores.

use super::rootfs;
use super::runner::{Command, Output, Runner};
use crate::base::{Error, Result};
use crate::formats::confined::Confined;
use crate::model::{Pin, WheelPin};
use crate::net::fetch::not_cached;
use crate::sandbox::Mount;
use crate::store::Config;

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

/// Nothing is compiled, since bytecode would record the time of the installation.
const INSTALL: &str = r#"pip install --no-index --find-links /in/files --no-deps --no-compile --force-reinstall --upgrade "$@""#;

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

/// The error to report if the log shows that the toolchain has no pip.
pub fn missing_pip(output: &Output) -> Option<Error> {
    output.log.contains("No module named pip").then(|| {
        Error::input("`pypi` needs a Python with pip in the toolchain")
            .hint("add `pip` beside `python` under [conda], or `python3-pip` to `apt`")
    })
}

/// `runner` must run in `root`, with write access.
pub(super) fn install(runner: &Runner<'_>, root: &Confined, pins: &[WheelPin]) -> Result<()> {
    let install = || {
        fetch(runner, pins)?;
        let _task = runner.cx.events.task(format!("installing {} wheels", pins.len()), None);
        let mut wanted: Vec<String> = pins.iter().map(requirement).collect();
        wanted.sort();
        let error = Error::step("the toolchain's pip cannot install the pinned wheels");
        let output = script(runner, INSTALL)?.args(wanted).with_files(pins)?.run()?;
        output.success_or(|output| missing_pip(output).unwrap_or(error)).map(drop)
    };
    rootfs::change_in_place(root, |_| false, install)
}

pub fn requirement(pin: &WheelPin) -> String {
    format!("{}=={}", pin.name, pin.version)
}

/// Stores the wheels that the store lacks. pip is given their hashes, so it skips a release's other wheels.
fn fetch(runner: &Runner<'_>, pins: &[WheelPin]) -> Result<()> {
    let cx = runner.cx;
    let missing: Vec<&WheelPin> = pins.iter().filter(|pin| !cx.store.has(pin.blob())).collect();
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
