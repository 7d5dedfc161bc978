//! Comparing bytes of no known format: by lines, by the strings in them, or as they are.

use std::io;
use std::ops::Range;

use similar::{Algorithm, DiffTag};

use super::classify;
use super::difference::Difference;
use super::executable::Symbol;
use crate::formats::archive::container::{Kind, calendar, text};
use crate::formats::archive::{Span, le_number};

/// How the description of a difference in raw bytes starts.
pub const RAW: &str = "bytes at";
/// How much of each side, from the first difference on, is compared by lines or strings.
const WINDOW: u64 = 4 << 20;
/// How far around a difference its line or string is looked for.
const MARGIN: u64 = 1024;
/// How many places in one file or section are listed.
const MAX_PLACES: usize = 20;
const SHOWN_LINES: usize = 8;
const SHOWN_CHARS: usize = 200;
const SHORTEST_STRING: usize = 4;

/// What is known of the bytes if they are a section of a program. The default is for any other bytes.
#[derive(Default)]
pub struct Section<'a> {
    pub code: bool,
    /// In order of offset.
    pub symbols: &'a [Symbol],
}

pub fn compare(a: &Span, b: &Span, section: &Section) -> io::Result<Vec<Difference>> {
    let ranges = a.differing_ranges(b)?;
    if ranges.iter().all(Range::is_empty) {
        return Ok(Vec::new());
    }
    let first = ranges[0].start;
    let start = first.saturating_sub(MARGIN);
    let read = |span: &Span, range: &Range<u64>| span.read(start, (range.end - start).min(WINDOW) + MARGIN);
    let (left, right) = (read(a, &ranges[0])?, read(b, &ranges[1])?);
    let whole = ranges.iter().all(|range| range.end - start <= WINDOW);

    let mut found = if section.code {
        Vec::new()
    } else if is_text(&left) && is_text(&right) {
        lines(&left, &right, lines_before(a, start)?)
    } else if a.len() != b.len() || (whole && is_rearranged(&left, &right)) {
        strings(&left, &right, start, section)
    } else {
        Vec::new()
    };
    if found.is_empty() && a.len() == b.len() {
        found = runs(a, b, first, section)?;
    } else if found.iter().all(|found| found.secondary) {
        let what = format!("{RAW} {}; the sizes are {} and {}", place(first, section), a.len(), b.len());
        let (left, right) = (dump(&a.read(first, 32)?), dump(&b.read(first, 32)?));
        found = vec![Difference::changed(Kind::Content, what, left, right)];
    } else if !whole {
        let mib = WINDOW >> 20;
        found.push(Difference::remark(format!("only {mib} MiB from the first difference were compared")));
    }
    if found.len() > MAX_PLACES {
        found.truncate(MAX_PLACES);
        found.push(Difference::remark(format!("the list for this part stops at {MAX_PLACES} places")));
    }
    Ok(found)
}

/// Compares two files as plain bytes, and adds the `reason` why they could not be parsed.
pub fn compare_unreadable(a: &Span, b: &Span, reason: &str) -> io::Result<Vec<Difference>> {
    let mut found = compare(a, b, &Section::default())?;
    found.push(Difference::remark(format!("compared as plain bytes, since {reason}")));
    Ok(found)
}

/// The first place where two orders of the same names differ, if there is one.
pub fn order(what: &str, a: &[&str], b: &[&str]) -> Option<Difference> {
    let first = a.iter().zip(b).position(|(a, b)| a != b)?;
    let [a, b] = [a, b].map(|names| first_lines(&names[first..]));
    Some(Difference::changed(Kind::Order, what, a, b))
}

fn is_text(bytes: &[u8]) -> bool {
    // A window can cut a character at each end, and old text is not UTF-8.
    let invalid: usize = bytes.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    !bytes.contains(&0) && invalid <= 1 + bytes.len() / 16
}

fn lines_before(span: &Span, end: u64) -> io::Result<usize> {
    let blocks = (0..end).step_by(WINDOW as usize);
    blocks.map(|at| Ok(memchr::memchr_iter(b'\n', &span.read(at, WINDOW.min(end - at))?).count())).sum()
}

/// The ranges where two lists differ. Short ones of equal length are split into pairs of items, since
/// each pair can have its own cause.
fn hunks(a: &[&[u8]], b: &[&[u8]]) -> Vec<[Range<usize>; 2]> {
    let ops = similar::capture_diff_slices(Algorithm::Myers, a, b);
    let changes = ops.iter().filter(|op| op.tag() != DiffTag::Equal).flat_map(|op| {
        let (old, new) = (op.old_range(), op.new_range());
        if old.len() == new.len() && old.len() <= SHOWN_LINES {
            old.zip(new).map(|(old, new)| [old..old + 1, new..new + 1]).collect()
        } else {
            vec![[old, new]]
        }
    });
    changes.take(MAX_PLACES + 1).collect()
}

/// The differences between two lists of lines or strings; `name` describes an item by its index in `a`.
fn items(a: &[&[u8]], b: &[&[u8]], plural: &str, name: impl Fn(usize) -> String) -> Vec<Difference> {
    let shown = |items: &[&[u8]]| -> Vec<String> {
        items.iter().take(100).map(|item| text(item.strip_suffix(b"\n").unwrap_or(item))).collect()
    };
    if let Some(first) = a.iter().zip(b).position(|(a, b)| a != b)
        && classify::rearranged(a.to_vec(), b.to_vec())
    {
        let [a, b] = [a, b].map(|items| first_lines(&shown(&items[first..])));
        let what = format!("order of the {plural} from {}", name(first));
        return vec![Difference::changed(Kind::Order, what, a, b)];
    }
    let described = hunks(a, b).into_iter().map(|[old, new]| {
        let mut what = name(old.start);
        let [a, b] = [&a[old], &b[new]].map(shown);
        if a == b && a.len() == 1 {
            what += ", which ends with a line break on one side only";
        }
        let kind = classify::text(&a.join("\n"), &b.join("\n"));
        match (a.as_slice(), b.as_slice()) {
            ([a], [b]) => excerpt(kind, what, a, b),
            _ => {
                let [a, b] = [a, b].map(|lines| (!lines.is_empty()).then(|| first_lines(&lines)));
                Difference::new(kind, what, a, b)
            }
        }
    });
    described.collect()
}

