//! The format of glibc's `ld.so.cache`: a header, a sorted table, and the table's strings.

use std::cmp::Reverse;
use std::ffi::CStr;

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_BYTES: usize = 48;
const ENTRY_BYTES: usize = 24;
/// An entry's flags for a 64-bit x86 library of glibc.
const X86_64: u32 = 0x303;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    flags: u32,
    pub name: String,
    pub path: String,
}

impl Entry {
    pub fn x86_64(name: String, path: String) -> Self {
        Self { flags: X86_64, name, path }
    }

    pub fn is_x86_64(&self) -> bool {
        self.flags == X86_64
    }
}

/// `None` if it is damaged. Entries for particular CPUs are left out; each has a plain one beside it.
pub fn read(file: &[u8]) -> Option<Vec<Entry>> {
    // Before glibc 2.32, a table in an older format comes first.
    let cache = &file[memchr::memmem::find(file, MAGIC)?..];
    let number = |at: usize| Some(u32::from_le_bytes(*cache.get(at..)?.first_chunk()?));
    let text = |at: usize| {
        let bytes = cache.get(number(at)? as usize..)?;
        Some(CStr::from_bytes_until_nul(&bytes[..bytes.len().min(4096)]).ok()?.to_str().ok()?.to_owned())
    };
    let mut entries = Vec::new();
    for at in (HEADER_BYTES..).step_by(ENTRY_BYTES).take(number(MAGIC.len())? as usize) {
        if number(at + 16)? == 0 && number(at + 20)? == 0 {
            entries.push(Entry { flags: number(at)?, name: text(at + 4)?, path: text(at + 8)? });
        }
    }
    Some(entries)
}

pub fn write(mut entries: Vec<Entry>) -> Vec<u8> {
    entries.sort_by_cached_key(|entry| Reverse(sort_key(&entry.name)));
    let start = HEADER_BYTES + ENTRY_BYTES * entries.len();
    let (mut table, mut strings) = (Vec::new(), Vec::new());
    for Entry { flags, name, path } in &entries {
        let [name, path] = [name, path].map(|text| {
            let at = start + strings.len();
            strings.extend(text.bytes().chain([0]));
            at as u32
        });
        table.extend([*flags, name, path, 0, 0, 0]);
    }
    let header = [entries.len() as u32, strings.len() as u32, 0, 0, 0, 0, 0];
    let numbers = header.into_iter().chain(table).flat_map(u32::to_le_bytes);
    MAGIC.iter().copied().chain(numbers).chain(strings).collect()
}

/// The order in which the loader bisects: a run of digits counts as a number, and is above any character.
fn sort_key(name: &str) -> Vec<(bool, i64)> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let value = |digits: &[u8]| {
        digits.iter().fold(0i64, |sum, digit| sum.saturating_mul(10).saturating_add((digit - b'0').into()))
    };
    runs.map(|run| if run[0].is_ascii_digit() { (true, value(run)) } else { (false, (run[0] as i8).into()) })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_come_back_in_the_loaders_order_unless_the_file_is_cut() {
        let entries =
            |names: [&str; 4]| names.map(|name| Entry::x86_64(name.into(), format!("/lib/{name}"))).to_vec();
        let file = write(entries(["liba.so", "liba.so.10", "lib2.so", "liba.so.9"]));
        let sorted = entries(["lib2.so", "liba.so.10", "liba.so.9", "liba.so"]);
        assert_eq!(read(&[b"an older table", &file[..]].concat()), Some(sorted));
        assert!((0..file.len()).all(|length| read(&file[..length]).is_none()));
    }
}
