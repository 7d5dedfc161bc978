//! Zips, and the formats made of them: wheels, jars, EPUB and office documents.
//!
//! When a zip is normalised, a member that is not itself an archive keeps its compressed bytes.

mod read;
mod record;
mod time;
mod write;

use std::collections::HashMap;
use std::io;

use object::{Object, ObjectSection, ObjectSegment};

pub use self::read::follows_prefix;
use self::read::{
    Archive, DEFLATED, Entry, HAS_UTF8_NAME, STORED, UNIX, ZIP64_FIELD, fields, gaps, list, read,
};
use self::record::is_record;
#[cfg(test)]
pub use self::write::pack;
use self::write::{Writer, ZIP64_VERSION};
use super::access::{Access, AccessRules, FILE_TYPE, FOLDER_TYPE, Owner, TYPE_BITS};
use super::compressed::deflate;
use super::container::{Compression, Container, Field, Kind, Member, Role, bounded_name};
use super::error::{check_index, damaged, unsupported};
use super::handler::{Content, Handler, Input, Pass, Visit};
use super::members::{Siblings, by_path, ends_in, has_namesakes, paths_interfere};
use super::times::normal_time;
use super::{Codec, ExpansionBudget, ObjectReader, Span, le_number};
use crate::base::Blob;
use crate::model::normalized::Change;

/// The ids of Info-ZIP's old and new extra field for owners.
const OWNER_FIELDS: [u16; 2] = [0x7855, 0x7875];
/// Padding that aligns a member for `mmap`: plain, and as USDZ, PyTorch, Apache and Android write it.
const PADDING_FIELDS: [u16; 5] = [0, 0x1986, 0x4246, 0xa11e, 0xd935];
/// An empty field on the first member, whichever that is, marks a jar.
const JAR_MARK: &[u8] = b"\xfe\xca\0\0";
/// Wheels and jars, whose files are meant for everyone to read, whatever modes their writer gave them.
const OPEN_ENDINGS: [&str; 4] = [".whl", ".jar", ".war", ".ear"];
/// How much of a script before a zip is searched for the zip's length.
const SCRIPT_BYTES: u64 = 1 << 20;

pub struct Zip;

impl Handler for Zip {
    fn recognizes(&self, _: &[u8], head: &[u8]) -> bool {
        head.starts_with(read::LOCAL) || head.starts_with(read::END)
    }

    fn describe(&self, input: &Span) -> io::Result<Container> {
        let archive = list(input)?;
        let gaps = gaps(input, &archive)?;
        let names = archive.entries.iter().map(|entry| sort_name(&entry.name));
        let is_unordered = !order_matters(b"", &archive.entries) && !has_namesakes(names);
        let mut members = Vec::from_iter(archive.entries.into_iter().map(describe));
        let prefix = Some(archive.prefix).filter(|prefix| prefix.len() > 0);
        members.extend(prefix.map(|prefix| Member::part("(before the first member)", prefix, Role::Data)));
        members.extend(gaps.into_iter().map(|gap| Member::part("(between the members)", gap, Role::Data)));
        let fields = vec![Field::new("comment", Kind::Content, bounded_name(&archive.comment))];
        Ok(Container { fields, members, is_unordered })
    }

