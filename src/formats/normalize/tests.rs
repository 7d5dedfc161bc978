//! The normalisers' exact bytes, limits and properties. Other crates write the inputs and read the results.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Report;
use crate::base::{Digest, RelPath};
use crate::formats::archive::{Codec, decompress};
use crate::fuzz::capped::capped;
use crate::fuzz::mutate::{JOB, compress, cpio_member, normalize_blob, read_all};
use crate::store::{Area, Store};

/// Names and contents.
type Files = Vec<(String, Vec<u8>)>;

fn normalize(name: &str, bytes: &[u8]) -> (Vec<u8>, Report) {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::quiet(dir.path());
    let (after, report) = normalize_blob(&store, name, store.put_bytes(bytes).unwrap());
    (store.read_blob(after.digest).unwrap(), report)
}

/// What differs between two runs of one build.
#[derive(Clone, Copy, Debug)]
struct Noise {
    time: u32,
    /// Root, or the step's user.
    owner: u16,
    umask: u32,
    rotation: usize,
    level: u32,
}

const NOISE: Noise = Noise { time: 1_700_000_000, owner: 1000, umask: 0o002, rotation: 1, level: 1 };

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Zip,
    GnuTar,
    PaxTar,
    Gzip,
    Bzip2,
    Xz,
    Zstd,
    Ar,
    Cpio,
}

impl Noise {
    fn shuffled(self, files: &Files) -> Files {
        let mut files = files.clone();
        let by = self.rotation % files.len().max(1);
        files.rotate_left(by);
        files
    }

    /// Files of odd length are executable.
    fn mode(self, content: &[u8]) -> u32 {
        (if content.len() % 2 == 1 { 0o777 } else { 0o666 }) & !self.umask
    }

    /// An archive of `files`. The compressed kinds hold a tar.
    fn pack(self, kind: Kind, files: &Files) -> Vec<u8> {
        let tar = || self.tar(false, files);
        match kind {
            Kind::Zip => self.zip(files),
            Kind::GnuTar | Kind::PaxTar => self.tar(kind == Kind::PaxTar, files),
            Kind::Gzip => self.gzip(&tar()),
            Kind::Bzip2 => compress(Codec::Bzip2, self.level, &tar()),
            Kind::Xz => compress(Codec::Xz, self.level % 2, &tar()),
            Kind::Zstd => compress(Codec::Zstd, self.level, &tar()),
            Kind::Ar => self.ar(files),
            Kind::Cpio => self.cpio(files),
        }
    }

    fn gzip(self, content: &[u8]) -> Vec<u8> {
        read_all(
            flate2::GzBuilder::new().mtime(self.time).read(content, flate2::Compression::new(self.level)),
        )
    }

    fn zip(self, files: &Files) -> Vec<u8> {
        let time = zip::DateTime::from_date_and_time(1980 + self.time as u16 % 100, 2, 3, 4, 5, 6).unwrap();
        let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (name, content) in self.shuffled(files) {
            // Only an archive is compressed anew, so only its level may vary.
            let method = match name.ends_with("nested") {
                true => zip::CompressionMethod::Deflated,
                false => zip::CompressionMethod::Stored,
            };
            let mode = if name.ends_with("nested") { self.mode(b"") } else { self.mode(&content) };
            let options = zip::write::SimpleFileOptions::default().compression_method(method);
            writer.start_file(name, options.last_modified_time(time).unix_permissions(mode)).unwrap();
            writer.write_all(&content).unwrap();
        }
        writer.finish().unwrap().into_inner()
    }

