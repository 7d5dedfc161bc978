//! Letting the image's own apt choose Debian packages. It checks the archives' signatures.

use std::collections::HashMap;

use super::Locker;
use crate::base::{Error, RelPath, Result};
use crate::formats::confined::Confined;
use crate::model::Definition;
use crate::model::definition::words;
use crate::model::lock::{AptPin, Content};
use crate::net::fetch::Fetcher;
use crate::sandbox::{CA_BUNDLE, Exit};
use crate::toolchain::assemble::apt::{self, Source};
use crate::toolchain::assemble::runner::Ran;
use crate::toolchain::assemble::{Draft, rootfs};

const SETTINGS: &str = "/etc/apt/apt.conf.d/zz-hermetic";
const PREFERENCES: &str = "/etc/apt/preferences.d/zz-hermetic";
/// An old apt only warns of these, and would then choose among the packages that it did get.
const UPDATE_FAILURES: [&str; 3] = ["Failed to fetch", "GPG error", "is not signed"];

pub fn resolve(locker: &Locker<'_>, content: &Content) -> Result<Vec<AptPin>> {
    let wanted = &content.definition.apt;
    let Some(first) = wanted.first() else { return Ok(Vec::new()) };
    let digest = |content: &Content| content.image.as_ref().map(|pin| pin.digest);
    if let Some(old) = locker.unchanged(|old| old.definition.apt == *wanted && digest(old) == digest(content))
    {
        return Ok(old.apt.clone());
    }
    locker.need_network("choose apt packages")?;
    let mut bare = Content::new(Definition::default());
    bare.image.clone_from(&content.image);
    let lock = locker.lock(bare)?;
    let draft = Draft::new(locker.cx, &lock, locker.runtime)?;
    let sources =
        apt::sources(&draft.sandbox).map_err(|error| error.at(locker.document.place(first.span())))?;
    update(locker, &draft, &sources)?;

    let _task = locker.cx.events.task("choosing apt packages", None);
    let old_pins = locker.previous.map_or(&[][..], |old| &old.apt);
    let mut chosen = choose(&draft, &words(wanted), old_pins)?;
    if chosen.exit != Exit::Code(0) && !old_pins.is_empty() {
        chosen = choose(&draft, &words(wanted), &[])?;
    }
    let chosen = chosen.or(|ran| {
        let unknown = wanted.iter().find(|name| ran.log.contains(&format!("locate package {name}\n")));
        let place = locker.document.place(unknown.unwrap_or(first).span());
        Error::input("the image's apt cannot install these packages").at(place)
    })?;
    let pins = describe(&draft, &chosen.text("plan")?)?;
    apt::fetch(&draft.sandbox, &sources, &pins)?;
    Ok(pins)
}

fn update(locker: &Locker<'_>, draft: &Draft<'_>, sources: &[Source]) -> Result<()> {
    use_mirrors(locker, &draft.root, sources)?;
    let _task = locker.cx.events.task("fetching apt's indexes", None);
    let mut command = draft.sandbox.script("apt-get update", &[])?;
    command.process.connect();
    let mut settings =
        "APT::Sandbox::User \"root\";\nAcquire::Languages \"none\";\nAcquire::Retries \"3\";\n".to_owned();
    if command.process.mounts.iter().any(|mount| mount.at == CA_BUNDLE) {
        settings += &format!("Acquire::https::CaInfo \"{CA_BUNDLE}\";\n");
    }
    rootfs::write(&draft.root, SETTINGS, &settings, 0o644)?;
    let error = Error::machine("the image's apt cannot update its indexes").hint(
        "if the release has moved to another archive, add that to `apt.mirrors` in the configuration file",
    );
    let ran = command.run()?.or(|_| error.clone())?;
    if UPDATE_FAILURES.iter().any(|failure| ran.log.contains(failure)) {
        Err(ran.explain(error))
    } else {
        Ok(())
    }
}

