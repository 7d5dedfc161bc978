//! Comparing bytes of no known format: by lines, by the strings in them, or as they are.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};
use std::ops::Range;

use super::classify;
use super::difference::{Difference, Shortlist};
use super::layout::Symbol;
use super::lists::{self, MAX_PLACES};
use super::shifts::{self, Judge, SHORTEST_STRING, in_string};
use crate::formats::archive::container::{Kind, calendar};
use crate::formats::archive::{Span, le_number};

/// How the description of a difference in raw bytes starts.
pub const RAW: &str = "bytes at";
/// How much of each side is compared at once by lines or strings.
const WINDOW: u64 = 4 << 20;
/// How far around a difference its line or string is looked for.
const MARGIN: u64 = 1024;

/// What is known of the bytes if they are a section of a program. The default is for any other bytes.
#[derive(Default)]
pub struct Section<'a> {
    pub code: bool,
    /// It holds nothing but strings, in an order that the compiler chose.
    pub is_table: bool,
    /// In order of offset.
    pub symbols: &'a [Symbol],
    /// Set if something in the program has moved, so that the section may hold other addresses.
    pub judge: Option<&'a Judge<'a>>,
}

/// Both sides from a little before their first difference to a little after their last, or as far as `WINDOW` allows.
struct Window {
    bytes: [Vec<u8>; 2],
    start: u64,
    first: u64,
    is_whole: bool,
}

impl Window {
    /// `None` if the two are the same.
    fn of(a: &Span, b: &Span) -> io::Result<Option<Self>> {
        let ranges = a.differing_ranges(b)?;
        if ranges.iter().all(Range::is_empty) {
            return Ok(None);
        }
        let (first, start) = (ranges[0].start, ranges[0].start.saturating_sub(MARGIN));
        let read =
            |span: &Span, range: &Range<u64>| span.read(start, (range.end - start).min(WINDOW) + MARGIN);
        let is_whole = ranges.iter().all(|range| range.end - start <= WINDOW);
        Ok(Some(Self { bytes: [read(a, &ranges[0])?, read(b, &ranges[1])?], start, first, is_whole }))
    }

    /// What was not compared may be anything, so it counts as content unless it `is_harmless`.
    fn note_limit(&self, is_harmless: bool, found: &mut Shortlist) {
        if !self.is_whole {
            let what = format!("only {} MiB from the first difference were compared", WINDOW >> 20);
            found.push(Difference {
                secondary: is_harmless || found.content() > 0,
                ..Difference::remark(what)
            });
        }
    }
}

/// Empty only if the bytes are the same.
pub fn compare(a: &Span, b: &Span, section: &Section) -> io::Result<Vec<Difference>> {
    let Some(window) = Window::of(a, b)? else { return Ok(Vec::new()) };
    let (mut found, [left, right]) = (Shortlist::new(MAX_PLACES), &window.bytes);
    if section.is_table {
        table(&window, section, &mut found);
    } else if !section.code && is_text(left) && is_text(right) {
        lines(a, b, &window, &mut found)?;
    } else {
        binary(a, b, &window, section, &mut found)?;
    }
    let mut found = found.finish(|| format!("the list for this part stops at {MAX_PLACES} places"));
    if section.judge.is_none() && found.iter().all(|found| found.secondary) {
        found = vec![raw(a, b, [window.first; 2], section)?];
    }
    Ok(found)
}

/// Compares two files as plain bytes, and adds the `reason` why they could not be parsed.
pub fn compare_unreadable(a: &Span, b: &Span, reason: &str) -> io::Result<Vec<Difference>> {
    let mut found = compare(a, b, &Section::default())?;
    found.push(Difference::remark(format!("compared as plain bytes, since {reason}")));
    Ok(found)
}

fn is_text(bytes: &[u8]) -> bool {
    // A window can cut a character at each end, and old text is not UTF-8.
    let invalid: usize = bytes.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    !bytes.contains(&0) && invalid <= 1 + bytes.len() / 16
}

/// The number of the line that holds the byte at `offset`.
fn line_at(span: &Span, offset: u64) -> io::Result<usize> {
    let count = |at| Ok(memchr::memchr_iter(b'\n', &span.read(at, WINDOW.min(offset - at))?).count());
    (0..offset).step_by(WINDOW as usize).map(count).sum::<io::Result<usize>>().map(|ends| ends + 1)
}

fn lines(a: &Span, b: &Span, window: &Window, found: &mut Shortlist) -> io::Result<()> {
    let mut line = line_at(a, window.start)?;
    if window.is_whole {
        lines_in(window, line, found);
        return Ok(());
    }
    // Line by line, at any length, for as long as only times, paths and the like differ.
    let (mut readers, mut at) =
        ([a, b].map(|span| span.clipped(window.start, u64::MAX).buffered()), [window.start; 2]);
    loop {
        let mut texts = [Vec::new(), Vec::new()];
        for (reader, text) in readers.iter_mut().zip(&mut texts) {
            reader.take(WINDOW).read_until(b'\n', text)?;
        }
        match &texts {
            [left, right] if left.is_empty() && right.is_empty() => return Ok(()),
            [left, right] if left == right => {}
            [left, right] => match lists::pair(format!("line {line}"), left, right) {
                Difference { kind: Kind::Content, .. } => break,
                harmless => found.push(harmless),
            },
        }
        at = [0, 1].map(|side| at[side] + texts[side].len() as u64);
        line += usize::from(texts[0].ends_with(b"\n"));
    }
    let rest = a.from(at[0])?;
    if let Some(window) = Window::of(&rest, &b.from(at[1])?)? {
        lines_in(&window, line + line_at(&rest, window.start)? - 1, found);
        window.note_limit(false, found);
    }
    Ok(())
}

