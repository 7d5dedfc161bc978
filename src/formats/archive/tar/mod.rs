//! Tars, with their links, long names, extended attributes and sparse files.

mod order;
mod write;

use std::collections::HashSet;
use std::io;

use self::order::Placed;
use self::write::{Dialect, Header, Member, Writer, set_text};
use super::Change;
use super::members::{Siblings, runs_as_owner, without_umask};
use super::pass::Pass;
use crate::formats::archive::halt::{damaged, leave};
use crate::formats::archive::tar::{
    BLOCK, DEVICE, Entry, FILE, FOLDER, GID, GROUP, HARD_LINK, MODE, Record, SPARSE, SPARSE_MAP, SYMLINK,
    UID, USER, is_posix, number, read, text, value,
};
use crate::formats::archive::{Format, Span};
use crate::model::contract::EPOCH;

const TIME_KEYS: [&str; 4] = ["atime", "ctime", "mtime", "LIBARCHIVE.creationtime"];
const OWNER_KEYS: [&str; 4] = ["uid", "gid", "uname", "gname"];
/// Where a file lay on the disk.
const INODE_KEYS: [&str; 3] = ["SCHILY.dev", "SCHILY.ino", "SCHILY.nlink"];
/// The writer adds these where they are needed.
const LAYOUT_KEYS: [&str; 3] = ["path", "linkpath", "size"];

fn has_key(record: &Record, keys: &[&str]) -> bool {
    keys.iter().any(|key| key.as_bytes() == record.0)
}

pub fn normalize(pass: &mut Pass, input: &Span) -> io::Result<Span> {
    let archive = read(input)?;
    // As in an Alpine package.
    if archive.entries.iter().any(|entry| entry.name.starts_with(b".SIGN.")) {
        return leave("it is signed");
    }
    if archive.global.iter().any(|record| has_key(record, &LAYOUT_KEYS)) {
        return leave("its global header names a path or a size");
    }
    let order = order::arrange(&archive.entries);
    pass.note(Change::Order, order.iter().zip(&archive.entries).any(|(new, old)| new.name != old.name));
    let siblings = Siblings::new(archive.entries.iter().map(|entry| (&entry.name[..], entry.time)));
    let is_signed_link =
        |link: &&Placed| link.entry.kind == HARD_LINK && siblings.signature_of(link.name).is_some();
    let signed_through_link: HashSet<_> =
        order.iter().filter(is_signed_link).map(|link| link.target).collect();
    let is_pax = archive.entries.iter().any(|entry| !entry.records.is_empty());

    let mut writer = Writer(pass.room.spool());
    writer.add_global(&kept_records(pass, &archive.global, false))?;
    for &Placed { entry, name, target } in &order {
        let is_sparse = entry.records.iter().any(|record| record.0.starts_with(b"GNU.sparse."));
        let mut normal = None;
        if entry.kind == FILE
            && !is_sparse
            && !signed_through_link.contains(name)
            && let Some(format) = Format::of(name, &entry.content)?
        {
            normal = pass.member(name, format, &entry.content, &siblings)?;
        }
        let mut member = cleaned(pass, entry, is_pax)?;
        (member.name, member.target) = (name, target);
        member.content = normal.as_ref().unwrap_or(&entry.content);
        // Such a file goes by a stand-in name, which GNU tar puts its process id in.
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

fn cleaned<'a>(pass: &mut Pass, entry: &'a Entry, is_pax: bool) -> io::Result<Member<'a>> {
    let old = entry.blocks.bytes(0, BLOCK)?;
    let Some(old_mode) = number(&old[MODE]).map(|mode| mode as u32 & 0o7777) else {
        return damaged("a header holds a bad number");
    };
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
    Ok(Member {
        dialect,
        header,
        name: &entry.name,
        target: &entry.target,
        records: kept_records(pass, &entry.records, keeps_owner),
        map: entry.blocks.from(BLOCK)?,
        content: &entry.content,
    })
}

fn kept_records(pass: &mut Pass, records: &[Record], keeps_owner: bool) -> Vec<Record> {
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
