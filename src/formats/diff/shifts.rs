//! Telling a real change from what a longer string or another link order drags along: addresses, lengths and padding.
//!
//! Nothing is disassembled. Four bytes pass as an address only if they lead to the same thing in both programs.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Range;

use super::classify;
use super::difference::Difference;
use super::layout::{Layout, Place, Relocation, Symbol};
use crate::formats::archive::container::{Kind, text};
use crate::formats::archive::{Span, le_number};

pub const SHORTEST_STRING: usize = 4;
/// In anything larger, no difference is explained.
const MAX_BYTES: u64 = 64 << 20;
/// The bytes of the instructions with which x86's assemblers and linkers fill the space between functions.
const FILLER: [u8; 11] = [0x00, 0x0f, 0x1f, 0x2e, 0x40, 0x44, 0x66, 0x80, 0x84, 0x90, 0xcc];

/// The sections of data in which compilers put distances, as in the table of a `switch`.
const TABLES: [&str; 3] = [".rodata", ".rdata", ".gcc_except_table"];

/// Gives the offset, on each side, of the first difference that is no such effect.
pub type Judge<'a> = dyn Fn(&Span, &Span) -> io::Result<Option<[u64; 2]>> + 'a;

pub fn in_string(byte: &u8) -> bool {
    matches!(byte, b' '..=b'~' | b'\t')
}

/// The `Judge` of bytes that hold no addresses.
pub fn in_plain_bytes(a: &Span, b: &Span) -> io::Result<Option<[u64; 2]>> {
    in_memory(a, b, |a, b| walk([a, b], false, &|_, _| false))
}

/// Whether they hold the same besides their strings: the same bytes in order, or the same words of four in any order.
pub fn hold_the_same_data(a: &[u8], b: &[u8]) -> bool {
    let runs = |bytes| <[u8]>::chunk_by(bytes, |a, b| in_string(a) == in_string(b));
    let is_string = |run: &[u8]| in_string(&run[0]) && run.len() >= SHORTEST_STRING;
    let words = |bytes| {
        let blanked = Vec::from_iter(runs(bytes).flat_map(|run| {
            let is_blank = is_string(run);
            run.iter().map(move |byte| if is_blank { 0 } else { *byte })
        }));
        Vec::from_iter(
            blanked.chunks(4).filter_map(|word| le_number(word, 0, word.len())).filter(|word| *word != 0),
        )
    };
    let rest = |bytes| runs(bytes).filter(|run| !is_string(run)).flatten();
    rest(a).eq(rest(b)) || classify::rearranged(words(a), words(b))
}

fn in_memory(
    a: &Span,
    b: &Span,
    judge: impl Fn(&[u8], &[u8]) -> Option<[usize; 2]>,
) -> io::Result<Option<[u64; 2]>> {
    if a.len().max(b.len()) > MAX_BYTES {
        return Ok(Some([a.mismatch(b, 0)?; 2]));
    }
    Ok(judge(&a.read(0, MAX_BYTES)?, &b.read(0, MAX_BYTES)?).map(|at| at.map(|at| at as u64)))
}

/// Goes through both sides, and stops at the first difference that it cannot explain. It passes over strings,
/// which are compared apart. `is_address` takes the offsets and the values of four bytes on each side.
fn walk(
    sides: [&[u8]; 2],
    is_code: bool,
    is_address: &dyn Fn([usize; 2], [u32; 2]) -> bool,
) -> Option<[usize; 2]> {
    let mut at = [0, 0];
    loop {
        let same = sides[0][at[0]..].iter().zip(&sides[1][at[1]..]).take_while(|(a, b)| a == b).count();
        at = at.map(|at| at + same);
        let rest = [0, 1].map(|side| &sides[side][at[side]..]);
        if rest.iter().any(|rest| rest.is_empty())
            && rest.iter().all(|rest| count(rest, |byte| *byte == 0) == rest.len())
        {
            return None;
        }
        let numbers = |back: usize, len| {
            Some([le_number(sides[0], at[0] - back, len)?, le_number(sides[1], at[1] - back, len)?])
        };
        let address = (0..=same.min(3)).find_map(|back| {
            is_address(at.map(|at| at - back), numbers(back, 4)?.map(|value| value as u32))
                .then_some([4 - back; 2])
        });
        let in_data = || {
            let shared = sides[0][at[0] - same..at[0]]
                .iter()
                .rev()
                .take(SHORTEST_STRING)
                .take_while(|byte| in_string(byte));
            string(shared.count(), rest).or_else(|| length(rest)).or_else(|| padding(at, rest))
        };
        let Some(step) = address.or_else(|| (!is_code).then(in_data).flatten()) else { return Some(at) };
        at = [at[0] + step[0], at[1] + step[1]];
    }
}

