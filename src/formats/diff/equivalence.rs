//! Whether two files differ only in how they were packed, or in the ids that a linker gave them.
//!
//! Unlike a comparison, it judges nothing by the look of a text. What it cannot read is not equivalent.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::io::{self, Seek};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use md5::{Digest as _, Md5};
use serde::{Deserialize, Serialize};

use super::file_type::FileType;
use super::{classify, executable};
use crate::base::{Blob, IoContext, Result};
use crate::formats::archive::container::{Compression, Container, Field, Kind, Member};
use crate::formats::archive::error::{Abort, MAX_DEPTH};
use crate::formats::archive::{CHUNK, ExpansionBudget, Format, Span};
use crate::store::Store;

/// How many lists of checksums may differ, and how long each may be.
const MAX_LISTS: usize = 100;
const MAX_LIST_BYTES: u64 = 64 << 20;

/// What two equivalent files may differ in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SetAside {
    Times,
    Owner,
    Order,
    RecordOrder,
    Compression,
    Headers,
    BuildId,
    Checksums,
}

impl fmt::Display for SetAside {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Times => "the times in archives' headers",
            Self::Owner => "the one user who owns every member",
            Self::Order => "the order of the members",
            Self::RecordOrder => "the order of the lines in RECORD or md5sums",
            Self::Compression => "how the same data is compressed",
            Self::Headers => "how the same headers are encoded or padded",
            Self::BuildId => "a program's build id, and the checksum of its debug file",
            Self::Checksums => "the checksums of equivalent members, in RECORD or md5sums",
        })
    }
}

/// What must be set aside for the two files to be equal; `None` if that is not enough.
pub fn equivalent(store: &Store, a: &Path, b: &Path) -> Result<Option<BTreeSet<SetAside>>> {
    let (left, right) = (Span::open(a).cannot_input("read", a)?, Span::open(b).cannot_input("read", b)?);
    let budget = ExpansionBudget::for_comparing(store, left.len() + right.len());
    let mut judge = Judge { budget, set_aside: BTreeSet::new(), twins: Vec::new(), lists: Vec::new() };
    let holds = judge
        .files([&left, &right], 0, false)
        .and_then(|holds| Ok(holds && judge.lists_agree()?))
        .cannot("compare", a)?;
    Ok(holds.then_some(judge.set_aside))
}

struct Judge<'a> {
    budget: ExpansionBudget<'a>,
    set_aside: BTreeSet<SetAside>,
    /// How lists spell the checksums of the members that are equivalent and not equal: A's, then B's.
    twins: Vec<[String; 2]>,
    /// The lists of checksums that differ. They are judged last, since they may come before what they list.
    lists: Vec<[Span; 2]>,
}

