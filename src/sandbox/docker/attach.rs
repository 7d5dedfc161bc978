//! Starting a container, carrying its streams, and waiting for its end.

use std::io::{self, Read, Write};
use std::pin::{Pin, pin};
use std::time::Duration;

use bollard::container::{AttachContainerResults, LogOutput};
use bollard::models::ContainerStateStatusEnum;
use bollard::query_parameters::{AttachContainerOptions, KillContainerOptions, ResizeContainerTTYOptions};
use futures_util::{StreamExt, TryStreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::engine::{ApiError, Engine, raw_request};
use super::relay::{self, Relay};
use super::transfer;
use crate::base::{Error, IoContext, Result};
use crate::net::tokio;
use crate::sandbox::terminal::{RawMode, Streams};
use crate::sandbox::{Console, Exit, Process};
use crate::store::Context;

/// Engines hold back a key that may begin this sequence. Their default takes Ctrl-P from the shell.
const DETACH_KEYS: &str = "ctrl-^,ctrl-],ctrl-^,ctrl-],ctrl-^,ctrl-]";
const RESIZE_CHECK: Duration = Duration::from_millis(200);

impl Engine {
    /// Runs the container `id` to its end. After a failure it may still be running.
    pub(super) fn run_container(
        &self,
        cx: &Context,
        id: &str,
        streams: Streams,
        mut console: Console<'_>,
        process: &Process,
    ) -> Result<Exit> {
        let timeout = process.timeout;
        let (cancelled, _guard) = transfer::awaitable(&cx.cancel)?;
        let on_terminal = streams == Streams::Terminal;
        let AttachContainerResults { output, input } = self.attach(id, on_terminal)?;
        self.call("start the container", self.api.start_container(id, None))?;

        let _raw = on_terminal.then(RawMode::enter).transpose().cannot("set up", "the terminal")?;
        // A captured process reads no input. Its stdin is held open, since init exits if that closes.
        let mut held_stdin = if streams == Streams::Captured {
            Some(input)
        } else {
            std::thread::spawn(|| forward_stdin(input));
            None
        };
        let (mut relay, frames) = Relay::new(process);
        let to_the_end = async {
            let shown = output.try_for_each(|piece| {
                std::future::ready(match (&mut relay, &piece) {
                    (Some(relay), LogOutput::StdErr { message }) => {
                        relay.receive(message);
                        Ok(())
                    }
                    _ => show(&mut console, &piece),
                })
            });
            match shown.await {
                // Our reader has gone, as `head` does; the command would have had this signal.
                Err(ApiError::IOError { err }) if err.kind() == io::ErrorKind::BrokenPipe => {
                    self.kill(id).await;
                    return Ok(None);
                }
                // An engine resets the connection if the command left some of its input unread.
                Err(ApiError::IOError { err })
                    if err.kind() == io::ErrorKind::ConnectionReset && streams != Streams::Captured => {}
                other => other?,
            }
            self.wait(id).await.map(Some)
        };
        let exit = tokio().block_on(cancelled.run_until_cancelled(async {
            let mut to_the_end = pin!(to_the_end);
            tokio::select! {
                status = &mut to_the_end => status.map(|status| status.map(Exit::Code)),
                () = tokio::time::sleep(timeout.unwrap_or_default()), if timeout.is_some() => {
                    self.kill(id).await;
                    to_the_end.await.map(|_| Some(Exit::TimedOut))
                }
                never = relay::tell_init(held_stdin.as_mut(), process, frames) => match never {},
                never = self.follow_size(id), if on_terminal => match never {},
            }
        }));
        exit.ok_or_else(Error::cancelled)?
            .map_err(|cause| self.failure("finish the step", &cause).hint("is the engine still running?"))?
            .ok_or_else(|| Error::machine("cannot write the command's output: the pipe is closed"))
    }

    fn attach(&self, id: &str, on_terminal: bool) -> Result<AttachContainerResults> {
        let doing = "attach to the container";
        if on_terminal {
            let attached = tokio().block_on(attach_terminal(self, id));
            return attached.map_err(|cause| self.failure(doing, &cause));
        }
        let detach_keys = Some(DETACH_KEYS.to_owned());
        let options = AttachContainerOptions {
            detach_keys,
            logs: false,
            stream: true,
            stdin: true,
            stdout: true,
            stderr: true,
        };
        self.call(doing, self.api.attach_container(id, Some(options)))
    }

    async fn wait(&self, id: &str) -> Result<i32, ApiError> {
        // The container has usually ended by now, and Podman's wait looks only four times a second.
        let state = self.api.inspect_container(id, None).await.ok().and_then(|found| found.state);
        let exited = state.filter(|state| state.status == Some(ContainerStateStatusEnum::EXITED));
        if let Some(code) = exited.and_then(|state| state.exit_code) {
            return Ok(code as i32);
        }
        let status = match pin!(self.api.wait_container(id, None)).next().await {
            Some(Err(ApiError::DockerContainerWaitError { code, .. })) => code,
            Some(reply) => reply?.status_code,
            None => return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
        };
        Ok(status as i32)
    }

    /// It fails only if the container or the engine has ended already, which the wait will tell.
    async fn kill(&self, id: &str) {
        drop(self.api.kill_container(id, Some(KillContainerOptions { signal: "SIGKILL".to_owned() })).await);
    }

    async fn follow_size(&self, id: &str) -> std::convert::Infallible {
        let mut known = None;
        loop {
            let size @ (rows, columns) = console::Term::stdout().size();
            if known.replace(size) != Some(size) {
                let options = ResizeContainerTTYOptions { h: rows.into(), w: columns.into() };
                drop(self.api.resize_container_tty(id, options).await);
            }
            tokio::time::sleep(RESIZE_CHECK).await;
        }
    }
}

/// A terminal's stream has no frames, but bollard looks for one in any piece that starts with a
/// byte below 3, and then waits for ever.
async fn attach_terminal(engine: &Engine, id: &str) -> reqwest::Result<AttachContainerResults> {
    let path = format!("{}/containers/{id}/attach", engine.version);
    let request = raw_request(&engine.address, reqwest::Method::POST, &path)?
        .query(&["stream", "stdin", "stdout", "stderr"].map(|name| (name, "1")))
        .query(&[("detachKeys", DETACH_KEYS)])
        .header("Connection", "Upgrade")
        .header("Upgrade", "tcp");
    let (output, input) = tokio::io::split(request.send().await?.error_for_status()?.upgrade().await?);
    let output = ReaderStream::new(output).map_ok(|message| LogOutput::Console { message }).err_into();
    Ok(AttachContainerResults { output: output.boxed(), input: Box::pin(input) })
}

fn show(console: &mut Console<'_>, piece: &LogOutput) -> Result<(), ApiError> {
    match (console, piece) {
        (Console::Capture(sink), _) => sink(piece.as_ref()),
        (Console::Inherit, LogOutput::StdErr { message }) => io::stderr().write_all(message)?,
        (Console::Inherit, _) => {
            io::stdout().write_all(piece.as_ref()).and_then(|()| io::stdout().flush())?
        }
    }
    Ok(())
}

/// A read of stdin cannot be interrupted, so this has a thread that nobody waits for.
fn forward_stdin(mut input: Pin<Box<dyn AsyncWrite + Send>>) {
    let mut bridge = SyncIoBridge::new_with_handle(&mut input, tokio().handle().clone());
    drop(io::copy(io::stdin().lock().by_ref(), &mut bridge));
    drop(tokio().block_on(input.shutdown()));
}
