//! A key that signs: an OpenSSH private key's file, or ssh-agent, whose protocol is here too.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use signature::{Signer as _, Verifier};
use ssh_key::encoding::Encode;
use ssh_key::{HashAlg, PrivateKey, PublicKey, Signature};

use super::encoding::{self, strings};
use super::fingerprint;
use crate::base::{Document, Error, IoContext, Result};
use crate::store::config::private_half;

const PASSPHRASE: &str = "HERMETIC_KEY_PASSPHRASE";

pub struct Signer {
    path: PathBuf,
    public: PublicKey,
    source: KeySource,
}

enum KeySource {
    File(Box<PrivateKey>),
    Agent(Agent),
}

impl Signer {
    /// `path` holds a private key, or the public half of one that ssh-agent has.
    /// A passphrase comes from the environment, or else from the terminal.
    pub fn open(path: &Path) -> Result<Self> {
        let document = Document::read_lossy(path)?;
        // A key pasted into a CI service's secret often gains spaces around its lines.
        let text = Vec::from_iter(document.text().trim().lines().map(str::trim)).join("\n");
        let (public, source) = unlock(&text, path).map_err(|e| e.within(path.display()))?;
        Ok(Self { path: path.to_owned(), public, source })
    }

    pub fn fingerprint(&self) -> String {
        fingerprint(self.public.key_data())
    }

    /// A list that allows this key alone.
    pub fn as_signers(&self) -> super::signers::Signers {
        super::signers::Signers::only(self.public.clone(), self.fingerprint())
    }

    /// The files that may hold the private key, with no symlink in their paths.
    pub fn secret_files(&self) -> Vec<PathBuf> {
        private_half(self.path.clone()).canonicalize().into_iter().collect()
    }

    /// Returns the signature in the encoding that DSSE uses.
    pub(super) fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        let signature = match &self.source {
            KeySource::File(key) => match key.key_data().rsa() {
                Some(rsa) => (rsa, Some(HashAlg::Sha256)).try_sign(message).ok(),
                None => key.try_sign(message).ok(),
            },
            KeySource::Agent(agent) => Some(agent.sign(message)?),
        };
        signature
            .filter(|signature| self.public.key_data().verify(message, signature).is_ok())
            .and_then(|signature| encoding::to_dsse(&signature))
            .ok_or_else(|| Error::input(format!("{} makes no valid signature", self.path.display())))
    }
}

fn unlock(text: &str, path: &Path) -> Result<(PublicKey, KeySource)> {
    let unreadable = |cause: ssh_key::Error| {
        Error::input(format!("not an OpenSSH key: {cause}")).hint("`ssh-keygen -t ed25519` makes one")
    };
    let private = text.starts_with("-----").then(|| PrivateKey::from_openssh(text)).transpose();
    let private = private.map_err(unreadable)?;
    let public = match &private {
        Some(private) => private.public_key().clone(),
        None => PublicKey::from_openssh(text).map_err(unreadable)?,
    };
    if let Some(refusal) = encoding::refusal(public.key_data()) {
        return Err(Error::input(format!("the key {refusal}"))
            .hint("use an Ed25519, ECDSA or RSA key: `ssh-keygen -t ed25519` makes one"));
    }
    let agent = || Agent::holding(public.to_bytes().map_err(unreadable)?).map(KeySource::Agent);
    let decrypt = |key: &PrivateKey, passphrase: &[u8]| -> Result<KeySource> {
        let key = key.decrypt(passphrase).map_err(|_| Error::input("the passphrase is wrong"))?;
        Ok(KeySource::File(Box::new(key)))
    };
    let source = match private {
        None => agent().map_err(|error| {
            error.hint(
                "a public key signs through ssh-agent: `ssh-add` the key, or name the private key's file",
            )
        })?,
        Some(key) if !key.is_encrypted() => KeySource::File(Box::new(key)),
        Some(key) => match std::env::var_os(PASSPHRASE) {
            Some(passphrase) => decrypt(&key, passphrase.as_encoded_bytes())?,
            None => agent().or_else(|_| decrypt(&key, ask_passphrase(path)?.as_bytes()))?,
        },
    };
    Ok((public, source))
}

fn ask_passphrase(path: &Path) -> Result<String> {
    let terminal = console::Term::stderr();
    if !terminal.is_term() {
        return Err(Error::input("the key has a passphrase, and there is no terminal to ask on")
            .hint(format!("set {PASSPHRASE}, or `ssh-add` the key")));
    }
    terminal
        .write_str(&format!("Passphrase for {}: ", path.display()))
        .and_then(|()| terminal.read_secure_line())
        .cannot("read the passphrase from", "the terminal")
}

const REQUEST_IDENTITIES: u8 = 11;
const IDENTITIES_ANSWER: u8 = 12;
const SIGN_REQUEST: u8 = 13;
const SIGN_RESPONSE: u8 = 14;
/// Without it an RSA key signs with SHA-1.
const RSA_WITH_SHA256: u32 = 2;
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
        let socket = crate::base::env::get("SSH_AUTH_SOCK");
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
        let is_rsa = strings(&self.key).next().is_some_and(|algorithm| algorithm == b"ssh-rsa");
        let (mut request, flags) = (vec![SIGN_REQUEST], if is_rsa { RSA_WITH_SHA256 } else { 0 });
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
