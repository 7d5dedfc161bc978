//! Writing all that a commit reaches as one git pack, with its index.
//!
//! git's own packs differ with its version, its settings and what the server sent. These bytes follow from the
//! objects alone. `hermetic.lock` pins their digest, so nothing that shapes them may change.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufWriter, Read, Write};
use std::sync::Arc;

use ring::digest::{self, Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::delta;
use crate::base::{Error, Hashing, IoContext, Result};
use crate::model::{Leaf, Node, Tree};
use crate::source::objects::{Objects, write_zlib};
use crate::store::Context;

/// How many deltas git may have to apply to get one object.
const LONGEST_CHAIN: usize = 50;
/// A larger object is not read into memory, and is stored whole.
const LARGEST_DELTA: u64 = 32 << 20;
const OFFSET_DELTA: u8 = 6;

type Id = Vec<u8>;

/// With the numbers that a pack has for them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Commit = 1,
    Tree = 2,
    Blob = 3,
    Tag = 4,
}

pub struct Pack<'a> {
    cx: &'a Context,
    objects: Objects,
    hash: &'static Algorithm,
    /// Each with the number of the path where it was first met, in the order of meeting.
    entries: Vec<(Kind, usize, Id)>,
    seen: HashSet<Id>,
    commits: HashSet<String>,
    paths: HashMap<Vec<u8>, usize>,
}

/// The object before the one that is being written.
struct Base {
    place: (Kind, usize),
    content: Vec<u8>,
    offset: u64,
    chain: usize,
}

impl<'a> Pack<'a> {
    pub fn of(cx: &'a Context, objects: Objects, commit: &str) -> Result<Self> {
        let hash = if commit.len() == 2 * SHA256.output_len() { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY };
        let (entries, seen, commits, paths) = Default::default();
        let mut pack = Self { cx, objects, hash, entries, seen, commits, paths };
        let mut left = vec![commit.to_owned()];
        while let Some(commit) = left.pop() {
            cx.cancel.check()?;
            if !pack.add(Kind::Commit, b"", unhex(&commit)?) {
                continue;
            }
            let text = pack.objects.content(&commit)?;
            let text = String::from_utf8_lossy(&text);
            let mut lines = text.lines();
            pack.add_tree(unhex(lines.next().and_then(|line| line.strip_prefix("tree ")).unwrap_or("?"))?)?;
            let parents = Vec::from_iter(lines.map_while(|line| line.strip_prefix("parent ")));
            left.extend(parents.into_iter().rev().map(str::to_owned));
            pack.commits.insert(commit);
        }
        Ok(pack)
    }

    /// False if the pack has it already.
    fn add(&mut self, kind: Kind, path: &[u8], id: Id) -> bool {
        if self.seen.contains(&id) {
            return false;
        }
        let next = self.paths.len();
        self.entries.push((kind, *self.paths.entry(path.to_vec()).or_insert(next), id.clone()));
        self.seen.insert(id)
    }

    fn add_tree(&mut self, top: Id) -> Result<()> {
        let mut left = vec![(Vec::new(), top)];
        while let Some((folder, id)) = left.pop() {
            let name = hex::encode(&id);
            if !self.add(Kind::Tree, &folder, id) {
                continue;
            }
            let content = self.objects.content(&name)?;
            let mut rest = &content[..];
            while !rest.is_empty() {
                let (mode, name, id) = tree_entry(&mut rest, self.hash.output_len())
                    .ok_or_else(|| Error::input(format!("the git tree {name} is damaged")))?;
                if self.seen.contains(id) {
                    continue;
                }
                let path = [&folder[..], b"/", name].concat();
                match mode & libc::S_IFMT {
                    libc::S_IFDIR => left.push((path, id.to_vec())),
                    libc::S_IFREG | libc::S_IFLNK => _ = self.add(Kind::Blob, &path, id.to_vec()),
                    _submodule => {}
                }
            }
        }
        Ok(())
    }

    /// Adds what a tag with the object `id` needs. False, and adds nothing, if it leads to none of the commits.
    pub fn add_tag(&mut self, id: &str) -> Result<bool> {
        let (chain, target) = self.objects.tag_chain(id)?;
        if !self.commits.contains(&target) {
            return Ok(false);
        }
        for id in chain {
            self.add(Kind::Tag, b"", unhex(&id)?);
        }
        Ok(true)
    }

    /// Stores the pack and its index, and gives a folder of the two.
    pub fn store(mut self) -> Result<Arc<Tree>> {
        let store = &self.cx.store;
        let mut out = Writer {
            file: BufWriter::new(Hashing::new(store.temp_file()?)),
            hash: digest::Context::new(self.hash),
            checksum: crc32fast::Hasher::new(),
            offset: 0,
        };
        let header = [*b"PACK", 2_u32.to_be_bytes(), (self.entries.len() as u32).to_be_bytes()];
        out.write_all(header.as_flattened()).cannot("write in", store.root())?;
        // The versions of one path come together, the newest first.
        self.entries.sort_by_key(|&(kind, path, _)| (kind, path));
        let (mut rows, mut base) = (Vec::new(), None);
        for (kind, path, id) in self.entries {
            self.cx.cancel.check()?;
            let offset = out.offset;
            out.checksum.reset();
            base = self.objects.read(hex::encode(&id).as_bytes(), |header, content| {
                out.object((kind, path), header.size, content, base).cannot("write in", store.root())
            })?;
            rows.push(Row { id, checksum: out.checksum.clone().finalize(), offset });
        }
        let Writer { mut file, hash, .. } = out;
        let name = hash.finish();
        let written = file.write_all(name.as_ref()).and_then(|()| Ok(file.into_inner()?));
        let (file, pack) = written.cannot("write in", store.root())?.finish();
        store.adopt(file.into_temp_path(), pack.digest)?;
        let index = store.put_bytes(&index(rows, name))?;
        let file = |ending, blob| {
            (format!("pack-{}.{ending}", hex::encode(name)), Node::Leaf(Leaf::file(blob, false)))
        };
        Ok(Tree::new(vec![file("pack", pack), file("idx", index)]))
    }
}