impl Judge<'_> {
    /// `is_installed` says that they lie in a package whose owners reach the user's disk.
    fn files(&mut self, [a, b]: [&Span; 2], depth: usize, is_installed: bool) -> io::Result<bool> {
        if a.same(b)? {
            return Ok(true);
        }
        if a.read(0, 4)? == b"\x7fELF" {
            return self.programs([a, b]);
        }
        let is_packed = |found: &FileType| found.is_compression() || found.is_among(&["tar", "zip", "ar"]);
        let (file_type, other) = (FileType::of(a, "")?, FileType::of(b, "")?);
        let Some(file_type) = file_type.filter(is_packed).filter(|_| file_type == other && depth < MAX_DEPTH)
        else {
            return Ok(false);
        };
        let (Ok(left), Ok(right)) = (file_type.describe(a), file_type.describe(b)) else { return Ok(false) };
        let (ours, theirs) = (left.keyed(), right.keyed());
        if ours.len() != theirs.len() || !self.fields(&left.fields, &right.fields, false) {
            return Ok(false);
        }
        if !ours.keys().eq(theirs.keys()) {
            if !(left.is_unordered && right.is_unordered) {
                return Ok(false);
            }
            self.set_aside.insert(SetAside::Order);
        }
        let any_owner = !is_installed && has_one_owner(&left) && has_one_owner(&right);
        let is_installed = is_installed || file_type.is_among(&["ar"]);
        for (key, a) in &ours {
            let Some(b) = theirs.get(key) else { return Ok(false) };
            if !self.fields(&a.fields, &b.fields, any_owner)
                || !self.contents([a, b], depth + 1, is_installed)?
            {
                return Ok(false);
            }
        }
        if self.set_aside.is_empty() {
            self.set_aside.insert(if file_type.is_compression() {
                SetAside::Compression
            } else {
                SetAside::Headers
            });
        }
        Ok(true)
    }

    fn fields(&mut self, a: &[Field], b: &[Field], any_owner: bool) -> bool {
        for field in a.iter().chain(b).filter(|field| value(a, field.name) != value(b, field.name)) {
            self.set_aside.insert(match field.name {
                _ if field.kind == Kind::Timestamp => SetAside::Times,
                Field::OWNER | Field::OWNER_NAME if any_owner => SetAside::Owner,
                _ => return false,
            });
        }
        true
    }

    fn contents(&mut self, [a, b]: [&Member; 2], depth: usize, is_installed: bool) -> io::Result<bool> {
        let is_packed_alike = a.compression == b.compression && a.raw.same(&b.raw)?;
        if is_packed_alike {
            return Ok(a.checksum == b.checksum);
        }
        let (Some(left), Some(right)) = (self.expand(a)?, self.expand(b)?) else { return Ok(false) };
        if !a.matches_checksum(&left)? || !b.matches_checksum(&right)? {
            return Ok(false);
        }
        if left.same(&right)? {
            // A gzip file's bytes include its time.
            self.set_aside
                .extend((!a.name.is_empty() || a.raw.len() != b.raw.len()).then_some(SetAside::Compression));
            return Ok(true);
        }
        if a.name.ends_with(".dist-info/RECORD") || is_installed && a.name == "./md5sums" {
            self.lists.push([left, right]);
            return Ok(self.lists.len() <= MAX_LISTS);
        }
        // A script can be made to parse as an archive, with its commands where a header has its times.
        let is_archive =
            a.name.is_empty() || Format::of_extension(a.name.as_bytes()).is_some() || a.name.ends_with(".a");
        let holds = if is_archive {
            self.files([&left, &right], depth, is_installed)?
        } else {
            self.programs([&left, &right])?
        };
        if holds && !a.name.is_empty() {
            let [[md5, record], [other_md5, other_record]] = [checksums(&left)?, checksums(&right)?];
            self.twins.extend([[md5, other_md5], [record, other_record]]);
        }
        Ok(holds)
    }

    /// The content. `None` also if it is in several streams, since some readers stop after the first.
    fn expand(&self, member: &Member) -> io::Result<Option<Span>> {
        let Compression::Framed(codec) = member.compression else {
            return Ok(member.decompress(&self.budget)?.ok());
        };
        let mut input = member.raw.buffered();
        let content = self.budget.read_all(self.budget.metered(codec.stream_decoder(&mut input)?));
        match content {
            Err(cause) if matches!(Abort::of(&cause), Some(Abort::Fatal(_))) => Err(cause),
            content => {
                Ok(member.raw.from(input.stream_position()?)?.is_zeros()?.then_some(content.ok()).flatten())
            }
        }
    }

    /// Whether two ELF files have the same bytes, but for their ids.
    fn programs(&mut self, [a, b]: [&Span; 2]) -> io::Result<bool> {
        let ids = executable::build_ids(a)?;
        if a.len() != b.len() || ids != executable::build_ids(b)? {
            return Ok(false);
        }
        let mut at = a.mismatch(b, 0)?;
        while let Some(id) = ids.iter().find(|id| id.contains(&at)) {
            at = a.mismatch(b, id.end)?;
        }
        self.set_aside.insert(SetAside::BuildId);
        Ok(at == a.len())
    }

    /// Whether A's lists have the lines of B's, once they have B's checksums for the equivalent members.
    fn lists_agree(&mut self) -> io::Result<bool> {
        let twins: HashMap<&str, &str> = self.twins.iter().map(|[a, b]| (&a[..], &b[..])).collect();
        for [a, b] in &self.lists {
            let read = |list: &Span| {
                Ok::<_, io::Error>(
                    String::from_utf8(list.read(0, MAX_LIST_BYTES)?)
                        .ok()
                        .filter(|_| list.len() <= MAX_LIST_BYTES),
                )
            };
            let (Some(a), Some(b)) = (read(a)?, read(b)?) else { return Ok(false) };
            let translate = |line: &str| {
                // `MD5  NAME`, or `NAME,sha256=HASH,SIZE`.
                let sum = line
                    .rfind(",sha256=")
                    .map_or(line.get(..32), |at| Some(line[at..].trim_end()))
                    .unwrap_or_default();
                twins.get(sum).map_or(line.to_owned(), |twin| line.replacen(sum, twin, 1))
            };
            let ours = Vec::from_iter(a.split('\n').map(translate));
            let theirs = Vec::from_iter(b.split('\n').map(str::to_owned));
            self.set_aside.extend((!ours.iter().eq(a.split('\n'))).then_some(SetAside::Checksums));
            self.set_aside.extend((ours != theirs).then_some(SetAside::RecordOrder));
            // A quoted name may hold a line end.
            if ours.iter().any(|line| line.matches('"').count() % 2 == 1)
                || !classify::rearranged(ours, theirs)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// As Debian's `md5sums` has it, and as a wheel's `RECORD` does.
fn checksums(content: &Span) -> io::Result<[String; 2]> {
    let mut md5 = Md5::new();
    for at in (0..content.len()).step_by(CHUNK) {
        md5.update(content.read(at, CHUNK as u64)?);
    }
    let Blob { digest, size } = Blob::read(content.reader())?;
    Ok([hex::encode(md5.finalize()), format!(",sha256={},{size}", URL_SAFE_NO_PAD.encode(digest.as_bytes()))])
}

fn value<'a>(fields: &'a [Field], name: &str) -> Option<&'a str> {
    fields.iter().find(|field| field.name == name).map(|field| &field.value[..])
}

/// Whether all members have one owner, and none runs with its owner's rights.
fn has_one_owner(archive: &Container) -> bool {
    let owners = archive
        .members
        .iter()
        .map(|member| [Field::OWNER, Field::OWNER_NAME].map(|name| value(&member.fields, name)));
    let sets_id = |member: &Member| {
        value(&member.fields, Field::MODE)
            .is_some_and(|mode| u32::from_str_radix(mode, 8).map_or(true, |mode| mode & 0o6000 != 0))
    };
    BTreeSet::from_iter(owners).len() == 1 && !archive.members.iter().any(sets_id)
}