fn count(bytes: &[u8], holds: fn(&u8) -> bool) -> usize {
    bytes.iter().take_while(|byte| holds(byte)).count()
}

/// The rest of a string on each side, of which `shared` bytes came before.
fn string(shared: usize, rest: [&[u8]; 2]) -> Option<[usize; 2]> {
    let lens = rest.map(|rest| count(rest, in_string));
    (lens != [0, 0] && lens.iter().all(|len| shared + len >= SHORTEST_STRING)).then_some(lens)
}

/// The low byte of the length that stands before a string.
fn length([a, b]: [&[u8]; 2]) -> Option<[usize; 2]> {
    let is_length = |width: &usize| {
        let (Some(left), Some(right)) = (a.get(*width..), b.get(*width..)) else { return false };
        let lens = [count(left, in_string), count(right, in_string)];
        a[1..*width] == b[1..*width]
            && lens.iter().all(|len| *len >= SHORTEST_STRING)
            && a[0].wrapping_sub(b[0]) == lens[0].wrapping_sub(lens[1]) as u8
    };
    [1, 2, 4, 8].into_iter().find(is_length).map(|_| [1, 1])
}

/// Zeros on one side, after which the two sides are better aligned, or each has a string.
fn padding(at: [usize; 2], rest: [&[u8]; 2]) -> Option<[usize; 2]> {
    let zeros = rest.map(|rest| count(rest, |byte| *byte == 0));
    let alignment = |a: usize, b: usize| a.abs_diff(b).trailing_zeros();
    let are_strings =
        [0, 1].iter().all(|&side| count(&rest[side][zeros[side]..], in_string) >= SHORTEST_STRING);
    let is_aligned = alignment(at[0] + zeros[0], at[1] + zeros[1]) > alignment(at[0], at[1]);
    (zeros != [0, 0] && (are_strings || is_aligned)).then_some(zeros)
}

/// Two programs in which something has moved.
pub struct Programs<'a> {
    pub layouts: &'a [Layout; 2],
    /// They have the same symbols in another order.
    pub is_reordered: bool,
}

