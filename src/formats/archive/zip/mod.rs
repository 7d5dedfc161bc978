//! Zips, and the formats made of them: wheels, jars, EPUB and office documents.
//!
//! A member that is no archive itself keeps its compressed bytes.

mod record;
mod write;

use std::collections::HashMap;
use std::io;

use object::{Object, ObjectSection, ObjectSegment};
pub use record::is_record;

use self::write::{Writer, ZIP64_VERSION};
use super::Change;
use super::compressed::{crc32, deflate};
use super::members::{Siblings, by_path, paths_interfere, runs_as_owner, without_umask};
use super::pass::Pass;
use crate::base::Blob;
use crate::formats::archive::halt::{damaged, leave};
use crate::formats::archive::zip::{Archive, DEFLATED, Entry, ZIP64_FIELD, fields, read};
use crate::formats::archive::{Format, Program, Span, check_index};

/// `contract::EPOCH`, 2000-01-01 00:00:00, as MS-DOS writes it.
const TIME: u32 = ((2000 - 1980) << 9 | 1 << 5 | 1) << 16;

/// Extra fields: NTFS's, PKWARE's, and Info-ZIP's new and old one.
const TIME_FIELDS: [u16; 4] = [0x000a, 0x000d, 0x5455, 0x5855];
const OWNER_FIELDS: [u16; 2] = [0x7855, 0x7875];
/// Padding that aligns a member for `mmap`: plain, and as USDZ, PyTorch, Apache and Android write it.
const PADDING_FIELDS: [u16; 5] = [0, 0x1986, 0x4246, 0xa11e, 0xd935];
/// An empty field on the first member, whichever that is, marks a jar.
const JAR_MARK: &[u8] = b"\xfe\xca\0\0";

pub fn normalize(pass: &mut Pass, input: &Span) -> io::Result<Span> {
    let archive = read(input)?;
    check_rewritable(&archive)?;
    let is_padded = |entry: &Entry| fields(&entry.local_extra).any(|field| PADDING_FIELDS.contains(&field.0));
    if archive.entries.iter().any(is_padded) {
        return times_in_place(pass, input, &archive);
    }

    let is_jar =
        archive.entries.iter().any(|entry| fields(&entry.central_extra).any(|field| field.1 == JAR_MARK));
    let siblings = Siblings::new(archive.entries.iter().map(|entry| (&entry.name[..], unix_time(entry))));
    let order = ordered(&archive.entries);
    pass.note(Change::Order, !order.is_sorted_by_key(|entry| entry.local_at));
    let mut writer = Writer::new(&pass.room, &archive)?;
    let mut rewritten = HashMap::new();
    for (position, original) in order.into_iter().enumerate() {
        let mut entry = cleaned(pass, original);
        if is_jar && position == 0 {
            entry.local_extra.extend(JAR_MARK);
            entry.central_extra.extend(JAR_MARK);
        }
        if let Some(content) = normal_content(pass, original, &siblings, &rewritten)? {
            rewritten.insert(&original.name[..], Blob::read(content.reader())?);
            (entry.crc, entry.size) = (crc32(&content)?, content.len());
            entry.data = content;
            if entry.method == DEFLATED {
                let mut packed = pass.room.spool();
                deflate(&entry.data, &mut packed)?;
                entry.data = packed.finish()?;
            }
        }
        writer.add(&entry)?;
    }
    writer.finish(&archive.comment)
}

fn check_rewritable(archive: &Archive) -> io::Result<()> {
    if archive.entries.iter().any(|entry| is_signature(&entry.name)) {
        return leave("it is signed");
    }
    if archive.comment.contains(&0) {
        return leave("its comment is not text, and may be a signature");
    }
    if archive.entries.iter().any(Entry::is_encrypted) {
        return leave("it is encrypted");
    }
    if !prefix_stands_alone(&archive.prefix)? {
        return leave("what comes before its first member may depend on its length");
    }
    Ok(())
}

/// A program's own headers must not cover the zip, whose length may change.
fn prefix_stands_alone(prefix: &Span) -> io::Result<bool> {
    if prefix.len() == 0 || prefix.read(0, 2)? == b"#!" {
        return Ok(true);
    }
    let bytes = Program::new(prefix);
    Ok(object::File::parse(&bytes).is_ok_and(|program| {
        let segments = program.segments().map(|segment| segment.file_range());
        let sections = program.sections().filter_map(|section| section.file_range());
        segments.chain(sections).all(|(start, len)| start.saturating_add(len) <= prefix.len())
    }))
}

/// Of a jar or add-on, a wheel, a NuGet or Windows package, or an office document.
fn is_signature(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name).to_ascii_lowercase();
    let ends = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    match name.split_once('/') {
        Some(("meta-inf", file)) => {
            !file.contains('/') && ends(&[".sf", ".rsa", ".dsa", ".ec", "signatures.xml"])
        }
        Some(("_xmlsignatures", _)) => true,
        Some(("package", rest)) => rest.starts_with("services/digital-signature/"),
        Some((folder, file)) => folder.ends_with(".dist-info") && matches!(file, "record.jws" | "record.p7s"),
        None => matches!(&name[..], ".signature.p7s" | "appxsignature.p7x"),
    }
}

