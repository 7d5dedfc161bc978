//! A wheel's RECORD: a CSV row of path, checksum and size for each member.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::base::Blob;

pub fn in_dist_info(name: &[u8]) -> bool {
    memchr::memchr(b'/', name).is_some_and(|slash| name[..slash].ends_with(b".dist-info"))
}

pub fn is_record(name: &[u8]) -> bool {
    memchr::memchr(b'/', name).is_some_and(|slash| in_dist_info(name) && &name[slash..] == b"/RECORD")
}

/// Splits at `separator` where it is not between quotes.
fn split(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut quoted = false;
    text.split(move |&byte| {
        quoted ^= byte == b'"';
        byte == separator && !quoted
    })
}

fn unquoted(field: &[u8]) -> Vec<u8> {
    let Some(inner) = field.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")) else {
        return field.to_vec();
    };
    // A quote inside is written twice.
    let mut second = true;
    let once = |byte: &&u8| {
        second ^= **byte == b'"';
        **byte != b'"' || second
    };
    inner.iter().filter(once).copied().collect()
}

/// The rows sorted, with the checksums of the `rewritten` members renewed, and whether any row moved.
/// `None` if a quote is left open, since rows could not be told apart then.
pub fn update(record: &[u8], rewritten: &HashMap<&[u8], Blob>) -> Option<(Vec<u8>, bool)> {
    if memchr::memchr_iter(b'"', record).count() % 2 == 1 {
        return None;
    }
    let crlf = split(record, b'\n').any(|row| row.ends_with(b"\r"));
    let ending: &[u8] = if crlf { b"\r\n" } else { b"\n" };
    let updated = |row: &[u8]| {
        let mut fields = split(row, b',');
        let (path, checksum) = (fields.next()?, fields.next()?);
        let blob = rewritten.get(&unquoted(path)[..]).filter(|_| !checksum.is_empty())?;
        let rest = format!(",sha256={},{}", URL_SAFE_NO_PAD.encode(blob.digest.as_bytes()), blob.size);
        Some([path, rest.as_bytes()].concat())
    };
    let mut rows: Vec<_> = split(record, b'\n')
        .map(<[u8]>::trim_ascii_end)
        .filter(|row| !row.is_empty())
        .map(|row| updated(row).unwrap_or_else(|| row.to_vec()))
        .collect();
    let moved = !rows.is_sorted();
    rows.sort();
    Some((rows.iter().flat_map(|row| [row, ending]).flatten().copied().collect(), moved))
}
