//! Zips, and the formats made of them: wheels, jars, EPUB and office documents.
//!
//! When a zip is normalised, a member that is not itself an archive keeps its compressed bytes.

mod read;
mod record;
mod write;

use std::collections::HashMap;
use std::io;

use object::{Object, ObjectSection, ObjectSegment};

pub use self::read::follows_prefix;
use self::read::{Archive, DEFLATED, Entry, STORED, ZIP64_FIELD, fields, list, read};
use self::record::is_record;
#[cfg(test)]
pub use self::write::pack;
use self::write::{Writer, ZIP64_VERSION};
use super::compressed::{crc32, deflate};
use super::container::{Compression, Container, Field, Kind, Member, bounded_name};
use super::error::{check_index, damaged, unsupported};
use super::handler::{Content, Handler, Input, Pass, Visit};
use super::members::{Siblings, by_path, paths_interfere, runs_as_owner, without_umask};
use super::{Codec, ExpansionBudget, ObjectReader, Span, le_number};
use crate::base::Blob;
use crate::model::normalized::Change;

/// `contract::EPOCH`, 2000-01-01 00:00:00, as MS-DOS writes it.
const TIME: u32 = ((2000 - 1980) << 9 | 1 << 5 | 1) << 16;

/// The ids of extra fields that hold times: NTFS's, PKWARE's, and Info-ZIP's new and old one.
const TIME_FIELDS: [u16; 4] = [0x000a, 0x000d, 0x5455, 0x5855];
const OWNER_FIELDS: [u16; 2] = [0x7855, 0x7875];
/// Padding that aligns a member for `mmap`: plain, and as USDZ, PyTorch, Apache and Android write it.
const PADDING_FIELDS: [u16; 5] = [0, 0x1986, 0x4246, 0xa11e, 0xd935];
/// An empty field on the first member, whichever that is, marks a jar.
const JAR_MARK: &[u8] = b"\xfe\xca\0\0";

pub struct Zip;

impl Handler for Zip {
    fn recognizes(&self, _: &[u8], head: &[u8]) -> bool {
        head.starts_with(read::LOCAL) || head.starts_with(read::END)
    }

    fn describe(&self, input: &Span) -> io::Result<Container> {
        let archive = list(input)?;
        let comment = |text: &[u8]| Field::new("comment", Kind::Content, bounded_name(text));
        let members = archive.entries.into_iter().map(|entry| {
            let mut fields = vec![comment(&entry.comment)];
            let time = entry.local_time().map(|time| time.strftime("%F %T"));
            fields.extend(time.map(|time| Field::new(Field::MTIME, Kind::Timestamp, time)));
            fields.extend(entry.mode().map(|mode| Field::mode(mode & 0o7777)));
            fields.extend(describe_extra(&entry.local_extra));
            let compression = match entry.method {
                _ if entry.is_encrypted() => Compression::Unknown,
                STORED => Compression::Stored,
                DEFLATED => Compression::Deflate,
                12 => Compression::Framed(Codec::Bzip2),
                93 => Compression::Framed(Codec::Zstd),
                95 => Compression::Framed(Codec::Xz),
                _ => Compression::Unknown,
            };
            Member::new(&entry.name, entry.data, compression, fields)
        });
        Ok(Container { fields: vec![comment(&archive.comment)], members: members.collect() })
    }

    fn normalize(&self, pass: &mut dyn Pass, file: Input) -> io::Result<Span> {
        let archive = read(file.content)?;
        check_rewritable(&archive)?;
        let is_padded =
            |entry: &Entry| fields(&entry.local_extra).any(|field| PADDING_FIELDS.contains(&field.0));
        if archive.entries.iter().any(is_padded) {
            return times_in_place(pass, file.content, &archive);
        }

        let is_jar =
            archive.entries.iter().any(|entry| fields(&entry.central_extra).any(|field| field.1 == JAR_MARK));
        let siblings = Siblings::new(archive.entries.iter().map(|entry| (&entry.name[..], unix_time(entry))));
        let order = ordered(&archive.entries);
        pass.note(Change::Order, !order.is_sorted_by_key(|entry| entry.local_at));
        let mut writer = Writer::new(pass.budget(), &archive)?;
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
                    let mut packed = pass.budget().spool();
                    deflate(&entry.data, &mut packed)?;
                    entry.data = packed.finish()?;
                }
            }
            writer.add(&entry)?;
        }
        writer.finish(&archive.comment)
    }

    fn search(&self, input: &Span, budget: &ExpansionBudget, visit: &mut Visit) -> io::Result<()> {
        let archive = read(input)?;
        visit(Content::Raw(&archive.prefix))?;
        // A wheel's RECORD is skipped, since `normalize` brings it up to date.
        archive.entries.iter().filter(|entry| !is_record(&entry.name)).try_for_each(|entry| {
            let content = entry.open(budget).unwrap_or_else(|| Box::new(io::empty()));
            visit(Content::CompressedMember(&entry.name, content))
        })
    }
}

