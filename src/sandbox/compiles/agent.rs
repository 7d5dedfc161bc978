//! Talking to a compiler that has become an agent. It does only what it is told, and the two sides speak in turn.
//!
//! A message is made of little-endian 64-bit numbers, and of texts that each follow their length. A step can send
//! anything, so every size has a limit.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::net::UnixStream;

use rustix::fs::FileType;

/// The kernel's limit on a program's arguments and variables is lower.
const MAX_WORD_BYTES: u64 = 8 << 20;
const MAX_WORDS: u64 = 1 << 20;
const MAX_TRACE_BYTES: u64 = 256 << 20;

/// `enum order` in `cures/compiles.c`.
#[derive(Clone, Copy)]
enum Order {
    Describe = 1,
    Send,
    Write,
    Unlink,
    Confirm,
    Hold,
    Exit,
    Run,
    Finish,
    Plain,
}

/// How a compiler was called.
pub struct Call {
    /// Its file, with no symlink.
    pub program: Vec<u8>,
    pub folder: Vec<u8>,
    pub argv: Vec<Vec<u8>>,
    pub env: Vec<Vec<u8>>,
    /// The umask, and the limits on file size, stack and address space.
    pub limits: [u64; 4],
    /// Its stdin is `/dev/null`.
    pub has_no_input: bool,
    /// Its stdout is its stderr.
    pub has_one_stream: bool,
    pub has_terminal: bool,
}

/// What `stat` says. Times are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Status {
    pub device: u64,
    pub inode: u64,
    pub mode: u32,
    pub links: u64,
    pub size: u64,
    pub modified: i64,
    pub changed: i64,
}

impl Status {
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }
}

/// An error is its number.
pub type Found = Result<Status, u64>;
pub const ABSENT: Found = Err(2);

/// What is at a path now.
#[derive(Clone)]
pub struct Description {
    /// Of a symlink, that of the link itself.
    pub own: Found,
    pub link: Vec<u8>,
    pub target: Found,
    /// The path with no symlink; empty if it leads nowhere.
    pub real: Vec<u8>,
}

/// `enum use` in `cures/compiles.h`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    Look,
    LookAtLink,
    Read,
    List,
    /// Makes a file where there must be none.
    Create,
    /// Writes a file, whatever it held.
    Replace,
    /// Writes in a file, renames it, or changes its mode.
    Change,
    Append,
    Remove,
    /// Tries to run the file, which may be a script.
    Start,
    /// The program that the kernel then started.
    Program,
    MapCode,
    /// Reads the call's stdin.
    ReadInput,
    /// The path is a system call's number.
    Unknown,
}

const USES: [Use; 14] = {
    use Use::*;
    [
        Look, LookAtLink, Read, List, Create, Replace, Change, Append, Remove, Start, Program, MapCode,
        ReadInput, Unknown,
    ]
};

pub struct Event<'a> {
    pub kind: Use,
    /// Absolute, but not tidied.
    pub path: &'a [u8],
    /// Just before the use. For `LookAtLink` and for each change, it is that of a symlink itself.
    pub before: Found,
}

pub struct Run {
    /// `None` if a signal ended it.
    pub code: Option<u8>,
    /// How many of its processes died of SIGKILL.
    pub killed: u64,
    /// The most bytes that one of its processes used.
    pub memory: u64,
    trace: Option<Vec<u8>>,
    /// What it printed on stdout and on stderr; `None` if that is too much.
    pub printed: Option<[Vec<u8>; 2]>,
}

impl Run {
    /// `None` if some are lost.
    pub fn events(&self) -> Option<Vec<Event<'_>>> {
        let (mut rest, mut events) = (self.trace.as_deref()?, Vec::new());
        while !rest.is_empty() {
            let kind = *USES.get(usize::try_from(rest.number().ok()?).ok()?)?;
            let (length, path) = (usize::try_from(rest.number().ok()?).ok()?, rest);
            rest = rest.get(length..)?;
            events.push(Event { kind, path: &path[..length], before: rest.status().ok()? });
        }
        Some(events)
    }
}

