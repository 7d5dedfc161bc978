//! The part of GNU tar that a bundle uses: files and symlinks, then a seal over all that came before.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::unix::fs::FileExt;

use tar::{EntryType, Header};

use super::INDEX;
use crate::base::{Blob, Digest, Error, Hashing, RelPath, Result};
use crate::model::contract::EPOCH;
use crate::model::{Leaf, Listing};

const BLOCK: usize = 512;
const SEAL: &str = "seal.sha256";
/// The seal's header and content, and the two empty blocks that end a tar.
const TAIL: usize = 4 * BLOCK;
/// The room for a name in a header.
const SHORT_NAME: usize = 100;
/// Linux's limit on a path.
const MAX_NAME: u64 = 4096;
pub const MAX_MEMBERS: usize = 2_000_000;

pub struct Writer<W>(Hashing<W>);

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Self {
        Self(Hashing::new(out))
    }

    /// For a file, the caller then writes exactly its bytes to `content`, and calls `end`.
    pub fn begin(&mut self, path: &str, leaf: &Leaf) -> io::Result<()> {
        let (kind, size, mode, target) = match leaf {
            Leaf::File { size, executable, .. } => {
                (EntryType::Regular, *size, if *executable { 0o755 } else { 0o644 }, "")
            }
            Leaf::Link { link } => (EntryType::Symlink, 0, 0o777, &link[..]),
        };
        for (kind, name) in [(EntryType::GNULongLink, target), (EntryType::GNULongName, path)] {
            if name.len() > SHORT_NAME {
                let size = name.len() as u64 + 1;
                self.0.write_all(header("././@LongLink", kind, size, 0o644, "").as_bytes())?;
                self.0.write_all(&[name.as_bytes(), b"\0"].concat())?;
                self.end(size)?;
            }
        }
        self.0.write_all(header(path, kind, size, mode, target).as_bytes())
    }

    pub fn content(&mut self) -> &mut impl Write {
        &mut self.0
    }

    pub fn end(&mut self, size: u64) -> io::Result<()> {
        self.0.write_all(&[0; BLOCK][..padding(size)])
    }

    pub fn seal(self) -> io::Result<()> {
        let (mut out, body) = self.0.finish();
        out.write_all(&tail(body.digest))?;
        out.flush()
    }
}

fn padding(size: u64) -> usize {
    (size.wrapping_neg() % BLOCK as u64) as usize
}

fn header(path: &str, kind: EntryType, size: u64, mode: u32, target: &str) -> Header {
    let mut header = Header::new_gnu();
    // Set as bytes: the library's setters would tidy a link's target.
    let old = header.as_old_mut();
    for (field, text) in [(&mut old.name, path), (&mut old.linkname, target)] {
        field.iter_mut().zip(text.bytes()).for_each(|(slot, byte)| *slot = byte);
    }
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(EPOCH);
    header.set_cksum();
    header
}

fn tail(body: Digest) -> Vec<u8> {
    let line = body.hex() + "\n";
    let header = header(SEAL, EntryType::Regular, line.len() as u64, 0o644, "");
    let mut tail = [header.as_bytes(), line.as_bytes()].concat();
    tail.resize(TAIL, 0);
    tail
}

/// The members of a bundle, after every byte of it has been checked against the seal.
pub fn sealed_body(mut file: &File) -> Result<impl Read> {
    let length = file.metadata().map_err(unreadable)?.len().saturating_sub(TAIL as u64);
    let (mut start, mut end) = (Vec::new(), vec![0; TAIL]);
    file.take(INDEX.len() as u64).read_to_end(&mut start).map_err(unreadable)?;
    let has_seal = file.read_exact_at(&mut end, length).is_ok() && end.starts_with(SEAL.as_bytes());
    if !has_seal && start != INDEX.as_bytes() {
        return Err(
            Error::input("not a bundle").hint("a bundle is the plain tar that `hermetic bundle` writes")
        );
    }
    if !has_seal {
        return Err(Error::mismatch("the bundle is truncated or damaged: it does not end with its seal"));
    }
    let body = file.rewind().and_then(|()| Blob::read(file.take(length))).map_err(unreadable)?;
    if end != tail(body.digest) {
        return Err(Error::mismatch(
            "the bundle is damaged: its bytes do not have the hash that its seal gives",
        ));
    }
    file.rewind().map_err(unreadable)?;
    Ok(BufReader::with_capacity(128 << 10, file.take(length)))
}

