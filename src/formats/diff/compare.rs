//! Comparing two files, and recursively the members that they hold.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;

use indexmap::IndexMap;

use super::bytes::{self, Section};
use super::difference::{Difference, MAX_DIFFERENCES, Shortlist, gather};
use super::file_type::FileType;
use super::{classify, lists, sections};
use crate::base::{IoContext, Result};
use crate::formats::archive::container::{Container, Field, Kind, Member, Role};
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
    let are_alike = |(a, b): &(FileType, FileType)| a == b || a.is_compression() && b.is_compression();
    let Some((file_type, other)) = file_type.zip(other).filter(are_alike) else {
        return bytes::compare(a, b, &Section::default());
    };
    if level.depth == MAX_DEPTH {
        let reason = format!("it is nested deeper than the limit of {MAX_DEPTH}");
        return bytes::compare_unreadable(a, b, &reason);
    }
    let (left, right) = match (file_type.describe(a), other.describe(b)) {
        (Ok(left), Ok(right)) => (left, right),
        (Err(reason), _) | (_, Err(reason)) => return bytes::compare_unreadable(a, b, &reason),
    };
    let mut found = fields(&left.fields, &right.fields);
    if let (FileType::Archive(a), FileType::Archive(b), true) = (file_type, other, file_type != other) {
        found = vec![Difference::changed(Kind::Content, "compression", a.name, b.name)];
    }
    let deeper = Level { depth: level.depth + 1, ..level };
    if file_type.is_program() {
        found.extend(sections::compare(level.budget, [(a, &left), (b, &right)], &|a, b| {
            spans(deeper, a, b, "")
        })?);
        sections::rank(&mut found);
    } else {
        // A gzip header is part of the compressed bytes, so a difference in it explains why those differ.
        let headers_differ = !found.is_empty();
        found.extend(members(deeper, &left, &right, headers_differ)?);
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

type Pair<'a> = (Option<&'a Member>, Option<&'a Member>);

/// Pairs members by name. Those that are left pair up if only a version or a compression tells their names apart.
fn pairs<'a>(a: &'a Container, b: &'a Container) -> Vec<Pair<'a>> {
    let (a, b) = (a.keyed(), b.keyed());
    let [left, right] = [(&a, &b), (&b, &a)].map(|(own, other)| {
        let mut lone: HashMap<String, Option<&Member>> = HashMap::new();
        for (_, member) in own.iter().filter(|(key, _)| !other.contains_key(*key)) {
            lone.entry(unversioned(&member.name)).and_modify(|only| *only = None).or_insert(Some(member));
        }
        lone
    });
    let renamed = |member: &Member| {
        let name = unversioned(&member.name);
        left.get(&name).copied().flatten().zip(right.get(&name).copied().flatten())
    };
    let twin = |(key, member): (_, &&'a Member)| {
        (Some(*member), b.get(key).copied().or_else(|| Some(renamed(member)?.1)))
    };
    let only_in_b = b.iter().filter(|(key, member)| !a.contains_key(*key) && renamed(member).is_none());
    a.iter().map(twin).chain(only_in_b.map(|(_, member)| (None, Some(*member)))).collect()
}

/// `demo.dist-info/RECORD` for `demo-1.0.dist-info/RECORD`, and `pkg-demo.tar` for `pkg-demo-1-h_0.tar.zst`.
fn unversioned(name: &str) -> String {
    let (top, rest) = name.split_at(name.find('/').unwrap_or(name.len()));
    let ending =
        [".dist-info", ".egg-info", ".data", ".tar"].into_iter().find_map(|end| Some((top.rfind(end)?, end)));
    let (stem, ending) = ending.map_or((top, ""), |(at, end)| (&top[..at], end));
    let version =
        stem.match_indices('-').find(|(at, _)| stem[at + 1..].starts_with(|c: char| c.is_ascii_digit()));
    match version {
        Some((at, _)) if !ending.is_empty() || !rest.is_empty() => {
            format!("{}{ending}{rest}", stem[..at].to_lowercase())
        }
        _ => format!("{stem}{ending}{rest}"),
    }
}

/// A clock or a umask affects every member alike, so each change of a field is reported once, with a count.
fn member_fields<'a>(shared: impl Iterator<Item = (&'a Member, &'a Member)>) -> Vec<Difference> {
    let mut changes: IndexMap<_, (Difference, usize)> = IndexMap::new();
    for (a, b) in shared {
        let [old, new] = [a, b].map(|member| member.name.split('/').next().unwrap_or_default());
        let renamed = (old != new).then(|| Difference::changed(Kind::Content, "name", old, new));
        for found in renamed.into_iter().chain(fields(&a.fields, &b.fields)) {
            let is_each_its_own = found.kind == Kind::Timestamp || found.what == "inode";
            let key = (
                found.what.clone(),
                found.kind,
                (!is_each_its_own).then(|| [found.a.clone(), found.b.clone()]),
            );
            changes.entry(key).or_insert((found.inside(&a.name), 0)).1 += 1;
        }
    }
    let counted = changes.into_values().map(|(first, count)| match count - 1 {
        0 => first,
        1 => Difference { what: format!("{}, and that of 1 more member", first.what), ..first },
        more => Difference { what: format!("{}, and that of {more} more members", first.what), ..first },
    });
    let mut found = Shortlist::new(MAX_DIFFERENCES);
    found.extend(counted);
    found.finish(|| format!("the list of headers stops at {MAX_DIFFERENCES} differences"))
}