/// Points each source at the first of the user's mirrors that has its suite.
fn use_mirrors(locker: &Locker<'_>, root: &Confined, sources: &[Source]) -> Result<()> {
    let (mirrors, fetcher) = (locker.cx.config.apt_mirrors(), Fetcher::new(locker.cx));
    let mut moves = HashMap::new();
    for source in sources {
        let has_suite = |mirror: &&url::Url| {
            let names = [source.release.clone(), source.release.replace("InRelease", "Release")];
            let mut addresses = names.iter().filter_map(|name| mirror.join(name).ok());
            mirror.scheme() != "file"
                && addresses.any(|url| matches!(fetcher.try_download(&url), Ok(Some(_))))
        };
        let archive = source.archive.as_str().trim_end_matches('/');
        if !moves.contains_key(archive) {
            moves.extend(mirrors.iter().find(has_suite).map(|mirror| (archive, mirror.as_str())));
        }
    }
    let parts = rootfs::names(root, "/etc/apt/sources.list.d")?.into_iter().map(|name| format!(".d/{name}"));
    for file in [String::new()].into_iter().chain(parts).map(|rest| format!("/etc/apt/sources.list{rest}")) {
        let Some(text) = rootfs::read(root, &file)? else { continue };
        let moved = |word: &str| match moves.get(word.trim_end().trim_end_matches('/')) {
            Some(mirror) => format!("{mirror}{}", &word[word.trim_end().len()..]),
            None => word.to_owned(),
        };
        rootfs::write(
            root,
            &file,
            &text.split_inclusive(char::is_whitespace).map(moved).collect::<String>(),
            0o644,
        )?;
    }
    Ok(())
}

/// Leaves apt's plan in the file `plan`. It prefers the versions in `keep`, where it has them.
fn choose(draft: &Draft<'_>, wanted: &[&str], keep: &[AptPin]) -> Result<Ran> {
    let prefer =
        |pin: &AptPin| format!("Package: {}\nPin: version {}\nPin-Priority: 990\n\n", pin.name, pin.version);
    rootfs::write(&draft.root, PREFERENCES, &keep.iter().map(prefer).collect::<String>(), 0o644)?;
    let script =
        r#"apt-get install --simulate --no-install-recommends "$@" >plan || { cat plan; exit 100; }"#;
    draft.sandbox.script(script, wanted)?.run()
}

/// Pins each package that `plan` installs, from the index's own record of it.
fn describe(draft: &Draft<'_>, plan: &str) -> Result<Vec<AptPin>> {
    let planned: Vec<(&str, &str)> = plan.lines().filter_map(planned).collect();
    if planned.is_empty() {
        return Ok(Vec::new());
    }
    let exact: Vec<String> = planned.iter().map(|(name, version)| format!("{name}={version}")).collect();
    let script =
        r#"apt-cache show "$@" >records; . /etc/os-release; echo "$ID${VERSION_ID:+-$VERSION_ID}" >distro"#;
    let ran = draft.sandbox.script(script, &exact.iter().map(String::as_str).collect::<Vec<_>>())?.run()?;
    let ran = ran.or(|_| Error::machine("the image's apt cannot describe the packages that it chose"))?;
    let distro = ran.text("distro")?;
    let offered: Vec<AptPin> =
        ran.text("records")?.split("\n\n").filter_map(|text| pin(text, distro.trim())).collect();
    let find = |&(name, version): &(&str, &str)| {
        let named = |pin: &AptPin| name == pin.name || name == format!("{}:{}", pin.name, pin.architecture);
        let found = offered.iter().find(|pin| named(pin) && pin.version == version).cloned();
        found.ok_or_else(|| Error::input(format!("apt's index gives no SHA-256 for {name} {version}")))
    };
    let mut pins: Vec<AptPin> = planned.iter().map(find).collect::<Result<_>>()?;
    pins.sort_by(|a, b| (&a.name, &a.architecture).cmp(&(&b.name, &b.architecture)));
    pins.dedup();
    Ok(pins)
}

/// The name and new version in `Inst NAME [OLD] (NEW ORIGIN [ARCHITECTURE])`.
fn planned(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.strip_prefix("Inst ")?.split_once(' ')?;
    Some((name, rest.split_once('(')?.1.split(' ').next()?))
}

fn pin(record: &str, distro: &str) -> Option<AptPin> {
    let field = |name: &str| record.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    Some(AptPin {
        name: field("Package")?.to_owned(),
        version: field("Version")?.to_owned(),
        architecture: field("Architecture")?.to_owned(),
        distro: distro.to_owned(),
        file: RelPath::new(field("Filename")?).ok()?,
        size: field("Size")?.parse().ok()?,
        sha256: field("SHA256")?.parse().ok()?,
    })
}
