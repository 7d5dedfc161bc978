//! The fields of the Remote Execution API's `Directory` that a tree uses, with the API's numbers.
//!
//! Every scan encodes every folder, so writing goes straight to bytes, with no message in between.

use super::{Leaf, Node};
use crate::base::Blob;

#[derive(prost::Message)]
pub struct Directory {
    #[prost(message, repeated, tag = "1")]
    pub files: Vec<FileNode>,
    #[prost(message, repeated, tag = "2")]
    pub directories: Vec<DirectoryNode>,
    #[prost(message, repeated, tag = "3")]
    pub symlinks: Vec<SymlinkNode>,
}

#[derive(prost::Message)]
pub struct FileNode {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub digest: Option<Digest>,
    #[prost(bool, tag = "4")]
    pub is_executable: bool,
}

#[derive(prost::Message)]
pub struct DirectoryNode {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub digest: Option<Digest>,
}

#[derive(prost::Message)]
pub struct SymlinkNode {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub target: String,
}

#[derive(prost::Message)]
pub struct Digest {
    #[prost(string, tag = "1")]
    pub hash: String,
    #[prost(uint64, tag = "2")]
    pub size_bytes: u64,
}

/// Fields are in the order of their numbers, and one at its default is left out.
pub fn encode(entries: &[(String, Node)]) -> Vec<u8> {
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
    files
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