/// The times and owners in a local header's extra data, from the first record of each sort.
fn describe_extra(extra: &[u8]) -> Vec<Field> {
    let data = |wanted| fields(extra).find(|(id, _)| *id == wanted).map(|(_, record)| &record[4..]);
    let times = [(1, "Unix modification time"), (5, "access time"), (9, "creation time")];
    let times =
        times.iter().filter_map(|(at, name)| Some(Field::time(name, le_number(data(0x5455)?, *at, 4)?)));
    let others = data(0x000a)
        .or(data(0x5855))
        .map(|data| Field::new("extra times", Kind::Timestamp, hex::encode(data)));
    let owner = data(0x7875).and_then(|data| Field::owner(le_number(data, 2, 4), le_number(data, 7, 4)));
    times.chain(others).chain(owner).collect()
}

fn check_rewritable(archive: &Archive) -> io::Result<()> {
    if archive.entries.iter().any(|entry| is_signature(&entry.name)) {
        return Err(unsupported("it is signed"));
    }
    if archive.comment.contains(&0) {
        return Err(unsupported("its comment is not text, and may be a signature"));
    }
    if archive.entries.iter().any(Entry::is_encrypted) {
        return Err(unsupported("it is encrypted"));
    }
    if !is_self_contained(&archive.prefix)? {
        return Err(unsupported("what comes before its first member may depend on its length"));
    }
    Ok(())
}

/// Whether the prefix is empty, a script, or a program whose headers do not cover the zip after it.
fn is_self_contained(prefix: &Span) -> io::Result<bool> {
    if prefix.len() == 0 || prefix.read(0, 2)? == b"#!" {
        return Ok(true);
    }
    let bytes = ObjectReader::new(prefix);
    Ok(object::File::parse(&bytes).is_ok_and(|program| {
        let segments = program.segments().map(|segment| segment.file_range());
        let sections = program.sections().filter_map(|section| section.file_range());
        segments.chain(sections).all(|(start, len)| start.saturating_add(len) <= prefix.len())
    }))
}

/// Whether a member signs a jar or add-on, a wheel, a NuGet or Windows package, or an office document.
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

/// Resets the times and moves no byte, so that aligned members stay aligned.
fn times_in_place(pass: &mut dyn Pass, input: &Span, archive: &Archive) -> io::Result<Span> {
    // Writers of aligned zips put a zero where there is no time.
    let dated = archive.entries.iter().filter(|entry| !matches!(entry.time, 0 | TIME));
    let places = dated.flat_map(|entry| [entry.local_at + 10, entry.central_at + 12]);
    let mut patches: Vec<_> = places.map(|at| (at, TIME.to_le_bytes().to_vec())).collect();
    patches.sort();
    pass.note(Change::Times, !patches.is_empty());
    pass.budget().patched(input, &patches)
}

/// The entry's time in seconds, taking its zone to be UTC, in which steps run.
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
        let by_name = |one: &[u8], other: &[u8]| by_path(sort_name(one), sort_name(other));
        order.sort_by(|a, b| rank(&a.name).cmp(&rank(&b.name)).then_with(|| by_name(&a.name, &b.name)));
    }
    // A RECORD always goes last, since it needs the new checksums of the other members.
    order.sort_by_key(|entry| is_record(&entry.name));
    order
}

/// Members that readers expect at the start get a low rank, and a wheel's metadata the highest.
fn rank(name: &[u8]) -> u8 {
    match name {
        b"mimetype" | b"[Content_Types].xml" => 0,
        _ if name.eq_ignore_ascii_case(b"META-INF/") => 1,
        _ if name.eq_ignore_ascii_case(b"META-INF/MANIFEST.MF") => 2,
        _ if record::in_dist_info(name) => 4,
        _ => 3,
    }
}

/// The name to sort by. Jars in these folders all get the same one: their order is a class path.
fn sort_name(name: &[u8]) -> &[u8] {
    [&b"BOOT-INF/lib/"[..], b"WEB-INF/lib/"]
        .into_iter()
        .find(|folder| name.starts_with(folder))
        .unwrap_or(name)
}

fn cleaned(pass: &mut dyn Pass, original: &Entry) -> Entry {
    let mut entry = Entry { time: TIME, ..original.clone() };
    pass.note(Change::Times, original.time != TIME);
    let mut keeps_owner = false;
    if let Some(mode) = entry.mode() {
        entry.external = without_umask(mode) << 16 | entry.external & 0xffff;
        pass.note(Change::Modes, entry.external != original.external);
        keeps_owner = runs_as_owner(mode) && !entry.name.ends_with(b"/");
    }
    // Some writers ask for zip64's version only on members that happen to lie past 2 GiB.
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
    pass: &mut dyn Pass,
    entry: &Entry,
    siblings: &Siblings,
    rewritten: &HashMap<&[u8], Blob>,
) -> io::Result<Option<Span>> {
    let is_record = is_record(&entry.name);
    let Some(mut stream) = entry.open(pass.budget()) else {
        let is_stale = is_record && !rewritten.is_empty();
        return if is_stale { Err(unsupported("its RECORD cannot be read")) } else { Ok(None) };
    };
    if is_record {
        check_index(0, entry.size)?;
        let content = pass.budget().read_all(stream)?;
        let (record, moved) = record::update(&content.bytes(0, content.len())?, rewritten)
            .ok_or_else(|| damaged("its RECORD has an open quote"))?;
        pass.note(Change::Order, moved);
        return Ok(Some(Span::of_bytes(record)));
    }
    match pass.extract_if_known(&entry.name, &mut stream)? {
        Some(content) => pass.member(Input { name: &entry.name, content: &content, siblings }),
        None => io::copy(&mut stream, &mut io::sink()).map(|_| None),
    }
}