trait Fields: Read + Sized {
    fn number(&mut self) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.read_exact(&mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    /// `None` if it is longer than `limit`.
    fn text_up_to(&mut self, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let length = self.number()?;
        if length > limit {
            return io::copy(&mut self.take(length), &mut io::sink()).map(|_| None);
        }
        let mut bytes = vec![0; length as usize];
        self.read_exact(&mut bytes).map(|()| Some(bytes))
    }

    fn text(&mut self) -> io::Result<Vec<u8>> {
        self.text_up_to(MAX_WORD_BYTES)?.ok_or(io::ErrorKind::InvalidData.into())
    }

    fn list(&mut self) -> io::Result<Vec<Vec<u8>>> {
        let (count, mut words) = (self.number()?, self.take(2 * MAX_WORD_BYTES + 8 * MAX_WORDS));
        (0..count).map(|_| words.text()).collect()
    }

    /// Gives `take` the pieces of a file as one stream, and skips what it leaves.
    fn pieces<T>(&mut self, take: impl FnOnce(&mut dyn Read) -> T) -> io::Result<T> {
        let mut pieces = Pieces { stream: self, left: Some(0) };
        let taken = take(&mut pieces);
        io::copy(&mut pieces, &mut io::sink()).map(|_| taken)
    }

    /// `None` if they are more than `limit` together.
    fn pieces_up_to(&mut self, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let mut whole = Vec::new();
        let size = self.pieces(|pieces| pieces.take(limit + 1).read_to_end(&mut whole))??;
        Ok((size as u64 <= limit).then_some(whole))
    }

    fn status(&mut self) -> io::Result<Found> {
        if let error @ 1.. = self.number()? {
            return Ok(Err(error));
        }
        Ok(Ok(Status {
            device: self.number()?,
            inode: self.number()?,
            mode: self.number()? as u32,
            links: self.number()?,
            size: self.number()?,
            modified: self.number()?.cast_signed(),
            changed: self.number()?.cast_signed(),
        }))
    }

    fn description(&mut self) -> io::Result<Description> {
        let own = self.status()?;
        let is_link = own.is_ok_and(|status| status.kind().is_symlink());
        let (link, target) = if is_link { (self.text()?, self.status()?) } else { (Vec::new(), own) };
        Ok(Description { own, link, target, real: if target.is_ok() { self.text()? } else { Vec::new() } })
    }
}

impl<R: Read> Fields for R {}

/// A file travels as texts, and an empty one ends it.
struct Pieces<S> {
    stream: S,
    /// Of the piece that is being read; `None` at the end.
    left: Option<u64>,
}

impl<R: Read> Read for Pieces<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == Some(0) {
            self.left = Some(self.stream.number()?).filter(|length| *length > 0);
        }
        let Some(left) = &mut self.left else { return Ok(0) };
        let count = buffer.len().min(usize::try_from(*left).unwrap_or(usize::MAX));
        self.stream.read_exact(&mut buffer[..count])?;
        *left -= count as u64;
        Ok(count)
    }
}

impl<W: Write> Write for Pieces<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !bytes.is_empty() {
            self.stream.write_all(&(bytes.len() as u64).to_le_bytes())?;
        }
        self.stream.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Agent<'a> {
    from: BufReader<&'a UnixStream>,
    to: BufWriter<&'a UnixStream>,
}

impl<'a> Agent<'a> {
    pub fn greet(connection: &'a UnixStream) -> io::Result<(Self, Call)> {
        let mut from = BufReader::with_capacity(1 << 16, connection);
        let call = Call {
            program: from.text()?,
            folder: from.text()?,
            argv: from.list()?,
            env: from.list()?,
            limits: [from.number()?, from.number()?, from.number()?, from.number()?],
            has_no_input: from.number()? != 0,
            has_one_stream: from.number()? != 0,
            has_terminal: from.number()? != 0,
        };
        Ok((Self { from, to: BufWriter::with_capacity(1 << 16, connection) }, call))
    }

    fn put_number(&mut self, number: u64) -> io::Result<()> {
        self.to.write_all(&number.to_le_bytes())
    }

    fn put_text(&mut self, text: &[u8]) -> io::Result<()> {
        self.put_number(text.len() as u64).and_then(|()| self.to.write_all(text))
    }

