//! The header of a cpio member, in the three formats that are text.

use std::io;

use crate::formats::archive::error::{damaged, unsupported};

pub const MAGIC_LEN: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Newc,
    /// Like `Newc`, with a sum of each file's bytes.
    Crc,
    /// POSIX's, in octal.
    Odc,
}

#[derive(Clone, Copy, Default)]
pub struct Header {
    /// Major and minor number; `Odc` has both in the second.
    pub disk: [u64; 2],
    pub inode: u64,
    pub mode: u64,
    pub uid: u64,
    pub gid: u64,
    pub links: u64,
    /// The device that a special file stands for, written like `disk`.
    pub device: [u64; 2],
    pub time: u64,
    pub name_len: u64,
    pub size: u64,
    pub sum: u64,
}

impl Dialect {
    pub fn of(head: &[u8]) -> Option<Self> {
        [Self::Newc, Self::Crc, Self::Odc].into_iter().find(|dialect| head.starts_with(dialect.magic()))
    }

    fn magic(self) -> &'static [u8; MAGIC_LEN] {
        match self {
            Self::Newc => b"070701",
            Self::Crc => b"070702",
            Self::Odc => b"070707",
        }
    }

    pub fn header_len(self) -> u64 {
        if self == Self::Odc { 76 } else { 110 }
    }

    /// Contents and headers start at a multiple of this.
    pub fn alignment(self) -> u64 {
        if self == Self::Odc { 1 } else { 4 }
    }

    /// The header's numbers in their order, each with its count of digits.
    fn fields(self, header: &mut Header) -> Vec<(&mut u64, usize)> {
        let Header {
            disk: [disk_major, disk],
            inode,
            mode,
            uid,
            gid,
            links,
            device: [major, device],
            time,
            name_len,
            size,
            sum,
        } = header;
        if self == Self::Odc {
            let short = [disk, inode, mode, uid, gid, links, device].map(|field| (field, 6));
            return short.into_iter().chain([(time, 11), (name_len, 6), (size, 11)]).collect();
        }
        [inode, mode, uid, gid, links, time, size, disk_major, disk, major, device, name_len, sum]
            .map(|field| (field, 8))
            .into()
    }

    pub fn parse(self, bytes: &[u8]) -> io::Result<Header> {
        let mut rest = bytes.strip_prefix(self.magic()).ok_or_else(|| damaged("a header has no magic"))?;
        let (mut header, radix) = (Header::default(), if self == Self::Odc { 8 } else { 16 });
        for (field, width) in self.fields(&mut header) {
            let digits = rest.split_off(..width).and_then(|digits| str::from_utf8(digits).ok());
            let number = digits.and_then(|digits| u64::from_str_radix(digits, radix).ok());
            *field = number.ok_or_else(|| damaged("a header holds a bad number"))?;
        }
        Ok(header)
    }

    pub fn encode(self, mut header: Header) -> io::Result<Vec<u8>> {
        let mut bytes = self.magic().to_vec();
        for (&mut number, width) in self.fields(&mut header) {
            let digits =
                if self == Self::Odc { format!("{number:0width$o}") } else { format!("{number:0width$X}") };
            if digits.len() > width {
                return Err(unsupported(format!("its headers cannot hold the number {number}")));
            }
            bytes.extend(digits.as_bytes());
        }
        Ok(bytes)
    }
}
