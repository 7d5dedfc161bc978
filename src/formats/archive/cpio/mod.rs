//! cpio archives (newc, crc and odc), also several in a row, which compressed ones may follow.
//!
//! Each archive of a row is normalised by itself: a later one overrides an earlier one, and hard links
//! do not reach from one into the next.

mod header;
pub mod initramfs;
mod read;

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use self::header::{Dialect, Header};
use self::read::{Archive, Entry, TRAILER, read, sum};
use super::access::{Access, AccessRules, FOLDER_TYPE, Owner, TYPE_BITS};
use super::container::{Compression, Container, Field, Kind, Member};
use super::error::{damaged, unsupported};
use super::handler::{Content, Handler, Input, Pass, Visit};
use super::members::{Mtime, Siblings, by_path, is_read_in_order, path_key, paths_interfere};
use super::padding::Padding;
use super::times::normal_time;
use super::{Codec, ExpansionBudget, Span, Spool};
use crate::model::normalized::Change;

/// Character and block devices.
const DEVICE_TYPES: [u32; 2] = [0o020000, 0o060000];
/// How many inode numbers `Dialect::Odc` has on one disk.
const INODES_PER_DISK: u64 = 1 << 18;

pub struct Cpio;

impl Handler for Cpio {
    fn recognizes(&self, _: &[u8], head: &[u8]) -> bool {
        Dialect::of(head).is_some_and(|dialect| dialect.parse(head).is_ok())
    }

    fn describe(&self, input: &Span) -> io::Result<Container> {
        let (archives, rest) = read(input)?;
        let member = |Entry { header, name, content }| {
            let [major, minor] = header.disk;
            let mut fields = vec![
                Field::time(Field::MTIME, header.time),
                Field::mode(header.mode),
                Field::new("inode", Kind::Content, format!("{} on {major}:{minor}", header.inode)),
                Field::new("count of links", Kind::Content, header.links),
            ];
            let is_device = DEVICE_TYPES.contains(&(header.mode as u32 & TYPE_BITS));
            fields.extend(
                is_device.then(|| Field::new("device", Kind::Content, format!("{:?}", header.device))),
            );
            fields.extend(Field::owner(Some(header.uid), Some(header.gid)));
            Member::new(&name, content, Compression::Stored, fields)
        };
        let mut members =
            Vec::from_iter(archives.into_iter().flat_map(|archive| archive.entries).map(member));
        members.extend((rest.len() > 0).then(|| Member::new(b"", rest, Compression::Stored, Vec::new())));
        Ok(Container::new(Vec::new(), members))
    }

    fn normalize(&self, pass: &mut dyn Pass, file: Input) -> io::Result<Span> {
        let (archives, rest) = read(file.content)?;
        if rest.len() > 0 && Codec::of_head(&rest.read(0, 8)?).is_none() {
            return Err(unsupported("other data follows its last member"));
        }
        let mut out = pass.budget().spool();
        for archive in &archives {
            rewrite(pass, archive)?.copy_to(&mut out)?;
        }
        pass.payload(&rest)?.copy_to(&mut out)?;
        out.finish()
    }

    fn search(&self, input: &Span, _: &ExpansionBudget, visit: &mut Visit) -> io::Result<()> {
        let (archives, rest) = read(input)?;
        let mut entries = archives.iter().flat_map(|archive| &archive.entries);
        entries.try_for_each(|entry| visit(Content::Member(&entry.name, &entry.content)))?;
        visit(Content::Member(b"", &rest))
    }
}

/// A file, which has several entries if it has hard links.
struct Inode<'a> {
    /// The entry that holds its content.
    holder: &'a Entry,
    names: Vec<&'a [u8]>,
    /// How many of its entries are yet to be written.
    unwritten: usize,
    /// Its content in normal form, kept until the last entry is written.
    normal: Option<Span>,
}

impl Inode<'_> {
    /// The content for the next of a regular file's entries.
    fn next_content(
        &mut self,
        pass: &mut dyn Pass,
        dialect: Dialect,
        siblings: &Siblings,
    ) -> io::Result<Span> {
        let content = &self.holder.content;
        self.unwritten -= 1;
        // In newc and crc only the last link has the content.
        if self.unwritten > 0 && dialect != Dialect::Odc {
            return content.slice(0, 0);
        }
        let normal = match self.normal.take() {
            Some(normal) => normal,
            None => {
                let signed = self.names.iter().find(|name| siblings.signature_of(name).is_some());
                let name = signed.unwrap_or(&self.names[0]);
                pass.member(Input { name, content, siblings })?.unwrap_or_else(|| content.clone())
            }
        };
        self.normal = (self.unwritten > 0).then(|| normal.clone());
        Ok(normal)
    }
}

