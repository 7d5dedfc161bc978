//! The zeros after an archive's end, which fill a block or bring the file to a size that its reader expects.

use std::io::{self, Read};

use super::Spool;
use super::error::unsupported;

/// What tar pads to by default: 20 blocks.
pub const TAR_RECORD: u64 = 20 * 512;

#[derive(Clone, Copy)]
pub enum Padding {
    None,
    ToMultipleOf(u64),
    ToLength(u64),
}

impl Padding {
    /// The padding of a file of `len` bytes whose data ends at `used`. `usual` is its writers' default block.
    /// Any other block cannot be told from a fixed size.
    pub fn of(used: u64, len: u64, usual: u64) -> Self {
        if len == used.next_multiple_of(usual) {
            Self::ToMultipleOf(usual)
        } else if len <= used {
            Self::None
        } else {
            Self::ToLength(len)
        }
    }

    pub fn write(self, out: &mut Spool) -> io::Result<()> {
        let len = match self {
            Self::None => return Ok(()),
            Self::ToMultipleOf(block) => out.len().next_multiple_of(block),
            Self::ToLength(len) if out.len() < len => len,
            Self::ToLength(len) => {
                return Err(unsupported(format!("it is padded to {len} bytes, and would outgrow them")));
            }
        };
        io::copy(&mut io::repeat(0).take(len - out.len()), out).map(drop)
    }
}
