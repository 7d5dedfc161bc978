//! `ar` archives (GNU, BSD and thin): static libraries, import libraries and Debian packages.
//!
//! When one is normalised its members keep their order, which linkers and dpkg depend on. If it has a
//! symbol table they keep their sizes too, so that the table's offsets stay right.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use super::access::{Access, AccessRules};
use super::container::{Compression, Container, Field, Kind, Member, Role};
use super::error::{check_index, damaged, unsupported};
use super::handler::{Content, Handler, Input, Pass, Visit};
use super::members::Siblings;
use super::{ExpansionBudget, Span};
use crate::model::normalized::Change;

const THIN: &[u8] = b"!<thin>\n";
const MAGIC: u64 = 8;
const HEADER: u64 = 60;
const TIME: Range<usize> = 16..28;
const OWNER: Range<usize> = 28..34;
const GROUP: Range<usize> = 34..40;
const MODE: Range<usize> = 40..48;
const SIZE: Range<usize> = 48..58;
const LONGEST_NAME: u64 = 4096;

pub struct Ar;

impl Handler for Ar {
    fn recognizes(&self, _: &[u8], head: &[u8]) -> bool {
        head.starts_with(b"!<arch>\n") || head.starts_with(THIN)
    }

    fn describe(&self, input: &Span) -> io::Result<Container> {
        let mut container = Container::default();
        container.fields.push(Field::new("thin", Kind::Content, is_thin(input)?));
        for member in read(input)? {
            let number = |field, radix| number(&member.header[field], radix).ok();
            let time = number(TIME, 10);
            // The table of long names shows in the members' names.
            if member.is_symbol_table() {
                container.fields.truncate(1);
                container.fields.extend(time.map(|time| Field::time("time of the symbol index", time)));
                container.members.push(Member::part("(symbol index)", member.content, Role::Derived));
            } else if member.name != b"//" {
                let mut fields = Vec::from_iter(time.map(|time| Field::time(Field::MTIME, time)));
                fields.extend(number(MODE, 8).map(Field::mode));
                fields.extend(Field::owner(number(OWNER, 10), number(GROUP, 10)));
                let Entry { name, content, .. } = member;
                container.members.push(Member::new(&name, content, Compression::Stored, fields));
            }
        }
        Ok(container)
    }

    fn normalize(&self, pass: &mut dyn Pass, file: Input) -> io::Result<Span> {
        let (input, members) = (file.content, read(file.content)?);
        if members.iter().any(|member| member.name.starts_with(b"_gpg")) {
            return Err(unsupported("it is signed"));
        }
        let modes = members.iter().filter(|member| !member.is_symbol_table());
        let modes = modes.filter_map(|member| Some((&member.name[..], member.access().ok()?)));
        let rules = AccessRules::of(&Vec::from_iter(modes));
        if is_thin(input)? || members.iter().any(Entry::is_symbol_table) {
            patch_headers(pass, input, &members, rules)
        } else {
            rebuild(pass, input, &members, rules)
        }
    }

    fn search(&self, input: &Span, _: &ExpansionBudget, visit: &mut Visit) -> io::Result<()> {
        read(input)?.iter().try_for_each(|member| visit(Content::Member(&member.name, &member.content)))
    }
}

struct Entry {
    at: u64,
    header: Vec<u8>,
    name: Vec<u8>,
    /// Excludes the long name that BSD puts first. Empty in a thin archive.
    content: Span,
    /// From the start of the header.
    content_at: u64,
}

impl Entry {
    /// Without the owners, which no reader of `ar` applies.
    fn access(&self) -> io::Result<Access> {
        Ok(Access { mode: number(&self.header[MODE], 8)? as u32, ..Access::default() })
    }

    fn is_symbol_table(&self) -> bool {
        matches!(&self.name[..], b"/" | b"/SYM64/") || self.name.starts_with(b"__.SYMDEF")
    }
}

fn number(field: &[u8], radix: u32) -> io::Result<u64> {
    let parsed = str::from_utf8(field).ok().and_then(|text| u64::from_str_radix(text.trim(), radix).ok());
    parsed.ok_or_else(|| damaged("a header holds a bad number"))
}

/// A thin archive holds only the names of its members.
fn is_thin(input: &Span) -> io::Result<bool> {
    Ok(input.bytes(0, MAGIC)? == THIN)
}