fn lines(a: &[u8], b: &[u8], before: usize) -> Vec<Difference> {
    let [a, b] = [a, b].map(|bytes| bytes.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
    items(&a, &b, "lines", |index| format!("line {}", before + index + 1))
}

fn in_string(byte: &u8) -> bool {
    matches!(byte, b' '..=b'~' | b'\t')
}

fn strings_in(bytes: &[u8]) -> Vec<&[u8]> {
    bytes.split(|byte| !in_string(byte)).filter(|run| run.len() >= SHORTEST_STRING).collect()
}

fn is_rearranged(a: &[u8], b: &[u8]) -> bool {
    let (a, b) = (strings_in(a), strings_in(b));
    a != b && classify::rearranged(a, b)
}

fn strings(a: &[u8], b: &[u8], start: u64, section: &Section) -> Vec<Difference> {
    let (left, right) = (strings_in(a), strings_in(b));
    let offset =
        |index| left.get(index).map_or(a.len(), |run: &&[u8]| run.as_ptr().addr() - a.as_ptr().addr());
    let mut found = items(&left, &right, "strings", |index| {
        format!("text at {}", place(start + offset(index) as u64, section))
    });
    let [a, b] = [a, b].map(|bytes| bytes.iter().filter(|byte| **byte != 0 && !in_string(byte)));
    if !a.eq(b) {
        found.push(Difference::remark("bytes outside the strings differ too"));
    }
    found
}

/// The places where two spans of one size differ, starting with the one at `at`.
fn runs(a: &Span, b: &Span, mut at: u64, section: &Section) -> io::Result<Vec<Difference>> {
    let mut found = Vec::new();
    while at < a.len() && found.len() <= MAX_PLACES {
        // Aligned to 8 bytes, so that a 64-bit number is read whole.
        let start = at.saturating_sub(MARGIN) & !7;
        let (left, right) = (a.read(start, 2 * MARGIN)?, b.read(start, 2 * MARGIN)?);
        let first = (at - start) as usize;
        let from = first - left[..first].iter().rev().take_while(|byte| in_string(byte)).count();
        // One string may be longer, and reach into the other's padding.
        let [old, new] = [&left, &right]
            .map(|bytes| bytes[from..].split(|byte| !in_string(byte)).next().unwrap_or_default());
        let word = first & !7;
        let times =
            [&left, &right].map(|bytes| le_number(bytes, word, 8).filter(|time| classify::is_time(*time)));
        let here = |index: usize| place(start + index as u64, section);
        let (difference, end) = match times {
            [Some(a), Some(b)] if !section.code => {
                let what = format!("a number at {} that reads as a time", here(word));
                (Difference::changed(Kind::Timestamp, what, calendar(a), calendar(b)), word + 8)
            }
            _ if !section.code && old != new && old.len().min(new.len()) >= SHORTEST_STRING => {
                let (a, b) = (text(old), text(new));
                let what = format!("text at {}", here(from));
                (excerpt(classify::text(&a, &b), what, &a, &b), from + old.len().max(new.len()))
            }
            _ => {
                let limit = left.len().min(first + 32);
                let end = (first..limit).rfind(|index| left[*index] != right[*index]).unwrap_or(first) + 1;
                let what = format!("{RAW} {}", here(first));
                let (a, b) = (dump(&left[first..end]), dump(&right[first..end]));
                (Difference::changed(Kind::Content, what, a, b), end)
            }
        };
        found.push(difference);
        at = a.mismatch(b, start + end as u64)?;
    }
    Ok(found)
}

fn place(offset: u64, section: &Section) -> String {
    let before = &section.symbols[..section.symbols.partition_point(|symbol| symbol.offset <= offset)];
    match before.iter().rev().take(8).find(|symbol| offset - symbol.offset < symbol.size) {
        Some(symbol) => format!("{offset:#x}, in `{}`", symbol.name),
        None => format!("{offset:#x}"),
    }
}

fn dump(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
}

/// Shows two lines, starting a little before the first character in which they differ.
fn excerpt(kind: Kind, what: String, a: &str, b: &str) -> Difference {
    let shared = a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count();
    let skip = if shared > SHOWN_CHARS / 2 { shared - SHOWN_CHARS / 4 } else { 0 };
    Difference::changed(kind, what, clip(a, skip), clip(b, skip))
}

fn clip(line: &str, skip: usize) -> String {
    let mut rest = line.chars().skip(skip);
    let shown: String = rest.by_ref().take(SHOWN_CHARS).collect();
    format!("{}{shown}{}", if skip > 0 { "…" } else { "" }, if rest.next().is_some() { "…" } else { "" })
}

fn first_lines(lines: &[impl AsRef<str>]) -> String {
    let shown = lines.iter().take(SHOWN_LINES).map(|line| clip(line.as_ref(), 0));
    shown.chain((lines.len() > SHOWN_LINES).then(|| "…".to_owned())).collect::<Vec<_>>().join("\n")
}
