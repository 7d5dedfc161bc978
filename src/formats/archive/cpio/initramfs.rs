//! Whole cpio archives in a row, each with its own compression or none, as Linux unpacks them at boot.

use std::io::{self, Seek};

use super::header::Dialect;
use super::read::read;
use crate::formats::archive::codec::is_skippable_frame;
use crate::formats::archive::error::{Abort, unsupported};
use crate::formats::archive::handler::Pass;
use crate::formats::archive::padding::Padding;
use crate::formats::archive::{Codec, ExpansionBudget, Span};

const MAX_PARTS: usize = 1000;
/// The kernel finds a plain cpio only at a multiple of this.
const ALIGNMENT: u64 = 4;

/// The normal form of `input`, whose first stream holds `first`, if it is such a row.
pub fn normalize(pass: &mut dyn Pass, input: &Span, first: &Span) -> io::Result<Option<Span>> {
    if !is_whole(first)? {
        return Ok(None);
    }
    let Some(parts) = split(pass.budget(), input)? else { return Ok(None) };
    let mut out = pass.budget().spool();
    for (part, padding) in parts {
        pass.payload(&part)?.copy_to(&mut out)?;
        padding.write(&mut out)?;
    }
    out.finish().map(Some)
}

/// Whether `input` is cpio archives and nothing else, unlike one piece of a stream that was cut up.
fn is_whole(input: &Span) -> io::Result<bool> {
    match read(input) {
        Ok((archives, rest)) => Ok(!archives.is_empty() && rest.len() == 0),
        Err(error) if Abort::of(&error).is_some() => Err(error),
        Err(_) => Ok(false),
    }
}

/// Each part with the padding after it. `None` if any is something else.
fn split(budget: &ExpansionBudget, input: &Span) -> io::Result<Option<Vec<(Span, Padding)>>> {
    let is_plain = |at| input.read(at, 8).map(|head| Dialect::of(&head).is_some());
    let (mut parts, mut at) = (Vec::new(), 0);
    while at < input.len() {
        let (rest, head) = (input.from(at)?, input.read(at, 8)?);
        let len = if is_plain(at)? {
            rest.len() - read(&rest)?.1.len()
        } else if let Some(codec) = Codec::of_head(&head).filter(|_| !is_skippable_frame(&head)) {
            let mut reader = rest.buffered();
            if !is_whole(&budget.read_all(budget.metered(codec.stream_decoder(&mut reader)?))?)? {
                return Ok(None);
            }
            reader.stream_position()?
        } else {
            return Ok(None);
        };
        if parts.len() == MAX_PARTS {
            return Err(unsupported(format!("it has more than {MAX_PARTS} parts")));
        }
        let next = at + len + rest.from(len)?.leading_zeros()?;
        let padding = Padding::of(at + len, next, if is_plain(next)? { ALIGNMENT } else { 1 });
        parts.push((rest.slice(0, len)?, padding));
        at = next;
    }
    Ok(Some(parts))
}
