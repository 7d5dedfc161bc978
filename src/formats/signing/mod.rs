//! Signing and verifying DSSE envelopes with OpenSSH keys.

mod encoding;
mod envelope;
mod signer;
mod signers;

pub use envelope::{Envelope, Opened};
pub use signer::Signer;
pub use signers::{Signers, Trusted, parse_time};

use ssh_key::HashAlg;
use ssh_key::public::KeyData;

/// The key's fingerprint, as `ssh-keygen -l` prints it.
fn fingerprint(key: &KeyData) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}
