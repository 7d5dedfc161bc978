//! Descending through two files side by side.

use std::io;

use indexmap::IndexMap;

use super::difference::{Difference, Kind};
use super::expand::{Codec, expand};
use super::format::{Container, Field, Format, Member};
use super::{bytes, classify, gather, program};
use crate::formats::archive::{ExpansionBudget, MAX_DEPTH, Span};

/// Empty only if the bytes are the same; else at least one difference is not secondary.
pub fn spans(
    room: &ExpansionBudget,
    a: &Span,
    b: &Span,
    name: &str,
    depth: usize,
) -> io::Result<Vec<Difference>> {
    if a.same(b)? {
        return Ok(Vec::new());
    }
    let (format, other) = (Format::of(a, name)?, Format::of(b, name)?);
    let Some(format) = format.filter(|_| format == other) else {
        return bytes::compare(a, b, &bytes::Layout::default());
    };
    if depth == MAX_DEPTH {
        return unopened(a, b, &format!("it is nested deeper than the limit of {MAX_DEPTH}"));
    }
    let (left, right) = match (format.open(a), format.open(b)) {
        (Ok(left), Ok(right)) => (left, right),
        (Err(reason), _) | (_, Err(reason)) => return unopened(a, b, &reason),
    };
    let mut found = fields(&left.fields, &right.fields);
    if format.is_program() {
        found.extend(program::compare(room, [(a, &left), (b, &right)])?);
        program::rank(&mut found);
    } else {
        // A gzip header is among the compressed bytes, so there it is no sign of another compressor.
        let explained = !found.is_empty();
        found.extend(members(room, &left, &right, depth, explained)?);
    }
    if found.iter().all(|difference| difference.secondary) {
        let outside = bytes::compare(a, b, &bytes::Layout::default())?;
        let described =
            |found: Difference| Difference { what: format!("headers or padding, {}", found.what), ..found };
        found.extend(outside.into_iter().map(described));
    }
    found.sort_by_key(|difference| difference.secondary);
    Ok(found)
}

pub fn unopened(a: &Span, b: &Span, reason: &str) -> io::Result<Vec<Difference>> {
    let mut found = bytes::compare(a, b, &bytes::Layout::default())?;
    found.push(Difference::cut_short(format!("compared as plain bytes, since {reason}")));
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

fn members(
    room: &ExpansionBudget,
    left: &Container,
    right: &Container,
    depth: usize,
    explained: bool,
) -> io::Result<Vec<Difference>> {
    let (a, b) = (left.keyed(), right.keyed());
    let mut pairs: Vec<_> = a.iter().map(|(key, member)| (Some(*member), b.get(key).copied())).collect();
    pairs.extend(b.iter().filter(|(key, _)| !a.contains_key(*key)).map(|(_, member)| (None, Some(*member))));
    let shared = || pairs.iter().filter_map(|(a, b)| a.zip(*b));

    let in_order = [(&a, &b), (&b, &a)].map(|(own, other)| {
        own.keys().filter(|key| other.contains_key(*key)).map(|(name, _)| *name).collect::<Vec<_>>()
    });
    let mut found = Vec::from_iter(order("order of the members", &in_order[0], &in_order[1]));

    // A clock or a umask touches every member alike, so one of them stands for all.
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
            (Some(a), Some(b)) => (&a.name, contents(room, a, b, depth, explained)?),
            (Some(a), None) => (&a.name, vec![only_in("A")]),
            (None, Some(b)) => (&b.name, vec![only_in("B")]),
            (None, None) => unreachable!("a pair is made from a member"),
        };
        Ok(found.into_iter().map(|difference| difference.inside(name)).collect())
    })?;
    // A wheel's RECORD holds a hash of each other member.
    let in_record =
        |found: &Difference| found.at.first().is_some_and(|name| name.ends_with(".dist-info/RECORD"));
    if inner.iter().any(|found| !found.secondary && !in_record(found)) {
        inner.iter_mut().filter(|found| in_record(found)).for_each(|found| found.secondary = true);
    }
    found.extend(inner);
    Ok(found)
}

fn contents(
    room: &ExpansionBudget,
    a: &Member,
    b: &Member,
    depth: usize,
    explained: bool,
) -> io::Result<Vec<Difference>> {
    if a.codec == Codec::Stored && b.codec == Codec::Stored {
        return spans(room, &a.raw, &b.raw, &a.name, depth + 1);
    }
    if a.codec == b.codec && a.raw.same(&b.raw)? {
        return Ok(Vec::new());
    }
    let expanded = rayon::join(|| expand(room, a), || expand(room, b));
    let mut found = match (expanded.0?, expanded.1?) {
        (Ok(left), Ok(right)) => spans(room, &left, &right, &a.name, depth + 1)?,
        (Err(reason), _) | (_, Err(reason)) => return unopened(&a.raw, &b.raw, &reason),
    };
    if found.is_empty() && !explained {
        let [a, b] = [a, b].map(|member| format!("{} bytes", member.raw.len()));
        found.push(Difference::changed(Kind::Content, "the same data, compressed in another way", a, b));
    }
    Ok(found)
}

pub fn only_in(side: &str) -> Difference {
    Difference::new(Kind::Content, format!("only in {side}"), None, None)
}

/// Shows where two arrangements of the same names part.
pub fn order(what: &str, a: &[&str], b: &[&str]) -> Option<Difference> {
    let first = a.iter().zip(b).position(|(a, b)| a != b)?;
    let [a, b] = [a, b].map(|names| bytes::first_lines(&names[first..]));
    Some(Difference::changed(Kind::Order, what, a, b))
}