fn lines_in(window: &Window, first_line: usize, found: &mut Shortlist) {
    let [a, b] =
        window.bytes.each_ref().map(|bytes| Vec::from_iter(bytes.split_inclusive(|byte| *byte == b'\n')));
    lists::items(&a, &b, "lines", |index| format!("line {}", first_line + index), found);
}

fn strings_in(bytes: &[u8]) -> Vec<&[u8]> {
    bytes.split(|byte| !in_string(byte)).filter(|run| run.len() >= SHORTEST_STRING).collect()
}

/// `a` and `b` lie in the window.
fn strings(window: &Window, [a, b]: [&[&[u8]]; 2], section: &Section, found: &mut Shortlist) {
    let bytes = &window.bytes[0];
    let offset =
        |index| a.get(index).map_or(bytes.len(), |run: &&[u8]| run.as_ptr().addr() - bytes.as_ptr().addr());
    let name = |index| format!("text at {}", place(window.start + offset(index) as u64, section));
    lists::items(a, b, "strings", name, found);
}

/// One other string can move all the rest, so those that both sides have are left out.
fn table(window: &Window, section: &Section, found: &mut Shortlist) {
    let all = window.bytes.each_ref().map(|bytes| Vec::from_iter(bytes.split(|byte| *byte == 0)));
    let own = [(&all[0], &all[1]), (&all[1], &all[0])].map(|(own, other)| {
        let mut unmatched: HashMap<&[u8], isize> = HashMap::new();
        other.iter().for_each(|text| *unmatched.entry(text).or_default() += 1);
        let is_own = |text: &&[u8]| {
            unmatched.get_mut(*text).is_none_or(|count| std::mem::replace(count, *count - 1) <= 0)
        };
        Vec::from_iter(own.iter().copied().filter(is_own))
    });
    let [a, b] = if own.iter().all(Vec::is_empty) { &all } else { &own };
    strings(window, [a, b], section, found);
    window.note_limit(true, found);
}

fn binary(a: &Span, b: &Span, window: &Window, section: &Section, found: &mut Shortlist) -> io::Result<()> {
    let [left, right] =
        window.bytes.each_ref().map(|bytes| if section.code { Vec::new() } else { strings_in(bytes) });
    let is_rearranged = window.is_whole && left != right && classify::rearranged(left.clone(), right.clone());
    if section.judge.is_none() && a.len() == b.len() && !is_rearranged {
        return runs(a, b, window.first, section, found);
    }
    strings(window, [&left, &right], section, found);
    let unexplained = match section.judge {
        Some(judge) => judge(a, b)?,
        None if is_rearranged && shifts::hold_the_same_data(&window.bytes[0], &window.bytes[1]) => None,
        None => shifts::in_plain_bytes(a, b)?,
    };
    match unexplained {
        // Beside a string that was added or changed, it would say the same again.
        Some(at) => found.push(Difference { secondary: found.content() > 0, ..raw(a, b, at, section)? }),
        None => found.push(raw(a, b, [window.first; 2], section)?.into_secondary()),
    }
    if !section.code {
        window.note_limit(false, found);
    }
    Ok(())
}

fn raw(a: &Span, b: &Span, at: [u64; 2], section: &Section) -> io::Result<Difference> {
    let mut what = format!("{RAW} {}", place(at[0], section));
    if a.len() != b.len() {
        what += &format!("; the sizes are {} and {}", a.len(), b.len());
    }
    Ok(Difference::changed(Kind::Content, what, dump(&a.read(at[0], 32)?), dump(&b.read(at[1], 32)?)))
}

/// The places where two spans of one size differ, starting with the one at `at`.
fn runs(a: &Span, b: &Span, mut at: u64, section: &Section, found: &mut Shortlist) -> io::Result<()> {
    let mut reported = 0;
    while at < a.len() && found.content() <= MAX_PLACES {
        // Aligned to 8 bytes, so that a 64-bit number is read whole.
        let start = at.saturating_sub(MARGIN) & !7;
        let (left, right) = (a.read(start, 2 * MARGIN)?, b.read(start, 2 * MARGIN)?);
        let first = (at - start) as usize;
        let shared = left[..first].iter().rev().take((at - reported) as usize);
        let from = first - shared.take_while(|byte| in_string(byte)).count();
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
                // One string may be longer, and reach into the other's padding.
                let shorter = if old.len() < new.len() {
                    &left[from + old.len()..]
                } else {
                    &right[from + new.len()..]
                };
                let padding =
                    shorter.iter().take(old.len().abs_diff(new.len())).take_while(|byte| **byte == 0);
                let end = from + old.len().min(new.len()) + padding.count();
                (lists::pair(format!("text at {}", here(from)), old, new), end)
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
        reported = start + end as u64;
        at = a.mismatch(b, reported)?;
    }
    Ok(())
}

fn place(offset: u64, section: &Section) -> String {
    match Symbol::at(section.symbols, offset) {
        Some(symbol) => format!("{offset:#x}, in `{}`", symbol.name),
        None => format!("{offset:#x}"),
    }
}

fn dump(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
}