impl Programs<'_> {
    /// The `Judge` of the section `name`.
    pub fn judge(&self, name: &str, is_code: bool, a: &Span, b: &Span) -> io::Result<Option<[u64; 2]>> {
        let starts =
            self.layouts.each_ref().map(|layout| layout.section(name).map_or(0, |section| section.address));
        in_memory(a, b, |a, b| {
            let compare = |[left, right]: [Range<usize>; 2]| {
                let from = |at: [usize; 2]| [left.start + at[0], right.start + at[1]];
                let is_address = |at, values| {
                    let own = [0, 1].map(|side| starts[side].wrapping_add(from(at)[side] as u64));
                    self.is_address(own, values, is_code, TABLES.iter().any(|start| name.starts_with(start)))
                };
                walk([&a[left.clone()], &b[right.clone()]], is_code, &is_address).map(from)
            };
            let first = compare([0..a.len(), 0..b.len()]);
            if !self.is_reordered {
                return first;
            }
            let [left, right] = [(0, a), (1, b)]
                .map(|(side, bytes)| pieces(self.layouts[side].symbols_of(name), bytes, is_code));
            if left.named.len() != right.named.len() || !hold_the_same_data(&left.rest, &right.rest) {
                return first;
            }
            let twin = |(key, range): (_, &Range<usize>)| match right.named.get(key) {
                Some(other) => compare([range.clone(), other.clone()]),
                None => first.or(Some([range.start; 2])),
            };
            left.named.iter().filter_map(twin).min()
        })
    }

    /// Whether `values`, which lie at the addresses `own`, lead to the same thing on both sides.
    fn is_address(&self, own: [u64; 2], values: [u32; 2], is_code: bool, has_tables: bool) -> bool {
        let each = |target: &dyn Fn(usize) -> u64| self.lead_alike([target(0), target(1)]);
        // On x86 a distance counts from the end of its instruction, whose last part may be a constant.
        let ends: &[u64] = if is_code {
            &[4, 5, 6, 8]
        } else if has_tables && own[0].is_multiple_of(4) {
            &[0]
        } else {
            &[]
        };
        let is_distance = |end: &u64| {
            each(&|side| own[side].wrapping_add(*end).wrapping_add_signed((values[side] as i32).into()))
        };
        let may_be_whole = !is_code || self.layouts[0].is_fixed;
        let from =
            |mask: u64| each(&|side| (self.layouts[side].base & mask).wrapping_add(values[side].into()));
        ends.iter().any(is_distance) || may_be_whole && (from(!0) || from(!0 << 32))
    }

    fn lead_alike(&self, [a, b]: [u64; 2]) -> bool {
        self.layouts[0]
            .locate(a)
            .any(|left| self.layouts[1].locate(b).any(|right| self.correspond([left, right])))
    }

    fn correspond(&self, places @ [a, b]: [Place<'_>; 2]) -> bool {
        if a.section.name != b.section.name {
            return false;
        }
        let [left, right] = [0, 1]
            .map(|side| Symbol::at(self.layouts[side].symbols_of(&a.section.name), places[side].offset));
        if let (Some(left), Some(right)) = (left, right) {
            let is_renamed = !self.is_reordered && a.offset == b.offset;
            return is_renamed
                || left.name == right.name && a.offset - left.offset == b.offset - right.offset;
        }
        if a.offset == b.offset
            || a.section.size.wrapping_sub(a.offset) == b.section.size.wrapping_sub(b.offset)
        {
            return true;
        }
        let [Ok(left), Ok(right)] = places.map(|place| place.section.content.read(place.offset, 512)) else {
            return false;
        };
        let [old, new] =
            [&left, &right].map(|bytes| &bytes[..count(bytes, |byte| in_string(byte) || *byte == b'\n')]);
        if old.is_empty() || left.get(old.len()).is_some_and(|byte| *byte != 0) {
            return left
                .get(..16)
                .is_some_and(|start| right.starts_with(start) && start.iter().any(|byte| *byte != start[0]));
        }
        old == new || classify::text(&text(old), &text(new)) != Kind::Content
    }

    /// How the places that the loader calls differ, if they do.
    pub fn other_entry(&self) -> Option<Difference> {
        let [a, b] = self.layouts.each_ref().map(|layout| &layout.entries);
        let (a, b) = a.iter().zip(b).find(|&(&a, &b)| a != b && !self.lead_alike([a, b]))?;
        Some(Difference::changed(Kind::Content, "entry point", format!("{a:#x}"), format!("{b:#x}")))
    }

    /// The first symbol that has become something else. In code, nothing moves unless the order or the size changes.
    pub fn other_symbol(&self, is_code: impl Fn(&str) -> bool) -> Option<Difference> {
        let [a, b] = self.layouts.each_ref().map(|layout| {
            let mut lone: BTreeMap<&str, Option<&Symbol>> = BTreeMap::new();
            for symbol in &layout.symbols {
                lone.entry(&symbol.name).and_modify(|only| *only = None).or_insert(Some(symbol));
            }
            lone
        });
        a.iter().filter_map(|(name, a)| a.zip(*b.get(name)?)).find_map(|(a, b)| {
            let [old, new] =
                self.layouts.each_ref().map(|layout| layout.section(&a.section).map(|section| section.size));
            let has_moved = !self.is_reordered && a.offset != b.offset && old == new && is_code(&a.section);
            let about =
                |symbol: &Symbol| format!("{}+{:#x}, {:?}", symbol.section, symbol.offset, symbol.traits);
            (a.traits != b.traits || has_moved).then(|| {
                Difference::changed(Kind::Content, format!("the symbol `{}`", a.name), about(a), about(b))
            })
        })
    }

    /// The first relocation that means something else, if there is one.
    pub fn other_relocation(&self) -> Option<Difference> {
        let changed = |a, b| Some(Difference::new(Kind::Content, "relocation", a, b));
        let [Some(a), Some(b)] = self.layouts.each_ref().map(|layout| self.sorted(layout)) else {
            return Some(Difference::new(
                Kind::Content,
                "relocations, which could not be compared",
                None,
                None,
            ));
        };
        let agrees = |index: &usize| {
            let (Some(&(Some(here), a)), Some(&(Some(there), b))) = (a.get(*index), b.get(*index)) else {
                return false;
            };
            let is_same_symbol = a.what == b.what || classify::text(&a.what, &b.what) == Kind::ProcessId;
            is_same_symbol && self.correspond([here, there]) && self.add_alike([a, b])
        };
        let index = (0..a.len().max(b.len())).find(|index| !agrees(index))?;
        let [a, b] = [a, b].map(|all| {
            let (_, found) = all.get(index)?;
            let section = found.section.as_deref().unwrap_or_default();
            Some(format!("at {section}+{:#x}: {}{:+#x}", found.offset, found.what, found.addend))
        });
        changed(a, b)
    }

    /// In an order that another link order does not change.
    fn sorted<'a>(&self, layout: &'a Layout) -> Option<Vec<(Option<Place<'a>>, &'a Relocation)>> {
        let place = |found: &Relocation| match &found.section {
            Some(name) => layout.section(name).map(|section| Place { section, offset: found.offset }),
            None => layout.locate(found.offset).next(),
        };
        let mut all = Vec::from_iter(layout.relocations.as_ref()?.iter().map(|found| (place(found), found)));
        all.sort_by_cached_key(|(place, _)| {
            place.map(|Place { section, offset }| {
                let holder =
                    Symbol::at(layout.symbols_of(&section.name), offset).filter(|_| self.is_reordered);
                (&section.name, holder.map(|symbol| &symbol.name), offset)
            })
        });
        Some(all)
    }

    fn add_alike(&self, pair @ [a, b]: [&Relocation; 2]) -> bool {
        // An addend to a distance is short by the distance's own four bytes.
        let in_section = |bias: i64| {
            let [a, b] = [0, 1].map(|side| {
                let section = self.layouts[side].section(pair[side].target.as_ref()?)?;
                Some(Place { section, offset: pair[side].addend.wrapping_add(bias) as u64 })
            });
            a.zip(b).is_some_and(|(a, b)| self.correspond([a, b]))
        };
        a.addend == b.addend
            || in_section(0)
            || in_section(4)
            || a.section.is_none() && self.lead_alike([a.addend as u64, b.addend as u64])
    }
}