/// Reads at most `most` members. `keep` takes each file's bytes and names them.
pub fn read(
    body: &mut impl Read,
    most: usize,
    mut keep: impl FnMut(&mut dyn Read) -> Result<Blob>,
) -> Result<Listing> {
    let (mut members, mut long_name, mut long_target) = (Listing::new(), None, None);
    while members.len() < most {
        let mut header = Header::new_gnu();
        match io::copy(&mut body.take(BLOCK as u64), &mut &mut header.as_mut_bytes()[..])
            .map_err(unreadable)?
        {
            0 => break,
            count if count < BLOCK as u64 => return Err(malformed("a header is cut short")),
            _ => {}
        }
        // What tar would list must be what is read here, and tar skips a header with a wrong sum.
        let mut summed = header.clone();
        summed.set_cksum();
        let size = header.entry_size().ok().filter(|_| summed.cksum().ok() == header.cksum().ok());
        let size = size.ok_or_else(|| malformed("a header is not a tar header"))?;
        let mut content = body.take(size);
        let kind = header.entry_type();
        if let Some(slot) = match kind {
            EntryType::GNULongName => Some(&mut long_name),
            EntryType::GNULongLink => Some(&mut long_target),
            _ => None,
        } {
            if size > MAX_NAME {
                return Err(malformed(format_args!("a name is longer than the limit of {MAX_NAME} bytes")));
            }
            let mut name = Vec::new();
            content.read_to_end(&mut name).map_err(unreadable)?;
            *slot = Some(name);
        } else {
            let name = text(long_name.take().unwrap_or_else(|| header.path_bytes().into_owned()))?;
            let target = long_target.take().unwrap_or_else(|| header.as_old().linkname.to_vec());
            let path = RelPath::new(&name).map_err(malformed)?;
            if path.as_str() != name {
                return Err(malformed(format_args!("{name:?} is not a plain path")));
            }
            let leaf = match kind {
                EntryType::Regular => {
                    Leaf::file(keep(&mut content)?, header.mode().is_ok_and(|mode| mode & 0o100 != 0))
                }
                EntryType::Symlink if size == 0 => Leaf::Link { link: text(target)? },
                _ => return Err(malformed(format_args!("{name:?} is neither a file nor a symlink"))),
            };
            if members.insert(path, leaf).is_some() {
                return Err(malformed(format_args!("{name:?} stands twice")));
            }
        }
        if content.limit() > 0 || body.read_exact(&mut [0; BLOCK][..padding(size)]).is_err() {
            return Err(malformed("a member is cut short"));
        }
    }
    Ok(members)
}

fn text(mut bytes: Vec<u8>) -> Result<String> {
    bytes.truncate(memchr::memchr(0, &bytes).unwrap_or(bytes.len()));
    String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.is_empty())
        .ok_or_else(|| malformed("a name is empty or not UTF-8"))
}

fn unreadable(cause: io::Error) -> Error {
    Error::input(format!("cannot read the bundle: {cause}"))
}

pub fn malformed(why: impl std::fmt::Display) -> Error {
    Error::mismatch(format!("the bundle is malformed: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::mutate::{Dice, damaged};
    use crate::model::Tree;

    fn sample() -> (Listing, Vec<u8>) {
        let (long, file) = ("é/".repeat(60) + "x", Leaf::file(Blob::of(b"bytes"), true));
        let link = Leaf::Link { link: format!(".//{long}/../") };
        let members =
            [(INDEX, file.clone()), (&long[..], file.clone()), ("a\nb\\", link), (&"n".repeat(100), file)];
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes);
        for (path, leaf) in &members {
            writer.begin(path, leaf).unwrap();
            if leaf.blob().is_some() {
                writer.content().write_all(b"bytes").and_then(|()| writer.end(5)).unwrap();
            }
        }
        writer.seal().unwrap();
        (members.into_iter().map(|(path, leaf)| (RelPath::new(path).unwrap(), leaf)).collect(), bytes)
    }

    fn members(mut body: impl Read) -> Result<Listing> {
        read(&mut body, MAX_MEMBERS, |content| Ok(Blob::read(content).unwrap()))
    }

    #[test]
    fn long_and_odd_names_survive_and_every_changed_byte_is_seen() {
        let (listing, bytes) = sample();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all_at(&bytes, 0).unwrap();
        assert_eq!(members(sealed_body(&file).unwrap()).unwrap(), listing);
        for (at, byte) in bytes.iter().enumerate() {
            file.write_all_at(&[byte ^ 1], at as u64).and_then(|()| file.rewind()).unwrap();
            assert_eq!(sealed_body(&file).err().map(|error| error.exit_code()), Some(3), "{at}");
            file.write_all_at(&[*byte], at as u64).unwrap();
        }
    }

    /// Anyone can make a seal, so the reader behind it meets any bytes.
    #[test]
    fn mutated_members_give_no_more_than_the_input_holds() {
        let (_, bytes) = sample();
        let (mut read, mut refused) = (0, 0);
        for case in 0..3000 {
            let body = damaged(&mut Dice(case), &bytes[..bytes.len() - TAIL]);
            let Ok(listing) = members(&body[..]) else {
                refused += 1;
                continue;
            };
            let held = |(path, leaf): (&RelPath, &Leaf)| match leaf {
                Leaf::File { size, .. } => path.as_str().len() + *size as usize,
                Leaf::Link { link } => path.as_str().len() + link.len(),
            };
            assert!(listing.iter().map(held).sum::<usize>() <= body.len());
            read += usize::from(Tree::from_listing(&listing).is_ok());
        }
        assert!(read > 30 && refused > 30, "{read} and {refused}");
    }

    #[test]
    fn a_huge_name_is_refused_unread() {
        let header = header("x", EntryType::GNULongName, 1 << 40, 0, "");
        let endless = header.as_bytes().chain(io::repeat(b'a'));
        assert!(members(endless).is_err_and(|error| error.message.contains("limit")));
    }
}
