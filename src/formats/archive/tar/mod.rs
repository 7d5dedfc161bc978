//! Tars, with their links, long names, extended attributes and sparse files.

mod read;
mod write;

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::ops::Range;

use memchr::memmem;

use self::read::{
    Archive, BLOCK, DEVICE, Entry, FILE, FOLDER, GID, GROUP, HARD_LINK, MODE, Record, SPARSE, SPARSE_MAP,
    SYMLINK, TIME, UID, USER, decimal, is_posix, list, number, read, text, value,
};
#[cfg(test)]
pub use self::read::{KIND, is_header, set_checksum};
use self::write::{Dialect, Header, NewEntry, Writer, set_text};
use super::access::{Access, AccessRules, FILE_TYPE, FOLDER_TYPE, Owner, TYPE_BITS};
use super::container::{Compression, Container, Field, Kind, Member, Role, bounded_name};
use super::error::{damaged, unsupported};
use super::handler::{Content, Handler, Input, Pass, Visit};
use super::members::{Mtime, Siblings, by_path, has_namesakes, is_read_in_order, path_key, paths_interfere};
use super::padding::{Padding, TAR_RECORD};
use super::times::normal_time;
use super::{ExpansionBudget, Span};
use crate::base::Blob;
use crate::model::normalized::Change;

const TIME_KEYS: [&str; 4] = ["atime", "ctime", "mtime", "LIBARCHIVE.creationtime"];
const TIME_NAMES: [&str; 4] = ["access time", "change time", "exact modification time", "creation time"];
/// For the user and for the group: the keys, and the header's fields, of the id and of the name.
const OWNER_KEYS: [[&str; 2]; 2] = [["uid", "uname"], ["gid", "gname"]];
const OWNER_FIELDS: [[Range<usize>; 2]; 2] = [[UID, USER], [GID, GROUP]];
const ACL_KEYS: [&str; 2] = ["SCHILY.acl.access", "SCHILY.xattr.system.posix_acl_access"];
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
        let Archive { global, entries, end } = list(input)?;
        let names = || entries.iter().map(|entry| &entry.name[..]);
        let is_unordered = !order_matters(&entries)
            && !has_namesakes(names())
            && entries.iter().all(|entry| entry.kind != HARD_LINK);
        let member = |entry: Entry| {
            let fields = describe(&entry)?;
            Ok(Member::new(&entry.name, entry.content, Compression::Stored, fields))
        };
        let mut members = entries.into_iter().map(member).collect::<io::Result<Vec<_>>>()?;
        if !end.is_zeros()? {
            members.push(Member::part("(after the last member)", end, Role::Data));
        }
        let fields =
            Vec::from_iter(Field::unless_empty("global header", Kind::Content, &lines(global.iter())));
        Ok(Container { fields, members, is_unordered })
    }

    fn normalize(&self, pass: &mut dyn Pass, file: Input) -> io::Result<Span> {
        let archive = read(file.content)?;
        check_rewritable(&archive)?;
        let order = arrange(&archive.entries);
        pass.note(Change::Order, order.iter().zip(&archive.entries).any(|(new, old)| new.name != old.name));
        let times = archive.entries.iter().map(|entry| (&entry.name[..], entry.time.map(Mtime::Exact)));
        let siblings = Siblings::new(pass.epoch(), times);
        let rules = access_rules(&archive)?;
        let is_signed_link =
            |link: &&Placed| link.entry.kind == HARD_LINK && siblings.signature_of(link.name).is_some();
        let signed_through_link: HashSet<_> =
            order.iter().filter(is_signed_link).map(|link| link.target).collect();
        let is_pax = archive.entries.iter().any(|entry| !entry.records.is_empty());

        let mut writer = Writer { out: pass.budget().spool(), epoch: pass.epoch() };
        // No file system gives an owner to a global header.
        writer.add_global(&kept_records(pass, &archive.global, [true; 2]))?;
        for &Placed { entry, name, target } in &order {
            let is_sparse = entry.records.iter().any(|record| record.0.starts_with(b"GNU.sparse."));
            let normal = match entry.kind == FILE && !is_sparse && !signed_through_link.contains(name) {
                true => pass.member(Input { name, content: &entry.content, siblings: &siblings })?,
                false => None,
            };
            let mut member = cleaned(pass, entry, is_pax, rules, normal_time(name, &siblings))?;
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
        let len = file.content.len();
        writer.finish(match Padding::of(len - archive.end.len() + 2 * BLOCK, len, TAR_RECORD) {
            Padding::None => Padding::ToMultipleOf(TAR_RECORD),
            padding => padding,
        })
    }

    fn search(&self, input: &Span, _: &ExpansionBudget, visit: &mut Visit) -> io::Result<()> {
        read(input)?.entries.iter().try_for_each(|entry| visit(Content::Member(&entry.name, &entry.content)))
    }
}

