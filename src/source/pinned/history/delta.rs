//! git's delta format: an object as pieces of a similar one.

use std::collections::HashMap;

/// The shortest piece that is looked for.
const PIECE: usize = 16;
const MOST_INSERTED: usize = 0x7f;
const MOST_COPIED: usize = 0xffff;

/// The instructions that make `target` from `base`, which is smaller than 4 GiB.
pub fn between(base: &[u8], target: &[u8]) -> Vec<u8> {
    let mut delta = Vec::new();
    put_size(&mut delta, base.len() as u64);
    put_size(&mut delta, target.len() as u64);
    // Backwards, so that of equal pieces the first is kept.
    let pieces: HashMap<&[u8], usize> =
        base.chunks_exact(PIECE).enumerate().rev().map(|(number, piece)| (piece, number * PIECE)).collect();
    let (mut done, mut at) = (0, 0);
    while let Some(piece) = target.get(at..at + PIECE) {
        let Some(&found) = pieces.get(piece) else {
            at += 1;
            continue;
        };
        let same = |(a, b): &(&u8, &u8)| a == b;
        let before = base[..found].iter().rev().zip(target[done..at].iter().rev()).take_while(same).count();
        let after = base[found..].iter().zip(&target[at..]).take_while(same).count();
        insert(&mut delta, &target[done..at - before]);
        for start in (found - before..found + after).step_by(MOST_COPIED) {
            // Four bytes of offset follow, and two of size.
            delta.push(0b1011_1111);
            delta.extend((start as u32).to_le_bytes());
            delta.extend((MOST_COPIED.min(found + after - start) as u16).to_le_bytes());
        }
        at += after;
        done = at;
    }
    insert(&mut delta, &target[done..]);
    delta
}

fn insert(delta: &mut Vec<u8>, bytes: &[u8]) {
    for part in bytes.chunks(MOST_INSERTED) {
        delta.push(part.len() as u8);
        delta.extend(part);
    }
}

/// Seven bits in each byte, the lowest first.
pub fn put_size(out: &mut Vec<u8>, size: u64) {
    prost::encoding::encode_varint(size, out);
}
