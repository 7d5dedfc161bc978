//! A signature in SSH's encoding, and in the one that DSSE tools use: plain Ed25519, or DER for ECDSA.
//!
//! An SSH `mpint` and a DER `INTEGER` hold the same bytes, so only the framing changes.

use ssh_key::{Algorithm, Signature};

const SEQUENCE: u8 = 0x30;
const INTEGER: u8 = 0x02;
/// Announces a length of 128 to 255, which P-521 needs.
const LONG: u8 = 0x81;

pub fn is_supported(algorithm: &Algorithm) -> bool {
    matches!(algorithm, Algorithm::Ed25519 | Algorithm::Ecdsa { .. })
}

pub fn to_dsse(signature: &Signature) -> Option<Vec<u8>> {
    let mut rest = signature.as_bytes();
    if signature.algorithm() == Algorithm::Ed25519 {
        return Some(rest.to_vec());
    }
    let (r, s) = (take_string(&mut rest)?, take_string(&mut rest)?);
    der(SEQUENCE, &[der(INTEGER, r)?, der(INTEGER, s)?].concat())
}

/// Accepts only the one encoding that `to_dsse` writes.
pub fn from_dsse(algorithm: Algorithm, bytes: &[u8]) -> Option<Signature> {
    let data = match algorithm {
        Algorithm::Ed25519 => bytes.to_vec(),
        Algorithm::Ecdsa { .. } => {
            let mut pair = take_der(&mut &*bytes)?;
            [string(take_der(&mut pair)?), string(take_der(&mut pair)?)].concat()
        }
        _ => return None,
    };
    Signature::new(algorithm, data).ok().filter(|signature| to_dsse(signature).as_deref() == Some(bytes))
}

/// An SSH `string`.
pub fn string(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub fn take_string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?);
    rest.split_off(..length as usize)
}

fn der(tag: u8, content: &[u8]) -> Option<Vec<u8>> {
    let length = u8::try_from(content.len()).ok()?;
    let head: &[u8] = if length < 0x80 { &[tag, length] } else { &[tag, LONG, length] };
    Some([head, content].concat())
}

fn take_der<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match *rest.split_off(..2)?.last()? {
        LONG => *rest.split_off_first()?,
        length => length,
    };
    rest.split_off(..length.into())
}
