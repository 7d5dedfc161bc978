//! The two requests of the ssh-agent protocol that signing needs.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use ssh_key::Signature;
use ssh_key::encoding::Encode;

use super::encoding::strings;
use crate::base::{Error, IoContext, Result};

const REQUEST_IDENTITIES: u8 = 11;
const IDENTITIES_ANSWER: u8 = 12;
const SIGN_REQUEST: u8 = 13;
const SIGN_RESPONSE: u8 = 14;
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
        let listed = agent.ask(&[REQUEST_IDENTITIES], IDENTITIES_ANSWER)?.unwrap_or_default();
        // After their count, keys and their comments alternate.
        match strings(listed.get(4..).unwrap_or_default()).step_by(2).any(|held| held == agent.key) {
            true => Ok(agent),
            false => Err(Error::machine("ssh-agent does not hold its private key")),
        }
    }

    pub fn sign(&self, message: &[u8]) -> Result<Signature> {
        let (mut request, flags) = (vec![SIGN_REQUEST], 0u32);
        let encoded = (self.key.encode(&mut request))
            .and_then(|()| message.encode(&mut request))
            .and_then(|()| flags.encode(&mut request));
        if encoded.is_err() || request.len() > MAX_MESSAGE {
            return Err(Error::machine(format!(
                "ssh-agent signs at most 256 KiB, and this statement has {} KiB",
                message.len() >> 10
            ))
            .hint("pass the private key's file to --key, or pack the artifacts into fewer files"));
        }
        let answer =
            self.ask(&request, SIGN_RESPONSE)?.ok_or_else(|| Error::machine("ssh-agent refused to sign"))?;
        strings(&answer)
            .next()
            .and_then(|bytes| Signature::try_from(&bytes[..]).ok())
            .ok_or_else(|| Error::machine("ssh-agent did not answer with a signature"))
    }

    /// Sends one request. Returns the answer's body, or `None` if its type is not `expected`.
    fn ask(&self, request: &[u8], expected: u8) -> Result<Option<Vec<u8>>> {
        let exchange = || -> io::Result<Vec<u8>> {
            let mut stream = UnixStream::connect(&self.socket)?;
            stream.write_all(&request.encode_vec().map_err(io::Error::other)?)?;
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
