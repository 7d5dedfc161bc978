//! The order of steps, and which jobs of a needed step each job gets.

use std::collections::HashMap;
use std::ops::Range;

use super::job::{Job, JobId, Need};
use crate::base::{RelPath, Result};
use crate::model::manifest::{Manifest, Name, Step};

/// The most pairs of a job and a job that it needs.
const MAX_EDGES: usize = 1_000_000;

/// The steps as written, except that each comes after those that it needs.
pub fn ordered(manifest: &Manifest) -> Result<Vec<(&Name, &Step)>> {
    #[derive(Clone, Copy, PartialEq)]
    enum Mark {
        Unseen,
        Open,
        Placed,
    }
    let steps = &manifest.body.step;
    let step_at = |index| steps.get_index(index).expect("the index came from this table");
    let mut marks = vec![Mark::Unseen; steps.len()];
    let mut order = Vec::new();
    for start in 0..steps.len() {
        let mut trail = if marks[start] == Mark::Unseen { vec![(start, 0)] } else { continue };
        while let Some((index, followed)) = trail.last_mut() {
            marks[*index] = Mark::Open;
            let Some(need) = step_at(*index).1.needs.get(*followed) else {
                marks[*index] = Mark::Placed;
                order.push(step_at(*index));
                trail.pop();
                continue;
            };
            *followed += 1;
            let Some(needed) = steps.get_index_of(need) else {
                let error = manifest.error(need.span(), format!("there is no step `{need}`"));
                return Err(error.suggest(need.get_ref(), steps.keys().map(|name| name.get_ref().as_str())));
            };
            match marks[needed] {
                Mark::Placed => {}
                Mark::Unseen => trail.push((needed, 0)),
                Mark::Open => {
                    let ring = trail.iter().skip_while(|&&(index, _)| index != needed);
                    let ring: String = ring.map(|&(index, _)| format!("{} -> ", step_at(index).0)).collect();
                    return Err(manifest.error(need.span(), format!("the steps form a cycle: {ring}{need}")));
                }
            }
        }
    }
    Ok(order)
}

#[derive(Default)]
/// Connects each job to the jobs that it needs.
pub struct Wiring {
    steps: HashMap<String, Range<JobId>>,
    /// For the step being planned: each needed step's jobs, by their values on the shared axes.
    agreeing: HashMap<String, HashMap<Vec<String>, Vec<JobId>>>,
    edges: usize,
}

impl Wiring {
    pub fn add(&mut self, step: &str, jobs: Range<JobId>) {
        self.steps.insert(step.to_owned(), jobs);
        self.agreeing.clear();
    }

    pub fn needs(&mut self, manifest: &Manifest, step: &Step, job: &Job, jobs: &[Job]) -> Result<Vec<Need>> {
        let mut needs = Vec::new();
        for (position, name) in step.needs.iter().enumerate() {
            let refuse = |message: String| manifest.error(name.span(), message);
            if step.needs[..position].contains(name) {
                return Err(refuse(format!("`{name}` is listed twice")));
            }
            let candidates = self.steps[name.get_ref()].clone();
            let shared: Vec<&String> =
                job.matrix.keys().filter(|axis| jobs[candidates.start].matrix.contains_key(*axis)).collect();
            let values = |job: &Job| shared.iter().map(|axis| job.matrix[*axis].clone()).collect::<Vec<_>>();
            let index = self.agreeing.entry(name.get_ref().clone()).or_insert_with(|| {
                let mut index = HashMap::<_, Vec<_>>::new();
                candidates.for_each(|id| index.entry(values(&jobs[id])).or_default().push(id));
                index
            });
            let Some(agreeing) = index.get(&values(job)) else {
                let wanted: Vec<String> =
                    shared.iter().map(|axis| format!("{axis} = {:?}", job.matrix[*axis])).collect();
                return Err(refuse(format!(
                    "job `{}` needs `{name}`, which has no job with {}",
                    job.name,
                    wanted.join(" and ")
                )));
            };
            self.edges += agreeing.len();
            if self.edges > MAX_EDGES {
                return Err(refuse(format!(
                    "the jobs need each other more often than the limit of {MAX_EDGES}"
                )));
            }
            needs.extend(agreeing.iter().map(|&id| {
                let alone = || RelPath::new(name.get_ref()).expect("step names were checked");
                Need { job: id, at: if agreeing.len() == 1 { alone() } else { jobs[id].name.clone() } }
            }));
        }
        Ok(needs)
    }
}
