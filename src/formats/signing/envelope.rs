//! The DSSE envelope: a payload, its type, and signatures over both.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Signer, Signers, Trusted};
use crate::base::{Cause, Error, Result};

/// Limits the work: each signature may have to be tried against every allowed key.
const MAX_SIGNATURES: usize = 32;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    payload_type: String,
    #[serde(serialize_with = "encode", deserialize_with = "decode")]
    payload: Vec<u8>,
    signatures: Vec<Signature>,
}

#[derive(Serialize, Deserialize)]
struct Signature {
    /// A hint of which key to try. The signature does not cover it.
    keyid: Option<String>,
    #[serde(serialize_with = "encode", deserialize_with = "decode")]
    sig: Vec<u8>,
}

/// A payload that at least one trusted key has signed.
pub struct Opened {
    pub payload: Vec<u8>,
    /// One for each valid signature, so a key may be here twice.
    pub signers: Vec<Trusted>,
}

impl Envelope {
    pub fn sign(signer: &Signer, payload_type: &str, payload: Vec<u8>) -> Result<Self> {
        let mut envelope = Self { payload_type: payload_type.to_owned(), payload, signatures: Vec::new() };
        let sig = signer.sign(&envelope.message())?;
        envelope.signatures.push(Signature { keyid: Some(signer.fingerprint()), sig });
        Ok(envelope)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes))
            .map_err(|cause| Error::input(format!("not a DSSE envelope: {cause}")))
    }

    /// One line of JSON.
    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = crate::base::json::compact(self);
        bytes.push(b'\n');
        bytes
    }

    /// Returns the payload if a trusted key signed it; else fails with the first signature's error.
    pub fn open(self, payload_type: &str, signers: &Signers) -> Result<Opened> {
        if self.payload_type != payload_type {
            return Err(Error::mismatch(format!(
                "the payload type is {:?}, not {payload_type:?}",
                self.payload_type
            )));
        }
        if self.signatures.len() > MAX_SIGNATURES {
            return Err(Error::input(format!("it has more signatures than the limit of {MAX_SIGNATURES}"))
                .because(Cause::Unreadable));
        }
        let message = self.message();
        let (mut trusted, mut first_error) = (Vec::new(), None);
        for Signature { keyid, sig } in &self.signatures {
            match signers.identify(keyid.as_deref().unwrap_or_default(), &message, sig) {
                Ok(signer) => trusted.push(signer),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        if trusted.is_empty() {
            return Err(first_error.unwrap_or_else(|| Error::mismatch("the envelope has no signature")));
        }
        Ok(Opened { payload: self.payload, signers: trusted })
    }

    /// What is signed: DSSE's pre-authentication encoding.
    fn message(&self) -> Vec<u8> {
        let Self { payload_type, payload, .. } = self;
        let head = format!("DSSEv1 {} {payload_type} {} ", payload_type.len(), payload.len());
        [head.as_bytes(), payload].concat()
    }
}

fn encode<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&STANDARD.encode(bytes))
}

/// DSSE requires a verifier to read both the standard and the URL-safe base64.
fn decode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    let text = String::deserialize(deserializer)?;
    let engine = if text.contains(['-', '_']) { URL_SAFE_PAD_INDIFFERENT } else { STANDARD_PAD_INDIFFERENT };
    engine.decode(&text).map_err(|cause| serde::de::Error::custom(format!("bad base64: {cause}")))
}
