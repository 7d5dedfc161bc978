//! Compiled Python, whose header holds the modification time of its source.
//!
//! Python uses a `.pyc` only if that time is its source's. Every file in a normalised archive gets
//! the epoch, so the header gets it too.

use std::io;

use super::container::{Compression, Container, Field, Kind, Member};
use super::error::damaged;
use super::handler::{Content, Handler, Input, Pass, Visit};
use super::members::Mtime;
use super::times::may_be_from_clock;
use super::{ExpansionBudget, Span, le_number};
use crate::model::normalized::Change;

/// A time that no source has, for a file that was out of date and must stay so.
const STALE: u32 = 0;

pub struct Pyc;

impl Handler for Pyc {
    fn recognizes(&self, name: &[u8], head: &[u8]) -> bool {
        (name.ends_with(b".pyc") || name.ends_with(b".pyo")) && layout(head).is_some()
    }

    fn describe(&self, input: &Span) -> io::Result<Container> {
        let head = input.read(0, 16)?;
        let word = |at| le_number(&head, at, 4).ok_or_else(|| damaged("its header is cut short"));
        let magic = word(0)? & 0xffff;
        let (time_at, len) = layout(&head).ok_or_else(|| damaged("its version is unknown"))?;
        let time_at = time_at as usize;
        let mut fields = vec![Field::new("Python's magic number", Kind::Content, magic)];
        if len == 16 && word(4)? & 1 == 1 {
            fields.push(Field::new("hash of the source", Kind::Content, hex::encode(&head[8..])));
        } else {
            fields.push(Field::time("modification time of the source", word(time_at)?));
            if len > 8 {
                fields.push(Field::new("size of the source", Kind::Content, word(time_at + 4)?));
            }
        }
        let code = Member::new(b"", input.clipped(len, u64::MAX), Compression::Stored, Vec::new());
        Ok(Container::new(fields, vec![code]))
    }

    fn normalize(&self, pass: &mut dyn Pass, file: Input) -> io::Result<Span> {
        let Some((at, time)) = recorded_time(file.content)? else { return Ok(file.content.clone()) };
        let source = source_of(file.name);
        let is_beside_given_source = file.siblings.has(&source) && file.siblings.time_of(&source).is_none();
        // The step was given both, and its files had the epoch too.
        if is_beside_given_source && pass.was_given(file.content)? {
            return Ok(file.content.clone());
        }
        // Python compares only the low 32 bits.
        let wanted = if is_stale(file, time) { STALE } else { file.siblings.epoch as u32 };
        if time == wanted {
            return Ok(file.content.clone());
        }
        pass.note(Change::Times, true);
        pass.budget().patched(file.content, &[(at, wanted.to_le_bytes().to_vec())])
    }

    fn must_follow_siblings(&self, member: Input) -> io::Result<bool> {
        let Some((_, time)) = recorded_time(member.content)? else { return Ok(false) };
        let would_be_stale = time != member.siblings.epoch as u32;
        Ok(member.siblings.has(&source_of(member.name)) && is_stale(member, time) != would_be_stale)
    }

    fn search(&self, input: &Span, _: &ExpansionBudget, visit: &mut Visit) -> io::Result<()> {
        visit(Content::Raw(input))
    }
}

/// The offset and the value of the source's time in the header; `None` if a hash is there in its place.
fn recorded_time(input: &Span) -> io::Result<Option<(u64, u32)>> {
    let (at, code) = layout(&input.bytes(0, 4)?).ok_or_else(|| damaged("its version is unknown"))?;
    let header = input.bytes(0, code + 1)?;
    // `c` starts a code object. Its top bit only marks an object that is referred to later.
    if header[code as usize] & 0x7f != b'c' {
        return Err(damaged("it holds no code"));
    }
    let holds_hash = at == 8 && header[4..8] != [0; 4];
    let time = u32::from_le_bytes(header[at as usize..][..4].try_into().expect("it is four bytes"));
    Ok((!holds_hash).then_some((at, time)))
}

/// Whether Python would have refused `file`, which records `time`, beside its source.
fn is_stale(file: Input, time: u32) -> bool {
    let (source, siblings) = (source_of(file.name), file.siblings);
    match siblings.time_of(&source) {
        Some(Mtime::Exact(modified)) => modified as u32 != time,
        // Python's zip importer allows for the rounding.
        Some(Mtime::Rounded(modified)) => (modified as u32).abs_diff(time) > 1,
        Some(Mtime::OnDisk(modified)) => {
            let may_be_moved =
                [modified, time.into()].iter().all(|&time| may_be_from_clock(time, siblings.epoch));
            modified as u32 != time && !may_be_moved
        }
        None => false,
    }
}

/// The source's name: `a/b.py` for `a/b.pyc` and for `a/__pycache__/b.cpython-312.pyc`.
fn source_of(name: &[u8]) -> Vec<u8> {
    let (folder, file) = name.split_at(memchr::memrchr(b'/', name).map_or(0, |slash| slash + 1));
    match folder.strip_suffix(b"__pycache__/") {
        Some(parent) => [parent, &file[..memchr::memchr(b'.', file).unwrap_or(0)], b".py"].concat(),
        None => name[..name.len() - 1].to_vec(),
    }
}

/// The offsets of the time and of the code, which depend on Python's version.
fn layout(head: &[u8]) -> Option<(u64, u64)> {
    let &[low, high, b'\r', b'\n', ..] = head else { return None };
    // 3.3 added the source's size, and 3.7 a word of flags.
    match u16::from_le_bytes([low, high]) {
        62011..=62211 | 3000..3210 => Some((4, 8)),
        3210..3392 => Some((4, 12)),
        3392..4000 => Some((8, 16)),
        _ => None,
    }
}
