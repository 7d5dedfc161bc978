//! Telling from a file's first bytes whether it is something other than ordinary source.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use base64::Engine;
use memchr::memmem;

/// How much of a file's start is looked at.
const START: usize = 1024;

/// How each of the files that hermetic writes about a build begins.
const EVIDENCE: [&[u8]; 4] = [
    b"hermetic-bundle.json\0",
    crate::model::receipt::OPENING,
    b"{\n  \"format\": \"hermetic-sources\"",
    b"\n### hermetic build ",
];
const ENVELOPE: &[u8] = br#"{"payloadType":"application/vnd.in-toto+json","payload":""#;
const SBOM: &[u8] = b"{\n  \"bomFormat\": \"CycloneDX\",\n  \"components\": [";
/// Near the end of an SBOM, the tool that wrote it.
const SBOM_TOOL: &[u8] =
    b"\"tools\": {\n      \"components\": [\n        {\n          \"name\": \"hermetic\",";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileKind {
    Ordinary,
    /// It stands in for a file that Git LFS has not fetched.
    LfsPointer,
    /// A bundle, receipt, attestation, SBOM or report that hermetic wrote.
    Evidence,
    PrivateKey,
}

impl FileKind {
    /// In the order of their discriminants, which stamps store.
    pub const ALL: [Self; 4] = [Self::Ordinary, Self::LfsPointer, Self::Evidence, Self::PrivateKey];

    /// The kind of `file`, which has `size` bytes, and the bytes that were read to tell.
    pub fn of(file: &File, size: u64) -> io::Result<(Self, Vec<u8>)> {
        let mut start = Vec::with_capacity(START);
        file.take(START as u64).read_to_end(&mut start)?;
        let kind = if size < START as u64 && is_lfs_pointer(&start) {
            Self::LfsPointer
        } else if is_private_key(&start) {
            Self::PrivateKey
        } else if is_evidence(&start) || start.starts_with(SBOM) && is_our_sbom(file, size) {
            Self::Evidence
        } else {
            Self::Ordinary
        };
        Ok((kind, start))
    }
}

pub fn is_lfs_pointer(start: &[u8]) -> bool {
    start.starts_with(b"version https://git-lfs.github.com/spec/v1") && contains(start, b"\noid sha256:")
}

fn is_private_key(start: &[u8]) -> bool {
    let text = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).trim_ascii_start();
    let label = text.strip_prefix(b"-----BEGIN ").and_then(|rest| rest.split(|&byte| byte == b'-').next());
    label.is_some_and(|label| contains(label, b"PRIVATE KEY"))
}

fn is_evidence(start: &[u8]) -> bool {
    let statement = start.strip_prefix(ENVELOPE).and_then(|payload| payload.get(..200));
    let statement = statement.and_then(|text| base64::engine::general_purpose::STANDARD.decode(text).ok());
    let is_report = start.starts_with(b"<!DOCTYPE html>\n")
        && [&b"<title>hermetic check: "[..], b"<title>hermetic diff: ", b"<title>hermetic reproduce: "]
            .iter()
            .any(|title| contains(start, title));
    is_report
        || statement.is_some_and(|statement| contains(&statement, br#""buildType":"urn:hermetic:"#))
        || EVIDENCE.iter().any(|opening| start.starts_with(opening))
}

fn is_our_sbom(file: &File, size: u64) -> bool {
    let mut end = vec![0; size.min(START as u64) as usize];
    let offset = size - end.len() as u64;
    file.read_exact_at(&mut end, offset).is_ok() && contains(&end, SBOM_TOOL)
}

fn contains(text: &[u8], part: &[u8]) -> bool {
    memmem::find(text, part).is_some()
}