    fn tar(self, pax: bool, files: &Files) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (name, content) in self.shuffled(files) {
            let mut header = if pax { tar::Header::new_ustar() } else { tar::Header::new_gnu() };
            header.set_mtime(self.time.into());
            header.set_uid(self.owner.into());
            header.set_gid(self.owner.into());
            header.set_mode(if name.ends_with("nested") { self.mode(b"") } else { self.mode(&content) });
            header.set_size(content.len() as u64);
            if pax {
                let time = format!("{}.5", self.time);
                builder
                    .append_pax_extensions([("atime", time.as_bytes()), ("path", name.as_bytes())])
                    .unwrap();
            }
            builder.append_data(&mut header, if pax { "short" } else { &name }, &content[..]).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn cpio(self, files: &Files) -> Vec<u8> {
        let (mut out, owner) = (Vec::new(), self.owner.into());
        for (index, (name, content)) in self.shuffled(files).iter().enumerate() {
            let mode = 0o100000 | self.mode(if name.ends_with("nested") { b"" } else { content });
            let inode = self.time.wrapping_add(index as u32);
            out.extend(cpio_member([inode, mode, owner, owner, 1, self.time], name, content));
        }
        out.extend(cpio_member([0; 6], "TRAILER!!!", b""));
        out.resize(out.len().next_multiple_of(512), 0);
        out
    }

    /// An `ar` archive with BSD's long names, and the files in the order given.
    fn ar(self, files: &Files) -> Vec<u8> {
        let mut out = b"!<arch>\n".to_vec();
        for (name, content) in files {
            let (Self { time, owner, .. }, mode) = (self, self.mode(b""));
            let (long, size) = (name.len(), name.len() + content.len());
            write!(out, "#1/{long:<13}{time:<12}{owner:<6}{owner:<6}{mode:<8o}{size:<10}`\n{name}").unwrap();
            out.extend(content.iter().chain(&b"\n"[..size % 2]));
        }
        out
    }
}

/// The files, sorted by name.
fn unpack(kind: Kind, bytes: &[u8]) -> Files {
    let text = |name: &[u8]| String::from_utf8(name.to_vec()).unwrap();
    let mut files: Files = match kind {
        Kind::Zip => {
            let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).unwrap();
            let count = archive.len();
            let read = |index| {
                let file = archive.by_index(index).unwrap();
                (text(file.name_raw()), read_all(file))
            };
            (0..count).map(read).collect()
        }
        Kind::Ar => {
            let archive = object::read::archive::ArchiveFile::parse(bytes).unwrap();
            let members = archive.members().map(Result::unwrap);
            members.map(|member| (text(member.name()), member.data(bytes).unwrap().to_vec())).collect()
        }
        Kind::Cpio => {
            let number = |at: usize| usize::from_str_radix(&text(&bytes[at..at + 8]), 16).unwrap();
            let mut at = 0;
            let members = std::iter::repeat_with(|| {
                let (size, name) = (number(at + 54), text(&bytes[at + 110..at + 109 + number(at + 94)]));
                let start = (at + 111 + name.len()).next_multiple_of(4);
                at = (start + size).next_multiple_of(4);
                (name, bytes[start..start + size].to_vec())
            });
            members.take_while(|(name, _)| name != "TRAILER!!!").collect()
        }
        _ => {
            let plain = read_all(decompress(bytes).unwrap());
            let mut archive = tar::Archive::new(&plain[..]);
            let entries = archive.entries().unwrap().map(Result::unwrap);
            entries.map(|entry| (text(&entry.path_bytes()), read_all(entry))).collect()
        }
    };
    files.sort();
    files
}

/// Text with matches near and far, long enough for each compressor to search and to slide its window.
fn prose() -> Vec<u8> {
    let words: Vec<String> =
        (0..900u32).map(|n| format!("{:x}", n.wrapping_mul(2_654_435_761) >> (n % 24))).collect();
    let picks =
        std::iter::successors(Some(1u32), |n| Some(n.wrapping_mul(1_664_525).wrapping_add(1_013_904_223)));
    picks.take(50_000).flat_map(|n| [&words[(n >> 16) as usize % 900], " "]).collect::<String>().into()
}

/// If these bytes change, old receipts no longer rebuild. All but cpio's are those of release 0.1.0.
#[test]
fn ordinary_archives_get_these_bytes() {
    let pyc = [&b"\xcb\r\r\n\0\0\0\0TIME\x05\0\0\0\xe3"[..], &prose()[..5000]].concat();
    let files: Files = vec![
        ("a/prose.txt".into(), prose()),
        (format!("a/{}/é", "long".repeat(30)), b"x".to_vec()),
        ("b.pyc".into(), pyc),
        ("c.gz".into(), NOISE.gzip(b"")),
        ("nested".into(), NOISE.pack(Kind::GnuTar, &vec![("prose".into(), prose())])),
        ("x.dist-info/RECORD".into(), b"x.dist-info/RECORD,,\nb.pyc,sha256=old,1\n".to_vec()),
    ];
    let kinds = [
        Kind::Zip,
        Kind::GnuTar,
        Kind::PaxTar,
        Kind::Gzip,
        Kind::Bzip2,
        Kind::Xz,
        Kind::Zstd,
        Kind::Ar,
        Kind::Cpio,
    ];
    let found = kinds.map(|kind| {
        let (after, report) = normalize("out", &NOISE.pack(kind, &files));
        format!("{} {}", report.rewrites[0].format, Digest::of(after).short())
    });
    assert_eq!(
        found,
        [
            "zip 49437e2e9460",
            "tar b2f2c1f919e7",
            "tar 121ff0d9454e",
            "tar.gz df289e150086",
            "tar.bz2 b56dec03879d",
            "tar.xz cb804498fdb2",
            "tar.zst b15418acfb79",
            "ar 22b62aec6d90",
            "cpio 8a613b3f2b77"
        ]
    );
}

