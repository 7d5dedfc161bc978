//! Pinning a definition's sources, and the layer that each of its scripts makes.

use std::collections::BTreeMap;
use std::path::Path;

use super::resolver::Resolver;
use crate::base::{Error, Result, parallel, printable};
use crate::model::lock::{self, Content, LayerPin};
use crate::model::plan::Source;
use crate::model::{Definition, SourcePin, explain};
use crate::source::pinned::{self, PARALLEL_FETCHES};
use crate::store::{Depth, confirmed_pins};
use crate::toolchain::assemble::changes::Changes;
use crate::toolchain::assemble::script::{Machine, Script};
use crate::toolchain::assemble::{self, sources};
use crate::toolchain::local_files;

const MOST_NAMED: usize = 20;

/// `written` is the definition with its paths from `dir`; `content` has them from the lock's folder.
pub fn pin_sources(
    resolver: &Resolver<'_>,
    written: &Definition,
    content: &Content,
    dir: &Path,
) -> Result<BTreeMap<String, SourcePin>> {
    let Resolver { cx, document, .. } = *resolver;
    let moved = lock::sources(&content.definition, document)?;
    let both = Vec::from_iter(lock::sources(written, document)?.into_iter().zip(moved));
    if let (Some((first, _)), []) = (both.first(), &written.run[..]) {
        cx.events.notice(format!("only [[run]] scripts see the source `{}`, and there is none", first.name));
    }
    let pin = |(source, moved): &(Source, Source)| {
        let old = resolver.previous.and_then(|old| old.source.get(&source.name));
        let fits = |old: &&SourcePin| {
            let old_from_dir = SourcePin { request: source.request.clone(), ..(*old).clone() };
            old.request == moved.request && local_files::changed_source(cx, &old_from_dir, dir).is_none()
        };
        if let Some(old) = old.filter(fits) {
            return Ok((source.name.clone(), old.clone()));
        }
        let pin =
            pinned::pin(cx, dir, source, None, false).map_err(|error| error.at(source.place.clone()))?;
        let pin = SourcePin { request: moved.request.clone(), ..pin };
        confirmed_pins::add(&cx.store, &pin).map(|()| (source.name.clone(), pin))
    };
    Ok(parallel::map(&both, PARALLEL_FETCHES, pin)?.into_iter().collect())
}

/// Fills `content.run`. A script runs only if it, or something that it is given, has changed.
pub fn pin_layers(resolver: &Resolver<'_>, content: &mut Content) -> Result<()> {
    let old = resolver.previous.map_or(&[][..], |old| &old.run);
    for index in 0..content.definition.run.len() {
        let inputs = content.script_inputs(index);
        let pin = match old.iter().find(|pin| pin.inputs == inputs) {
            Some(pin) => *pin,
            None => run_twice(resolver, content)?,
        };
        content.run.push(pin);
    }
    Ok(())
}

/// Runs the first script whose layer is not pinned yet.
fn run_twice(resolver: &Resolver<'_>, content: &Content) -> Result<LayerPin> {
    let Resolver { cx, runtime, document, .. } = *resolver;
    let (index, lock) = (content.run.len(), resolver.lock(content.clone())?);
    super::check::variables(resolver, &lock)?;
    let toolchain = assemble::prepare(cx, &lock, runtime)?;
    let sources = &sources::fetch(cx, content, &lock::sources(&content.definition, document)?, lock.dir())?;
    let place = resolver.place(&content.definition.run[index].script);
    let script = Script { cx, runtime, content, root: &toolchain.dir, env: &toolchain.env, sources, place };
    let made = script.run(Machine::This).and_then(|first| Ok((first, script.run(Machine::Other)?)));
    toolchain.kept.iter().try_for_each(|root| root.check(&cx.store, Depth::Files))?;
    let (first, second) = made?;
    if first.layer == second.layer {
        let inputs = content.script_inputs(index);
        return Ok(LayerPin { inputs, size: first.layer.size, sha256: first.layer.digest });
    }
    let paths = Changes::between(&first.root, &second.root)?.paths();
    let paths = Vec::from_iter(paths.iter().map(|path| printable(path)));
    Err(Error::mismatch(format!(
        "{} is not reproducible: these differ between two runs\n{}",
        script.name(),
        explain::list(&paths, MOST_NAMED).trim_end()
    ))
    .at(script.place)
    .hint("the second run had another date, core count, kernel release, process ids and order in folders")
    .hint(
        "end the script by removing what no build needs, such as a log; for a date, use $SOURCE_DATE_EPOCH",
    ))
}
