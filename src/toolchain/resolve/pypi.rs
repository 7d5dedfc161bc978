//! Letting the toolchain's own pip choose wheels, with regard to what its Python already has.

use std::io::Read;

use super::resolver::Resolver;
use crate::base::{Error, RelPath, Result};
use crate::model::WheelPin;
use crate::model::definition::{pypi_name, words};
use crate::model::lock::Content;
use crate::sandbox::Exit;
use crate::toolchain::assemble::pypi::{self, WHEELS};
use crate::toolchain::assemble::runner::Output;
use crate::toolchain::assemble::{self, rootfs};

/// Installs the requirements, and downloads the wheels that this added or changed. A source distribution
/// is never taken, since building it would run code that nothing pins.
const SCRIPT: &str = r#"
pip freeze --all >before
if [ -n "$HERMETIC_INDEXES" ]; then
    pip() { "$python" /in/files/first_index.py "$python" -m pip "$@"; }
fi
pip install --only-binary :all: --no-compile -c /in/files/kept "$@"
pip freeze --all >after
"$python" -c "
import sys
sys.stdout.writelines(set(open('after')) - set(open('before')))" >new
if [ -s new ]; then pip download --no-deps --only-binary :all: -d wheels -r new; fi
"#;

pub fn resolve(resolver: &Resolver<'_>, content: &Content) -> Result<Vec<WheelPin>> {
    let wanted = &content.definition.pypi;
    let Some(first) = wanted.first() else { return Ok(Vec::new()) };
    let same_base = |old: &Content| {
        let mut base = old.clone();
        base.pypi.clear();
        base.files_id() == content.files_id()
    };
    if let Some(old) = resolver.unchanged(|old| old.definition.pypi == *wanted && same_base(old)) {
        return Ok(old.pypi.clone());
    }
    resolver.need_network("choose wheels")?;
    let lock = resolver.lock(content.clone())?;
    let toolchain = assemble::prepare_scratch(resolver.cx, &lock, resolver.runtime)?;
    let _task = resolver.cx.events.task("choosing wheels", None);
    let choose = |kept: &str| {
        let mut command = pypi::script(&toolchain.runner, SCRIPT)?.args(wanted);
        let files = command.input_dir()?;
        files.write("kept", kept, 0o644)?;
        files.write("first_index.py", include_str!("first_index.py"), 0o644)?;
        let indexes = pypi::connect(&resolver.cx.config, &mut command)?;
        command.env("HERMETIC_INDEXES", &if indexes.len() > 1 { indexes.join(" ") } else { String::new() });
        command.run()
    };

    let kept = constraints(resolver, content);
    let mut output = choose(&kept)?;
    // Until pip has written `after`, it has changed nothing.
    if output.exit != Exit::Code(0) && !kept.is_empty() && output.files.resolve("after")?.is_none() {
        output = choose("")?;
    }
    let output = output.success_or(|output| {
        if output.log.contains("cannot read the index ") {
            return Error::machine(
                "one of `pypi.mirrors` cannot be read, and a later one may not stand in for it",
            );
        }
        if output.log.contains("Retrying (Retry(") {
            return Error::machine("the toolchain's pip cannot reach its index");
        }
        let error = Error::input("the toolchain's pip cannot install these requirements")
            .hint("only wheels are taken; to build a source distribution, pin it as a source of the project");
        let unmatched =
            output.log.split_once("No matching distribution found for ").map(|(_, rest)| pypi_name(rest));
        let culprit = wanted.iter().find(|text| Some(pypi_name(text.get_ref())) == unmatched);
        pypi::missing_pip(output).unwrap_or(error).at(resolver.place(culprit.unwrap_or(first)))
    })?;
    let mut pins: Vec<WheelPin> = rootfs::list(&output.files, WHEELS)?
        .iter()
        .map(|name| pin(resolver, &output, name))
        .collect::<Result<_>>()?;
    pins.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(pins)
}

/// The previous pins as pip constraints, except for projects whose requirement gives an exact version.
fn constraints(resolver: &Resolver<'_>, content: &Content) -> String {
    let exact = words(&content.definition.pypi).into_iter().filter(|text| text.contains("=="));
    let exact: Vec<String> = exact.map(pypi_name).collect();
    let old = resolver.previous.iter().flat_map(|old| &old.pypi).filter(|pin| !exact.contains(&pin.name));
    old.map(|pin| pypi::requirement(pin) + "\n").collect()
}

fn pin(resolver: &Resolver<'_>, output: &Output, name: &str) -> Result<WheelPin> {
    let open = || output.files.open_file(format!("{WHEELS}/{name}"));
    let blob = resolver.cx.store.put(open()?)?;
    let not_a_wheel = || Error::input(format!("pip fetched {name}, which is not a wheel"));
    let metadata = metadata(open()?).ok_or_else(not_a_wheel)?;
    let headers = || metadata.lines().take_while(|line| !line.is_empty());
    let field =
        |name: &str| Some(headers().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?.trim());
    // `License` may hold a whole licence text.
    let license =
        field("License-Expression").or(field("License").filter(|text| (1..60).contains(&text.len())));
    Ok(WheelPin {
        name: pypi_name(field("Name").ok_or_else(not_a_wheel)?),
        version: field("Version").ok_or_else(not_a_wheel)?.to_owned(),
        file: RelPath::new(name).map_err(|_| not_a_wheel())?,
        size: blob.size,
        sha256: blob.digest,
        license: license.filter(|text| *text != "UNKNOWN").map(str::to_owned),
    })
}

/// The start of the wheel's METADATA.
fn metadata(wheel: std::fs::File) -> Option<String> {
    let mut zip = zip::ZipArchive::new(std::io::BufReader::new(wheel)).ok()?;
    let is_metadata = |name: &str| {
        name.split_once('/')
            .is_some_and(|(folder, rest)| folder.ends_with(".dist-info") && rest == "METADATA")
    };
    let index = zip.file_names().position(|name| name.is_ok_and(|name| is_metadata(&name)))?;
    let mut bytes = Vec::new();
    zip.by_index(index).ok()?.take(1 << 20).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
