//! The times of a zip's members: MS-DOS's in every header, and more exact ones in extra fields.

use jiff::tz::Offset;

use super::read::{Entry, fields};
use crate::formats::archive::le_number;
use crate::formats::archive::members::Mtime;

/// The ids of extra fields that hold times.
const NTFS: u16 = 0x000a;
const PKWARE: u16 = 0x000d;
const INFO_ZIP: u16 = 0x5455;
const OLD_INFO_ZIP: u16 = 0x5855;

/// 1980-01-01 00:00:00 and 2107-12-31 23:59:58.
const DOS_RANGE: (i64, i64) = (315_532_800, 4_354_819_198);
/// The seconds from 1601, where NTFS starts, to 1970.
const NTFS_OFFSET: i64 = 11_644_473_600;

/// The time that a member has if it is given `seconds`.
pub fn rounded(seconds: i64) -> i64 {
    seconds.clamp(DOS_RANGE.0, DOS_RANGE.1) & !1
}

/// MS-DOS's date and time, in UTC.
pub fn to_dos(seconds: i64) -> u32 {
    let time =
        Offset::UTC.to_datetime(jiff::Timestamp::from_second(rounded(seconds)).expect("it is in range"));
    let parts =
        [(time.month(), 21), (time.day(), 16), (time.hour(), 11), (time.minute(), 5), (time.second() / 2, 0)];
    parts.iter().fold((time.year() as u32 - 1980) << 25, |bits, &(part, shift)| bits | (part as u32) << shift)
}

/// The time that `unzip` and Java read. MS-DOS's is taken to be in UTC, in which steps run.
pub fn modified(entry: &Entry) -> Option<Mtime> {
    let has_mtime = |record: &[u8]| record.get(4).is_some_and(|flags| flags & 1 == 1);
    let exact = fields(&entry.local_extra).find(|&(id, record)| id == INFO_ZIP && has_mtime(record));
    match exact.and_then(|(_, record)| le_number(record, 5, 4)) {
        Some(seconds) => Some(Mtime::Exact(seconds as i64)),
        None => Some(Mtime::Rounded(Offset::UTC.to_timestamp(entry.local_time()?).ok()?.as_second())),
    }
}

/// Whether a record of an extra field can be dropped with the times.
pub fn is_time_field(id: u16, record: &[u8]) -> bool {
    // PKWARE's holds a link's target after its first 12 bytes.
    matches!(id, NTFS | INFO_ZIP | OLD_INFO_ZIP) || id == PKWARE && record.len() <= 16
}

/// `extra` with the same length, and `seconds` for every time in it.
pub fn with_times(extra: &[u8], seconds: i64) -> Vec<u8> {
    let (unix, ntfs) = ((seconds as u32).to_le_bytes(), ((seconds + NTFS_OFFSET) * 10_000_000).to_le_bytes());
    let dated = |(id, record): (u16, &[u8])| {
        let (start, count, time): (_, _, &[u8]) = match id {
            INFO_ZIP => (5, 3, &unix),
            PKWARE | OLD_INFO_ZIP => (4, 2, &unix),
            NTFS if record.get(8..10) == Some(&[1, 0]) => (12, 3, &ntfs),
            _ => return record.to_vec(),
        };
        let mut record = record.to_vec();
        let places = record.get_mut(start..).unwrap_or_default().chunks_exact_mut(time.len());
        places.take(count).for_each(|place| place.copy_from_slice(time));
        record
    };
    fields(extra).flat_map(dated).collect()
}
