//! The bytes of version 1. If these change, old receipts no longer rebuild: add a version.

use super::{Files, Kind, NOISE, normalize};
use crate::base::Digest;

/// Text with matches near and far, long enough for each compressor to search and to slide its window.
fn prose() -> Vec<u8> {
    let words: Vec<String> =
        (0..900u32).map(|n| format!("{:x}", n.wrapping_mul(2_654_435_761) >> (n % 24))).collect();
    let picks =
        std::iter::successors(Some(1u32), |n| Some(n.wrapping_mul(1_664_525).wrapping_add(1_013_904_223)));
    picks.take(50_000).flat_map(|n| [&words[(n >> 16) as usize % 900], " "]).collect::<String>().into()
}

#[test]
fn version_1_writes_these_bytes() {
    let pyc = [&b"\xcb\r\r\n\0\0\0\0TIME\x05\0\0\0\xe3"[..], &prose()[..5000]].concat();
    let files: Files = vec![
        ("a/prose.txt".into(), prose()),
        (format!("a/{}/é", "long".repeat(30)), b"x".to_vec()),
        ("b.pyc".into(), pyc),
        ("c.gz".into(), NOISE.gzip(b"")),
        ("nested".into(), NOISE.pack(Kind::GnuTar, &vec![("prose".into(), prose())])),
        ("x.dist-info/RECORD".into(), b"x.dist-info/RECORD,,\nb.pyc,sha256=old,1\n".to_vec()),
    ];
    let found =
        [Kind::Zip, Kind::GnuTar, Kind::PaxTar, Kind::Gzip, Kind::Bzip2, Kind::Xz, Kind::Zstd, Kind::Ar].map(
            |kind| {
                let (after, report) = normalize("out", &NOISE.pack(kind, &files));
                format!("{} {}", report.rewrites[0].format, Digest::of(after).short())
            },
        );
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
            "ar 22b62aec6d90"
        ]
    );
}
