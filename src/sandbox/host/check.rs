//! Giving a process another machine's clock and file system, for `check`.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use walkdir::WalkDir;

use super::{library_folder, mount};
use crate::base::{IoContext, Result, remove_tree};
use crate::formats::confined::Confined;
use crate::model::contract::{NEEDS_DIR, SOURCE_DIR};
use crate::sandbox::{Mount, Process};

/// `host.h` has the same two names.
const CHECK_FOLDER: &str = "/.hermetic/check";
const SEEN_FILE: &str = "/tmp/.hermetic-check";

const ZONE_FILE: &str = "/.hermetic/zone";

/// From any moment, this changes the year, month, day, weekday, hour, minute and second.
const SHIFT: i32 = 400 * 86_400 + 7 * 3600 + 23 * 60 + 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    Shifted,
    /// It stays at the start of the check, so that the time is not mistaken for randomness.
    Stopped,
    True,
}

/// For files of the source, by their paths from its top: a greater number for a later mtime.
pub type Ranks = BTreeMap<PathBuf, u32>;

/// What the library shows to the programs of one run.
pub struct OtherMachine<'a> {
    /// When the check began, so that no file that a run writes is older.
    pub start: Timestamp,
    /// The time of the source's files, which stays.
    pub epoch: u64,
    pub clock: Clock,
    pub reverse_folders: bool,
    /// The runtime itself lists the files of `/src` and `/in` in reverse.
    pub source_is_reversed: bool,
    pub other_sizes: bool,
    pub other_inodes: bool,
    /// Inodes are numbered as the step meets them, so that the file system's choice is not mistaken for randomness.
    pub count_inodes: bool,
    /// The order of age in which make and Ninja, and no other program, see the source's files.
    pub checkout_times: Option<&'a Ranks>,
}

impl OtherMachine<'_> {
    /// `scratch` is a folder that outlives the process.
    pub fn apply(&self, process: &mut Process, scratch: &Path) -> Result<()> {
        let setting = [
            self.epoch.cast_signed(),
            self.start.as_second(),
            if self.clock == Clock::Shifted { SHIFT.into() } else { 0 },
            (self.clock == Clock::Stopped).into(),
            self.reverse_folders.into(),
            self.source_is_reversed.into(),
            self.other_sizes.into(),
            self.other_inodes.into(),
            self.count_inodes.into(),
            self.checkout_times.is_some().into(),
        ];
        let parent = scratch.join("library");
        remove_tree(&parent).and_then(|()| std::fs::create_dir(&parent)).cannot("create", &parent)?;
        let folder = library_folder(&setting).with("sources", self.sources(process)?).write(&parent)?;
        mount(process, folder, CHECK_FOLDER)
    }

    /// The table that `source_rank` searches: the hash of each path in `/src` and `/in`, and its rank.
    fn sources(&self, process: &Process) -> Result<Vec<u8>> {
        if !self.source_is_reversed && self.checkout_times.is_none() {
            return Ok(Vec::new());
        }
        let needs = process.mounts.iter().filter(|mount| Path::new(&mount.at).starts_with(NEEDS_DIR));
        let folders = needs.map(|mount| (&mount.host, mount.at.as_str(), None));
        let mut table = BTreeMap::new();
        for (folder, at, ranks) in
            folders.chain(process.source.iter().map(|source| (source, SOURCE_DIR, self.checkout_times)))
        {
            table.extend(Path::new(at).ancestors().map(|path| (hash(path), 0)));
            for entry in WalkDir::new(folder).min_depth(1) {
                let entry = entry.cannot("list", folder)?;
                let inner = entry.path().strip_prefix(folder).expect("it was found there");
                let rank = ranks.and_then(|ranks| ranks.get(inner)).map_or(0, |&rank| u64::from(rank));
                table.insert(hash(&Path::new(at).join(inner)), rank);
            }
        }
        Ok(table.into_iter().flat_map(|(path, rank)| [path, rank]).flat_map(u64::to_le_bytes).collect())
    }
}

/// FNV-1a, as in `setting.c`.
fn hash(path: &Path) -> u64 {
    let add = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    path.as_os_str().as_bytes().iter().fold(0xcbf2_9ce4_8422_2325, add)
}

/// Gives `process` a time zone that is UTC until the second `start`, and from then on, if `ahead`, as far ahead as the shifted
/// clock. So it changes the local time of programs that load no library, and no date that they work out from the past.
pub fn set_zone(process: &mut Process, scratch: &Path, start: i64, ahead: bool) -> Result<()> {
    // RFC 8536, version 2: an empty part for readers of version 1, then two transitions between two types.
    let header =
        |counts: [u32; 6]| [b"TZif2", &[0; 15][..], counts.map(u32::to_be_bytes).as_flattened()].concat();
    let kind = |offset: i32| [&offset.to_be_bytes()[..], &[0, 0]].concat();
    let times = [start, start + 30 * 86_400].map(i64::to_be_bytes);
    let zone = [
        &header([0, 0, 0, 0, 1, 4])[..],
        &kind(0),
        b"UTC\0",
        &header([0, 0, 0, 2, 2, 4]),
        times.as_flattened(),
        &[1, 0],
        &kind(0),
        &kind(if ahead { SHIFT } else { 0 }),
        b"UTC\0\nUTC0\n",
    ];
    Confined::open(scratch)?.write("zone", zone.concat(), 0o755)?;
    process.mounts.push(Mount { host: scratch.join("zone"), at: ZONE_FILE.to_owned() });
    process.env.insert("TZ".to_owned(), ZONE_FILE.to_owned());
    Ok(())
}

/// Makes the log end with the programs' arguments that the library recorded, each once.
pub fn report_arguments(process: &mut Process) {
    let script = format!(
        r#""$@" || exit
        [ -f {SEEN_FILE} ] || exit 0
        while read -r word; do
            case " $seen " in *" $word "*) ;; *) seen="$seen $word"; echo "hermetic saw: $word" ;; esac
        done < {SEEN_FILE}"#
    );
    process.argv.splice(..0, ["/bin/sh".to_owned(), "-c".to_owned(), script, "sh".to_owned()]);
}
