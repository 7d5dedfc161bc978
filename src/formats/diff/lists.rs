//! Comparing two lists of lines, strings or names, and showing excerpts of them.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

use super::classify;
use super::difference::{Difference, Shortlist};
use crate::formats::archive::container::{Kind, text};

/// How many places in one file or section are listed.
pub const MAX_PLACES: usize = 20;
/// After this, the search for the fewest changes ends, and what is left counts as replaced.
const MAX_TIME: Duration = Duration::from_secs(2);
const SHOWN_LINES: usize = 8;
const SHOWN_CHARS: usize = 200;

/// The first place where two orders of the same names differ, if there is one.
pub fn order(what: &str, a: &[&str], b: &[&str]) -> Option<Difference> {
    let first = a.iter().zip(b).position(|(a, b)| a != b)?;
    let [a, b] = [a, b].map(|names| first_lines(&names[first..]));
    Some(Difference::changed(Kind::Order, what, a, b))
}

/// Adds the differences between two lists of lines or strings to `found`. `name` describes an item by its index in `a`.
pub fn items(a: &[&[u8]], b: &[&[u8]], plural: &str, name: impl Fn(usize) -> String, found: &mut Shortlist) {
    let block = |items: &[&[u8]]| {
        let start = Vec::from_iter(items.iter().take(SHOWN_LINES + 1).map(|item| shown(item)));
        (!items.is_empty()).then(|| first_lines(&start))
    };
    if let Some(first) = a.iter().zip(b).position(|(a, b)| a != b)
        && classify::rearranged(a.to_vec(), b.to_vec())
    {
        let what = format!("order of the {plural} from {}", name(first));
        return found.push(Difference::new(Kind::Order, what, block(&a[first..]), block(&b[first..])));
    }
    let ops = similar::capture_diff_slices_deadline(Algorithm::Myers, a, b, Some(Instant::now() + MAX_TIME));
    for op in ops.iter().filter(|op| op.tag() != DiffTag::Equal) {
        let (mut old, mut new) = (op.old_range(), op.new_range());
        let compare = |(old, new): (usize, usize)| pair(name(old), a[old], b[new]);
        // Each pair can have its own cause. Where lines were added, the harmless pairs around them are set apart.
        let is_paired = old.len() == new.len();
        let is_harmless = |found: &Difference| found.kind != Kind::Content;
        let pairs = |old: &Range<usize>, new: &Range<usize>| old.clone().zip(new.clone()).map(compare);
        for leading in pairs(&old, &new).take_while(|found| is_paired || is_harmless(found)) {
            (old.start, new.start) = (old.start + 1, new.start + 1);
            found.push(leading);
            if found.content() > MAX_PLACES {
                return;
            }
        }
        let trailing = old.clone().rev().zip(new.clone().rev()).map(compare).take_while(is_harmless).count();
        let (old_end, new_end) = (old.end - trailing, new.end - trailing);
        if old.start < old_end || new.start < new_end {
            let (left, right) = (block(&a[old.start..old_end]), block(&b[new.start..new_end]));
            found.push(Difference::new(Kind::Content, name(old.start), left, right));
        }
        found.extend(pairs(&(old_end..old.end), &(new_end..new.end)));
    }
}

/// How one line or string differs from another.
pub fn pair(mut what: String, a: &[u8], b: &[u8]) -> Difference {
    let (a, b) = (shown(a), shown(b));
    if a == b {
        what += ", which ends with a line break on one side only";
    }
    let kind = classify::text(&a, &b);
    let [left, right] = excerpts(&a, &b);
    let is_clipped = a.len().max(b.len()) > SHOWN_CHARS;
    if kind == Kind::Content && is_clipped && classify::text(&left, &right) != Kind::Content {
        let [left, right] = excerpts(&classify::blanked(&a), &classify::blanked(&b));
        return Difference::changed(kind, what + ", with `_` for times and paths", left, right);
    }
    Difference::changed(kind, what, left, right)
}

fn shown(item: &[u8]) -> String {
    text(item.strip_suffix(b"\n").unwrap_or(item))
}

/// Two lines, from a little before the first character in which they differ.
fn excerpts(a: &str, b: &str) -> [String; 2] {
    let shared = a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count();
    let skip = if shared > SHOWN_CHARS / 2 { shared - SHOWN_CHARS / 4 } else { 0 };
    [clip(a, skip), clip(b, skip)]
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
