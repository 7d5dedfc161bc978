//! Starting an action and following it to its end, over as many connections as that takes.

use std::time::{Duration, Instant};

use bazel_remote_apis::google::longrunning::operations_client::OperationsClient;
use bazel_remote_apis::google::longrunning::{CancelOperationRequest, Operation, operation};
use prost::Message;
use tokio::sync::watch;
use tonic::{Code, Status};

use super::api;
use super::api::execution_client::ExecutionClient;
use super::api::execution_stage::Value as Stage;
use super::client::{Client, MAX_ANSWER, to_wire};
use super::live_log::LiveLog;
use super::status::{check, explain, is_transient};
use crate::base::{Blob, Cause, Error, Result};
use crate::net::tokio;

/// How long an interrupted build waits for the server to take its cancel.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(4);
/// A connection that lasted this long before it was lost does not count against the retries.
const STABLE_CONNECTION: Duration = Duration::from_secs(5);

pub struct Execution {
    pub status: ExecutionStatus,
    /// Unless the command `Exited`, this holds at most what was printed.
    pub result: api::ActionResult,
    /// The server ran nothing, and gave an earlier result.
    pub cached: bool,
    /// What the server has for the user to read on a failure, often a link. It may be empty.
    pub message: String,
}

pub enum ExecutionStatus {
    /// With any exit code.
    Exited,
    TimedOut,
    /// A missing blob, a lost worker or the like: another submission may succeed.
    Retryable(Error),
}

/// What the server tells of a job before it has ended.
pub enum Progress<'a> {
    /// A worker has it. This may be told many times.
    Running,
    /// The next bytes of its standard output.
    Output(&'a [u8]),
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

    /// Runs an action that has been uploaded with all its inputs. A cancel is passed on to the server.
    pub fn execute(
        &self,
        action: Blob,
        skip_cache: bool,
        on_progress: &dyn Fn(Progress<'_>),
    ) -> Result<Execution> {
        // Keeps the process from exiting on a signal before the server has been told.
        let _guard = self.cx.cancel.guard(|| {})?;
        let request = api::ExecuteRequest {
            digest_function: super::SHA256,
            instance_name: self.endpoint.instance(),
            action_digest: Some(to_wire(action)),
            skip_cache_lookup: skip_cache,
            ..Default::default()
        };
        let mut name = None;
        let execution = self.follow(&request, &mut name, on_progress);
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
        on_progress: &dyn Fn(Progress<'_>),
    ) -> Result<Execution> {
        let mut client = ExecutionClient::new(self.execution.clone()).max_decoding_message_size(MAX_ANSWER);
        let stream = watch::Sender::new(String::new());
        let mut log = LiveLog::new(self, stream.subscribe());
        self.with_retries(async |retries| {
            let (started, mut answered) = (Instant::now(), false);
            let wait = async {
                let mut updates = match name.clone() {
                    Some(name) => client.wait_execution(api::WaitExecutionRequest { name }).await?,
                    None => client.execute(request.clone()).await?,
                };
                while let Some(update) = updates.get_mut().message().await? {
                    answered = true;
                    if update.done {
                        return Ok(update);
                    }
                    if let Some(running) = metadata(&update).filter(|it| it.stage() == Stage::Executing) {
                        on_progress(Progress::Running);
                        if !running.stdout_stream_name.is_empty() {
                            stream.send_replace(running.stdout_stream_name);
                        }
                    }
                    *name = Some(update.name).filter(|name| !name.is_empty());
                }
                Err(Status::unavailable("it hung up before the job had ended"))
            };
            let ended = tokio::select! {
                ended = wait => ended,
                never = log.follow(|bytes| on_progress(Progress::Output(bytes))) => match never {},
            };
            match ended {
                Ok(done) => Ok(conclude(done)?),
                Err(status) if needs_resubmitting(&status) => Ok(Execution {
                    status: ExecutionStatus::Retryable(explain(&status)),
                    result: Default::default(),
                    cached: false,
                    message: String::new(),
                }),
                Err(status) => {
                    if answered && started.elapsed() >= STABLE_CONNECTION {
                        retries.reset();
                    }
                    Err(status.into())
                }
            }
        })
    }

    fn cancel(&self, name: String) {
        let mut client = OperationsClient::new(self.storage.clone());
        let answer = tokio().block_on(async {
            tokio::time::timeout(CANCEL_TIMEOUT, client.cancel_operation(CancelOperationRequest { name }))
                .await
        });
        let cause = match answer {
            Ok(Ok(_)) => return,
            Ok(Err(status)) if status.code() == Code::NotFound => return,
            Ok(Err(status)) => explain(&status).message,
            Err(_) => "no answer".to_owned(),
        };
        self.cx.events.notice(format!("a job may still be running on {}: {cause}", self.endpoint));
    }
}

/// The server has forgotten the operation, or lacks one of its inputs.
fn needs_resubmitting(status: &Status) -> bool {
    matches!(status.code(), Code::NotFound | Code::FailedPrecondition)
}

fn metadata(update: &Operation) -> Option<api::ExecuteOperationMetadata> {
    Message::decode(&update.metadata.as_ref()?.value[..]).ok()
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
    let status = match check(response.status) {
        Ok(()) if response.result.is_none() => {
            ExecutionStatus::Retryable(Error::machine("it ended a job with no result"))
        }
        Ok(()) => ExecutionStatus::Exited,
        Err(status) => match status.code() {
            Code::DeadlineExceeded => ExecutionStatus::TimedOut,
            Code::Cancelled => return Err(Error::machine("the job was cancelled there")),
            _ if needs_resubmitting(&status) || is_transient(&status) => {
                ExecutionStatus::Retryable(explain(&status))
            }
            _ => return Err(explain(&status)),
        },
    };
    Ok(Execution {
        status,
        result: response.result.unwrap_or_default(),
        cached: response.cached_result,
        message: response.message.replace(char::is_control, " "),
    })
}
