//! The kinds of file that a comparison looks inside: every archive format, and those that are only ever read.

use std::io;

use super::{executable, fatbin, rpm};
use crate::formats::archive::container::Container;
use crate::formats::archive::{Format, Span};

#[derive(Clone, Copy, PartialEq)]
pub enum FileType {
    Archive(Format),
    Elf,
    Pe,
    Rpm,
    Fatbin,
    Ptx,
}

impl FileType {
    pub fn of(span: &Span, name: &str) -> io::Result<Option<Self>> {
        let head = span.read(0, 512)?;
        Ok(Format::of_head(name.as_bytes(), &head).map(Self::Archive).or(match head.as_slice() {
            [0x7f, b'E', b'L', b'F', ..] => Some(Self::Elf),
            [b'M', b'Z', ..] if head.contains(&0) => Some(Self::Pe),
            _ if head.starts_with(rpm::MAGIC) => Some(Self::Rpm),
            _ if head.starts_with(fatbin::MAGIC) => Some(Self::Fatbin),
            _ if name.ends_with(fatbin::PTX) || name.ends_with(".ptx") => Some(Self::Ptx),
            _ => None,
        }))
    }

    pub fn is_program(self) -> bool {
        matches!(self, Self::Elf | Self::Pe)
    }

    /// Whether it is one of the archive formats with these names.
    pub fn is_among(self, names: &[&str]) -> bool {
        matches!(self, Self::Archive(format) if names.contains(&format.name))
    }

    /// Whether it only compresses one other file.
    pub fn is_compression(self) -> bool {
        self.is_among(&["gz", "bz2", "xz", "zst"])
    }

    /// The file's fields and members, or the reason why it cannot be read as this type.
    pub fn describe(self, span: &Span) -> Result<Container, String> {
        let described = match self {
            Self::Archive(format) => format.handler.describe(span),
            Self::Elf | Self::Pe => executable::describe(span),
            Self::Rpm => rpm::describe(span),
            Self::Fatbin => fatbin::describe(span),
            Self::Ptx => fatbin::describe_ptx(span),
        };
        let container = described.map_err(|cause| cause.to_string())?;
        // Members that share their bytes would multiply the work without using up the expansion budget.
        let views = container.members.iter().map(|member| &member.raw).filter(|raw| raw.shares_backing(span));
        if views.map(Span::len).sum::<u64>() > span.len() {
            return Err("its members overlap".into());
        }
        Ok(container)
    }
}