/// A section, cut up by its symbols.
struct Pieces<'a> {
    /// By name, and by how many earlier ones have that name.
    named: HashMap<(&'a str, usize), Range<usize>>,
    /// The data that no symbol holds.
    rest: Vec<u8>,
}

fn pieces<'a>(symbols: &'a [Symbol], bytes: &[u8], is_code: bool) -> Pieces<'a> {
    let (mut pieces, mut seen) = (Pieces { named: HashMap::new(), rest: Vec::new() }, HashMap::new());
    let inside = |symbol: &&Symbol| symbol.offset < bytes.len() as u64 && (is_code || symbol.size > 0);
    let mut starts = vec![("", 0, 0)];
    starts.extend(
        symbols
            .iter()
            .filter(inside)
            .map(|symbol| (&symbol.name[..], symbol.offset as usize, symbol.size as usize)),
    );
    let ends = starts.iter().skip(1).map(|start| start.1).chain([bytes.len()]);
    for (&(name, start, size), next) in starts.iter().zip(ends) {
        let mut end = next.min(start.saturating_add(size));
        if is_code {
            end = next - bytes[end..next].iter().rev().take_while(|byte| FILLER.contains(byte)).count();
        } else {
            pieces.rest.extend(&bytes[end..next]);
        }
        let earlier = seen.entry(name).and_modify(|count| *count += 1).or_insert(0);
        pieces.named.insert((name, *earlier), start..end);
    }
    pieces
}
