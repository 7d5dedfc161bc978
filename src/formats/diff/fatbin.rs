//! CUDA's fat binaries, which hold the code for each architecture, and PTX, which holds kernels as text.

use std::io::{self, BufRead, Read};

use crate::formats::archive::container::{Compression, Container, Field, Kind, Member, Role, bounded_name};
use crate::formats::archive::error::{check_index, damaged};
use crate::formats::archive::{Codec, Span, le_number};

pub const MAGIC: &[u8] = b"\x50\xed\x55\xba\x01\x00\x10\x00";
/// How the name of a member that holds PTX ends.
pub const PTX: &str = " PTX";
const HEADER: u64 = 16;
/// The part of an entry's header that every entry has.
const ENTRY: u64 = 64;
const MAX_ENTRY_HEADER: u64 = 1 << 20;
const IS_LZ4: u64 = 0x2000;
const IS_ZSTD: u64 = 0x8000;
/// Code for one architecture or one family alone, as in `sm_90a` and `sm_100f`.
const SUFFIXES: [(u64, &str); 2] = [(0x10_0000, "a"), (0x20_0000, "f")];
/// Only this much of a line of PTX is searched for a function's name.
const LONGEST_LINE: u64 = 8192;

/// A program's section has one fat binary for each source file, with zeros between them.
pub fn describe(input: &Span) -> io::Result<Container> {
    let (mut members, mut at, mut header_bytes) = (Vec::new(), 0, 0);
    while at < input.len() {
        let header = input.read(at, HEADER)?;
        let Some(size) = le_number(&header, 8, 8).filter(|_| header.starts_with(MAGIC)) else {
            members.push(Member::part("(after the last fat binary)", input.from(at)?, Role::Data));
            break;
        };
        let mut body = input.slice(at + HEADER, size)?;
        while body.len() > 0 {
            let (member, header_len, len) = entry(&body)?;
            (body, header_bytes) = (body.from(len)?, header_bytes + header_len);
            members.push(member);
            check_index(members.len(), header_bytes)?;
        }
        at += HEADER + size;
        at += input.from(at)?.leading_zeros()?;
    }
    Ok(Container::new(Vec::new(), members))
}

/// The first entry of `body`, the length of its header, and its whole length.
fn entry(body: &Span) -> io::Result<(Member, u64, u64)> {
    let header = body.bytes(0, ENTRY)?;
    let number = |at, len| le_number(&header, at, len).expect("it lies in the header");
    let (header_len, flags, architecture) = (number(4, 4), number(40, 8), number(28, 4));
    if !(ENTRY..=MAX_ENTRY_HEADER).contains(&header_len) {
        return Err(damaged("a header has an impossible size"));
    }
    let padded = body.slice(header_len, number(8, 8))?;
    let suffix = SUFFIXES.iter().find(|(bit, _)| flags & bit != 0).map_or("", |(_, suffix)| suffix);
    let name = match number(0, 2) {
        1 => format!("compute_{architecture}{suffix}{PTX}"),
        2 => format!("sm_{architecture}{suffix}"),
        8 => format!("lto_{architecture}{suffix}"),
        kind => format!("entry of kind {kind} for {architecture}{suffix}"),
    };
    let packed = || padded.slice(0, number(16, 4));
    let (raw, compression) = match number(0, 2) {
        1 | 2 if flags & IS_ZSTD != 0 => (packed()?, Compression::Framed(Codec::Zstd)),
        1 | 2 if flags & IS_LZ4 != 0 => (packed()?, Compression::Lz4(number(56, 8))),
        _ => (padded.clone(), Compression::Stored),
    };
    let rest = body.bytes(ENTRY, header_len - ENTRY)?;
    // Among offsets and lengths, it has the source's name and the options for the driver's compiler.
    let texts = rest.split(|byte| !byte.is_ascii_graphic() && *byte != b' ').filter(|text| text.len() > 1);
    let mut fields = vec![
        Field::new("version", Kind::Content, format!("{}.{}", number(26, 2), number(24, 2))),
        Field::new("flags", Kind::Content, format!("{flags:#x}")),
    ];
    fields.extend(Field::unless_empty("name and options", Kind::Content, &Vec::from_iter(texts).join(&b' ')));
    Ok((Member::new(name.as_bytes(), raw, compression, fields), header_len, header_len + padded.len()))
}

/// Each kernel or function is a member, and so are the lines before the first.
pub fn describe_ptx(input: &Span) -> io::Result<Container> {
    let tail = input.read(input.len().saturating_sub(ENTRY), ENTRY)?;
    let input =
        input.clipped(0, input.len() - tail.iter().rev().take_while(|byte| **byte == 0).count() as u64);
    let (mut reader, mut line) = (input.buffered(), Vec::new());
    let (mut starts, mut at, mut name_bytes) = (vec![(b"(declarations)".to_vec(), 0)], 0, 0);
    while reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
        if let Some(name) = function(&line) {
            name_bytes += name.len() as u64;
            starts.push((name.to_vec(), at));
            check_index(starts.len(), name_bytes)?;
        }
        at += line.len() as u64;
        line.clear();
    }
    let ends = starts.iter().skip(1).map(|start| start.1).chain([input.len()]);
    let member = |((name, start), end): (&(Vec<u8>, u64), u64)| {
        let role = if *start == 0 { Role::Data } else { Role::Values(Kind::Content) };
        Member::part(&bounded_name(name), input.clipped(*start, end - start), role)
    };
    Ok(Container::new(Vec::new(), starts.iter().zip(ends).map(member).collect()))
}

/// The name in `.visible .entry NAME(` or `.func (.param .b32 result) NAME(`.
fn function(line: &[u8]) -> Option<&[u8]> {
    let after = |word: &[u8]| Some(&line[memchr::memmem::find(line, word)? + word.len()..]);
    let rest =
        after(b".entry ").or_else(|| after(b".func ")).filter(|_| line.starts_with(b"."))?.trim_ascii_start();
    let rest = if rest.starts_with(b"(") { &rest[memchr::memchr(b')', rest)? + 1..] } else { rest };
    rest.trim_ascii_start()
        .split(|byte| *byte == b'(' || byte.is_ascii_whitespace())
        .next()
        .filter(|name| !name.is_empty())
}