    fn normalize(&self, pass: &mut dyn Pass, file: Input) -> io::Result<Span> {
        let archive = read(file.content)?;
        check_rewritable(&archive)?;
        check_prefix(pass, file.content, &archive.prefix)?;
        let times = archive.entries.iter().map(|entry| (&entry.name[..], time::modified(entry)));
        let siblings = Siblings::new(time::rounded(pass.epoch()), times);
        if is_aligned(file.name, &archive.entries) {
            return times_in_place(pass, file.content, &archive, &siblings);
        }

        let members = Vec::from_iter(archive.entries.iter().map(|entry| (&entry.name[..], access(entry))));
        let rules =
            AccessRules { opens_modes: ends_in(file.name, &OPEN_ENDINGS), ..AccessRules::of(&members) };
        let is_jar =
            archive.entries.iter().any(|entry| fields(&entry.central_extra).any(|field| field.1 == JAR_MARK));
        let order = ordered(file.name, &archive.entries);
        pass.note(Change::Order, !order.is_sorted_by_key(|entry| entry.local_at));
        let mut writer = Writer::new(pass.budget(), &archive)?;
        let mut rewritten = HashMap::new();
        for (position, original) in order.into_iter().enumerate() {
            let mut entry = cleaned(pass, original, rules, normal_time(&original.name, &siblings));
            if is_jar && position == 0 {
                entry.local_extra.extend(JAR_MARK);
                entry.central_extra.extend(JAR_MARK);
            }
            if let Some(content) = normal_content(pass, original, &siblings, &rewritten)? {
                rewritten.insert(&original.name[..], Blob::read(content.reader())?);
                (entry.crc, entry.size) = (content.crc32()?, content.len());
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

fn describe(entry: Entry) -> Member {
    let mut fields = vec![Field::new("comment", Kind::Content, bounded_name(&entry.comment))];
    let time = entry.local_time().map(|time| time.strftime("%F %T"));
    fields.extend(time.map(|time| Field::new(Field::MTIME, Kind::Timestamp, time)));
    // pip takes the mode from there whatever system the zip names, and unzip does not.
    let mode = entry.external >> 16;
    fields.extend(entry.mode().map(|mode| Field::mode(mode & 0o7777)));
    if entry.made_by >> 8 != UNIX {
        let attributes = format!("{:08x}, of system {}", entry.external, entry.made_by >> 8);
        fields.push(Field::new("attributes", Kind::Permissions, attributes));
    }
    let usual = if entry.name.ends_with(b"/") { FOLDER_TYPE } else { FILE_TYPE };
    // pip makes a file executable only if it has its type.
    let may_lack_type = usual == FOLDER_TYPE || mode & 0o111 == 0;
    if mode & TYPE_BITS != usual && !(mode & TYPE_BITS == 0 && may_lack_type) {
        fields.push(Field::new("type", Kind::Content, format!("{:06o}", mode & TYPE_BITS)));
    }
    if !entry.name.is_ascii() {
        fields.push(Field::new("name in UTF-8", Kind::Content, entry.flags & HAS_UTF8_NAME != 0));
    }
    fields.extend(
        entry.contradiction.as_ref().map(|bytes| {
            Field::new("header that contradicts the directory", Kind::Content, hex::encode(bytes))
        }),
    );
    fields.extend(describe_extra(&entry));
    let compression = match entry.method {
        _ if entry.is_encrypted() => Compression::Unknown,
        STORED => Compression::Stored,
        DEFLATED => Compression::Deflate,
        12 => Compression::Framed(Codec::Bzip2),
        93 => Compression::Framed(Codec::Zstd),
        95 => Compression::Framed(Codec::Xz),
        _ => Compression::Unknown,
    };
    Member {
        role: if is_record(&entry.name) { Role::Derived } else { Role::Data },
        checksum: Some((entry.crc, entry.size)),
        ..Member::new(&entry.name, entry.data, compression, fields)
    }
}

/// The times and owners in the extra data, from the first record of each sort, and the other records as they are.
fn describe_extra(entry: &Entry) -> Vec<Field> {
    let extra = &entry.local_extra;
    let data = |wanted| fields(extra).find(|(id, _)| *id == wanted).map(|(_, record)| &record[4..]);
    let times = [(1, "Unix modification time"), (5, "access time"), (9, "creation time")];
    let times =
        times.iter().filter_map(|(at, name)| Some(Field::time(name, le_number(data(0x5455)?, *at, 4)?)));
    let more_times = data(0x000a)
        .or(data(0x5855))
        .map(|data| Field::new("extra times", Kind::Timestamp, hex::encode(data)));
    let owner = owners(extra).and_then(|[user, group]| Field::owner(Some(user), Some(group)));
    let is_other = |&(id, record): &(u16, &[u8])| {
        !(time::is_time_field(id, record)
            || OWNER_FIELDS.contains(&id)
            || id == ZIP64_FIELD
            || record == JAR_MARK)
    };
    let others = [("extra fields", extra), ("extra fields in the directory", &entry.central_extra)].map(
        |(name, extra)| {
            let records =
                Vec::from_iter(fields(extra).filter(is_other).map(|(_, record)| hex::encode(record)));
            Field::unless_empty(name, Kind::Content, records.join(" ").as_bytes())
        },
    );
    times.chain(more_times).chain(owner).chain(others.into_iter().flatten()).collect()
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
    Ok(())
}

/// Fails if the script or program before the first member may need the rest to stay as it is.
fn check_prefix(pass: &dyn Pass, input: &Span, prefix: &Span) -> io::Result<()> {
    let (rest, head) = (input.from(prefix.len())?, prefix.read(0, SCRIPT_BYTES)?);
    let lengths = [input.len(), rest.len()].map(|len| len.to_string().into_bytes());
    let is_length = |number: &[u8]| lengths.iter().any(|len| len == number);
    let is_script = head.starts_with(b"#!");
    if !is_self_contained(prefix)? || is_script && head.split(|byte| !byte.is_ascii_digit()).any(is_length) {
        return Err(unsupported("what comes before its first member may depend on its length"));
    }
    if prefix.len() > 0 { pass.check_unreferenced(&rest) } else { Ok(()) }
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

/// Whether a reader may map the stored members into memory where they lie. Members that happen to be
/// aligned get no padding, so its absence proves nothing.
fn is_aligned(name: &[u8], entries: &[Entry]) -> bool {
    let is_padded = |entry: &Entry| fields(&entry.local_extra).any(|field| PADDING_FIELDS.contains(&field.0));
    let stored = entries.iter().filter(|entry| entry.method == STORED && entry.size > 0);
    let alignment = match stored.clone().count() {
        _ if ends_in(name, &[".apk", ".apex"]) || is_android_app(entries) => 4,
        _ if name.ends_with(b".usdz") => 64,
        // Less could be chance.
        ..3 => 4096,
        _ => 64,
    };
    let mut offsets = stored.map(Entry::data_at).peekable();
    entries.iter().any(is_padded) || offsets.peek().is_some() && offsets.all(|at| at % alignment == 0)
}

fn is_android_app(entries: &[Entry]) -> bool {
    let has = |name: &str| entries.iter().any(|entry| entry.name == name.as_bytes());
    has("AndroidManifest.xml") && (has("resources.arsc") || has("classes.dex"))
}

/// Resets the times and moves no byte, so that aligned members stay aligned.
fn times_in_place(
    pass: &mut dyn Pass,
    input: &Span,
    archive: &Archive,
    siblings: &Siblings,
) -> io::Result<Span> {
    let mut patches = Vec::new();
    for entry in &archive.entries {
        let (seconds, name) = (normal_time(&entry.name, siblings), entry.name.len() as u64);
        // Writers of aligned zips put a zero where there is no time.
        if ![0, time::to_dos(seconds)].contains(&entry.time) {
            let dos = time::to_dos(seconds).to_le_bytes();
            patches.extend([entry.local_at + 10, entry.central_at + 12].map(|at| (at, dos.to_vec())));
        }
        for (at, extra) in
            [(entry.local_at + 30, &entry.local_extra), (entry.central_at + 46, &entry.central_extra)]
        {
            let dated = time::with_times(extra, seconds);
            patches.extend((dated != *extra).then_some((at + name, dated)));
        }
    }
    let has = |ending: &[u8]| archive.entries.iter().any(|entry| entry.name.ends_with(ending));
    if !patches.is_empty() && has(b".pyc") && has(b".py") {
        return Err(unsupported("it is aligned, and its compiled Python depends on its times"));
    }
    patches.sort();
    pass.note(Change::Times, !patches.is_empty());
    pass.budget().patched(input, &patches)
}

fn order_matters(name: &[u8], entries: &[Entry]) -> bool {
    // NumPy lists arrays in the order that they were saved in. In a KMZ or a USDZ, the first
    // document is the main one.
    entries.iter().all(|entry| entry.name.ends_with(b".npy"))
        || ends_in(name, &[".kmz", ".usdz"])
        || paths_interfere(entries.iter().map(|entry| (&entry.name[..], entry.name.ends_with(b"/"))))
}

/// Sorted by path, but for the members whose place has a meaning. Equal names keep their order.
fn ordered<'a>(name: &[u8], entries: &'a [Entry]) -> Vec<&'a Entry> {
    let mut order: Vec<&Entry> = entries.iter().collect();
    if !order_matters(name, entries) {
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

/// The user and group in Info-ZIP's extra fields.
fn owners(extra: &[u8]) -> Option<[u64; 2]> {
    let record = |wanted| fields(extra).find(|(id, _)| *id == wanted).map(|(_, record)| record);
    let [old, new] = OWNER_FIELDS.map(record);
    let Some(new) = new else { return Some([le_number(old?, 4, 2)?, le_number(old?, 6, 2)?]) };
    // After a version, each number follows its own length.
    let user_len = usize::from(*new.get(5)?);
    Some([le_number(new, 6, user_len)?, le_number(new, 7 + user_len, (*new.get(6 + user_len)?).into())?])
}

fn access(entry: &Entry) -> Access {
    let mode = entry.mode().unwrap_or(0);
    Access {
        mode: if entry.name.ends_with(b"/") && mode & TYPE_BITS == 0 { mode | FOLDER_TYPE } else { mode },
        owners: owners(&entry.local_extra).unwrap_or_default().map(Owner::numbered),
    }
}

fn cleaned(pass: &mut dyn Pass, original: &Entry, rules: AccessRules, seconds: i64) -> Entry {
    let mut entry = Entry { time: time::to_dos(seconds), ..original.clone() };
    pass.note(Change::Times, original.time != entry.time);
    let normal = rules.apply(&access(original));
    // One field holds both.
    let keeps_owner = normal.keeps_owners.contains(&true);
    if entry.mode().is_some() {
        entry.external = entry.external & !(0o777 << 16) | (normal.mode & 0o777) << 16;
        pass.note(Change::Modes, entry.external != original.external);
    }
    // Some writers ask for zip64's version only on members that happen to lie past 2 GiB.
    for version in [&mut entry.needs, &mut entry.made_by] {
        if *version & 0xff == ZIP64_VERSION {
            *version = *version & 0xff00 | 20;
        }
    }
    for extra in [&mut entry.local_extra, &mut entry.central_extra] {
        let kept = fields(extra).filter(|&(id, record)| {
            let is_time = time::is_time_field(id, record);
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
