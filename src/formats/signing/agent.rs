//! The two requests of the ssh-agent protocol that signing needs.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use ssh_key::Signature;

use super::encoding::{string, take_string};
use crate::base::{Error, IoContext, Result};

const LIST: u8 = 11;
const LISTED: u8 = 12;
const SIGN: u8 = 13;
const SIGNED: u8 = 14;
/// OpenSSH's agent drops a client that sends more.
const MAX_MESSAGE: usize = 256 << 10;

pub struct Agent {
    socket: PathBuf,
    /// The public key, in SSH's wire format.
    key: Vec<u8>,
}

impl Agent {
    /// The user's agent, if it holds `key`.
    pub fn holding(key: Vec<u8>) -> Result<Self> {
        let socket = std::env::var_os("SSH_AUTH_SOCK").filter(|socket| !socket.is_empty());
        let socket = socket.ok_or_else(|| Error::machine("no ssh-agent runs: SSH_AUTH_SOCK is not set"))?;
        let agent = Self { socket: socket.into(), key };
        let listed = agent.ask(&[LIST], LISTED)?.unwrap_or_default();
        let mut rest = listed.get(4..).unwrap_or_default();
        // Keys and their comments alternate.
        match std::iter::from_fn(|| take_string(&mut rest)).step_by(2).any(|held| held == agent.key) {
            true => Ok(agent),
            false => Err(Error::machine("ssh-agent does not hold its private key")),
        }
    }

    pub fn sign(&self, message: &[u8]) -> Result<Signature> {
        let request = [&[SIGN], &string(&self.key)[..], &string(message), &[0; 4]].concat();
        if request.len() > MAX_MESSAGE {
            return Err(Error::machine(format!(
                "ssh-agent signs at most 256 KiB, and this statement has {} KiB",
                message.len() >> 10
            ))
            .hint("pass the private key's file to --key, or pack the artifacts into fewer files"));
        }
        let answer =
            self.ask(&request, SIGNED)?.ok_or_else(|| Error::machine("ssh-agent refused to sign"))?;
        take_string(&mut &answer[..])
            .and_then(|bytes| Signature::try_from(bytes).ok())
            .ok_or_else(|| Error::machine("ssh-agent did not answer with a signature"))
    }

    /// The answer's body, if it is of the `expected` kind.
    fn ask(&self, request: &[u8], expected: u8) -> Result<Option<Vec<u8>>> {
        let exchange = || -> io::Result<Vec<u8>> {
            let mut stream = UnixStream::connect(&self.socket)?;
            stream.write_all(&string(request))?;
            let mut length = [0; 4];
            stream.read_exact(&mut length)?;
            let mut answer = vec![0; MAX_MESSAGE.min(u32::from_be_bytes(length) as usize)];
            stream.read_exact(&mut answer)?;
            Ok(answer)
        };
        let answer = exchange().cannot("reach ssh-agent at", &self.socket)?;
        Ok(answer.strip_prefix(&[expected]).map(<[u8]>::to_vec))
    }
}
