//! Damaging a file in the ways that trouble a reader.

use std::io::Read;

use super::archive::tar;

/// Lengths and offsets at the edges of their types.
const NUMBERS: [u64; 10] =
    [0, 1, 0x7f, 0x200, 0xffff, 0x7fff_ffff, 0xffff_ffff, 1 << 62, u64::MAX - 7, u64::MAX];
const WORDS: [&[u8]; 14] = [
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
    b"PK\x05\x06",
];

/// SplitMix64.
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

    /// Mostly not in padding.
    fn place(&mut self, bytes: &[u8]) -> usize {
        let places = [(); 8].map(|()| self.below(bytes.len()));
        places.into_iter().find(|&at| bytes[at] != 0).unwrap_or(places[0])
    }
}

/// A damaged `sample`, and `sample`. One time in four both are compressed, before or after the damage.
pub fn pair(dice: &mut Dice, sample: &[u8]) -> [Vec<u8>; 2] {
    let codec = dice.below(32);
    let whole = compressed(codec, sample);
    match dice.below(2) {
        0 => [compressed(codec, &damaged(dice, sample)), whole],
        _ => [damaged(dice, &whole), whole],
    }
}

fn compressed(codec: usize, bytes: &[u8]) -> Vec<u8> {
    let mut encoder: Box<dyn Read + '_> = match codec {
        0..4 => Box::new(flate2::read::GzEncoder::new(bytes, flate2::Compression::fast())),
        4..6 => Box::new(zstd::stream::read::Encoder::new(bytes, 1).unwrap()),
        6 => Box::new(bzip2::read::BzEncoder::new(bytes, bzip2::Compression::fast())),
        7 => Box::new(liblzma::read::XzEncoder::new(bytes, 0)),
        _ => Box::new(bytes),
    };
    let mut packed = Vec::new();
    encoder.read_to_end(&mut packed).unwrap();
    packed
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
    // Or a tar's reader would get no further than the checksum.
    for (block, old) in bytes.chunks_exact_mut(512).zip(sample.chunks_exact(512)) {
        if tar::is_header(old) || tar::is_header(block) {
            seal(block);
        }
    }
    bytes
}

fn seal(header: &mut [u8]) {
    let sum = format!("{:06o}\0 ", tar::checksum(header));
    header[tar::CHECKSUM].copy_from_slice(sum.as_bytes());
}
