//! A whole build, which starts again if it finds damage in the cache folder.

use std::path::Path;

use super::exec::Executor;
use super::run::Ran;
use super::scan::scan;
use super::settings::Settings;
use crate::base::{Cause, Error, Result};
use crate::model::JobId;
use crate::source::Project;
use crate::store::Context;

const MOST_REPAIRS: usize = 16;

/// Builds `selected` and publishes it in `out`. Gives the errors of the jobs that failed, or of publishing.
///
/// The store removes what it finds damaged, so the next try makes that again. Each try has a new executor,
/// since the old one remembers the toolchains that it prepared.
pub fn build_and_publish<'a>(
    cx: &'a Context,
    project: &'a Project,
    selected: &'a [JobId],
    settings: &'a Settings,
    out: &Path,
    new_executor: impl Fn() -> Box<dyn Executor>,
) -> Result<(Ran<'a>, Vec<Error>)> {
    let mut repairs = 0;
    loop {
        let (evictions, executor) = (cx.store.evictions(), new_executor());
        let ended = scan(cx, project, selected, settings)?.stage(&[]).and_then(|staged| {
            let ran = staged.run(&*executor)?;
            let errors = match ran.succeeded() {
                Ok(succeeded) => Vec::from_iter(succeeded.publish(out).err()),
                Err(_) => ran.errors(),
            };
            Ok((ran, errors))
        });
        let errors = ended.as_ref().map_or_else(std::slice::from_ref, |(_, errors)| errors);
        let is_repairable = errors.iter().any(|error| error.cause == Cause::CacheDamage);
        if repairs == MOST_REPAIRS || !is_repairable || cx.store.evictions() == evictions {
            return ended;
        }
        cx.events.notice("a file in the cache was damaged; making it anew");
        repairs += 1;
    }
}
