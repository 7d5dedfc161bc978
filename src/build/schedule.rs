//! Starting each job once its needs are done, a few at a time.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;

use crate::model::{JobId, Plan};
use crate::sandbox::Share;
use crate::store::Context;

pub struct Schedule<'a> {
    pub cx: &'a Context,
    pub plan: &'a Plan,
    /// How many jobs may run at once.
    pub parallel: usize,
    /// These are divided among the jobs that run together.
    pub cores: usize,
    pub keep_going: bool,
}

/// A job's share of the cores.
pub struct Cores {
    pub at_start: usize,
    /// It changes as other jobs start and end. `None` if the job has all the cores to its end.
    pub later: Option<Share>,
}

impl Schedule<'_> {
    /// Calls `work` with each of `jobs` and its share of the cores; it says whether the job succeeded. A need
    /// that is not among `jobs` is done. After a failure the running jobs finish, so that their work is kept.
    pub fn run(&self, jobs: &[JobId], work: impl Fn(JobId, Cores) -> bool + Sync) {
        let (count, pending) = (self.plan.jobs.len(), BTreeSet::from_iter(jobs));
        let (mut waits_for, mut awaited_by) = (vec![0_usize; count], vec![Vec::new(); count]);
        let mut ready = BTreeSet::<JobId>::new();
        for &id in jobs {
            for need in self.plan.jobs[id].needs.iter().filter(|need| pending.contains(&need.job)) {
                waits_for[id] += 1;
                awaited_by[need.job].push(id);
            }
            ready.extend((waits_for[id] == 0).then_some(id));
        }

        let ((report, reports), work) = (mpsc::channel(), &work);
        let (mut running, mut stopping) = (Vec::<(JobId, Share)>::new(), false);
        std::thread::scope(|scope| {
            loop {
                let earlier = running.len();
                while running.len() < self.parallel
                    && !stopping
                    && let Some(id) = ready.pop_first()
                {
                    running.push((id, Share::new(self.cores)));
                }
                for (index, (_, share)) in running.iter().enumerate() {
                    share.set((self.cores + running.len() - 1 - index) / running.len());
                }
                for &(id, ref share) in &running[earlier..] {
                    let at_start = self.cores.div_ceil(running.len());
                    let cores = Cores { at_start, later: (at_start < self.cores).then(|| share.clone()) };
                    let report = report.clone();
                    scope.spawn(move || {
                        drop(report.send((id, catch_unwind(AssertUnwindSafe(|| work(id, cores))))))
                    });
                }
                if running.is_empty() {
                    break;
                }
                let (id, succeeded) = reports.recv().expect("this thread holds a sender");
                running.retain(|(other, _)| *other != id);
                if succeeded.unwrap_or_else(|panic| resume_unwind(panic)) {
                    for &next in &awaited_by[id] {
                        waits_for[next] -= 1;
                        ready.extend((waits_for[next] == 0).then_some(next));
                    }
                } else if self.cx.cancel.check().is_err() {
                    stopping = true;
                } else if !self.keep_going && !std::mem::replace(&mut stopping, true) && !running.is_empty() {
                    let name = &self.plan.jobs[id].name;
                    self.cx.events.notice(format!("`{name}` failed; waiting for the jobs that are running"));
                }
            }
        });
    }
}