    /// Gives the time that a file would get, before the first path is looked at.
    fn ask_about(&mut self, order: Order, paths: &[&str]) -> io::Result<i64> {
        self.put_number(order as u64)?;
        self.put_number(paths.len() as u64)?;
        paths.iter().try_for_each(|path| self.put_text(path.as_bytes()))?;
        self.to.flush()?;
        self.from.number().map(u64::cast_signed)
    }

    fn tell(&mut self, order: Order) -> io::Result<()> {
        self.put_number(order as u64).and_then(|()| self.to.flush())
    }

    pub fn describe(&mut self, paths: &[&str]) -> io::Result<Vec<Description>> {
        if !paths.is_empty() {
            self.ask_about(Order::Describe, paths)?;
        }
        paths.iter().map(|_| self.from.description()).collect()
    }

    /// Gives `take` each file's bytes, or each folder's names. With each result comes the file's status afterwards;
    /// and before them all, the time before.
    pub fn read<T>(
        &mut self,
        paths: &[&str],
        mut take: impl FnMut(&str, &mut dyn Read) -> T,
    ) -> io::Result<(i64, Vec<(T, Found)>)> {
        let now = if paths.is_empty() { 0 } else { self.ask_about(Order::Send, paths)? };
        let read = |path: &&str| Ok((self.from.pieces(|bytes| take(path, bytes))?, self.from.status()?));
        Ok((now, paths.iter().map(read).collect::<io::Result<_>>()?))
    }

    fn put_pieces<T>(&mut self, give: impl FnOnce(&mut dyn Write) -> T) -> io::Result<T> {
        let given = give(&mut Pieces { stream: &mut self.to, left: None });
        self.put_number(0).map(|()| given)
    }

    /// Replaces what is at `path`. `has_written` tells whether that worked.
    pub fn write<T>(
        &mut self,
        path: &str,
        mode: u32,
        give: impl FnOnce(&mut dyn Write) -> T,
    ) -> io::Result<T> {
        self.put_number(Order::Write as u64)?;
        self.put_text(path.as_bytes())?;
        self.put_number(mode.into())?;
        self.put_pieces(give)
    }

    /// The same for what `exit` is to print: `give` is called for stdout with 0, and for stderr with 1.
    pub fn hold<T>(&mut self, give: impl Fn(usize, &mut dyn Write) -> T) -> io::Result<[T; 2]> {
        self.put_number(Order::Hold as u64)?;
        Ok([self.put_pieces(|to| give(0, to))?, self.put_pieces(|to| give(1, to))?])
    }

    pub fn remove(&mut self, path: &[u8]) -> io::Result<()> {
        self.put_number(Order::Unlink as u64).and_then(|()| self.put_text(path))
    }

    pub fn has_written(&mut self) -> io::Result<bool> {
        self.tell(Order::Confirm)?;
        Ok(self.from.number()? != 0)
    }

    /// Ends the call as if the compiler had printed what the agent holds, and exited so.
    pub fn exit(mut self, code: u8) -> io::Result<()> {
        self.put_number(Order::Exit as u64)?;
        self.put_number(code.into()).and_then(|()| self.to.flush())
    }

    /// Runs the compiler under a tracer, and holds back what it prints. `None` if it cannot be traced, and has not run.
    pub fn run(&mut self, most_printed: u64) -> io::Result<Option<Run>> {
        self.tell(Order::Run)?;
        let from = &mut self.from;
        if from.number()? == 0 {
            return Ok(None);
        }
        let (status, killed, kilobytes, is_cut) =
            (from.number()?, from.number()?, from.number()?, from.number()?);
        Ok(Some(Run {
            code: (status % 128 == 0).then_some((status >> 8) as u8),
            killed,
            memory: kilobytes.saturating_mul(1024),
            trace: from.text_up_to(MAX_TRACE_BYTES)?.filter(|_| is_cut == 0),
            printed: from.pieces_up_to(most_printed)?.zip(from.pieces_up_to(most_printed)?).map(Into::into),
        }))
    }

    /// Ends the call as the last run ended.
    pub fn finish(mut self) -> io::Result<()> {
        self.tell(Order::Finish)
    }

    /// Lets the compiler run as it was called.
    pub fn let_go(mut self) -> io::Result<()> {
        self.tell(Order::Plain)
    }
}