/// Each `.pyc` is current as it is packed, and must hold the time that its source is unpacked with.
#[test]
fn members_get_the_jobs_epoch() {
    let pyc = |time: u32| [&b"\xcb\r\r\n\0\0\0\0"[..], &time.to_le_bytes(), b"\0\0\0\0\xe3"].concat();
    let dir = tempfile::tempdir().unwrap();
    let store = Store::quiet(dir.path());
    for (epoch, even) in [(315_619_201, "1980-01-02 00:00:00"), (1_796_128_495, "2026-12-01 12:34:54")] {
        let normalized = |name, bytes: Vec<u8>| {
            let path = RelPath::new(name).unwrap();
            let mut files = BTreeMap::from([(path.clone(), store.put_bytes(&bytes).unwrap())]);
            super::outputs(&store, &super::Job { epoch: epoch.into(), ..JOB }, &mut files).unwrap();
            store.read_blob(files[&path].digest).unwrap()
        };
        let files = |time| vec![("m.py".to_owned(), Vec::new()), ("m.pyc".to_owned(), pyc(time))];
        assert_eq!(normalized("m.pyc", pyc(5)), pyc(epoch));

        let tar = normalized("out", NOISE.pack(Kind::GnuTar, &files(NOISE.time)));
        assert_eq!(tar::Header::from_byte_slice(&tar[..512]).mtime().unwrap(), u64::from(epoch));
        assert_eq!(unpack(Kind::GnuTar, &tar), files(epoch));

        let cpio = normalized("out", NOISE.pack(Kind::Cpio, &files(NOISE.time)));
        assert_eq!(cpio[46..54], *format!("{epoch:08X}").as_bytes());
        assert_eq!(unpack(Kind::Cpio, &cpio), files(epoch));

        // `NOISE` dates a zip's members 2076-02-03 04:05:06.
        let zip = normalized("out", NOISE.pack(Kind::Zip, &files(3_347_928_306)));
        assert_eq!(unpack(Kind::Zip, &zip), files(epoch - 1));
        let mut archive = zip::ZipArchive::new(Cursor::new(zip)).unwrap();
        assert_eq!(archive.by_index(0).unwrap().last_modified().unwrap().to_string(), even);
    }
}

#[test]
fn what_lies_too_deep_is_left_and_the_rest_is_normalised() {
    let nest =
        |levels| (0..levels).fold(Vec::new(), |inner, _| NOISE.pack(Kind::Ar, &vec![("n".into(), inner)]));
    assert_eq!(normalize("out", &nest(16)).1.notices, [""; 0]);
    let (_, report) = normalize("out", &nest(17));
    assert_eq!(report.rewrites.len(), 1);
    let deepest =
        format!("`out{}` was left as it is, because it lies more than 16 archives deep", "!/n".repeat(16));
    assert_eq!(report.notices, [deepest]);
}

#[test]
fn a_file_that_expands_too_far_is_left_whole() {
    capped(200, 600, |_| {
        let gzipped_zeros = NOISE.gzip(&vec![0; 16 << 20]).repeat(4);
        let packed = zstd::encode_all(&gzipped_zeros[..], 19).unwrap();
        let bomb = NOISE.pack(Kind::Gzip, &(0..20).map(|n| (n.to_string(), packed.clone())).collect());
        let (after, report) = normalize("out", &bomb);
        assert!(after == bomb);
        assert!(report.notices.concat().contains("`out` was left as it is, because it expands to more than"));
    });
}

#[test]
fn a_zip_with_more_members_than_its_count_field_holds_is_rewritten() {
    let files = (0..66_000).map(|n| (format!("{n:05}"), Vec::new())).collect();
    let (after, report) = normalize("out", &NOISE.pack(Kind::Zip, &files));
    assert_eq!(report.rewrites.len(), 1);
    assert_eq!(zip::ZipArchive::new(std::io::Cursor::new(after)).unwrap().len(), 66_000);
}

