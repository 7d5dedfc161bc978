//! The kinds of file that a comparison looks inside: every archive format, and executables.

use std::io;

use super::executable;
use crate::formats::archive::container::Container;
use crate::formats::archive::{Format, Span};

#[derive(Clone, Copy, PartialEq)]
pub enum FileType {
    Archive(Format),
    Elf,
    Pe,
}

impl FileType {
    pub fn of(span: &Span, name: &str) -> io::Result<Option<Self>> {
        let head = span.read(0, 512)?;
        Ok(Format::of_head(name.as_bytes(), &head).map(Self::Archive).or(match head.as_slice() {
            [0x7f, b'E', b'L', b'F', ..] => Some(Self::Elf),
            [b'M', b'Z', ..] if head.contains(&0) => Some(Self::Pe),
            _ => None,
        }))
    }

    /// The file's fields and members, or the reason why it cannot be read as this type.
    pub fn describe(self, span: &Span) -> Result<Container, String> {
        let described = match self {
            Self::Archive(format) => format.handler.describe(span),
            Self::Elf | Self::Pe => executable::describe(span),
        };
        let container = described.map_err(|cause| cause.to_string())?;
        // Members that share their bytes would multiply the work without using up the expansion budget.
        if container.members.iter().map(|member| member.raw.len()).sum::<u64>() > span.len() {
            return Err("its members overlap".into());
        }
        Ok(container)
    }
}
