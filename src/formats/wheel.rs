//! What a wheel says of itself.

use std::fs::File;
use std::io::{BufReader, Read};

/// The start of its METADATA.
pub struct Metadata(String);

impl Metadata {
    /// `None` if the file is not a wheel.
    pub fn read(wheel: File) -> Option<Self> {
        let mut zip = zip::ZipArchive::new(BufReader::new(wheel)).ok()?;
        let is_metadata = |name: &str| {
            name.split_once('/')
                .is_some_and(|(folder, rest)| folder.ends_with(".dist-info") && rest == "METADATA")
        };
        let index = zip.file_names().position(|name| name.is_ok_and(|name| is_metadata(&name)))?;
        let mut bytes = Vec::new();
        zip.by_index(index).ok()?.take(1 << 20).read_to_end(&mut bytes).ok()?;
        Some(Self(String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        let mut headers = self.0.lines().take_while(|line| !line.is_empty());
        Some(headers.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?.trim())
    }
}