fn lines<'a>(records: impl Iterator<Item = &'a Record>) -> Vec<u8> {
    Vec::from_iter(records.map(|(key, value)| format!("{}={}", key.escape_ascii(), value.escape_ascii())))
        .join("\n")
        .into_bytes()
}

fn describe(entry: &Entry) -> io::Result<Vec<Field>> {
    let header = entry.blocks.bytes(0, BLOCK)?;
    let [user, group] = owners(entry, &header);
    let names = format!("{}:{}", bounded_name(&user.name), bounded_name(&group.name));
    let mut fields = vec![
        Field::new("type", Kind::Content, entry.kind.escape_ascii()),
        Field::new(Field::OWNER_NAME, Kind::Permissions, names),
        Field::new("link target", Kind::Path, bounded_name(&entry.target)),
    ];
    fields.extend(number(&header[TIME]).map(|time| Field::time(Field::MTIME, time)));
    // Some writers repeat the type there.
    fields.extend(number(&header[MODE]).map(|mode| Field::mode(mode & 0o7777)));
    fields.extend(Field::owner(Some(user.id), Some(group.id)));
    for (key, name) in TIME_KEYS.into_iter().zip(TIME_NAMES) {
        fields.extend(
            value(&entry.records, key).map(|time| Field::new(name, Kind::Timestamp, bounded_name(time))),
        );
    }
    let described = [&TIME_KEYS[..], OWNER_KEYS.as_flattened(), &INODE_KEYS, &LAYOUT_KEYS].concat();
    let is_attribute = |record: &&Record| {
        [".xattr.", ".acl."].iter().any(|part| memmem::find(&record.0, part.as_bytes()).is_some())
    };
    let (mut attributes, others): (Vec<_>, Vec<_>) =
        entry.records.iter().filter(|record| !has_key(record, &described)).partition(is_attribute);
    attributes.sort_by_key(|record| &record.0);
    fields.extend(Field::unless_empty(
        "extended attributes",
        Kind::Permissions,
        &lines(attributes.into_iter()),
    ));
    fields.extend(Field::unless_empty("pax records", Kind::Content, &lines(others.into_iter())));
    let digest = |span: &Span| Ok::<_, io::Error>(Blob::read(span.reader())?.digest);
    match entry.kind {
        b'3' | b'4' => fields.extend(Field::unless_empty("device", Kind::Content, &header[DEVICE])),
        SPARSE => {
            let map = format!("{} {}", hex::encode(&header[SPARSE_MAP]), digest(&entry.blocks.from(BLOCK)?)?);
            fields.push(Field::new("map of its holes", Kind::Content, map));
        }
        _ => {}
    }
    if entry.is_ambiguous {
        fields.push(Field::new(
            "header that readers may disagree about",
            Kind::Content,
            digest(&entry.blocks)?,
        ));
    }
    if !entry.padding.is_zeros()? {
        fields.extend(Field::unless_empty("padding", Kind::Content, &entry.padding.read(0, BLOCK)?));
    }
    Ok(fields)
}

/// Whether a tar, or the first piece of one, starts like a package of Alpine's.
pub fn is_alpine_package(input: &Span) -> io::Result<bool> {
    // The first member may have a pax header, of two blocks.
    let head = input.read(0, 3 * BLOCK)?;
    let mut names = head.chunks(BLOCK as usize).filter(|block| read::is_header(block)).map(text);
    Ok(names.any(|name| name.starts_with(b".SIGN.") || name == b".PKGINFO"))
}

fn check_rewritable(archive: &Archive) -> io::Result<()> {
    let has = |name: &str| archive.entries.iter().any(|entry| entry.name == name.as_bytes());
    // Alpine's packages are signed in this way.
    if archive.entries.iter().any(|entry| entry.name.starts_with(b".SIGN.")) {
        return Err(unsupported("it is signed"));
    }
    // A package of Arch's.
    if has(".MTREE") && has(".PKGINFO") {
        return Err(unsupported("its `.MTREE` lists the times and modes of its members"));
    }
    // A package of Hex's.
    if has("CHECKSUM") && has("contents.tar.gz") {
        return Err(unsupported("its `CHECKSUM` covers its members"));
    }
    if archive.global.iter().any(|record| has_key(record, &LAYOUT_KEYS)) {
        return Err(unsupported("its global header names a path or a size"));
    }
    Ok(())
}

fn access(entry: &Entry, header: &[u8]) -> io::Result<Access> {
    let mode = number(&header[MODE]).ok_or_else(|| damaged("a header holds a bad number"))? as u32 & 0o7777;
    let file_type = match entry.kind {
        FILE | SPARSE | HARD_LINK => FILE_TYPE,
        FOLDER => FOLDER_TYPE,
        // The rules treat all other types alike.
        _ => TYPE_BITS,
    };
    Ok(Access { mode: file_type | mode, owners: owners(entry, header) })
}

