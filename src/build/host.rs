//! What a `gpu` or `host-specific` job may learn about this machine, and so belongs in its cache key.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use crate::base::{IoContext, Result};
use crate::model::{HostFacts, JobId, Plan};
use crate::sandbox::gpu::{self, Gpus};

/// The fields of `/proc/cpuinfo`, on x86 and Arm, that a compiler's `-march=native` follows.
const CPU_FIELDS: [&str; 9] = [
    "vendor_id",
    "cpu family",
    "model",
    "model name",
    "cache size",
    "flags",
    "Features",
    "CPU implementer",
    "CPU part",
];

pub struct Host {
    pub gpus: Option<Gpus>,
    pub facts: HostFacts,
}

/// Has an entry for each of `jobs` that depends on the host. Fails if a GPU cannot be had.
pub fn find(plan: &Plan, jobs: &[JobId], chosen_gpus: &[String]) -> Result<HashMap<JobId, Arc<Host>>> {
    let mut kinds: HashMap<_, Arc<Host>> = HashMap::new();
    let mut hosts = HashMap::new();
    for &id in jobs {
        let job = &plan.jobs[id];
        let request = if job.gpus.is_empty() || chosen_gpus.is_empty() { &job.gpus } else { chosen_gpus };
        if request.is_empty() && !job.host_specific {
            continue;
        }
        let kind = (request, job.host_specific);
        if let Entry::Vacant(vacant) = kinds.entry(kind) {
            let gpus = (!request.is_empty()).then(|| gpu::find(request)).transpose();
            let gpus = gpus.map_err(|error| error.within(format_args!("step `{}` needs a GPU", job.step)))?;
            let mut facts = if job.host_specific { machine()? } else { HostFacts::new() };
            facts.extend(gpus.iter().flat_map(Gpus::facts));
            vacant.insert(Arc::new(Host { gpus, facts }));
        }
        hosts.insert(id, kinds[&kind].clone());
    }
    Ok(hosts)
}

fn machine() -> Result<HostFacts> {
    let text = std::fs::read_to_string("/proc/cpuinfo").cannot("read", "/proc/cpuinfo")?;
    let first_core = text.lines().take_while(|line| !line.is_empty()).filter_map(|line| line.split_once(':'));
    let cpu = first_core.filter(|(field, _)| CPU_FIELDS.contains(&field.trim()));
    let mut facts: HostFacts =
        cpu.map(|(field, value)| (format!("processor {}", field.trim()), value.trim().to_owned())).collect();
    facts.insert("cores".to_owned(), crate::base::parallel::cores().to_string());
    facts.insert("kernel".to_owned(), rustix::system::uname().release().to_string_lossy().into_owned());
    Ok(facts)
}
