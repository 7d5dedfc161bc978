//! Comparing programs by section and symbol, and telling a change from the address shifts that it causes.

use std::collections::{BTreeMap, HashSet};
use std::io;

use super::bytes::{self, Section};
use super::classify;
use super::difference::{Difference, gather};
use super::executable::{self, Symbol};
use crate::formats::archive::container::{Container, Kind, Member};
use crate::formats::archive::{ExpansionBudget, Span};

/// How many differences among symbols are listed.
const MAX_SYMBOLS: usize = 20;

/// Sections that the linker derives from the others, by the start of their names.
const DERIVED: [&str; 11] = [
    ".symtab",
    ".dynsym",
    ".strtab",
    ".shstrtab",
    ".rel",
    ".hash",
    ".gnu.hash",
    ".gnu.version",
    ".eh_frame",
    ".dynamic",
    ".got",
];

pub fn compare(budget: &ExpansionBudget, sides: [(&Span, &Container); 2]) -> io::Result<Vec<Difference>> {
    let [a, b] = sides.map(|(_, container)| container.keyed());
    let [left, right] = sides.map(|(span, _)| executable::symbols(span));
    let mut found = symbols(&left, &right);
    let reordered = found.iter().any(|found| found.kind == Kind::Order);
    let resized =
        |(key, member): (_, &&Member)| b.get(key).is_none_or(|other| other.raw.len() != member.raw.len());
    let moved = reordered || a.iter().any(resized);

    found.extend(
        b.keys().filter(|key| !a.contains_key(*key)).map(|(name, _)| Difference::only_in(false).inside(name)),
    );
    let pairs: Vec<_> = a.iter().map(|(key, member)| (*member, b.get(key).copied())).collect();
    found.extend(gather(&pairs, |&(a, b)| -> io::Result<_> {
        let Some(b) = b else { return Ok(vec![Difference::only_in(true).inside(&a.name)]) };
        let derived = DERIVED.iter().any(|start| a.name.starts_with(start));
        // Where anything moved, a section of unchanged size may differ only in the addresses it holds.
        let shifted = reordered || moved && (a.raw.len() == b.raw.len() || a.name.starts_with(".debug"));
        let placed = section(budget, a, b, &left)?.into_iter().map(|found| {
            let raw = found.kind == Kind::Content && found.what.starts_with(bytes::RAW);
            let repeats_order = found.kind == Kind::Order && reordered;
            Difference { secondary: found.secondary || derived || repeats_order || raw && shifted, ..found }
                .inside(&a.name)
        });
        Ok(placed.collect())
    })?);
    Ok(found)
}

fn section(
    budget: &ExpansionBudget,
    a: &Member,
    b: &Member,
    symbols: &[Symbol],
) -> io::Result<Vec<Difference>> {
    if a.compression == b.compression && a.raw.same(&b.raw)? {
        return Ok(Vec::new());
    }
    let (left, right) = match (a.decompress(budget)?, b.decompress(budget)?) {
        (Ok(left), Ok(right)) => (left, right),
        (Err(reason), _) | (_, Err(reason)) => return bytes::compare_unreadable(&a.raw, &b.raw, &reason),
    };
    let id = |what, skip| -> io::Result<_> {
        let (a, b) = (hex::encode(left.read(skip, 128)?), hex::encode(right.read(skip, 128)?));
        Ok(vec![Difference::changed(Kind::BuildId, what, a, b)])
    };
    match a.name.as_str() {
        ".note.gnu.build-id" | ".note.go.buildid" => id("the linker's id", 16),
        ".buildid" => id("the linker's id", 0),
        ".gnu_debuglink" => id("name and checksum of the debug file", 0),
        name => {
            let start = symbols.partition_point(|symbol| symbol.section.as_str() < name);
            let count = symbols[start..].partition_point(|symbol| symbol.section == name);
            bytes::compare(&left, &right, &Section { code: a.code, symbols: &symbols[start..][..count] })
        }
    }
}

fn symbols(a: &[Symbol], b: &[Symbol]) -> Vec<Difference> {
    let [left, right] = [a, b].map(|symbols| {
        let mut sizes: BTreeMap<&str, u64> = BTreeMap::new();
        for symbol in symbols {
            let size = sizes.entry(&symbol.name).or_default();
            *size = size.saturating_add(symbol.size);
        }
        sizes
    });
    let [mut gone, mut new] = [(&left, &right), (&right, &left)]
        .map(|(own, other)| own.keys().copied().filter(|name| !other.contains_key(name)).fuse());
    let mut found = Vec::new();
    while found.len() < MAX_SYMBOLS {
        let (a, b) = (gone.next(), new.next());
        let kind = match (a, b) {
            (None, None) => break,
            (Some(a), Some(b)) => classify::text(a, b),
            _ => Kind::Content,
        };
        found.push(Difference::new(kind, "name of a symbol", a.map(str::to_owned), b.map(str::to_owned)));
    }
    let resized = left.iter().filter_map(|(name, a)| {
        let b = right.get(name).filter(|b| *b != a)?;
        // Secondary, since the comparison of its section shows what changed the size.
        Some(Difference::changed(Kind::Content, format!("size of `{name}`"), a, b).into_secondary())
    });
    found.extend(resized.take(MAX_SYMBOLS));
    let [a, b] = [(a, &right), (b, &left)].map(|(symbols, other)| {
        let placed = symbols.iter().filter(|symbol| symbol.size > 0 && !symbol.section.is_empty());
        placed.map(|symbol| symbol.name.as_str()).filter(|name| other.contains_key(name)).collect::<Vec<_>>()
    });
    if classify::rearranged(a.clone(), b.clone()) {
        found.extend(bytes::order("order of the symbols", &a, &b));
    }
    found
}

/// Makes a build id secondary to any other cause, and folds the secondary sections into one entry.
pub fn rank(found: &mut Vec<Difference>) {
    let cause = |found: &Difference| !found.secondary && found.kind != Kind::BuildId;
    if !found.iter().any(cause) {
        let with_sides = found.iter_mut().filter(|found| found.a.is_some() || found.b.is_some());
        with_sides.for_each(|found| found.secondary = false);
    }
    if !found.iter().any(cause) {
        return;
    }
    found.iter_mut().filter(|found| found.kind == Kind::BuildId).for_each(|found| found.secondary = true);
    let folded = |found: &mut Difference| {
        found.secondary && found.kind != Kind::BuildId && !found.at.is_empty() && found.a.is_some()
    };
    let mut seen = HashSet::new();
    let names = found.extract_if(.., folded).map(|mut found| found.at.swap_remove(0));
    let mut names: Vec<String> = names.filter(|name| seen.insert(name.clone())).collect();
    if names.len() > 12 {
        let more = names.split_off(12).len();
        names.push(format!("and {more} more"));
    }
    if !names.is_empty() {
        let names = names.join(", ");
        found.push(Difference::remark(format!("sections that may only follow from that: {names}")));
    }
}
