//! Samples of the formats that are only ever read, and that no tool of the tests makes with fixed bytes.

use super::mutate::{compress, cpio_member};
use crate::formats::archive::Codec;

/// Each tag is a number, a type, a count and the values.
fn rpm_header(tags: &[(u32, u32, u32, &[u8])]) -> Vec<u8> {
    let (mut index, mut store) = (Vec::new(), Vec::new());
    for &(tag, kind, count, values) in tags {
        index.extend([tag, kind, store.len() as u32, count].map(u32::to_be_bytes).concat());
        store.extend(values);
    }
    let sizes = [0, tags.len() as u32, store.len() as u32].map(u32::to_be_bytes).concat();
    [&b"\x8e\xad\xe8\x01"[..], &sizes, &index, &store].concat()
}

pub fn rpm() -> Vec<u8> {
    let mut bytes = b"\xed\xab\xee\xdb\x03\0\0\0\0\x01demo-1-1".to_vec();
    bytes.resize(96, 0);
    bytes.extend(rpm_header(&[(1004, 7, 4, b"\x01\x02\x03\x04"), (269, 6, 1, b"abcdef\0")]));
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    bytes.extend(rpm_header(&[
        (1000, 6, 1, b"demo\0"),
        (1006, 4, 1, b"\x65\x53\xf1\0"),
        (1024, 6, 1, b"ldconfig\necho done\0"),
        (1030, 3, 2, b"\x81\xa4\x81\xed"),
        (1117, 8, 2, b"conf\0app\0"),
        (5009, 5, 1, b"\0\0\0\0\0\0\0\x07"),
    ]));
    let members = [
        cpio_member([1, 0o100644, 0, 0, 1, 9], "./etc/conf", b"root=0\n"),
        cpio_member([0; 6], "TRAILER!!!", b""),
    ];
    bytes.extend(compress(Codec::Gzip, 1, &members.concat()));
    bytes
}

/// Two fat binaries, with `object` as their machine code.
pub fn fatbin(object: &[u8]) -> Vec<u8> {
    let ptx =
        b".version 8.4\n.visible .entry keep(\n) {\nret;\n}\n.func (.param .b32 r) half(\n) {\nret;\n}\n\0";
    let entry = |kind: u64, flags: u64, packed: &[u8], size: usize| {
        let (len, padded) = (packed.len() as u64, packed.len().next_multiple_of(8));
        let words = [kind | 0x0101 << 16 | 72 << 32, padded as u64, len, 80 << 32, 0, flags, 0, size as u64];
        let mut bytes = [&words.map(u64::to_le_bytes).concat()[..], b"k.cu\0\0\0\0", packed].concat();
        bytes.resize(72 + padded, 0);
        bytes
    };
    let whole = |entries: Vec<u8>| {
        [&b"\x50\xed\x55\xba\x01\0\x10\0"[..], &(entries.len() as u64).to_le_bytes(), &entries].concat()
    };
    let first = [entry(1, 0x2011, &lz4_flex::block::compress(ptx), ptx.len()), entry(1, 0x11, ptx, 0)];
    [
        whole(first.concat()),
        vec![0; 8],
        whole(entry(2, 0x8011, &compress(Codec::Zstd, 1, object), object.len())),
    ]
    .concat()
}
