//! `ar` archives: static libraries, import libraries and Debian packages.
//!
//! Members keep their order, which linkers and dpkg depend on. Where there is a symbol table they
//! keep their sizes too, so its offsets hold.

use std::io::{self, Write};

use super::Change;
use super::members::{Siblings, without_umask};
use super::pass::Pass;
use crate::formats::archive::ar::{GROUP, HEADER, MAGIC, MODE, Member, OWNER, SIZE, TIME, number, read};
use crate::formats::archive::halt::leave;
use crate::formats::archive::{Format, Span};

pub fn normalize(pass: &mut Pass, input: &Span) -> io::Result<Span> {
    let members = read(input)?;
    if members.iter().any(|member| member.name.starts_with(b"_gpg")) {
        return leave("it is signed");
    }
    let thin = input.bytes(0, MAGIC)? == b"!<thin>\n";
    if thin || members.iter().any(Member::is_symbol_table) {
        in_place(pass, input, &members)
    } else {
        with_members(pass, input, &members)
    }
}

fn set(field: &mut [u8], text: &str) {
    field.fill(b' ');
    field[..text.len()].copy_from_slice(text.as_bytes());
}

/// What `ar D` writes. The table of long names has blank fields, which stay blank.
fn clean_header(pass: &mut Pass, member: &Member) -> io::Result<Vec<u8>> {
    let mut header = member.header.clone();
    for (field, change) in [(TIME, Change::Times), (OWNER, Change::Owners), (GROUP, Change::Owners)] {
        if !matches!(header[field.clone()].trim_ascii(), b"" | b"0") {
            set(&mut header[field], "0");
            pass.note(change, true);
        }
    }
    if !header[MODE].trim_ascii().is_empty() {
        let mode = number(&header[MODE], 8)? as u32;
        if without_umask(mode) != mode {
            set(&mut header[MODE], &format!("{:o}", without_umask(mode)));
            pass.note(Change::Modes, true);
        }
    }
    Ok(header)
}

fn in_place(pass: &mut Pass, input: &Span, members: &[Member]) -> io::Result<Span> {
    let mut patches = Vec::new();
    for member in members {
        let header = clean_header(pass, member)?;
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
    pass.room.patched(input, &patches)
}

fn with_members(pass: &mut Pass, input: &Span, members: &[Member]) -> io::Result<Span> {
    let siblings = Siblings::new(members.iter().map(|member| (&member.name[..], None)));
    let mut out = pass.room.spool();
    input.slice(0, MAGIC)?.copy_to(&mut out)?;
    for member in members {
        let normal = match Format::of(&member.name, &member.content)? {
            Some(format) => pass.member(&member.name, format, &member.content, &siblings)?,
            None => None,
        };
        let content = normal.as_ref().unwrap_or(&member.content);
        let bsd_name = input.slice(member.at + HEADER, member.content_at - HEADER)?;
        let size = bsd_name.len() + content.len();
        if size.to_string().len() > SIZE.len() {
            return leave("a member would grow too large for it");
        }
        let mut header = clean_header(pass, member)?;
        set(&mut header[SIZE], &size.to_string());
        out.write_all(&header)?;
        bsd_name.copy_to(&mut out)?;
        content.copy_to(&mut out)?;
        out.write_all(&b"\n"[..size as usize % 2])?;
    }
    out.finish()
}
