//! Writing a tar. A member keeps its dialect, since dpkg cannot read pax and some tools cannot read GNU.

use std::io::{self, Write};

use super::read::{
    BLOCK, GID, KIND, MAGIC, MODE, NAME, PREFIX, Record, SIZE, TARGET, TIME, UID, set_checksum,
};
use crate::formats::archive::padding::Padding;
use crate::formats::archive::{Span, Spool};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Gnu,
    /// Pax records are written only for what does not fit.
    Posix,
    /// Pax records are also written for names that are not ASCII, since pax defines their encoding.
    Pax,
}

pub struct Header(pub [u8; BLOCK as usize]);

impl Header {
    pub fn new(dialect: Dialect, kind: u8, mode: u32, time: i64) -> Self {
        let mut header = Self([0; BLOCK as usize]);
        header.0[MAGIC].copy_from_slice(if dialect == Dialect::Gnu { b"ustar  \0" } else { b"ustar\x0000" });
        header.0[KIND] = kind;
        for (field, value) in [(MODE, mode.into()), (UID, 0), (GID, 0), (TIME, time as u64)] {
            set_number(&mut header.0[field], value);
        }
        header
    }
}

/// Copies as much of `text` as fits into `field`.
pub fn set_text(field: &mut [u8], text: &[u8]) {
    let len = text.len().min(field.len());
    field[..len].copy_from_slice(&text[..len]);
}

fn set_number(field: &mut [u8], value: u64) {
    let width = field.len() - 1;
    match format!("{value:0width$o}") {
        digits if digits.len() == width => set_text(field, digits.as_bytes()),
        _ => {
            field[0] = 0x80;
            field[width - 7..].copy_from_slice(&value.to_be_bytes());
        }
    }
}

fn encode(records: &[Record]) -> Vec<u8> {
    let encode_one = |(key, value): &Record| {
        // The length counts its own digits.
        let rest = key.len() + value.len() + " =\n".len();
        let len = (rest..).find(|len| len.to_string().len() + rest == *len).expect("one fits");
        [format!("{len} ").as_bytes(), key, b"=", value, b"\n"].concat()
    };
    records.iter().flat_map(encode_one).collect()
}

/// Where ustar can cut a long name in two.
fn split(name: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b'/', name)
        .find(|&at| (1..=PREFIX.len()).contains(&at) && (1..=NAME.len()).contains(&(name.len() - at - 1)))
}

pub struct NewEntry<'a> {
    pub dialect: Dialect,
    /// Complete but for the name, the target, the size and the checksum.
    pub header: Header,
    pub name: &'a [u8],
    pub target: &'a [u8],
    pub records: Vec<Record>,
    /// The blocks that extend a GNU sparse map.
    pub map: Span,
    pub content: &'a Span,
}

pub struct Writer<'a> {
    pub out: Spool<'a>,
    /// The time of the headers that are no members.
    pub epoch: i64,
}

impl Writer<'_> {
    pub fn add_global(&mut self, records: &[Record]) -> io::Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        self.preamble(Dialect::Posix, b'g', "pax_global_header", &encode(records))
    }

    pub fn add(&mut self, member: NewEntry) -> io::Result<()> {
        let NewEntry { dialect, mut header, name, target, mut records, map, content } = member;
        let needs_pax = |text: &[u8]| dialect == Dialect::Pax && !text.is_ascii();
        match split(name) {
            Some(at) if name.len() > NAME.len() && dialect != Dialect::Gnu && !needs_pax(name) => {
                set_text(&mut header.0[PREFIX], &name[..at]);
                set_text(&mut header.0[NAME], &name[at + 1..]);
            }
            _ => set_text(&mut header.0[NAME], name),
        }
        set_text(&mut header.0[TARGET], target);
        let name_fits = name.len() <= NAME.len() || header.0[PREFIX.start] != 0;
        for (text, fits, kind, key) in
            [(name, name_fits, b'L', "path"), (target, target.len() <= TARGET.len(), b'K', "linkpath")]
        {
            if dialect == Dialect::Gnu && !fits {
                self.preamble(dialect, kind, "././@LongLink", &[text, b"\0"].concat())?;
            } else if !fits || needs_pax(text) {
                records.push((key.into(), text.to_vec()));
            }
        }
        if dialect != Dialect::Gnu && content.len() >= 1 << 33 {
            records.push(("size".into(), content.len().to_string().into()));
        }
        if !records.is_empty() {
            self.preamble(Dialect::Posix, b'x', "././@PaxHeader", &encode(&records))?;
        }
        self.header(header, content.len())?;
        map.copy_to(&mut self.out)?;
        content.copy_to(&mut self.out)?;
        Padding::ToMultipleOf(BLOCK).write(&mut self.out)
    }

    pub fn finish(mut self, padding: Padding) -> io::Result<Span> {
        self.out.write_all(&[0; 2 * BLOCK as usize])?;
        padding.write(&mut self.out)?;
        self.out.finish()
    }

    fn preamble(&mut self, dialect: Dialect, kind: u8, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut header = Header::new(dialect, kind, 0o644, self.epoch);
        set_text(&mut header.0[NAME], name.as_bytes());
        self.header(header, bytes.len() as u64)?;
        self.out.write_all(bytes)?;
        Padding::ToMultipleOf(BLOCK).write(&mut self.out)
    }

    fn header(&mut self, Header(mut block): Header, size: u64) -> io::Result<()> {
        set_number(&mut block[SIZE], size);
        set_checksum(&mut block);
        self.out.write_all(&block)
    }
}
