//! Converting between SSH's encoding of a signature and DSSE's: raw bytes for Ed25519 and RSA, and DER for ECDSA.
//!
//! An SSH `mpint` and a DER `INTEGER` hold the same bytes, so only the framing changes. The numbers are
//! not parsed as DER, which would refuse the redundant leading zeros that SSH's readers accept.

use ssh_key::encoding::{Decode as _, Decoder, Encode as _};
use ssh_key::public::KeyData;
use ssh_key::sec1::der::{self, AnyRef, Decode as _, Encode as _, Tag};
use ssh_key::{Algorithm, HashAlg, Signature};

/// A header of three bytes and 255 bytes of content. P-521 needs 139 in all.
const MAX_DER_BYTES: usize = 258;

/// PKCS #1 v1.5 with SHA-256, which both ssh-agent and cosign have.
const RSA: Algorithm = Algorithm::Rsa { hash: Some(HashAlg::Sha256) };
const RSA_BITS: std::ops::RangeInclusive<u32> = 2048..=8192;

/// Why the key can neither sign nor be trusted, if that is so.
pub fn refusal(key: &KeyData) -> Option<String> {
    match key {
        KeyData::Ed25519(_) | KeyData::Ecdsa(_) => None,
        KeyData::Rsa(key) => (!RSA_BITS.contains(&key.key_size())).then(|| {
            format!(
                "has {} bits, and an RSA key needs {} to {}",
                key.key_size(),
                RSA_BITS.start(),
                RSA_BITS.end()
            )
        }),
        _ => Some(format!("is of the type {}, which cannot sign here", key.algorithm())),
    }
}

pub fn to_dsse(signature: &Signature) -> Option<Vec<u8>> {
    if !matches!(signature.algorithm(), Algorithm::Ecdsa { .. }) {
        return [Algorithm::Ed25519, RSA]
            .contains(&signature.algorithm())
            .then(|| signature.as_bytes().to_vec());
    }
    let mut numbers = strings(signature.as_bytes()).map(|number| to_der(Tag::Integer, &number));
    to_der(Tag::Sequence, &[numbers.next()??, numbers.next()??].concat())
}

/// Accepts only the one encoding that `to_dsse` writes.
pub fn from_dsse(algorithm: Algorithm, bytes: &[u8]) -> Option<Signature> {
    let data = match algorithm {
        Algorithm::Ed25519 => bytes.to_vec(),
        Algorithm::Rsa { .. } => return Signature::new(RSA, bytes).ok(),
        Algorithm::Ecdsa { .. } => {
            let (r, s) = from_der_pair(bytes).ok()?;
            [r.value().encode_vec().ok()?, s.value().encode_vec().ok()?].concat()
        }
        _ => return None,
    };
    Signature::new(algorithm, data).ok().filter(|signature| to_dsse(signature).as_deref() == Some(bytes))
}

/// The SSH `string`s at the start of `bytes`.
pub fn strings(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut decoder = Decoder::from_bytes(bytes).ok();
    std::iter::from_fn(move || Vec::<u8>::decode(decoder.as_mut()?).ok())
}

fn to_der(tag: Tag, content: &[u8]) -> Option<Vec<u8>> {
    Some(AnyRef::new(tag, content).ok()?.encode_to_slice(&mut [0; MAX_DER_BYTES]).ok()?.to_vec())
}

fn from_der_pair(bytes: &[u8]) -> der::Result<(AnyRef<'_>, AnyRef<'_>)> {
    AnyRef::from_der(bytes)?.sequence(|pair| Ok((AnyRef::decode(pair)?, AnyRef::decode(pair)?)))
}
