//! A folder as a `Directory` message.

use super::{Leaf, Mode, Node, OwnModes};
use crate::base::Blob;

/// Every scan encodes every folder, so this writes bytes directly, with no message in between.
/// Fields are in the order of their numbers, and one at its default is left out.
pub fn encode(entries: &[(String, Node)], modes: &OwnModes) -> Vec<u8> {
    let [mut files, mut folders, mut links] =
        [Vec::with_capacity(entries.len() * 128), Vec::new(), Vec::new()];
    let (mut entry, mut digest) = (Vec::new(), Vec::new());
    let mut put_blob = |entry: &mut Vec<u8>, blob: Blob| {
        digest.clear();
        put_bytes(&mut digest, 1, &blob.digest.digits());
        put_number(&mut digest, 2, blob.size);
        put_bytes(entry, 2, &digest);
    };
    for (name, node) in entries {
        entry.clear();
        put_bytes(&mut entry, 1, name.as_bytes());
        match node {
            &Node::Leaf(Leaf::File { digest, size, executable }) => {
                put_blob(&mut entry, Blob { digest, size });
                put_number(&mut entry, 4, executable.into());
                put_mode(&mut entry, 6, modes.files.get(name));
                put_bytes(&mut files, 1, &entry);
            }
            Node::Folder(tree) => {
                put_blob(&mut entry, tree.blob());
                put_bytes(&mut folders, 2, &entry);
            }
            Node::Leaf(Leaf::Link { link }) => {
                put_bytes(&mut entry, 2, link.as_bytes());
                put_bytes(&mut links, 3, &entry);
            }
        }
    }
    files.append(&mut folders);
    files.append(&mut links);
    put_mode(&mut files, 5, modes.folder.as_ref());
    files
}

/// A `NodeProperties` message that has only its `unix_mode`.
fn put_mode(out: &mut Vec<u8>, field: u8, mode: Option<&Mode>) {
    let Some(mode) = mode else { return };
    let (mut number, mut properties) = (Vec::new(), Vec::new());
    put_number(&mut number, 1, mode.bits().into());
    put_bytes(&mut properties, 3, &number);
    put_bytes(out, field, &properties);
}

fn put_bytes(out: &mut Vec<u8>, field: u8, bytes: &[u8]) {
    if !bytes.is_empty() {
        out.push(field << 3 | 2);
        put_varint(out, bytes.len() as u64);
        out.extend_from_slice(bytes);
    }
}

fn put_number(out: &mut Vec<u8>, field: u8, number: u64) {
    if number != 0 {
        out.push(field << 3);
        put_varint(out, number);
    }
}

fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
