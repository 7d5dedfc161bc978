//! Tars, with their links, long names, extended attributes and sparse files.

mod read;
mod write;

use std::collections::{BTreeMap, HashSet};
use std::io;

use self::read::{
    BLOCK, DEVICE, Entry, FILE, FOLDER, GID, GROUP, HARD_LINK, MODE, Record, SPARSE, SPARSE_MAP, SYMLINK,
    TIME, UID, USER, is_posix, list, number, read, text, value,
};
#[cfg(test)]
pub use self::read::{KIND, is_header, set_checksum};
use self::write::{Dialect, Header, NewEntry, Writer, set_text};
use super::container::{Compression, Container, Field, Kind, Member, bounded_name};
use super::error::{damaged, unsupported};
use super::handler::{Content, Handler, Input, Pass, Visit};
use super::members::{Siblings, by_path, components, paths_interfere, runs_as_owner, without_umask};
use super::{ExpansionBudget, Span};
use crate::model::contract::EPOCH;
use crate::model::normalized::Change;

const TIME_KEYS: [&str; 4] = ["atime", "ctime", "mtime", "LIBARCHIVE.creationtime"];
const OWNER_KEYS: [&str; 4] = ["uid", "gid", "uname", "gname"];
/// These say where a file lay on the disk.
const INODE_KEYS: [&str; 3] = ["SCHILY.dev", "SCHILY.ino", "SCHILY.nlink"];
/// `Writer` adds these again where they are needed.
const LAYOUT_KEYS: [&str; 3] = ["path", "linkpath", "size"];

fn has_key(record: &Record, keys: &[&str]) -> bool {
    keys.iter().any(|key| key.as_bytes() == record.0)
}

pub struct Tar;

impl Handler for Tar {
    fn recognizes(&self, _: &[u8], head: &[u8]) -> bool {
        read::is_header(head)
    }

    fn describe(&self, input: &Span) -> io::Result<Container> {
        let members = list(input)?.entries.into_iter().map(|entry| {
            let header = entry.blocks.bytes(0, BLOCK)?;
            let [user, group] = [USER, GROUP].map(|name| bounded_name(text(&header[name])));
            let mut fields = vec![
                Field::new("type", Kind::Content, entry.kind.escape_ascii()),
                Field::new("owner's name", Kind::Permissions, format!("{user}:{group}")),
                Field::new("link target", Kind::Path, bounded_name(&entry.target)),
            ];
            fields.extend(number(&header[TIME]).map(|time| Field::time(Field::MTIME, time)));
            fields.extend(number(&header[MODE]).map(Field::mode));
            fields.extend(Field::owner(number(&header[UID]), number(&header[GID])));
            for (key, name) in
                [("mtime", "exact modification time"), ("atime", "access time"), ("ctime", "change time")]
            {
                let time = value(&entry.records, key);
                fields.extend(time.map(|time| Field::new(name, Kind::Timestamp, bounded_name(time))));
            }
            Ok(Member::new(&entry.name, entry.content, Compression::Stored, fields))
        });
        Ok(Container { fields: Vec::new(), members: members.collect::<io::Result<_>>()? })
    }

    fn normalize(&self, pass: &mut dyn Pass, file: Input) -> io::Result<Span> {
        let archive = read(file.content)?;
        // Alpine's packages are signed in this way.
        if archive.entries.iter().any(|entry| entry.name.starts_with(b".SIGN.")) {
            return Err(unsupported("it is signed"));
        }
        if archive.global.iter().any(|record| has_key(record, &LAYOUT_KEYS)) {
            return Err(unsupported("its global header names a path or a size"));
        }
        let order = arrange(&archive.entries);
        pass.note(Change::Order, order.iter().zip(&archive.entries).any(|(new, old)| new.name != old.name));
        let siblings = Siblings::new(archive.entries.iter().map(|entry| (&entry.name[..], entry.time)));
        let is_signed_link =
            |link: &&Placed| link.entry.kind == HARD_LINK && siblings.signature_of(link.name).is_some();
        let signed_through_link: HashSet<_> =
            order.iter().filter(is_signed_link).map(|link| link.target).collect();
        let is_pax = archive.entries.iter().any(|entry| !entry.records.is_empty());

        let mut writer = Writer(pass.budget().spool());
        writer.add_global(&kept_records(pass, &archive.global, false))?;
        for &Placed { entry, name, target } in &order {
            let is_sparse = entry.records.iter().any(|record| record.0.starts_with(b"GNU.sparse."));
            let normal = match entry.kind == FILE && !is_sparse && !signed_through_link.contains(name) {
                true => pass.member(Input { name, content: &entry.content, siblings: &siblings })?,
                false => None,
            };
            let mut member = cleaned(pass, entry, is_pax)?;
            (member.name, member.target) = (name, target);
            member.content = normal.as_ref().unwrap_or(&entry.content);
            // A pax sparse file has a stand-in name in its header, in which GNU tar puts its process id.
            let stand_in;
            if value(&member.records, "GNU.sparse.name").is_some() {
                member.records.retain(|record| record.0 != b"GNU.sparse.name");
                member.records.push(("GNU.sparse.name".into(), name.to_vec()));
                stand_in = format!("GNUSparseFile.0/{}", crate::base::Digest::of(name).short());
                member.name = stand_in.as_bytes();
            }
            writer.add(member)?;
        }
        writer.finish()
    }

