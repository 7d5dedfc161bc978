//! Letting the image's own apt choose Debian packages. It checks the archives' signatures.

use std::collections::HashMap;

use super::resolver::Resolver;
use crate::base::{Error, RelPath, Result};
use crate::formats::confined::Confined;
use crate::model::definition::words;
use crate::model::lock::Content;
use crate::model::{AptPin, Definition};
use crate::net::fetch::Fetcher;
use crate::sandbox::{CA_BUNDLE, Exit};
use crate::toolchain::assemble::apt::{self, Source};
use crate::toolchain::assemble::runner::Output;
use crate::toolchain::assemble::{self, ScratchToolchain, rootfs};

const SETTINGS: &str = "/etc/apt/apt.conf.d/zz-hermetic";
const PREFERENCES: &str = "/etc/apt/preferences.d/zz-hermetic";
/// An old apt only warns of these, and would then choose among the packages that it did get.
const UPDATE_FAILURES: [&str; 3] = ["Failed to fetch", "GPG error", "is not signed"];

pub fn resolve(resolver: &Resolver<'_>, content: &Content) -> Result<Vec<AptPin>> {
    let wanted = &content.definition.apt;
    let Some(first) = wanted.first() else { return Ok(Vec::new()) };
    let digest = |content: &Content| content.image.as_ref().map(|pin| pin.digest);
    if let Some(old) =
        resolver.unchanged(|old| old.definition.apt == *wanted && digest(old) == digest(content))
    {
        return Ok(old.apt.clone());
    }
    resolver.need_network("choose apt packages")?;
    let mut bare = Content::new(Definition::default());
    bare.image.clone_from(&content.image);
    let lock = resolver.lock(bare)?;
    let toolchain = assemble::prepare_scratch(resolver.cx, &lock, resolver.runtime)?;
    let sources = apt::sources(&toolchain.runner).map_err(|error| error.at(resolver.place(first)))?;
    update(resolver, &toolchain, &sources)?;

    let _task = resolver.cx.events.task("choosing apt packages", None);
    let old_pins = resolver.previous.map_or(&[][..], |old| &old.apt);
    let mut chosen = choose(&toolchain, &words(wanted), old_pins)?;
    if chosen.exit != Exit::Code(0) && !old_pins.is_empty() {
        chosen = choose(&toolchain, &words(wanted), &[])?;
    }
    let chosen = chosen.success_or(|output| {
        let unknown = wanted.iter().find(|name| output.log.contains(&format!("locate package {name}\n")));
        let place = resolver.place(unknown.unwrap_or(first));
        Error::input("the image's apt cannot install these packages").at(place)
    })?;
    let mut pins = describe(&toolchain, &chosen.read("plan")?)?;
    if let Some(old) = resolver.previous.filter(|old| digest(old) == digest(content)) {
        keep_layers(&mut pins, &old.apt_layers());
    }
    apt::fetch(&toolchain.runner, &sources, &pins)?;
    Ok(pins)
}

/// The old layers stay, up to the first that has lost a package. All other packages form one more.
fn keep_layers(pins: &mut [AptPin], old: &[Vec<AptPin>]) {
    let has = |list: &[AptPin], pin: &AptPin| list.iter().any(|other| other.sha256 == pin.sha256);
    let kept = old.iter().take_while(|layer| layer.iter().all(|pin| has(pins, pin))).count();
    for pin in pins {
        pin.layer = old[..kept].iter().position(|layer| has(layer, pin)).unwrap_or(kept);
    }
}

fn update(resolver: &Resolver<'_>, toolchain: &ScratchToolchain<'_>, sources: &[Source]) -> Result<()> {
    use_mirrors(resolver, &toolchain.root, sources)?;
    let _task = resolver.cx.events.task("fetching apt's indexes", None);
    let mut command = toolchain.runner.script("apt-get update")?;
    command.process.connect();
    let mut settings =
        "APT::Sandbox::User \"root\";\nAcquire::Languages \"none\";\nAcquire::Retries \"3\";\n".to_owned();
    if command.process.mounts.iter().any(|mount| mount.at == CA_BUNDLE) {
        settings += &format!("Acquire::https::CaInfo \"{CA_BUNDLE}\";\n");
    }
    rootfs::write(&toolchain.root, SETTINGS, &settings, 0o644)?;
    let error = Error::machine("the image's apt cannot update its indexes").hint(
        "if the release has moved to another archive, add that to `apt.mirrors` in the configuration file",
    );
    let output = command.run()?.success_or(|_| error.clone())?;
    let has_warned = UPDATE_FAILURES.iter().any(|failure| output.log.contains(failure));
    if has_warned { Err(output.explain(error)) } else { Ok(()) }
}

/// Points each source at the first of the user's mirrors that has its suite.
fn use_mirrors(resolver: &Resolver<'_>, root: &Confined, sources: &[Source]) -> Result<()> {
    let (mirrors, fetcher) = (resolver.cx.config.apt_mirrors(), Fetcher::new(resolver.cx));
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
    let parts = rootfs::list(root, "/etc/apt/sources.list.d")?.into_iter().map(|name| format!(".d/{name}"));
    for file in [String::new()].into_iter().chain(parts).map(|rest| format!("/etc/apt/sources.list{rest}")) {
        let Some(text) = rootfs::read(root, &file)? else { continue };
        let moved = |word: &str| match moves.get(word.trim_end().trim_end_matches('/')) {
            Some(mirror) => format!("{mirror}{}", &word[word.trim_end().len()..]),
            None => word.to_owned(),
        };
        let text: String = text.split_inclusive(char::is_whitespace).map(moved).collect();
        rootfs::write(root, &file, &text, 0o644)?;
    }
    Ok(())
}

/// Leaves apt's plan in the file `plan`. It prefers the versions in `keep`, where it has them.
fn choose(toolchain: &ScratchToolchain<'_>, wanted: &[&str], keep: &[AptPin]) -> Result<Output> {
    let prefer =
        |pin: &AptPin| format!("Package: {}\nPin: version {}\nPin-Priority: 990\n\n", pin.name, pin.version);
    rootfs::write(&toolchain.root, PREFERENCES, &keep.iter().map(prefer).collect::<String>(), 0o644)?;
    let script =
        r#"apt-get install --simulate --no-install-recommends "$@" >plan || { cat plan; exit 100; }"#;
    toolchain.runner.script(script)?.args(wanted).run()
}

/// Pins each package that `plan` installs, from the index's own record of it.
fn describe(toolchain: &ScratchToolchain<'_>, plan: &str) -> Result<Vec<AptPin>> {
    let planned: Vec<(&str, &str)> = plan.lines().filter_map(planned).collect();
    if planned.is_empty() {
        return Ok(Vec::new());
    }
    let exact = planned.iter().map(|(name, version)| format!("{name}={version}"));
    let script =
        r#"apt-cache show "$@" >records; . /etc/os-release; echo "$ID${VERSION_ID:+-$VERSION_ID}" >distro"#;
    let output = toolchain.runner.script(script)?.args(exact).run()?;
    let output = output
        .success_or(|_| Error::machine("the image's apt cannot describe the packages that it chose"))?;
    let distro = output.read("distro")?;
    let offered: Vec<AptPin> =
        output.read("records")?.split("\n\n").filter_map(|text| pin(text, distro.trim())).collect();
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
        layer: 0,
        file: RelPath::new(field("Filename")?).ok()?,
        size: field("Size")?.parse().ok()?,
        sha256: field("SHA256")?.parse().ok()?,
    })
}
