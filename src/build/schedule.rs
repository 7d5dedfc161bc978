//! Starting each job once its needs are done, a few at a time.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;

use super::{Build, Ending, cores};
use crate::model::JobId;

/// Returns when no more jobs can start. After a failure the running ones finish, so their work is kept.
pub fn run(build: &Build<'_>, on_done: &dyn Fn(JobId)) {
    let count = build.project.plan.jobs.len();
    let (mut waits_for, mut awaited_by) = (vec![0_usize; count], vec![Vec::new(); count]);
    let mut ready = BTreeSet::<JobId>::new();
    for &id in build.selected.iter().filter(|&&id| build.ending(id).is_none()) {
        for need in build.job(id).needs.iter().filter(|need| build.done(need.job).is_none()) {
            waits_for[id] += 1;
            awaited_by[need.job].push(id);
        }
        ready.extend((waits_for[id] == 0).then_some(id));
    }
    if ready.is_empty() {
        return;
    }

    let (parallel, cores) = (build.settings.parallel, cores());
    let (report, reports) = mpsc::channel();
    let (mut running, mut stopping) = (0, false);
    std::thread::scope(|scope| {
        loop {
            while running < parallel && !stopping && !ready.is_empty() {
                let share = cores.div_ceil(parallel.min(running + ready.len()));
                let (id, report) = (ready.pop_first().expect("it is not empty"), report.clone());
                running += 1;
                scope.spawn(move || {
                    drop(report.send((id, catch_unwind(AssertUnwindSafe(|| build.settle(id, share))))))
                });
            }
            if running == 0 {
                break;
            }
            let (id, ending) = reports.recv().expect("this thread holds a sender");
            running -= 1;
            match build.endings[id].get_or_init(|| ending.unwrap_or_else(|panic| resume_unwind(panic))) {
                Ending::Done(_) => {
                    on_done(id);
                    for &next in &awaited_by[id] {
                        waits_for[next] -= 1;
                        ready.extend((waits_for[next] == 0).then_some(next));
                    }
                }
                Ending::Failed(_) if build.cx.cancel.check().is_err() => stopping = true,
                Ending::Failed(_) if build.settings.keep_going || stopping => {}
                Ending::Failed(_) => {
                    stopping = true;
                    if running > 0 {
                        build.cx.events.notice(format!(
                            "`{}` failed; waiting for the jobs that are running",
                            build.job(id).name
                        ));
                    }
                }
            }
        }
    });
}
