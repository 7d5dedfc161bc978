//! RPM packages: two headers of tagged values, and a compressed cpio.
//!
//! rpm takes modes, owners and scripts from the header, so each tag is a member, with its values as lines.

use std::collections::BTreeMap;
use std::io;

use crate::formats::archive::Span;
use crate::formats::archive::container::{Container, Field, Kind, Member, Role, calendar, text};
use crate::formats::archive::error::{damaged, unsupported};

pub const MAGIC: &[u8] = b"\xed\xab\xee\xdb";
const LEAD: u64 = 96;
const MAX_TAGS: u64 = 65_535;
const MAX_HEADER_BYTES: u64 = 32 << 20;

const TIMES: Role = Role::Values(Kind::Timestamp);
const ACCESS: Role = Role::Values(Kind::Permissions);
const FILE_MODES: u32 = 1030;
const BASE_NAMES: u32 = 1117;
/// These have a value for each file.
const OF_FILES: [u32; 9] = [1028, FILE_MODES, 1034, 1035, 1036, 1037, 1039, 1040, 5010];
/// In the first header, what is not among these is a size or a checksum.
const SIGNATURES: [u32; 6] = [267, 268, 274, 278, 1002, 1005];

/// rpm's names for the tags that most packages have.
const TAGS: [(u32, &str, Role); 52] = [
    (63, "HEADERIMMUTABLE", Role::Derived),
    (1000, "NAME", Role::Data),
    (1001, "VERSION", Role::Data),
    (1002, "RELEASE", Role::Data),
    (1003, "EPOCH", Role::Data),
    (1004, "SUMMARY", Role::Data),
    (1005, "DESCRIPTION", Role::Data),
    (1006, "BUILDTIME", TIMES),
    (1007, "BUILDHOST", Role::Data),
    (1009, "SIZE", Role::Derived),
    (1014, "LICENSE", Role::Data),
    (1022, "ARCH", Role::Data),
    (1023, "PREIN", Role::Values(Kind::Content)),
    (1024, "POSTIN", Role::Values(Kind::Content)),
    (1025, "PREUN", Role::Values(Kind::Content)),
    (1026, "POSTUN", Role::Values(Kind::Content)),
    (1028, "FILESIZES", Role::Derived),
    (FILE_MODES, "FILEMODES", ACCESS),
    (1034, "FILEMTIMES", TIMES),
    (1035, "FILEDIGESTS", Role::Derived),
    (1036, "FILELINKTOS", Role::Data),
    (1037, "FILEFLAGS", Role::Data),
    (1039, "FILEUSERNAME", ACCESS),
    (1040, "FILEGROUPNAME", ACCESS),
    (1044, "SOURCERPM", Role::Data),
    (1046, "ARCHIVESIZE", Role::Derived),
    (1047, "PROVIDENAME", Role::Data),
    (1049, "REQUIRENAME", Role::Data),
    (1050, "REQUIREVERSION", Role::Data),
    (1054, "CONFLICTNAME", Role::Data),
    (1064, "RPMVERSION", Role::Data),
    (1065, "TRIGGERSCRIPTS", Role::Values(Kind::Content)),
    (1080, "CHANGELOGTIME", TIMES),
    (1082, "CHANGELOGTEXT", Role::Data),
    (1085, "PREINPROG", Role::Values(Kind::Content)),
    (1086, "POSTINPROG", Role::Values(Kind::Content)),
    (1090, "OBSOLETENAME", Role::Data),
    (1094, "COOKIE", Role::Data),
    (1113, "PROVIDEVERSION", Role::Data),
    (BASE_NAMES, "BASENAMES", Role::Data),
    (1118, "DIRNAMES", Role::Values(Kind::Content)),
    (1122, "OPTFLAGS", Role::Data),
    (1125, "PAYLOADCOMPRESSOR", Role::Data),
    (1142, "CLASSDICT", Role::Derived),
    (1146, "SOURCEPKGID", Role::Derived),
    (1151, "PRETRANS", Role::Values(Kind::Content)),
    (1152, "POSTTRANS", Role::Values(Kind::Content)),
    (5008, "LONGFILESIZES", Role::Derived),
    (5009, "LONGSIZE", Role::Derived),
    (5010, "FILECAPS", ACCESS),
    (5092, "PAYLOADDIGEST", Role::Derived),
    (5097, "PAYLOADDIGESTALT", Role::Derived),
];

