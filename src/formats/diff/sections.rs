//! Comparing programs by section and symbol, and telling a change from the address shifts that it causes.

use std::collections::{BTreeMap, HashSet};
use std::io;

use super::bytes::{self, Section};
use super::difference::{Difference, Shortlist, gather};
use super::file_type::FileType;
use super::layout::{Layout, Symbol};
use super::shifts::{Judge, Programs};
use super::{classify, lists};
use crate::formats::archive::container::{Container, Kind, Member, Role};
use crate::formats::archive::{ExpansionBudget, Span};

/// How many differences among symbols are listed.
const MAX_SYMBOLS: usize = 20;

/// Sections that the linker derives from the others, by the start of their names.
const DERIVED: [&str; 9] = [
    ".symtab",
    ".dynsym",
    ".strtab",
    ".shstrtab",
    ".hash",
    ".gnu.hash",
    ".gnu.version",
    ".eh_frame",
    ".dynamic",
];

const RELOCATIONS: [&str; 4] = [".rel.", ".rela.", ".relr.", ".reloc"];

/// Sections of strings whose order means nothing.
const TABLES: [&str; 5] = [".debug_str", ".debug_line_str", ".strtab", ".shstrtab", ".comment"];

/// Compares two files that sections hold.
pub type Inner<'a> = dyn Fn(&Span, &Span) -> io::Result<Vec<Difference>> + Sync + 'a;

pub fn compare(
    budget: &ExpansionBudget,
    sides: [(&Span, &Container); 2],
    inner: &Inner<'_>,
) -> io::Result<Vec<Difference>> {
    let [a, b] = sides.map(|(_, container)| container.keyed());
    let layouts = &sides.map(|(span, _)| Layout::of(span));
    let mut found = symbols(&layouts[0].symbols, &layouts[1].symbols);
    let is_reordered = found.iter().any(|found| found.kind == Kind::Order);
    let resized =
        |(key, member): (_, &&Member)| b.get(key).is_none_or(|other| other.raw.len() != member.raw.len());
    let moved = is_reordered || a.iter().any(resized);
    let follows = moved || !found.is_empty();
    let programs = &Programs { layouts, is_reordered };
    found.extend(programs.other_entry());

    found.extend(
        b.keys().filter(|key| !a.contains_key(*key)).map(|(name, _)| Difference::only_in(false).inside(name)),
    );
    let pairs: Vec<_> = a.iter().map(|(key, member)| (*member, b.get(key).copied())).collect();
    found.extend(gather(&pairs, |&(a, b)| -> io::Result<_> {
        let Some(b) = b else { return Ok(vec![Difference::only_in(true).inside(&a.name)]) };
        let judge = |left: &Span, right: &Span| programs.judge(&a.name, a.role == Role::Code, left, right);
        let derived = follows && DERIVED.iter().chain(&RELOCATIONS).any(|start| a.name.starts_with(start));
        let judge = (moved && !derived && !a.name.starts_with(".debug")).then_some(&judge as &Judge<'_>);
        let placed =
            section(budget, [a, b], layouts[0].symbols_of(&a.name), judge, inner)?.into_iter().map(|found| {
                // No program reads its own debug information, which is full of offsets.
                let is_offset = a.name.starts_with(".debug") && found.what.starts_with(bytes::RAW);
                let repeats_order = found.kind == Kind::Order && is_reordered;
                Difference { secondary: found.secondary || derived || repeats_order || is_offset, ..found }
                    .inside(&a.name)
            });
        Ok(placed.collect())
    })?);
    let in_relocations = |found: &Difference| {
        found.at.first().is_some_and(|name| RELOCATIONS.iter().any(|start| name.starts_with(start)))
    };
    let has_content = found.iter().any(|found| !found.secondary && found.kind == Kind::Content);
    if !has_content && found.iter().any(in_relocations) {
        found.extend(programs.other_relocation());
    }
    if !has_content {
        found.extend(
            programs.other_symbol(|name| a.get(&(name, 0)).is_some_and(|section| section.role == Role::Code)),
        );
    }
    Ok(found)
}

fn section(
    budget: &ExpansionBudget,
    [a, b]: [&Member; 2],
    symbols: &[Symbol],
    judge: Option<&Judge<'_>>,
    inner: &Inner<'_>,
) -> io::Result<Vec<Difference>> {
    if a.compression == b.compression && a.raw.same(&b.raw)? {
        // Its symbols may have changed places.
        let at =
            judge.filter(|_| a.role == Role::Code).map(|judge| judge(&a.raw, &b.raw)).transpose()?.flatten();
        let name = at.map(|[at, _]| Symbol::at(symbols, at).map_or("", |symbol| &symbol.name));
        return Ok(Vec::from_iter(name.map(|name| {
            Difference::new(Kind::Content, format!("`{name}` stands for other code"), None, None)
        })));
    }
    let (left, right) = match (a.decompress(budget)?, b.decompress(budget)?) {
        (Ok(left), Ok(right)) => (left, right),
        (Err(reason), _) | (_, Err(reason)) => return bytes::compare_unreadable(&a.raw, &b.raw, &reason),
    };
    let id = |what, skip| -> io::Result<_> {
        let (a, b) = (hex::encode(left.read(skip, 128)?), hex::encode(right.read(skip, 128)?));
        Ok(vec![Difference::changed(Kind::BuildId, what, a, b)])
    };
    let is_short = left.len().max(right.len()) <= 128;
    match a.name.as_str() {
        ".note.gnu.build-id" | ".note.go.buildid" if is_short => id("the linker's id", 16),
        ".buildid" if is_short => id("the linker's id", 0),
        ".gnu_debuglink" if is_short => id("name and checksum of the debug file", 0),
        _ if FileType::of(&left, "")? == Some(FileType::Fatbin) => inner(&left, &right),
        name => {
            let section =
                Section { code: a.role == Role::Code, is_table: TABLES.contains(&name), symbols, judge };
            bytes::compare(&left, &right, &section)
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
    let mut renamed = Shortlist::new(MAX_SYMBOLS);
    while renamed.content() <= MAX_SYMBOLS {
        let (a, b) = (gone.next(), new.next());
        let kind = match (a, b) {
            (None, None) => break,
            (Some(a), Some(b)) => classify::text(a, b),
            _ => Kind::Content,
        };
        renamed.push(Difference::new(kind, "name of a symbol", a.map(str::to_owned), b.map(str::to_owned)));
    }
    let mut found = renamed.finish(|| format!("the list of symbols stops at {MAX_SYMBOLS}"));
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
        found.extend(lists::order("order of the symbols", &a, &b));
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