fn owners(entry: &Entry, header: &[u8]) -> [Owner; 2] {
    [0, 1].map(|which| {
        let ([id_key, name_key], [id, name]) = (OWNER_KEYS[which], OWNER_FIELDS[which].clone());
        Owner {
            id: value(&entry.records, id_key).map_or(number(&header[id]), decimal).unwrap_or(u64::MAX),
            name: value(&entry.records, name_key).unwrap_or(text(&header[name])).to_vec(),
        }
    })
}

fn access_rules(archive: &Archive) -> io::Result<AccessRules> {
    let members = archive
        .entries
        .iter()
        .map(|entry| Ok((&entry.name[..], access(entry, &entry.blocks.bytes(0, BLOCK)?)?)));
    let mut rules = AccessRules::of(&members.collect::<io::Result<Vec<_>>>()?);
    // `git archive` gives everything to root, and files that are added later are the step's.
    rules.step_user_is_chosen &= value(&archive.global, "comment").is_none();
    Ok(rules)
}

fn cleaned<'a>(
    pass: &mut dyn Pass,
    entry: &'a Entry,
    is_pax: bool,
    rules: AccessRules,
    time: i64,
) -> io::Result<NewEntry<'a>> {
    let old = entry.blocks.bytes(0, BLOCK)?;
    let access = access(entry, &old)?;
    let normal = rules.apply(&access);
    // With an access control list, the group's bits limit what the list grants.
    let has_acl = entry.records.iter().any(|record| has_key(record, &ACL_KEYS));
    let mode = 0o7777
        & match entry.kind {
            SYMLINK => 0o777,
            _ if has_acl => access.mode,
            _ => normal.mode,
        };
    pass.note(Change::Modes, mode != access.mode & 0o7777);
    pass.note(Change::Times, entry.time != Some(time));

    let dialect = match is_posix(&old) {
        false => Dialect::Gnu,
        true if is_pax => Dialect::Pax,
        true => Dialect::Posix,
    };
    let mut header = Header::new(dialect, entry.kind, mode, time);
    for ([id, name], keeps_owner) in OWNER_FIELDS.into_iter().zip(normal.keeps_owners) {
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
        records: kept_records(pass, &entry.records, normal.keeps_owners),
        map: entry.blocks.from(BLOCK)?,
        content: &entry.content,
    })
}

fn kept_records(pass: &mut dyn Pass, records: &[Record], keeps_owners: [bool; 2]) -> Vec<Record> {
    let mut kept = records.to_vec();
    kept.retain(|record| {
        let is_time = has_key(record, &TIME_KEYS);
        let is_owner =
            OWNER_KEYS.iter().zip(keeps_owners).any(|(keys, keeps)| !keeps && has_key(record, keys));
        pass.note(Change::Times, is_time);
        pass.note(Change::Owners, is_owner);
        !(is_time || is_owner || has_key(record, &INODE_KEYS) || has_key(record, &LAYOUT_KEYS))
    });
    // A file system lists attributes in an order of its own. The other keys' order can matter.
    kept.sort_by_cached_key(|record| memmem::find(&record.0, b".xattr.").map(|_| record.0.clone()));
    kept
}

/// An entry, under the name that it is written with.
struct Placed<'a> {
    entry: &'a Entry,
    name: &'a [u8],
    target: &'a [u8],
}

fn order_matters(entries: &[Entry]) -> bool {
    is_read_in_order(entries.iter().map(|entry| &entry.name[..]))
        || paths_interfere(entries.iter().map(|entry| (&entry.name[..], entry.kind == FOLDER)))
}

/// Sorts the entries by path, unless their order has a meaning.
fn arrange(entries: &[Entry]) -> Vec<Placed<'_>> {
    let mut placed: Vec<_> =
        entries.iter().map(|entry| Placed { entry, name: &entry.name, target: &entry.target }).collect();
    let Some(groups) = hard_links(entries).filter(|_| !order_matters(entries)) else { return placed };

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
    let mut seen = BTreeMap::new();
    for (index, entry) in entries.iter().enumerate() {
        if entry.kind == HARD_LINK {
            let file: usize = *seen.get(&path_key(&entry.target))?;
            matches!(entries[file].kind, FILE | SPARSE)
                .then(|| groups.entry(file).or_default().push(index))?;
        }
        if let Some(namesake) = seen.insert(path_key(&entry.name), index)
            && (entries[namesake].kind, entry.kind) != (FOLDER, FOLDER)
        {
            return None;
        }
    }
    Some(groups)
}