/// Moves no byte, so that aligned members stay aligned.
fn times_in_place(pass: &mut Pass, input: &Span, archive: &Archive) -> io::Result<Span> {
    // A zero is how these writers say that there is no time.
    let dated = archive.entries.iter().filter(|entry| !matches!(entry.time, 0 | TIME));
    let places = dated.flat_map(|entry| [entry.local_at + 10, entry.central_at + 12]);
    let mut patches: Vec<_> = places.map(|at| (at, TIME.to_le_bytes().to_vec())).collect();
    patches.sort();
    pass.note(Change::Times, !patches.is_empty());
    pass.room.patched(input, &patches)
}

/// Steps run in UTC.
fn unix_time(entry: &Entry) -> Option<i64> {
    Some(jiff::tz::Offset::UTC.to_timestamp(entry.local_time()?).ok()?.as_second())
}

/// Sorted by path, but for the members whose place has a meaning. Equal names keep their order.
fn ordered(entries: &[Entry]) -> Vec<&Entry> {
    let mut order: Vec<&Entry> = entries.iter().collect();
    // NumPy lists arrays in the order that they were saved in.
    let is_fixed = entries.iter().all(|entry| entry.name.ends_with(b".npy"))
        || paths_interfere(entries.iter().map(|entry| (&entry.name[..], entry.name.ends_with(b"/"))));
    if !is_fixed {
        order.sort_by(|one, other| {
            rank(&one.name)
                .cmp(&rank(&other.name))
                .then_with(|| by_path(place(&one.name), place(&other.name)))
        });
    }
    // A RECORD is written last even then, when all that it lists is known.
    order.sort_by_key(|entry| is_record(&entry.name));
    order
}

fn rank(name: &[u8]) -> u8 {
    match name {
        b"mimetype" | b"[Content_Types].xml" => 0,
        _ if name.eq_ignore_ascii_case(b"META-INF/") => 1,
        _ if name.eq_ignore_ascii_case(b"META-INF/MANIFEST.MF") => 2,
        _ if record::in_dist_info(name) => 4,
        _ => 3,
    }
}

/// The jars in these folders make a class path, in the order that they have in the archive.
fn place(name: &[u8]) -> &[u8] {
    [&b"BOOT-INF/lib/"[..], b"WEB-INF/lib/"]
        .into_iter()
        .find(|folder| name.starts_with(folder))
        .unwrap_or(name)
}

fn cleaned(pass: &mut Pass, original: &Entry) -> Entry {
    let mut entry = Entry { time: TIME, ..original.clone() };
    pass.note(Change::Times, original.time != TIME);
    let mut keeps_owner = false;
    if let Some(mode) = entry.mode() {
        entry.external = without_umask(mode) << 16 | entry.external & 0xffff;
        pass.note(Change::Modes, entry.external != original.external);
        keeps_owner = runs_as_owner(mode) && !entry.name.ends_with(b"/");
    }
    // Some writers name zip64 only for members that happen to lie past 2 GiB.
    for version in [&mut entry.needs, &mut entry.made_by] {
        if *version & 0xff == ZIP64_VERSION {
            *version = *version & 0xff00 | 20;
        }
    }
    for extra in [&mut entry.local_extra, &mut entry.central_extra] {
        let kept = fields(extra).filter(|&(id, record)| {
            // PKWARE's field holds a link's target after its first 12 bytes.
            let is_time = TIME_FIELDS.contains(&id) && !(id == 0x000d && record.len() > 16);
            let is_owner = OWNER_FIELDS.contains(&id) && !keeps_owner;
            pass.note(Change::Times, is_time);
            pass.note(Change::Owners, is_owner);
            !(is_time || is_owner || id == ZIP64_FIELD || record == JAR_MARK)
        });
        *extra = kept.flat_map(|field| field.1).copied().collect();
    }
    entry
}

/// What replaces a member's content, if anything does. Reads it all, so that damage is noticed.
fn normal_content(
    pass: &mut Pass,
    entry: &Entry,
    siblings: &Siblings,
    rewritten: &HashMap<&[u8], Blob>,
) -> io::Result<Option<Span>> {
    let is_record = is_record(&entry.name);
    let Some(stream) = entry.open(&pass.room) else {
        return if is_record && !rewritten.is_empty() {
            leave("its RECORD cannot be read")
        } else {
            Ok(None)
        };
    };
    if is_record {
        check_index(0, entry.size)?;
        let content = pass.room.keep(stream)?;
        let Some((record, moved)) = record::update(&content.bytes(0, content.len())?, rewritten) else {
            return damaged("its RECORD has an open quote");
        };
        pass.note(Change::Order, moved);
        return Ok(Some(Span::of_bytes(record)));
    }
    match Format::of_stream(&entry.name, stream)? {
        (Some(format), stream) => {
            let content = pass.room.keep(stream)?;
            pass.member(&entry.name, format, &content, siblings)
        }
        (None, mut stream) => io::copy(&mut stream, &mut io::sink()).map(|_| None),
    }
}