/// A tag's values, as they lie in the header.
#[derive(Clone, Copy)]
enum Values<'a> {
    /// Big-endian, each of this many bytes.
    Numbers(&'a [u8], usize),
    /// Each ends with a NUL.
    Strings(&'a [u8]),
    Binary(&'a [u8]),
}

pub fn describe(input: &Span) -> io::Result<Container> {
    let lead = input.bytes(0, LEAD)?;
    let (first, end) = read_header(input, LEAD)?;
    let (second, end) = read_header(input, end.next_multiple_of(8))?;
    let mut members = vec![Member::part("", input.from(end)?, Role::Data)];
    let mut add = |name: String, role, lines: &mut dyn Iterator<Item = String>| {
        let text = lines.flat_map(|line| (line + "\n").into_bytes()).collect();
        members.push(Member::part(&name, Span::of_bytes(text), role));
    };
    let tags = tags(&second)?;
    for (&tag, values) in &tags {
        let known = TAGS.iter().find(|known| known.0 == tag);
        let role = known.map_or(Role::Values(Kind::Content), |known| known.2);
        let name = known.map_or_else(|| format!("header tag {tag}"), |known| format!("header {}", known.1));
        let mut lines = values.lines(match role {
            TIMES => calendar,
            _ if tag == FILE_MODES => |mode| format!("{mode:o}"),
            _ => |number| number.to_string(),
        });
        match tags.get(&BASE_NAMES).filter(|_| OF_FILES.contains(&tag)) {
            Some(files) => {
                let files = files.lines(|number| number.to_string()).chain(std::iter::repeat(String::new()));
                add(name, role, &mut lines.zip(files).map(|(value, file)| format!("{file}: {value}")));
            }
            None => add(name, role, &mut lines),
        }
    }
    for (tag, values) in self::tags(&first)? {
        let role = if SIGNATURES.contains(&tag) { Role::Values(Kind::Content) } else { Role::Derived };
        add(format!("signature tag {tag}"), role, &mut values.lines(|number| number.to_string()));
    }
    Ok(Container::new(
        vec![Field::new("lead", Kind::Content, text(&lead[MAGIC.len()..]).replace('\0', ""))],
        members,
    ))
}

fn be_number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// The index and the values of the header at `at`, and where it ends.
fn read_header(input: &Span, at: u64) -> io::Result<([Vec<u8>; 2], u64)> {
    let start = input.bytes(at, 16)?;
    if !start.starts_with(b"\x8e\xad\xe8\x01") {
        return Err(damaged("a header is garbled"));
    }
    let (count, size) = (be_number(&start[8..12]), be_number(&start[12..]));
    if count > MAX_TAGS || size > MAX_HEADER_BYTES {
        let mib = MAX_HEADER_BYTES >> 20;
        return Err(unsupported(format!("a header is past the limit of {MAX_TAGS} tags or {mib} MiB")));
    }
    let values_at = at + 16 + 16 * count;
    Ok(([input.bytes(at + 16, 16 * count)?, input.bytes(values_at, size)?], values_at + size))
}

fn tags([index, store]: &[Vec<u8>; 2]) -> io::Result<BTreeMap<u32, Values<'_>>> {
    let (mut tags, mut unclaimed) = (BTreeMap::new(), store.len());
    for entry in index.chunks_exact(16) {
        let [tag, kind, offset, count] = [0, 4, 8, 12].map(|at| be_number(&entry[at..at + 4]) as usize);
        let read = || {
            let rest = store.get(offset..)?;
            let width = 1 << kind.clamp(2, 5).saturating_sub(2);
            let len = match kind {
                6 | 8 | 9 => memchr::memchr_iter(0, rest).nth(count.checked_sub(1)?)? + 1,
                1..=5 => count * width,
                7 => count,
                _ => return None,
            };
            let bytes = rest.get(..len)?;
            let values = match kind {
                1..=5 => Values::Numbers(bytes, width),
                7 => Values::Binary(bytes),
                _ => Values::Strings(bytes),
            };
            Some((values, len))
        };
        // Tags that share their values would multiply the work.
        let (values, len) =
            read().filter(|(_, len)| *len <= unclaimed).ok_or_else(|| damaged("a tag is garbled"))?;
        unclaimed -= len;
        if tags.insert(tag as u32, values).is_some() {
            return Err(damaged("a tag stands twice"));
        }
    }
    Ok(tags)
}

impl<'a> Values<'a> {
    fn lines(self, number: fn(u64) -> String) -> Box<dyn Iterator<Item = String> + 'a> {
        match self {
            Self::Numbers(bytes, 1) | Self::Binary(bytes) => Box::new(bytes.chunks(32).map(hex::encode)),
            Self::Numbers(bytes, width) => Box::new(bytes.chunks(width).map(be_number).map(number)),
            Self::Strings(bytes) => Box::new(bytes[..bytes.len() - 1].split(|byte| *byte == 0).map(text)),
        }
    }
}