    fn search(&self, input: &Span, _: &ExpansionBudget, visit: &mut Visit) -> io::Result<()> {
        read(input)?.entries.iter().try_for_each(|entry| visit(Content::Member(&entry.name, &entry.content)))
    }
}

fn cleaned<'a>(pass: &mut dyn Pass, entry: &'a Entry, is_pax: bool) -> io::Result<NewEntry<'a>> {
    let old = entry.blocks.bytes(0, BLOCK)?;
    let old_mode = number(&old[MODE])
        .map(|mode| mode as u32 & 0o7777)
        .ok_or_else(|| damaged("a header holds a bad number"))?;
    let mode = match entry.kind {
        FILE | SPARSE | FOLDER | HARD_LINK => without_umask(old_mode),
        SYMLINK => 0o777,
        _ => old_mode,
    };
    pass.note(Change::Modes, mode != old_mode);
    pass.note(Change::Times, entry.time != Some(EPOCH as i64));

    let dialect = match is_posix(&old) {
        false => Dialect::Gnu,
        true if is_pax => Dialect::Pax,
        true => Dialect::Posix,
    };
    let mut header = Header::new(dialect, entry.kind, mode);
    let keeps_owner = runs_as_owner(mode) && entry.kind != FOLDER;
    for (id, name) in [(UID, USER), (GID, GROUP)] {
        if keeps_owner {
            header.0[id.clone()].copy_from_slice(&old[id]);
            set_text(&mut header.0[name.clone()], text(&old[name]));
        } else {
            set_text(&mut header.0[name.clone()], b"root");
            pass.note(Change::Owners, number(&old[id]) != Some(0) || text(&old[name]) != b"root");
        }
    }
    match entry.kind {
        b'3' | b'4' => header.0[DEVICE].copy_from_slice(&old[DEVICE]),
        SPARSE => header.0[SPARSE_MAP].copy_from_slice(&old[SPARSE_MAP]),
        _ => {}
    }
    Ok(NewEntry {
        dialect,
        header,
        name: &entry.name,
        target: &entry.target,
        records: kept_records(pass, &entry.records, keeps_owner),
        map: entry.blocks.from(BLOCK)?,
        content: &entry.content,
    })
}

fn kept_records(pass: &mut dyn Pass, records: &[Record], keeps_owner: bool) -> Vec<Record> {
    let mut kept = records.to_vec();
    kept.retain(|record| {
        let (is_time, is_owner) = (has_key(record, &TIME_KEYS), has_key(record, &OWNER_KEYS) && !keeps_owner);
        pass.note(Change::Times, is_time);
        pass.note(Change::Owners, is_owner);
        !(is_time || is_owner || has_key(record, &INODE_KEYS) || has_key(record, &LAYOUT_KEYS))
    });
    // A file system lists attributes in an order of its own. The other keys' order can matter.
    kept.sort_by_cached_key(|record| memchr::memmem::find(&record.0, b".xattr.").map(|_| record.0.clone()));
    kept
}

/// An entry, under the name that it is written with.
struct Placed<'a> {
    entry: &'a Entry,
    name: &'a [u8],
    target: &'a [u8],
}

/// Sorts the entries by path, unless their order has a meaning.
fn arrange(entries: &[Entry]) -> Vec<Placed<'_>> {
    let mut placed: Vec<_> =
        entries.iter().map(|entry| Placed { entry, name: &entry.name, target: &entry.target }).collect();
    // In a virtual machine's OVA the descriptor comes first, then the disks in the order that it names.
    let is_fixed = entries.first().is_some_and(|first| first.name.ends_with(b".ovf"))
        || paths_interfere(entries.iter().map(|entry| (&entry.name[..], entry.kind == FOLDER)));
    let Some(groups) = hard_links(entries).filter(|_| !is_fixed) else { return placed };

    // Of a file's hard links, tar gives the content to the one that the file system lists first.
    for (file, links) in groups {
        let mut names: Vec<&[u8]> =
            links.iter().chain([&file]).map(|&index| &entries[index].name[..]).collect();
        names.sort_by(|one, other| by_path(one, other));
        placed[file].name = names[0];
        for (&link, name) in links.iter().zip(&names[1..]) {
            (placed[link].name, placed[link].target) = (name, names[0]);
        }
    }
    // Stable, so that of two members with one name the same one still wins.
    placed.sort_by(|one, other| by_path(one.name, other.name));
    placed
}

/// For each file's index, the indices of its hard links. `None` if a link depends on the entries' order.
fn hard_links(entries: &[Entry]) -> Option<BTreeMap<usize, Vec<usize>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    if entries.iter().all(|entry| entry.kind != HARD_LINK) {
        return Some(groups);
    }
    let key = |name| components(name).collect::<Vec<_>>().join(&b'/');
    let mut seen = BTreeMap::new();
    for (index, entry) in entries.iter().enumerate() {
        if entry.kind == HARD_LINK {
            let file: usize = *seen.get(&key(&entry.target))?;
            matches!(entries[file].kind, FILE | SPARSE)
                .then(|| groups.entry(file).or_default().push(index))?;
        }
        if let Some(namesake) = seen.insert(key(&entry.name), index)
            && (entries[namesake].kind, entry.kind) != (FOLDER, FOLDER)
        {
            return None;
        }
    }
    Some(groups)
}
