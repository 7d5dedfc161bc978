//! Comparing two files, and recursively the members that they hold.

use std::io;
use std::path::Path;

use indexmap::IndexMap;

use super::bytes::{self, Section};
use super::difference::{Difference, gather};
use super::file_type::FileType;
use super::{classify, sections};
use crate::base::{IoContext, Result};
use crate::formats::archive::container::{Compression, Container, Field, Kind, Member};
use crate::formats::archive::error::MAX_DEPTH;
use crate::formats::archive::{ExpansionBudget, Span};
use crate::store::Store;

/// The state of a comparison at one level of nesting.
#[derive(Clone, Copy)]
struct Level<'a> {
    budget: &'a ExpansionBudget<'a>,
    depth: usize,
}

/// How the bytes of two files differ; empty only if they are the same. `name` starts each location.
pub fn files(store: &Store, a: &Path, b: &Path, name: &str) -> Result<Vec<Difference>> {
    let (a, b) = (Span::open(a).cannot_input("read", a)?, Span::open(b).cannot_input("read", b)?);
    let budget = ExpansionBudget::for_comparing(store, a.len() + b.len());
    let found = spans(Level { budget: &budget, depth: 0 }, &a, &b, name).cannot("compare", name)?;
    Ok(found.into_iter().map(|difference| difference.inside(name)).collect())
}

/// The list is empty only if the bytes are the same; else at least one difference is not secondary.
fn spans(level: Level, a: &Span, b: &Span, name: &str) -> io::Result<Vec<Difference>> {
    if a.same(b)? {
        return Ok(Vec::new());
    }
    let (file_type, other) = (FileType::of(a, name)?, FileType::of(b, name)?);
    let Some(file_type) = file_type.filter(|_| file_type == other) else {
        return bytes::compare(a, b, &Section::default());
    };
    if level.depth == MAX_DEPTH {
        let reason = format!("it is nested deeper than the limit of {MAX_DEPTH}");
        return bytes::compare_unreadable(a, b, &reason);
    }
    let (left, right) = match (file_type.describe(a), file_type.describe(b)) {
        (Ok(left), Ok(right)) => (left, right),
        (Err(reason), _) | (_, Err(reason)) => return bytes::compare_unreadable(a, b, &reason),
    };
    let mut found = fields(&left.fields, &right.fields);
    if matches!(file_type, FileType::Elf | FileType::Pe) {
        found.extend(sections::compare(level.budget, [(a, &left), (b, &right)])?);
        sections::rank(&mut found);
    } else {
        // A gzip header is part of the compressed bytes, so a difference in it explains why those differ.
        let headers_differ = !found.is_empty();
        found.extend(members(Level { depth: level.depth + 1, ..level }, &left, &right, headers_differ)?);
    }
    if found.iter().all(|difference| difference.secondary) {
        let outside = bytes::compare(a, b, &Section::default())?;
        let described =
            |found: Difference| Difference { what: format!("headers or padding, {}", found.what), ..found };
        found.extend(outside.into_iter().map(described));
    }
    found.sort_by_key(|difference| difference.secondary);
    Ok(found)
}

fn fields(a: &[Field], b: &[Field]) -> Vec<Difference> {
    let value = |fields: &[Field], name| Some(fields.iter().find(|field| field.name == name)?.value.clone());
    let names: IndexMap<&str, Kind> = a.iter().chain(b).map(|field| (field.name, field.kind)).collect();
    let differing = names.into_iter().filter_map(|(name, kind)| {
        let (a, b) = (value(a, name), value(b, name));
        let kind = match (kind, &a, &b) {
            _ if a == b => return None,
            (Kind::Content, Some(a), Some(b)) => classify::text(a, b),
            _ => kind,
        };
        Some(Difference::new(kind, name, a, b))
    });
    differing.collect()
}

fn members(level: Level, a: &Container, b: &Container, headers_differ: bool) -> io::Result<Vec<Difference>> {
    let (a, b) = (a.keyed(), b.keyed());
    let mut pairs: Vec<_> = a.iter().map(|(key, member)| (Some(*member), b.get(key).copied())).collect();
    pairs.extend(b.iter().filter(|(key, _)| !a.contains_key(*key)).map(|(_, member)| (None, Some(*member))));
    let shared = || pairs.iter().filter_map(|(a, b)| a.zip(*b));

    let in_order = [(&a, &b), (&b, &a)].map(|(own, other)| {
        own.keys().filter(|key| other.contains_key(*key)).map(|(name, _)| *name).collect::<Vec<_>>()
    });
    let mut found = Vec::from_iter(bytes::order("order of the members", &in_order[0], &in_order[1]));

    // A clock or a umask affects every member alike, so each field is reported once, with a count.
    let mut by_field: IndexMap<String, (Difference, usize)> = IndexMap::new();
    for (a, b) in shared() {
        for difference in fields(&a.fields, &b.fields) {
            by_field.entry(difference.what.clone()).or_insert((difference.inside(&a.name), 0)).1 += 1;
        }
    }
    found.extend(by_field.into_values().map(|(first, count)| match count - 1 {
        0 => first,
        1 => Difference { what: format!("{}, and that of 1 more member", first.what), ..first },
        more => Difference { what: format!("{}, and that of {more} more members", first.what), ..first },
    }));

    let mut inner = gather(&pairs, |pair| -> io::Result<_> {
        let (name, found) = match *pair {
            (Some(a), Some(b)) => (&a.name, contents(level, a, b, headers_differ)?),
            (Some(a), None) => (&a.name, vec![Difference::only_in(true)]),
            (None, Some(b)) => (&b.name, vec![Difference::only_in(false)]),
            (None, None) => unreachable!("a pair is made from a member"),
        };
        Ok(found.into_iter().map(|difference| difference.inside(name)).collect())
    })?;
    // A wheel's RECORD holds a hash of each other member, so it differs whenever one of them does.
    let in_record =
        |found: &Difference| found.at.first().is_some_and(|name| name.ends_with(".dist-info/RECORD"));
    if inner.iter().any(|found| !found.secondary && !in_record(found)) {
        inner.iter_mut().filter(|found| in_record(found)).for_each(|found| found.secondary = true);
    }
    found.extend(inner);
    Ok(found)
}

fn contents(level: Level, a: &Member, b: &Member, headers_differ: bool) -> io::Result<Vec<Difference>> {
    if a.compression == Compression::Stored && b.compression == Compression::Stored {
        return spans(level, &a.raw, &b.raw, &a.name);
    }
    if a.compression == b.compression && a.raw.same(&b.raw)? {
        return Ok(Vec::new());
    }
    let expanded = rayon::join(|| a.decompress(level.budget), || b.decompress(level.budget));
    let mut found = match (expanded.0?, expanded.1?) {
        (Ok(left), Ok(right)) => spans(level, &left, &right, &a.name)?,
        (Err(reason), _) | (_, Err(reason)) => return bytes::compare_unreadable(&a.raw, &b.raw, &reason),
    };
    if found.is_empty() && !headers_differ {
        let [a, b] = [a, b].map(|member| format!("{} bytes", member.raw.len()));
        found.push(Difference::changed(Kind::Content, "the same data, compressed in another way", a, b));
    }
    Ok(found)
}
