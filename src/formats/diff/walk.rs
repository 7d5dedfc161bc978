//! Visiting everything inside one file, with the same formats and limits as a comparison.

use std::io;
use std::path::Path;

use super::executable;
use super::file_type::FileType;
use crate::base::{IoContext, Result};
use crate::formats::archive::container::{Field, Kind};
use crate::formats::archive::error::MAX_DEPTH;
use crate::formats::archive::{ExpansionBudget, Span};
use crate::store::Store;

pub enum Part<'a> {
    /// Content that is no archive.
    Bytes(&'a Span),
    /// A member's name, or a comment, link or other text in a header.
    Text(&'a str),
    /// A time in a header, written as a date or as seconds.
    Time(&'a str),
    /// A program or a library, whose parts follow.
    Program(&'a Span),
    /// The folders where an ELF file looks for libraries.
    LibraryPaths(&'a [String]),
    /// Why something could not be opened.
    Unreadable(&'a str),
}

type Visit<'a> = dyn FnMut(&[String], Part<'_>) -> io::Result<()> + 'a;

/// Calls `visit` with each part of the file at `path` and its location, which starts with `name`.
pub fn walk(store: &Store, path: &Path, name: &str, visit: &mut Visit<'_>) -> Result<()> {
    let span = Span::open(path).cannot("read", path)?;
    let budget = ExpansionBudget::for_comparing(store, span.len());
    descend(&budget, &span, &mut vec![name.to_owned()], 0, visit).cannot("search", name)
}

/// Whether the file packs others.
pub fn is_archive(path: &Path) -> Result<bool> {
    let file_type = Span::open(path).and_then(|span| FileType::of(&span, "")).cannot("read", path)?;
    Ok(matches!(file_type, Some(FileType::Archive(_) | FileType::Rpm)))
}

fn descend(
    budget: &ExpansionBudget,
    span: &Span,
    at: &mut Vec<String>,
    depth: usize,
    visit: &mut Visit<'_>,
) -> io::Result<()> {
    let file_type = FileType::of(span, at.last().map_or("", String::as_str))?;
    let Some((file_type, Ok(container))) = file_type.map(|file_type| (file_type, file_type.describe(span)))
    else {
        return visit(at, Part::Bytes(span));
    };
    if depth == MAX_DEPTH {
        return visit(at, Part::Unreadable(&format!("it is nested deeper than the limit of {MAX_DEPTH}")));
    }
    if file_type.is_program() || file_type.is_among(&["ar"]) {
        visit(at, Part::Program(span))?;
    }
    if file_type == FileType::Elf {
        visit(at, Part::LibraryPaths(&executable::library_paths(span)))?;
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
        match member.decompress(budget)? {
            Ok(content) => descend(budget, &content, at, depth + 1, visit)?,
            Err(reason) => visit(at, Part::Unreadable(&reason))?,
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
