//! Starting an action and following it to its end, over as many connections as that takes.

use std::time::{Duration, Instant};

use bazel_remote_apis::google::longrunning::operations_client::OperationsClient;
use bazel_remote_apis::google::longrunning::{CancelOperationRequest, Operation, operation};
use prost::Message;
use tonic::{Code, Status};

use super::api::execution_client::ExecutionClient;
use super::api::execution_stage::Value as Stage;
use super::status::{check, explain, may_pass};
use super::{Client, MAX_ANSWER, api, to_wire};
use crate::base::{Blob, Cause, Error, Result};
use crate::net::tokio;

/// How long an interrupted build waits to tell the server.
const FAREWELL: Duration = Duration::from_secs(4);
/// A wait that lasted this long was sound, so its loss starts a new count of failures.
const SOUND_WAIT: Duration = Duration::from_secs(5);

pub struct Execution {
    pub ending: Ending,
    /// Unless it `Ran`, this holds at most what was printed.
    pub result: api::ActionResult,
    /// The server ran nothing, and gave an earlier result.
    pub cached: bool,
    /// What the server has for the user to read on a failure, often a link. It may be empty.
    pub message: String,
}

pub enum Ending {
    /// The command exited, well or badly.
    Ran,
    TimedOut,
    /// A missing blob, a lost worker or the like: it may be mended or may pass.
    Mishap(Error),
}

impl Client {
    /// Fails unless the server answers and has workers to offer.
    pub fn check_executes(&self) -> Result<()> {
        if self.limits()?.executes {
            return Ok(());
        }
        Err(Error::machine("it is a cache, and runs no jobs")
            .hint("check the instance name, or use --remote-cache"))
    }

    /// Runs an action that has been uploaded with all its inputs. `on_run` is called whenever the
    /// server says that a worker has it. A cancel is passed on to the server.
    pub fn execute(&self, action: Blob, skip_cache: bool, on_run: &mut dyn FnMut()) -> Result<Execution> {
        // Keeps the process from exiting on a signal before the server has been told.
        let _guard = self.cx.cancel.guard(|| {})?;
        let request = api::ExecuteRequest {
            instance_name: self.endpoint.instance(),
            action_digest: Some(to_wire(action)),
            skip_cache_lookup: skip_cache,
            ..Default::default()
        };
        let mut name = None;
        let execution = self.follow(&request, &mut name, on_run);
        if let (Err(error), Some(name)) = (&execution, name)
            && error.cause == Cause::Cancelled
        {
            self.cancel(name);
        }
        execution
    }

    fn follow(
        &self,
        request: &api::ExecuteRequest,
        name: &mut Option<String>,
        on_run: &mut dyn FnMut(),
    ) -> Result<Execution> {
        let mut tries = self.tries();
        loop {
            let (started, mut answered) = (Instant::now(), false);
            let waited = self.block(async {
                let mut client =
                    ExecutionClient::new(self.execution.clone()).max_decoding_message_size(MAX_ANSWER);
                let mut updates = match name.clone() {
                    Some(name) => client.wait_execution(api::WaitExecutionRequest { name }).await?,
                    None => client.execute(request.clone()).await?,
                };
                while let Some(update) = updates.get_mut().message().await? {
                    answered = true;
                    if update.done {
                        return Ok(update);
                    }
                    if stage(&update) == Some(Stage::Executing) {
                        on_run();
                    }
                    *name = Some(update.name).filter(|name| !name.is_empty());
                }
                Err(Status::unavailable("it hung up before the job had ended"))
            })?;
            let status = match waited {
                Ok(done) => return conclude(done),
                Err(status) => status,
            };
            // A server that has forgotten the operation is asked anew, by the caller.
            if matches!(status.code(), Code::NotFound | Code::FailedPrecondition) {
                let ending = Ending::Mishap(explain(&status));
                return Ok(Execution {
                    ending,
                    result: Default::default(),
                    cached: false,
                    message: String::new(),
                });
            }
            if answered && started.elapsed() >= SOUND_WAIT {
                tries.progressed();
            }
            tries.failed(&status)?;
        }
    }

    fn cancel(&self, name: String) {
        let mut client = OperationsClient::new(self.storage.clone());
        let told = tokio().block_on(async {
            tokio::time::timeout(FAREWELL, client.cancel_operation(CancelOperationRequest { name })).await
        });
        let cause = match told {
            Ok(Ok(_)) => return,
            Ok(Err(status)) if status.code() == Code::NotFound => return,
            Ok(Err(status)) => explain(&status).message,
            Err(_) => "no answer".to_owned(),
        };
        self.cx.events.notice(format!("a job may still be running on {}: {cause}", self.endpoint));
    }
}

fn stage(update: &Operation) -> Option<Stage> {
    Some(api::ExecuteOperationMetadata::decode(&update.metadata.as_ref()?.value[..]).ok()?.stage())
}

fn conclude(done: Operation) -> Result<Execution> {
    let response = match done.result {
        Some(operation::Result::Response(any)) => api::ExecuteResponse::decode(&any.value[..]).ok(),
        // The API forbids this field, and some servers use it.
        Some(operation::Result::Error(status)) => {
            Some(api::ExecuteResponse { status: Some(status), ..Default::default() })
        }
        None => None,
    };
    let response =
        response.ok_or_else(|| Error::machine("it ended a job with an answer that cannot be read"))?;
    let ending = match check(response.status) {
        Ok(()) if response.result.is_none() => {
            Ending::Mishap(Error::machine("it ended a job with no result"))
        }
        Ok(()) => Ending::Ran,
        Err(status) => match status.code() {
            Code::DeadlineExceeded => Ending::TimedOut,
            Code::Cancelled => return Err(Error::machine("the job was cancelled there")),
            Code::NotFound | Code::FailedPrecondition => Ending::Mishap(explain(&status)),
            _ if may_pass(&status) => Ending::Mishap(explain(&status)),
            _ => return Err(explain(&status)),
        },
    };
    Ok(Execution {
        ending,
        result: response.result.unwrap_or_default(),
        cached: response.cached_result,
        message: response.message.replace(char::is_control, " "),
    })
}
