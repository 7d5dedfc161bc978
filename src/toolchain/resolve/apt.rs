//! Letting the image's own apt choose Debian packages. It checks the archives' signatures.

use super::apt_sources;
use super::resolver::Resolver;
use crate::base::{Error, RelPath, Result};
use crate::model::definition::words;
use crate::model::lock::Content;
use crate::model::{AptPin, Definition};
use crate::sandbox::{CA_BUNDLE, Exit};
use crate::toolchain::assemble::apt;
use crate::toolchain::assemble::runner::Output;
use crate::toolchain::assemble::{self, ScratchToolchain, rootfs};

const SETTINGS: &str = "/etc/apt/apt.conf.d/zz-hermetic";
const PREFERENCES: &str = "/etc/apt/preferences.d/zz-hermetic";
/// An old apt only warns of these, and would then choose among the packages that it did get.
const UPDATE_FAILURES: [&str; 3] = ["Failed to fetch", "GPG error", "is not signed"];

pub fn resolve(resolver: &Resolver<'_>, content: &Content) -> Result<Vec<AptPin>> {
    let (wanted, asked) = (&content.definition.apt, &content.definition.apt_sources);
    let Some(first) = wanted.first() else { return Ok(Vec::new()) };
    let digest = |content: &Content| content.image.as_ref().map(|pin| pin.digest);
    if let Some(old) = resolver.unchanged(|old| {
        old.definition.apt == *wanted
            && old.definition.apt_sources == *asked
            && digest(old) == digest(content)
    }) {
        return Ok(old.apt.clone());
    }
    resolver.need_network("choose apt packages")?;
    let mut bare = Content::new(Definition::default());
    bare.image.clone_from(&content.image);
    let lock = resolver.lock(bare)?;
    let toolchain = assemble::prepare_scratch(resolver.cx, &lock, resolver.runtime)?;
    apt_sources::drop_and_add(resolver, &toolchain.root, asked)?;
    let sources = apt::sources(&toolchain.runner).map_err(|error| error.at(resolver.place(first)))?;
    let has_moved = apt_sources::redirect(resolver, &toolchain.root, &sources, asked)?;
    update(resolver, &toolchain, has_moved || !asked.add.is_empty())?;

    let _task = resolver.cx.events.task("choosing apt packages", None);
    let of_same_day = resolver.previous.filter(|old| old.definition.apt_sources.snapshot == asked.snapshot);
    let old_pins = of_same_day.map_or(&[][..], |old| &old.apt);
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
    apt::fetch(&toolchain.runner, &sources, asked, &pins)?;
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

fn update(resolver: &Resolver<'_>, toolchain: &ScratchToolchain<'_>, may_be_old: bool) -> Result<()> {
    let _task = resolver.cx.events.task("fetching apt's indexes", None);
    let run = |options: &[&str]| {
        let mut command = toolchain.runner.script(r#"apt-get update "$@""#)?.args(options);
        command.process.connect();
        let mut settings =
            "APT::Sandbox::User \"root\";\nAcquire::Languages \"none\";\nAcquire::Retries \"3\";\n"
                .to_owned();
        if command.process.mounts.iter().any(|mount| mount.at == CA_BUNDLE) {
            settings += &format!("Acquire::https::CaInfo \"{CA_BUNDLE}\";\n");
        }
        rootfs::write(&toolchain.root, SETTINGS, &settings, 0o644)?;
        command.run()
    };
    let mut output = run(&[])?;
    if may_be_old && output.log.contains(" is expired") {
        resolver.cx.events.notice("an apt index has expired, as a snapshot's has, so it lacks later fixes");
        output = run(&["-o", "Acquire::Check-Valid-Until=false"])?;
    }
    let error = Error::machine("the image's apt cannot update its indexes")
        .hint("if the release has moved to another archive, add that to `apt.mirrors` in the configuration file")
        .hint("if a source is gone or has a new key, `drop` it under [apt-sources] in the definition, and `add` its successor");
    let output = output.success_or(|_| error.clone())?;
    let has_warned = UPDATE_FAILURES.iter().any(|failure| output.log.contains(failure));
    if has_warned { Err(output.explain(error)) } else { Ok(()) }
}

/// Leaves apt's plan in the file `plan`. It prefers the versions in `keep`, where it has them.
fn choose(toolchain: &ScratchToolchain<'_>, wanted: &[&str], keep: &[AptPin]) -> Result<Output> {
    let prefer =
        |pin: &AptPin| format!("Package: {}\nPin: version {}\nPin-Priority: 990\n\n", pin.name, pin.version);
    rootfs::write(&toolchain.root, PREFERENCES, &keep.iter().map(prefer).collect::<String>(), 0o644)?;
    let script = r#"apt-get install --simulate --no-install-recommends --allow-change-held-packages "$@" >plan || { cat plan; exit 100; }"#;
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
