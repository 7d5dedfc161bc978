//! Where the readers get their text, which may be on disk or in a pinned source.

use std::path::Path;

use crate::base::{Document, Error, Result, from_here, read_at_most};

const MAX_BYTES: u64 = 16 << 20;

/// Gives a file's content, or `None` if there is no such file.
pub type Load<'a> = &'a dyn Fn(&Path) -> Result<Option<Vec<u8>>>;

pub fn from_disk(path: &Path) -> Result<Option<Vec<u8>>> {
    path.is_file().then(|| read_at_most(path, MAX_BYTES)).transpose()
}

pub(super) fn read(load: Load<'_>, path: &Path) -> Result<Document> {
    let absent = || Error::input(format!("cannot read {}: there is no such file", from_here(path).display()));
    Ok(document(path, &load(path)?.ok_or_else(absent)?))
}

/// PowerShell saves `pip freeze` as UTF-16. Only comments have text outside ASCII, in whatever encoding.
pub(super) fn document(path: &Path, bytes: &[u8]) -> Document {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit)))
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    Document::new(&from_here(path).to_string_lossy(), &text)
}