fn members(level: Level, a: &Container, b: &Container, headers_differ: bool) -> io::Result<Vec<Difference>> {
    let pairs = pairs(a, b);
    let (a, b) = (a.keyed(), b.keyed());
    let in_order = [(&a, &b), (&b, &a)].map(|(own, other)| {
        own.keys().filter(|key| other.contains_key(*key)).map(|(name, _)| *name).collect::<Vec<_>>()
    });
    let mut found = Vec::from_iter(lists::order("order of the members", &in_order[0], &in_order[1]));
    found.extend(member_fields(pairs.iter().filter_map(|(a, b)| a.zip(*b))));

    let mut inner = gather(&pairs, |pair| -> io::Result<_> {
        let (member, found) = match *pair {
            (Some(a), Some(b)) => (a, contents(level, a, b, headers_differ)?),
            (Some(a), None) => (a, vec![Difference::only_in(true)]),
            (None, Some(b)) => (b, vec![Difference::only_in(false)]),
            (None, None) => unreachable!("a pair is made from a member"),
        };
        let kind = |found: &Difference| match member.role {
            Role::Values(kind) if found.a.is_some() && found.b.is_some() => kind,
            _ => found.kind,
        };
        Ok(found
            .into_iter()
            .map(|found| Difference { kind: kind(&found), ..found }.inside(&member.name))
            .collect())
    })?;
    // An index differs whenever a member does. But the names in it change only along with theirs.
    let derived: HashSet<&str> =
        a.values().filter(|member| member.role == Role::Derived).map(|member| &member.name[..]).collect();
    let has_other_names = pairs.iter().any(|(a, b)| a.map(|a| &a.name) != b.map(|b| &b.name));
    let follows = |found: &Difference| {
        let [old, new] = [&found.a, &found.b]
            .map(|line| line.as_ref().map(|line| line.split_once(',').map(|(name, _)| name)));
        found.at.first().is_some_and(|name| derived.contains(&name[..]))
            && (has_other_names || old == new || found.kind == Kind::Order)
    };
    if inner.iter().any(|found| !found.secondary && !follows(found)) {
        inner.iter_mut().filter(|found| follows(found)).for_each(|found| found.secondary = true);
    }
    found.extend(inner);
    Ok(found)
}

fn contents(level: Level, a: &Member, b: &Member, headers_differ: bool) -> io::Result<Vec<Difference>> {
    if a.compression == b.compression && a.raw.same(&b.raw)? {
        let stated = |member: &Member| member.checksum.map(|(crc, size)| format!("{crc:08x}, {size} bytes"));
        let differs = a.checksum != b.checksum;
        return Ok(Vec::from_iter(
            differs.then(|| Difference::new(Kind::Content, "stated checksum", stated(a), stated(b))),
        ));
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
