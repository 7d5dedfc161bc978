//! What holds for any archive.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Files, Kind, Noise, normalize, unpack};

fn kind() -> impl Strategy<Value = Kind> {
    use Kind::*;
    prop::sample::select(&[Zip, Zip, GnuTar, PaxTar, Gzip, Bzip2, Xz, Zstd, Ar][..])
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
        owner: u16,
        umask in prop::sample::select(&[0, 0o002, 0o022, 0o027, 0o077][..]),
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
            _ => 10..bytes.len(),
        };
        bytes.truncate(range.start + cut.index(range.len()));
        let (after, report) = normalize("out", &bytes);
        prop_assert!(after == bytes);
        prop_assert_eq!(report.notices.len(), 1);
    }
}