/// The files of an archive in the order of their first entries, and the index of each entry's file.
fn inodes<'a>(entries: &[&'a Entry]) -> io::Result<(Vec<Inode<'a>>, Vec<usize>)> {
    let (mut inodes, mut indices, mut linked) = (Vec::new(), Vec::new(), HashMap::new());
    for &entry in entries {
        let index = match entry.header.links > 1 && entry.file_type() != FOLDER_TYPE {
            true => *linked
                .entry((entry.header.disk, entry.header.inode, entry.file_type()))
                .or_insert(inodes.len()),
            false => inodes.len(),
        };
        if index == inodes.len() {
            inodes.push(Inode { holder: entry, names: Vec::new(), unwritten: 0, normal: None });
        }
        let inode = &mut inodes[index];
        if inode.holder.content.len() == 0 {
            inode.holder = entry;
        } else if !inode.names.is_empty()
            && entry.content.len() > 0
            && !entry.content.same(&inode.holder.content)?
        {
            return Err(unsupported("two different files in it have one inode number"));
        }
        inode.names.push(&entry.name);
        inode.unwritten += 1;
        indices.push(index);
    }
    Ok((inodes, indices))
}

/// Sorted by path, unless the order has a meaning. Equal names keep their order.
fn ordered(entries: &[Entry]) -> Vec<&Entry> {
    let mut order = Vec::from_iter(entries);
    let files = || entries.iter().filter(|entry| entry.file_type() != FOLDER_TYPE);
    let mut seen = HashSet::new();
    // Writing to a name for the second time may write through its hard links.
    let is_fixed = files().any(|entry| entry.header.links > 1)
        && !files().all(|entry| seen.insert(path_key(&entry.name)))
        || is_read_in_order(entries.iter().map(|entry| &entry.name[..]))
        || paths_interfere(entries.iter().map(|entry| (&entry.name[..], entry.file_type() == FOLDER_TYPE)));
    if !is_fixed {
        order.sort_by(|one, other| by_path(&one.name, &other.name));
    }
    order
}

fn access(entry: &Entry) -> Access {
    Access {
        mode: entry.header.mode as u32,
        owners: [entry.header.uid, entry.header.gid].map(Owner::numbered),
    }
}

fn rewrite(pass: &mut dyn Pass, archive: &Archive) -> io::Result<Span> {
    let Archive { dialect, ref entries, padding } = *archive;
    let has_sum = |entry: &Entry| dialect == Dialect::Crc && entry.is_file();
    for entry in entries {
        if entry.header.name_len > entry.name.len() as u64 + dialect.alignment() {
            return Err(unsupported("its names are padded to align its members"));
        }
        if has_sum(entry) && entry.content.len() > 0 && sum(&entry.content)? != entry.header.sum {
            return Err(damaged("a member does not match its checksum"));
        }
    }
    let order = ordered(entries);
    pass.note(Change::Order, order.iter().zip(entries).any(|(new, old)| new.name != old.name));
    let (mut inodes, indices) = inodes(&order)?;
    let times = entries.iter().map(|entry| (&entry.name[..], Some(Mtime::Exact(entry.header.time as i64))));
    let siblings = Siblings::new(pass.epoch(), times);
    let rules =
        AccessRules::of(&Vec::from_iter(entries.iter().map(|entry| (&entry.name[..], access(entry)))));

    let mut out = pass.budget().spool();
    for (entry, index) in order.into_iter().zip(indices) {
        let inode = &mut inodes[index];
        let content = match entry.is_file() {
            true => inode.next_content(pass, dialect, &siblings)?,
            false => entry.content.clone(),
        };
        let (old, normal, number) = (entry.header, rules.apply(&access(entry)), index as u64 + 1);
        let header = Header {
            disk: [0, number / INODES_PER_DISK],
            inode: number % INODES_PER_DISK,
            mode: normal.mode.into(),
            uid: if normal.keeps_owners[0] { old.uid } else { 0 },
            gid: if normal.keeps_owners[1] { old.gid } else { 0 },
            // A folder's count depends on the file system.
            links: if entry.file_type() == FOLDER_TYPE { 2 } else { inode.names.len() as u64 },
            device: if DEVICE_TYPES.contains(&entry.file_type()) { old.device } else { [0; 2] },
            time: normal_time(&entry.name, &siblings) as u64,
            sum: if has_sum(entry) { sum(&content)? } else { old.sum },
            ..old
        };
        pass.note(Change::Times, header.time != old.time);
        pass.note(Change::Modes, header.mode != old.mode);
        pass.note(Change::Owners, (header.uid, header.gid) != (old.uid, old.gid));
        add(&mut out, dialect, header, &entry.name, &content)?;
    }
    add(&mut out, dialect, Header { links: 1, ..Header::default() }, TRAILER, &Span::of_bytes(Vec::new()))?;
    padding.write(&mut out)?;
    out.finish()
}

fn add(out: &mut Spool, dialect: Dialect, header: Header, name: &[u8], content: &Span) -> io::Result<()> {
    let aligned = Padding::ToMultipleOf(dialect.alignment());
    let header = Header { name_len: name.len() as u64 + 1, size: content.len(), ..header };
    out.write_all(&[&dialect.encode(header)?, name, b"\0"].concat())?;
    aligned.write(out)?;
    content.copy_to(out)?;
    aligned.write(out)
}
