//! Reading a repository's objects, and writing them with bytes that no version of git or zlib changes.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Take, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use crate::base::{Blob, Error, Hashing, IoContext, Result};
use crate::model::project_lock::SHA256_DIGITS;
use crate::store::Store;

/// The most that one uncompressed block of a zlib stream holds.
const BLOCK: u64 = 65_535;

/// A running `git cat-file --batch`.
pub struct Objects {
    git: Child,
    ask: ChildStdin,
    answers: BufReader<ChildStdout>,
}

pub struct Header {
    id: String,
    pub kind: String,
    pub size: u64,
}

impl Drop for Objects {
    fn drop(&mut self) {
        drop(self.git.kill().and_then(|()| self.git.wait()));
    }
}

impl Objects {
    /// `git` is set to run in the repository, and has no subcommand yet.
    pub fn open(mut git: Command) -> Result<Self> {
        git.args(["cat-file", "--batch"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut git = git.spawn().cannot("run", "git")?;
        let (ask, answers) = git.stdin.take().zip(git.stdout.take()).expect("both were piped");
        Ok(Self { git, ask, answers: BufReader::new(answers) })
    }

    pub fn read<T>(
        &mut self,
        name: &[u8],
        consume: impl FnOnce(Header, &mut Take<&mut dyn Read>) -> Result<T>,
    ) -> Result<T> {
        let (shown, mut line) = (format!("the git object {}", String::from_utf8_lossy(name)), Vec::new());
        (self.ask.write_all(&[name, b"\n"].concat()))
            .and_then(|()| self.answers.read_until(b'\n', &mut line))
            .cannot("read", &shown)?;
        let header = match String::from_utf8_lossy(&line).split_whitespace().collect::<Vec<_>>()[..] {
            [id, kind, size] => {
                size.parse().ok().map(|size| Header { id: id.into(), kind: kind.into(), size })
            }
            _ => None,
        };
        let header = header.ok_or_else(|| {
            Error::input(format!("the clone lacks {shown}"))
                .hint("use a clone that is not shallow, partial or damaged")
        })?;
        let mut content = (&mut self.answers as &mut dyn Read).take(header.size);
        let consumed = consume(header, &mut content)?;
        // A newline follows, so this also fails if the content was cut short.
        io::copy(&mut content, &mut io::sink())
            .and_then(|_| self.answers.read_exact(&mut [0]))
            .cannot("read", &shown)?;
        Ok(consumed)
    }

    pub fn id_of(&mut self, name: &[u8]) -> Result<String> {
        self.read(name, |header, _| Ok(header.id))
    }

    pub fn content(&mut self, id: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read(id.as_bytes(), |_, content| content.read_to_end(&mut bytes).cannot("read", id))?;
        Ok(bytes)
    }

    /// The object's kind, and the lines that it starts with.
    fn start(&mut self, id: &str) -> Result<(String, String)> {
        self.read(id.as_bytes(), |header, content| {
            let mut start = Vec::new();
            content.take(256).read_to_end(&mut start).cannot("read", id)?;
            Ok((header.kind, String::from_utf8_lossy(&start).into_owned()))
        })
    }

    /// The commit itself is asked, since a shallow clone hides parents.
    pub fn has_parent(&mut self, commit: &str) -> Result<bool> {
        Ok(self.start(commit)?.1.lines().nth(1).is_some_and(|line| line.starts_with("parent ")))
    }

    /// The tag objects on the way from `id` to a commit, and that commit.
    pub fn tag_chain(&mut self, id: &str) -> Result<(Vec<String>, String)> {
        let (mut chain, mut id) = (Vec::new(), id.to_owned());
        while let (kind, start) = self.start(&id)?
            && kind == "tag"
            && !chain.contains(&id)
        {
            let next = start.split_whitespace().nth(1).unwrap_or_default().to_owned();
            chain.push(std::mem::replace(&mut id, next));
        }
        Ok((chain, id))
    }

    pub fn store_loose(&mut self, store: &Store, id: &str) -> Result<Blob> {
        self.read(id.as_bytes(), |Header { kind, size, .. }, content| {
            let mut file = BufWriter::new(Hashing::new(store.temp_file()?));
            let written = write_zlib(format!("{kind} {size}\0").as_bytes().chain(content), &mut file)
                .and_then(|()| Ok(file.into_inner()?));
            let (file, blob) = written.cannot("write in", store.root())?.finish();
            store.adopt(file.into_temp_path(), blob.digest).map(|()| blob)
        })
    }
}

/// How the `config` of a repository that has `commit` starts. It ends within `[core]`.
pub fn format_settings(commit: &str) -> &'static str {
    match commit.len() {
        SHA256_DIGITS => "[extensions]\n\tobjectformat = sha256\n[core]\n\trepositoryformatversion = 1\n",
        _ => "[core]\n\trepositoryformatversion = 0\n",
    }
}

/// Nothing is compressed. These bytes are in an action's id, and a compressor's change with its version.
pub fn write_zlib(mut content: impl Read, out: &mut impl Write) -> io::Result<()> {
    const MODULUS: u64 = 65_521;
    out.write_all(&[0x78, 0x01])?;
    let (mut low, mut high, mut block) = (1, 0, Vec::new());
    loop {
        block.clear();
        let size = content.by_ref().take(BLOCK).read_to_end(&mut block)? as u16;
        let is_last = u64::from(size) < BLOCK;
        out.write_all(
            &[&[u8::from(is_last)][..], &size.to_le_bytes(), &(!size).to_le_bytes(), &block].concat(),
        )?;
        for &byte in &block {
            low += u64::from(byte);
            high += low;
        }
        (low, high) = (low % MODULUS, high % MODULUS);
        if is_last {
            return out.write_all(&((high << 16 | low) as u32).to_be_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zlib_reads_what_is_written_at_every_edge_of_a_block() {
        for size in [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 3 * BLOCK] {
            let content = Vec::from_iter((0..size).map(|index| !(index % 7) as u8));
            let (mut stream, mut read) = (Vec::new(), Vec::new());
            write_zlib(&content[..], &mut stream).unwrap();
            flate2::read::ZlibDecoder::new(&stream[..]).read_to_end(&mut read).unwrap();
            assert!(read == content, "{size}");
        }
    }
}
