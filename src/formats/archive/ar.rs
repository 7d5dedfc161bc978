//! Taking an `ar` archive apart: GNU, BSD and thin.

use std::io;
use std::ops::Range;

use super::halt::damaged;
use super::{Span, check_index};

pub const MAGIC: u64 = 8;
pub const HEADER: u64 = 60;
pub const TIME: Range<usize> = 16..28;
pub const OWNER: Range<usize> = 28..34;
pub const GROUP: Range<usize> = 34..40;
pub const MODE: Range<usize> = 40..48;
pub const SIZE: Range<usize> = 48..58;
const LONGEST_NAME: u64 = 4096;

pub struct Member {
    pub at: u64,
    pub header: Vec<u8>,
    pub name: Vec<u8>,
    /// Without a BSD name, and empty where a thin archive only names the file.
    pub content: Span,
    pub content_at: u64,
}

impl Member {
    pub fn is_symbol_table(&self) -> bool {
        matches!(&self.name[..], b"/" | b"/SYM64/") || self.name.starts_with(b"__.SYMDEF")
    }
}

pub fn number(field: &[u8], radix: u32) -> io::Result<u64> {
    let parsed = str::from_utf8(field).ok().and_then(|text| u64::from_str_radix(text.trim(), radix).ok());
    parsed.map_or_else(|| damaged("a header holds a bad number"), Ok)
}

pub fn read(input: &Span) -> io::Result<Vec<Member>> {
    let thin = input.bytes(0, MAGIC)? == b"!<thin>\n";
    let (mut members, mut at, mut names) = (Vec::new(), MAGIC, 0);
    let mut long_names = input.slice(0, 0)?;
    while at < input.len() {
        let header = input.bytes(at, HEADER)?;
        if !header.ends_with(b"`\n") {
            return damaged("a header has no end mark");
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
        members.push(Member {
            at,
            header,
            name,
            content: body.from(name_len)?,
            content_at: HEADER + name_len,
        });
        at += HEADER + size + size % 2;
    }
    Ok(members)
}
