//! Passing the layers of toolchains' scripts through a shared cache. Locks pin their hashes, so the server is
//! not trusted, and no signature is needed.

use std::collections::BTreeSet;

use super::scan::Scanned;
use crate::model::lock::LayerPin;
use crate::toolchain::assemble;

/// Gets the layers for which the jobs that are left would have to run a script.
pub fn pull(build: &Scanned<'_>) {
    let Some(shared) = &build.settings.shared_cache else { return };
    let locks = build.pending().filter_map(|id| build.project.lock(id).ok());
    let layers = BTreeSet::from_iter(locks.flat_map(|lock| assemble::missing_layers(build.cx, &lock)));
    layers.into_iter().for_each(|layer| shared.pull_layer(layer));
}

/// Sends the layers that this machine has and the server lacks.
pub fn push(build: &Scanned<'_>) {
    let Some(shared) = build.settings.shared_cache.as_ref().filter(|shared| shared.pushes()) else { return };
    let locks = build.selected.iter().filter_map(|&id| build.project.lock(id).ok());
    let layers = locks.flat_map(|lock| Vec::from_iter(lock.content().run.iter().map(LayerPin::blob)));
    let layers = BTreeSet::from_iter(layers).into_iter().filter(|&layer| build.cx.store.has(layer));
    layers.for_each(|layer| shared.push_layer(layer));
}
