//! Decompressing members, within a limit.

use std::io::{self, Read};

use super::format::Member;
use crate::formats::archive::halt::Halt;
use crate::formats::archive::{self, ExpansionBudget, Span};
use crate::store::Store;

/// The files under comparison may expand by this much, plus `RATIO` times their size.
const ALLOWANCE: u64 = 512 << 20;
const RATIO: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Stored,
    Deflate,
    Zlib,
    /// A format with its own header.
    Framed(archive::Codec),
    Unknown,
}

pub fn room_for(store: &Store, input_size: u64) -> ExpansionBudget<'_> {
    ExpansionBudget::new(store, ALLOWANCE.saturating_add(input_size.saturating_mul(RATIO)))
}

/// A member's bytes, or why they cannot be had. Only a fault of the machine is an error.
pub fn expand(room: &ExpansionBudget, member: &Member) -> io::Result<Result<Span, String>> {
    let input = || member.raw.buffered();
    let reader: Box<dyn Read> = match member.codec {
        Codec::Stored => return Ok(Ok(member.raw.clone())),
        Codec::Unknown => return Ok(Err("it is encrypted, or compressed in an unknown way".into())),
        Codec::Deflate => Box::new(flate2::bufread::DeflateDecoder::new(input())),
        Codec::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(input())),
        Codec::Framed(codec) => codec.decoder(input())?,
    };
    room.keep(room.metered(reader)).map(Ok).or_else(|cause| match Halt::of(&cause) {
        Some(Halt::Fault(_)) => Err(cause),
        Some(Halt::Expansion(_)) => Ok(Err(cause.to_string())),
        None => Ok(Err(format!("it is damaged: {cause}"))),
    })
}