fn unhex(id: &str) -> Result<Id> {
    hex::decode(id).map_err(|_| Error::input(format!("a git object names {id:?}, which is no id")))
}

/// Takes the first entry off `rest`, and gives its mode, name and id.
fn tree_entry<'a>(rest: &mut &'a [u8], id_size: usize) -> Option<(u32, &'a [u8], &'a [u8])> {
    let (space, end) = (memchr::memchr(b' ', rest)?, memchr::memchr(0, rest)?);
    let mode = u32::from_str_radix(str::from_utf8(&rest[..space]).ok()?, 8).ok()?;
    let (name, (id, after)) = (rest.get(space + 1..end)?, rest[end + 1..].split_at_checked(id_size)?);
    *rest = after;
    Some((mode, name, id))
}

struct Writer<W> {
    file: W,
    /// Of all that was written.
    hash: digest::Context,
    /// Of the last object.
    checksum: crc32fast::Hasher,
    offset: u64,
}

impl<W: Write> Write for Writer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_all(bytes)?;
        self.hash.update(bytes);
        self.checksum.update(bytes);
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl<W: Write> Writer<W> {
    /// Writes one object, as a delta if that saves half of it. Gives the base for the next one.
    fn object(
        &mut self,
        place: (Kind, usize),
        size: u64,
        mut reader: impl Read,
        base: Option<Base>,
    ) -> io::Result<Option<Base>> {
        let (offset, mut content) = (self.offset, Vec::new());
        if size > LARGEST_DELTA {
            self.header(place.0 as u8, size)?;
            return write_zlib(reader, self).map(|()| None);
        }
        reader.read_to_end(&mut content)?;
        let base = base.filter(|base| base.place == place && base.chain < LONGEST_CHAIN);
        let delta = base.map(|base| (delta::between(&base.content, &content), base));
        let chain = match delta.filter(|(delta, _)| delta.len() < content.len() / 2) {
            Some((delta, base)) => {
                self.header(OFFSET_DELTA, delta.len() as u64)?;
                self.distance(offset - base.offset)?;
                write_zlib(&delta[..], self)?;
                base.chain + 1
            }
            None => {
                self.header(place.0 as u8, size)?;
                write_zlib(&content[..], self)?;
                0
            }
        };
        Ok(Some(Base { place, content, offset, chain }))
    }

    /// The first byte holds the kind, and the lowest four bits of the size.
    fn header(&mut self, kind: u8, size: u64) -> io::Result<()> {
        let mut bytes = Vec::new();
        delta::put_size(&mut bytes, (size >> 4) << 7 | u64::from(kind) << 4 | size & 0xf);
        self.write_all(&bytes)
    }

    /// Seven bits in each byte, the highest first, and each but the last is one too small.
    fn distance(&mut self, mut distance: u64) -> io::Result<()> {
        let mut bytes = vec![distance as u8 & 0x7f];
        while distance >> 7 != 0 {
            distance = (distance >> 7) - 1;
            bytes.insert(0, distance as u8 | 0x80);
        }
        self.write_all(&bytes)
    }
}

struct Row {
    id: Id,
    checksum: u32,
    offset: u64,
}

/// Version 2 of git's index, for the pack that ends in `name`.
fn index(mut rows: Vec<Row>, name: digest::Digest) -> Vec<u8> {
    const IS_LARGE: u32 = 1 << 31;
    rows.sort_by(|a, b| a.id.cmp(&b.id));
    let mut bytes = [*b"\xfftOc", 2_u32.to_be_bytes()].concat();
    let up_to = |first: u8| rows.partition_point(|row| row.id[0] <= first) as u32;
    bytes.extend((0..=u8::MAX).flat_map(|first| up_to(first).to_be_bytes()));
    bytes.extend(rows.iter().flat_map(|row| &row.id));
    bytes.extend(rows.iter().flat_map(|row| row.checksum.to_be_bytes()));
    let mut large = Vec::new();
    for row in &rows {
        let small = u32::try_from(row.offset).ok().filter(|&offset| offset < IS_LARGE);
        bytes.extend(small.unwrap_or(IS_LARGE | large.len() as u32).to_be_bytes());
        large.extend(small.is_none().then_some(row.offset.to_be_bytes()));
    }
    bytes.extend(large.as_flattened());
    bytes.extend(name.as_ref());
    let checksum = digest::digest(name.algorithm(), &bytes);
    bytes.extend(checksum.as_ref());
    bytes
}
