//! The flags that send a build's jobs to a remote executor.

use std::collections::BTreeMap;

use reqwest::header::{HeaderName, HeaderValue};

use super::shared_cache::headers_from_env;
use super::{RunFlags, pair};
use crate::base::{Error, Result};
use crate::build::exec::{Executor, Local, Remote, Roots, Service};
use crate::build::shared_cache::SharedResults;
use crate::build::{Reuse, Settings};
use crate::net::http::secret_header;
use crate::net::reapi::Endpoint;
use crate::store::Context;

/// How many jobs are with the service at once, unless `-j` says otherwise.
const JOBS: usize = 64;
/// These have no flags, since other users can read a command line.
const TOKEN: &str = "HERMETIC_EXECUTOR_TOKEN";
const HEADERS: &str = "HERMETIC_EXECUTOR_HEADERS";

#[derive(clap::Args)]
#[command(next_help_heading = "Remote execution")]
pub struct ExecutorFlags {
    /// Run the jobs on a Remote Execution API service, 64 at once: grpc[s]://HOST:PORT[/INSTANCE]
    #[arg(long, env = "HERMETIC_EXECUTOR", hide_env_values = true, value_name = "URL")]
    executor: Option<String>,
    /// A platform property that a worker must have; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair, requires = "executor")]
    platform: Vec<(String, String)>,
    /// The same for the jobs with `gpu`, in addition to --platform or in its place
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair, requires = "executor")]
    gpu_platform: Vec<(String, String)>,
}

impl ExecutorFlags {
    /// The service that was asked for, if any; `settings` are then made to suit it.
    pub fn service(&self, cx: &Context, run: &RunFlags, settings: &mut Settings) -> Result<Option<Service>> {
        let Some(url) = self.executor.as_deref().filter(|url| !url.is_empty()) else { return Ok(None) };
        refuse_local_flags(run)?;
        let mut endpoint = Endpoint::parse(url).map_err(|error| error.within("--executor"))?;
        let configured = cx.config.executor(url);
        let from_file = configured.headers.clone().into_iter().map(Some);
        for header in from_file.chain(headers_from_env(HEADERS, TOKEN)) {
            let (name, value) = header.and_then(parse_header).ok_or_else(|| {
                Error::input("a header or token for the executor is not valid")
                    .hint(format!("{HEADERS} holds one NAME=VALUE on each line, in printable ASCII"))
            })?;
            endpoint.headers.insert(name, value);
        }
        endpoint.identity = configured.identity();

        // The service's cached results are unsigned, so a build that checks signatures or pushes takes none.
        let needs_trust =
            settings.signers.is_some() || settings.shared_cache.as_ref().is_some_and(SharedResults::pushes);
        settings.remote = true;
        settings.parallel = run.jobs.map_or(JOBS, usize::from);
        let over = |below: BTreeMap<_, _>, flags: &[_]| below.into_iter().chain(flags.to_vec()).collect();
        Ok(Some(Service {
            endpoint,
            platform: over(configured.platform, &self.platform),
            gpu_platform: over(configured.gpu_platform, &self.gpu_platform),
            worker_cache: configured.worker_cache,
            worker_binary: configured.worker_binary,
            runtime: run.runtime,
            skip_cache: needs_trust || settings.reuse != Reuse::Results,
        }))
    }
}

pub fn open(service: Option<&Service>, run: &RunFlags) -> Box<dyn Executor> {
    match service {
        Some(service) => Box::new(Remote::new(service.clone())),
        None => Box::new(Local::new(run.runtime, Roots::Cached)),
    }
}

fn parse_header((name, value): (String, String)) -> Option<(HeaderName, HeaderValue)> {
    Some((name.trim().parse().ok()?, secret_header(value.trim()).filter(|_| value.is_ascii())?))
}

fn refuse_local_flags(run: &RunFlags) -> Result<()> {
    if run.offline {
        return Err(Error::input("--offline forbids using an executor")
            .hint("leave out one of the two; `--executor=` overrides HERMETIC_EXECUTOR"));
    }
    if !run.gpus.is_empty() {
        return Err(Error::input("--gpus names GPUs of this machine, where an executor runs nothing")
            .hint("choose the workers with --gpu-platform"));
    }
    if run.limits.any() {
        return Err(Error::input("limits on memory and processes cannot be set on an executor's workers")
            .hint("ask the service for them with --platform"));
    }
    Ok(())
}
