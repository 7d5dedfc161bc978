//! Helpers for the tests of file formats: making files, and damaging them in ways that trouble a reader.

use std::collections::BTreeMap;
use std::io::Read;

use crate::base::{Blob, RelPath};
use crate::formats::archive::{Codec, tar};
use crate::formats::normalize::{self, Job};
use crate::model::contract::EPOCH;
use crate::model::normalized::Report;
use crate::store::Store;

/// Lengths and offsets at the edges of their types.
const NUMBERS: [u64; 10] =
    [0, 1, 0x7f, 0x200, 0xffff, 0x7fff_ffff, 0xffff_ffff, 1 << 62, u64::MAX - 7, u64::MAX];
const WORDS: [&[u8]; 16] = [
    b"77777777777",
    b"18446744073709551615",
    b"9999999999",
    b"-1",
    b"\x80\0\0\0\xff\xff\xff\xff\xff\xff\xff\xff",
    b"../",
    b"/",
    b".wh.",
    b"#1/9",
    b"/0 ",
    b"\"",
    b"\n",
    b"size=",
    b"FFFFFFFF",
    b"TRAILER!!!\0",
    b"PK\x05\x06",
];

/// A seeded random number generator (SplitMix64).
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound as u64) as usize
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }

    /// A random offset, preferably of a byte that is not zero, since zeros are mostly padding.
    fn place(&mut self, bytes: &[u8]) -> usize {
        let places = [(); 8].map(|()| self.below(bytes.len()));
        places.into_iter().find(|&at| bytes[at] != 0).unwrap_or(places[0])
    }
}

/// Returns a damaged and an intact copy. One time in four both are compressed, before or after the damage.
pub fn pair(dice: &mut Dice, sample: &[u8]) -> [Vec<u8>; 2] {
    let codec = match dice.below(32) {
        0..4 => Some((Codec::Gzip, 1)),
        4..6 => Some((Codec::Zstd, 1)),
        6 => Some((Codec::Bzip2, 1)),
        7 => Some((Codec::Xz, 0)),
        _ => None,
    };
    let compressed =
        |bytes: &[u8]| codec.map_or(bytes.to_vec(), |(codec, level)| compress(codec, level, bytes));
    let whole = compressed(sample);
    match dice.below(2) {
        0 => [compressed(&damaged(dice, sample)), whole],
        _ => [damaged(dice, &whole), whole],
    }
}

pub fn damaged(dice: &mut Dice, sample: &[u8]) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    for _ in 0..=dice.below(4) {
        let (at, from) = (dice.place(&bytes), dice.place(&bytes));
        let mut overwrite =
            |at: usize, with: &[u8]| bytes[at..].iter_mut().zip(with).for_each(|(old, new)| *old = *new);
        match dice.below(16) {
            0..4 => overwrite(at, &[dice.below(256) as u8]),
            4..8 => overwrite(at, &dice.pick(&NUMBERS).to_le_bytes()[..1 << dice.below(4)]),
            8..11 => overwrite(at, WORDS[dice.below(WORDS.len())]),
            11 => overwrite(at, &sample[from.min(sample.len())..sample.len().min(from + dice.below(64))]),
            // Where a tar's header has its type.
            12 => overwrite((at / 512 * 512 + tar::KIND).min(at), &[*dice.pick(b"01256LKSxg")]),
            13 => bytes.truncate(at + 1),
            14 => drop(bytes.drain(at + 1..bytes.len().min(at + 1 + dice.below(64)))),
            _ => {
                let block = bytes[from / 512 * 512..bytes.len().min(from / 512 * 512 + 512)].to_vec();
                bytes.splice(at / 512 * 512..at / 512 * 512, block);
            }
        }
    }
    // Repair the checksums of tar headers, or a reader would stop at the first damaged one.
    for (block, old) in bytes.chunks_exact_mut(512).zip(sample.chunks_exact(512)) {
        if tar::is_header(old) || tar::is_header(block) {
            tar::set_checksum(block);
        }
    }
    bytes
}

pub fn compress(codec: Codec, level: u32, bytes: &[u8]) -> Vec<u8> {
    match codec {
        Codec::Gzip => read_all(flate2::read::GzEncoder::new(bytes, flate2::Compression::new(level))),
        Codec::Bzip2 => read_all(bzip2::read::BzEncoder::new(bytes, bzip2::Compression::new(level))),
        Codec::Xz => read_all(liblzma::read::XzEncoder::new(bytes, level)),
        Codec::Zstd => zstd::encode_all(bytes, level as i32).unwrap(),
    }
}

pub fn read_all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

/// A tar header with any name and target, even those that the `tar` crate would refuse.
pub fn tar_header(kind: ::tar::EntryType, name: &str, target: &str, size: u64) -> Vec<u8> {
    let mut header = ::tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_link_name_literal(target).unwrap();
    header.set_entry_type(kind);
    header.set_mode(0o750);
    header.set_size(size);
    header.set_cksum();
    header.as_bytes().to_vec()
}

/// A member of a newc cpio. `numbers` are its inode, mode, user, group, count of links and time.
pub fn cpio_member(numbers: [u32; 6], name: &str, content: &[u8]) -> Vec<u8> {
    let rest = [content.len() as u32, 0, 0, 0, 0, name.len() as u32 + 1, 0];
    let digits: String = numbers.iter().chain(&rest).map(|number| format!("{number:08x}")).collect();
    let mut bytes = Vec::new();
    for part in [format!("070701{digits}{name}\0").as_bytes(), content] {
        bytes.extend(part);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
    }
    bytes
}

/// A job with no inputs.
pub const JOB: Job = Job { epoch: EPOCH, inputs: &[], modified: &|_| None };

/// Normalises a job whose only output is `blob`.
pub fn normalize_blob(store: &Store, name: &str, blob: Blob) -> (Blob, Report) {
    let path = RelPath::new(name).unwrap();
    let mut files = BTreeMap::from([(path.clone(), blob)]);
    let report = normalize::outputs(store, &JOB, &mut files).unwrap();
    (files[&path], report)
}