#[test]
fn a_failure_of_the_cache_is_not_taken_for_a_damaged_archive() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::quiet(dir.path());
    let bytes = NOISE.pack(Kind::Gzip, &vec![("big".into(), vec![0; 2 << 20])]);
    let blob = store.put_bytes(&bytes).unwrap();
    let mut files = BTreeMap::from([(RelPath::new("out").unwrap(), blob)]);
    let mut exit_code = || super::outputs(&store, &JOB, &mut files).unwrap_err().exit_code();

    let mut altered = bytes.clone();
    altered[4] ^= 1;
    std::fs::write(store.blob_path(blob.digest), altered).unwrap();
    assert_eq!(exit_code(), 3);

    store.put_bytes(&bytes).unwrap();
    std::fs::remove_dir_all(store.area(Area::Temporary)).unwrap();
    assert_eq!(exit_code(), 4);
}

fn kind() -> impl Strategy<Value = Kind> {
    use Kind::*;
    prop::sample::select(&[Zip, Zip, GnuTar, PaxTar, Gzip, Bzip2, Xz, Zstd, Ar, Cpio][..])
}

/// Folders start with `d` and files with `f`, so no path goes through a file.
fn files() -> impl Strategy<Value = Files> {
    let name = "(d[a-c é-]{0,60}/){0,4}f[a-c .é]{0,70}x";
    let content = prop::collection::vec(any::<u8>(), 0..700);
    prop::collection::btree_map(name, content, 1..6).prop_map(|files| files.into_iter().collect())
}

prop_compose! {
    fn noise()(
        time: u32,
        owner in prop::sample::select(&[0, 1000][..]),
        umask in prop::sample::select(&[0, 0o002, 0o022][..]),
        rotation in 0..6usize,
        level in 1..=9u32,
    ) -> Noise {
        Noise { time, owner, umask, rotation, level }
    }
}

fn nest(noise: Noise, (outer, inner): (Kind, Kind), files: &Files) -> Vec<u8> {
    let mut members = files.clone();
    members.push(("nested".into(), noise.pack(inner, files)));
    noise.pack(outer, &members)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn content_survives(kinds in (kind(), kind()), files in files(), noise in noise()) {
        let (after, report) = normalize("out", &nest(noise, kinds, &files));
        prop_assert_eq!(report.notices, Vec::<String>::new());
        let mut members = unpack(kinds.0, &after);
        let (_, nested) = members.pop().unwrap();
        prop_assert_eq!(&members, &files);
        prop_assert_eq!(&unpack(kinds.1, &nested), &files);
    }

    #[test]
    fn noise_does_not_show(kinds in (kind(), kind()), files in files(), one in noise(), other in noise()) {
        let [one, other] = [one, other].map(|noise| normalize("out", &nest(noise, kinds, &files)).0);
        prop_assert!(one == other);
    }

    #[test]
    fn a_second_pass_changes_nothing(kinds in (kind(), kind()), files in files(), noise in noise()) {
        let (once, _) = normalize("out", &nest(noise, kinds, &files));
        let (twice, report) = normalize("out", &once);
        prop_assert!(once == twice);
        prop_assert_eq!(report, Default::default());
    }

    /// Some bytes, such as a name in `ar`, can change and leave a valid archive.
    #[test]
    fn damage_never_fails_the_job_or_gives_an_unstable_result(
        kinds in (kind(), kind()),
        files in files(),
        noise in noise(),
        flips in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut bytes = nest(noise, kinds, &files);
        for (at, value) in flips {
            *at.get_mut(&mut bytes) = value;
        }
        let (once, _) = normalize("out", &bytes);
        prop_assert!(normalize("out", &once).0 == once);
    }

    #[test]
    fn a_file_that_is_cut_short_is_left_with_a_notice(
        kind in kind(),
        files in files(),
        noise in noise(),
        cut: prop::sample::Index,
    ) {
        let mut bytes = noise.pack(kind, &files);
        // Past the magic, and before a tar's padding or the end of the first member of an `ar`.
        let range = match kind {
            Kind::GnuTar | Kind::PaxTar => 512..bytes.len() - 512,
            Kind::Ar => 9..68,
            Kind::Cpio => 110..bytes.iter().rposition(|&byte| byte != 0).unwrap(),
            _ => 10..bytes.len(),
        };
        bytes.truncate(range.start + cut.index(range.len()));
        let (after, report) = normalize("out", &bytes);
        prop_assert!(after == bytes);
        prop_assert_eq!(report.notices.len(), 1);
    }
}