fn read(input: &Span) -> io::Result<Vec<Entry>> {
    let thin = is_thin(input)?;
    let (mut members, mut at, mut names) = (Vec::new(), MAGIC, 0);
    let mut long_names = input.slice(0, 0)?;
    while at < input.len() {
        let header = input.bytes(at, HEADER)?;
        if !header.ends_with(b"`\n") {
            return Err(damaged("a header has no end mark"));
        }
        let mut name = header[..TIME.start].trim_ascii_end().to_vec();
        let is_table = matches!(&name[..], b"/" | b"//" | b"/SYM64/");
        let size = if thin && !is_table { 0 } else { number(&header[SIZE], 10)? };
        let body = input.slice(at + HEADER, size)?;
        let name_len = name.strip_prefix(b"#1/").and_then(|digits| number(digits, 10).ok()).unwrap_or(0);
        names = name_len.saturating_add(names);
        check_index(members.len() + 1, names)?;
        if name_len > 0 {
            name = body.bytes(0, name_len)?;
            name.retain(|&byte| byte != 0);
        } else if name == b"//" {
            long_names = body.clone();
        } else if let Some(start) = name.strip_prefix(b"/").and_then(|digits| number(digits, 10).ok()) {
            let text = long_names.read(start, LONGEST_NAME)?;
            let line = &text[..memchr::memchr2(b'\n', 0, &text).unwrap_or(text.len())];
            name = line.strip_suffix(b"/").unwrap_or(line).to_vec();
            names += name.len() as u64;
        } else if !name.starts_with(b"/") && name.ends_with(b"/") {
            name.pop();
        }
        let content = body.from(name_len)?;
        members.push(Entry { at, header, name, content, content_at: HEADER + name_len });
        at += HEADER + size + size % 2;
    }
    Ok(members)
}

fn set(field: &mut [u8], text: &str) {
    field.fill(b' ');
    field[..text.len()].copy_from_slice(text.as_bytes());
}

/// Sets the times in a static library to 0 in place, as `ar D` would write them. Any other file is left alone.
pub fn clear_library_times(path: &Path) -> io::Result<()> {
    let input = Span::open(path)?;
    let members = Ar.recognizes(b"", &input.read(0, MAGIC)?).then(|| read(&input).ok()).flatten();
    let mut dated = members.unwrap_or_default();
    dated.retain(|member| !matches!(member.header[TIME].trim_ascii(), b"" | b"0"));
    if dated.is_empty() {
        return Ok(());
    }
    let mode = fs::metadata(path)?.permissions();
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    let file = File::options().write(true).open(path)?;
    for member in &mut dated {
        set(&mut member.header[TIME], "0");
        file.write_all_at(&member.header, member.at)?;
    }
    fs::set_permissions(path, mode)
}

/// The header as `ar D` would write it. The table of long names has blank fields, which stay blank.
fn clean_header(pass: &mut dyn Pass, member: &Entry, rules: AccessRules) -> io::Result<Vec<u8>> {
    let mut header = member.header.clone();
    for (field, change) in [(TIME, Change::Times), (OWNER, Change::Owners), (GROUP, Change::Owners)] {
        if !matches!(header[field.clone()].trim_ascii(), b"" | b"0") {
            set(&mut header[field], "0");
            pass.note(change, true);
        }
    }
    if !header[MODE].trim_ascii().is_empty() {
        let access = member.access()?;
        // No one extracts a symbol table.
        let mode = AccessRules { opens_modes: member.is_symbol_table(), ..rules }.apply(&access).mode;
        if mode != access.mode {
            set(&mut header[MODE], &format!("{mode:o}"));
            pass.note(Change::Modes, true);
        }
    }
    Ok(header)
}

/// Normalises the headers and moves no byte.
fn patch_headers(
    pass: &mut dyn Pass,
    input: &Span,
    members: &[Entry],
    rules: AccessRules,
) -> io::Result<Span> {
    let mut patches = Vec::new();
    for member in members {
        let header = clean_header(pass, member, rules)?;
        if header != member.header {
            patches.push((member.at, header));
        }
        // A short import object, as Microsoft's and LLVM's tools write, has a time of its own.
        let head = member.content.read(0, 12)?;
        if let [0, 0, 0xff, 0xff, 0, 0, _, _, time @ ..] = &head[..]
            && time.len() == 4
            && time != [0; 4]
            && !member.is_symbol_table()
        {
            patches.push((member.at + member.content_at + 8, vec![0; 4]));
            pass.note(Change::Times, true);
        }
    }
    pass.budget().patched(input, &patches)
}

/// Normalises the members as well, which may change their sizes.
fn rebuild(pass: &mut dyn Pass, input: &Span, members: &[Entry], rules: AccessRules) -> io::Result<Span> {
    let siblings = Siblings::new(pass.epoch(), members.iter().map(|member| (&member.name[..], None)));
    let mut out = pass.budget().spool();
    input.slice(0, MAGIC)?.copy_to(&mut out)?;
    for member in members {
        let normal =
            pass.member(Input { name: &member.name, content: &member.content, siblings: &siblings })?;
        let content = normal.as_ref().unwrap_or(&member.content);
        let bsd_name = input.slice(member.at + HEADER, member.content_at - HEADER)?;
        let size = bsd_name.len() + content.len();
        if size.to_string().len() > SIZE.len() {
            return Err(unsupported("a member would grow too large for it"));
        }
        let mut header = clean_header(pass, member, rules)?;
        set(&mut header[SIZE], &size.to_string());
        out.write_all(&header)?;
        bsd_name.copy_to(&mut out)?;
        content.copy_to(&mut out)?;
        out.write_all(&b"\n"[..size as usize % 2])?;
    }
    out.finish()
}
