//! What hermetic and init tell each other while a step runs, over init's own stdin and stderr.
//!
//! Down go `+` and `-` for the jobserver's tokens, `k` for an excused kill, and `F` before a frame. Up come only frames.
//! A frame is a connection's number and a length, in 32 bits each, and so many bytes. An empty one closes the connection.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::pin::Pin;

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::{Receiver, Sender, channel};

use crate::sandbox::compiles::Compilers;
use crate::sandbox::{Process, jobserver};

/// Podman looks for its detach keys in any input, so their first never goes down as it is. After `ESCAPE`, init adds two.
const DETACH_KEY: u8 = 0x1e;
const ESCAPE: u8 = 0x1d;
const MOST_WAITING_FRAMES: usize = 64;

/// The connections of a step's compilers.
pub struct Relay<'a> {
    compilers: &'a Compilers,
    connections: HashMap<u32, UnixStream>,
    unfinished: Vec<u8>,
    down: Sender<Vec<u8>>,
}

impl<'a> Relay<'a> {
    /// Also gives the frames that are to go down.
    pub fn new(process: &'a Process) -> (Option<Self>, Receiver<Vec<u8>>) {
        let (down, frames) = channel(MOST_WAITING_FRAMES);
        let relay = |compilers| Self { compilers, connections: HashMap::new(), unfinished: Vec::new(), down };
        (process.compilers.as_ref().map(relay), frames)
    }

    /// Takes the next piece of init's stderr.
    pub fn receive(&mut self, piece: &[u8]) {
        let mut bytes = std::mem::take(&mut self.unfinished);
        bytes.extend_from_slice(piece);
        let mut rest = &bytes[..];
        while let Some((number, after)) = rest.split_first_chunk()
            && let Some((length, after)) = after.split_first_chunk()
            && let Some((body, after)) = after.split_at_checked(u32::from_le_bytes(*length) as usize)
        {
            self.pass_on(u32::from_le_bytes(*number), body);
            rest = after;
        }
        self.unfinished = rest.to_vec();
    }

    fn pass_on(&mut self, number: u32, body: &[u8]) {
        if body.is_empty() {
            return self.connections.remove(&number).iter().for_each(close);
        }
        if !self.connections.contains_key(&number) {
            match self.connect(number) {
                Ok(connection) => self.connections.insert(number, connection),
                Err(_) => {
                    let down = self.down.clone();
                    return drop(tokio::spawn(async move { down.send(frame(number, &[])).await }));
                }
            };
        }
        // The other end has gone, and init is about to be told.
        drop((&self.connections[&number]).write_all(body));
    }

    fn connect(&self, number: u32) -> std::io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let (mut answers, down) = (ours.try_clone()?, self.down.clone());
        std::thread::Builder::new().spawn(move || {
            let mut piece = vec![0; 1 << 16];
            while let Ok(count @ 1..) = answers.read(&mut piece) {
                drop(down.blocking_send(frame(number, &piece[..count])));
            }
            drop(down.blocking_send(frame(number, &[])));
        })?;
        self.compilers.hand_over(theirs);
        Ok(ours)
    }
}

impl Drop for Relay<'_> {
    fn drop(&mut self) {
        self.connections.values().for_each(close);
    }
}

fn close(connection: &UnixStream) {
    drop(connection.shutdown(Shutdown::Both));
}

fn frame(number: u32, body: &[u8]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(body.len() + 1024);
    frame.push(b'F');
    for &byte in number.to_le_bytes().iter().chain(&(body.len() as u32).to_le_bytes()).chain(body) {
        match byte {
            DETACH_KEY | ESCAPE => frame.extend([ESCAPE, byte - 2]),
            _ => frame.push(byte),
        }
    }
    frame
}

/// Writes init's stdin for as long as the step runs. With a jobserver, init waits for the first line.
pub async fn tell_init(
    stdin: Option<&mut Pin<Box<dyn AsyncWrite + Send>>>,
    process: &Process,
    mut frames: Receiver<Vec<u8>>,
) -> std::convert::Infallible {
    let Some(stdin) = stdin else { return std::future::pending().await };
    let (mut tokens, mut kills, mut frame) = (None, 0, Vec::new());
    loop {
        let mut message = Vec::new();
        if let Some(new) =
            process.share.as_ref().map(|share| share.tokens()).filter(|new| Some(*new) != tokens)
        {
            let old = tokens.replace(new).unwrap_or(0);
            message.extend((if new > old { "+" } else { "-" }.repeat(new.abs_diff(old)) + "\n").bytes());
        }
        // A kill is excused before its compile is told to run again, so init knows of it before the step can end.
        let excused = process.compilers.as_ref().map_or(0, |compilers| compilers.excused.count());
        message.extend((std::mem::replace(&mut kills, excused)..excused).map(|_| b'k'));
        message.append(&mut frame);
        if !message.is_empty() {
            // A container that has ended needs no message.
            drop(stdin.write_all(&message).await.and(stdin.flush().await));
        }
        tokio::select! {
            Some(next) = frames.recv() => frame = next,
            () = tokio::time::sleep(jobserver::INTERVAL) => {}
        }
    }
}
