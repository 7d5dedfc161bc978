//! Visiting everything inside one file, through the formats and within the limits of a comparison.

use std::io;
use std::path::Path;

use super::difference::Kind;
use super::expand::{expand, room_for};
use super::format::{self, Field, Format};
use crate::base::{IoContext, Result};
use crate::formats::archive::{ExpansionBudget, MAX_DEPTH, Span};
use crate::store::Store;

pub enum Part<'a> {
    /// Content that is no archive.
    Bytes(&'a Span),
    /// A member's name, or a comment, link or other text in a header.
    Text(&'a str),
    /// A time in a header, written as a date or as seconds.
    Time(&'a str),
    /// The folders where an ELF file looks for libraries.
    LibraryPaths(&'a [String]),
    /// Why something could not be opened.
    Closed(&'a str),
}

type Visit<'a> = dyn FnMut(&[String], Part<'_>) -> io::Result<()> + 'a;

/// Calls `visit` with each part of the file at `path` and its location, which starts with `name`.
pub fn walk(store: &Store, path: &Path, name: &str, visit: &mut Visit<'_>) -> Result<()> {
    let span = Span::open(path).cannot("read", path)?;
    descend(&room_for(store, span.len()), &span, &mut vec![name.to_owned()], 0, visit).cannot("search", name)
}

fn descend(
    room: &ExpansionBudget,
    span: &Span,
    at: &mut Vec<String>,
    depth: usize,
    visit: &mut Visit<'_>,
) -> io::Result<()> {
    let format = Format::of(span, at.last().map_or("", String::as_str))?;
    let Some((format, Ok(container))) = format.map(|format| (format, format.open(span))) else {
        return visit(at, Part::Bytes(span));
    };
    if depth == MAX_DEPTH {
        return visit(at, Part::Closed(&format!("it is nested deeper than the limit of {MAX_DEPTH}")));
    }
    if format == Format::Elf {
        visit(at, Part::LibraryPaths(&format::library_paths(span)))?;
    }
    fields(&container.fields, at, visit)?;
    if container.members.is_empty() {
        return visit(at, Part::Bytes(span));
    }
    for member in &container.members {
        let outer = at.len();
        at.extend((!member.name.is_empty()).then(|| member.name.clone()));
        visit(at, Part::Text(&member.name))?;
        fields(&member.fields, at, visit)?;
        match expand(room, member)? {
            Ok(content) => descend(room, &content, at, depth + 1, visit)?,
            Err(reason) => visit(at, Part::Closed(&reason))?,
        }
        at.truncate(outer);
    }
    Ok(())
}

fn fields(fields: &[Field], at: &[String], visit: &mut Visit<'_>) -> io::Result<()> {
    fields.iter().try_for_each(|field| match field.kind {
        Kind::Timestamp => visit(at, Part::Time(&field.value)),
        Kind::Path | Kind::Content => visit(at, Part::Text(&field.value)),
        _ => Ok(()),
    })
}
