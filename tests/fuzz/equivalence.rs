//! If a damaged archive is called equivalent to the whole one, other people's readers get the same files from both.

use std::io::{Cursor, Read};
use std::ops::Range;

use super::capped::capped;
use super::mutate::{Dice, damaged};
use super::{MEBIBYTES, samples};
use crate::formats::diff;
use crate::store::Store;

/// Each member's name, type, mode, link and content, sorted. `None` if the reader refuses the archive.
fn extracted(name: &str, bytes: &[u8]) -> Option<Vec<(String, Vec<u8>)>> {
    let mut members = Vec::new();
    let mut add = |about: String, member: &mut dyn Read| {
        let mut content = Vec::new();
        member.take(1 << 20).read_to_end(&mut content).ok()?;
        // An archive inside may itself be only equivalent.
        let is_archive = [&b"\x1f\x8b"[..], b"PK\x03\x04"].iter().any(|start| content.starts_with(start));
        members.push((about, if is_archive { Vec::new() } else { content }));
        Some(())
    };
    if name.ends_with(".zip") {
        let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).ok()?;
        for index in 0..archive.len() {
            let mut member = archive.by_index(index).ok()?;
            // Without a type, the name tells a folder from a file.
            let usual = if member.is_dir() { 0o040_000 } else { 0o100_000 };
            let mode = member.unix_mode().map(|mode| if mode & 0o170_000 == 0 { mode | usual } else { mode });
            add(format!("{:?} {mode:?}", member.name_raw()), &mut member)?;
        }
    } else {
        for member in tar::Archive::new(bytes).entries().ok()? {
            let mut member = member.ok()?;
            let (kind, mode) = (member.header().entry_type(), member.header().mode().ok()? & 0o7777);
            // So a V7 tar marks a folder.
            let is_folder =
                kind.is_file() && member.header().as_ustar().is_none() && member.path_bytes().ends_with(b"/");
            let kind = if is_folder { tar::EntryType::Directory } else { kind };
            if !kind.is_pax_global_extensions() {
                add(
                    format!("{:?} {kind:?} {mode} {:?}", member.path_bytes(), member.link_name_bytes()),
                    &mut member,
                )?;
            }
        }
    }
    members.sort();
    Some(members)
}

fn fuzz(cases: Range<u64>) {
    capped(MEBIBYTES, cases.clone().count() as u32 / 10, |folder| {
        let (store, mut samples) = (Store::quiet(&folder.join("cache")), samples(folder));
        samples.retain(|(name, _)| name.ends_with(".zip") || name.ends_with(".tar"));
        let (paths, mut confirmed) = (["a", "b"].map(|name| folder.join(name)), 0);
        for case in cases.clone() {
            let dice = &mut Dice(case);
            let (name, whole) = dice.pick(&samples);
            eprintln!("case {case}: {name}");
            let changed = damaged(dice, whole);
            paths
                .iter()
                .zip([&changed, whole])
                .for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap());
            if let Some(set_aside) = diff::equivalent(&store, &paths[0], &paths[1]).unwrap()
                && let Some(members) = extracted(name, &changed)
            {
                assert_eq!(set_aside.is_empty(), changed == *whole);
                let edits = || {
                    Vec::from_iter(
                        changed.iter().zip(whole).enumerate().filter(|(_, (a, b))| a != b).take(20),
                    )
                };
                assert!(Some(members) == extracted(name, whole), "{set_aside:?}, with {:?}", edits());
                confirmed += usize::from(!set_aside.is_empty());
            }
        }
        assert!(confirmed > cases.count() / 100, "only {confirmed} cases tell anything");
    });
}

#[test]
fn briefly() {
    fuzz(0..3000);
}

#[test]
#[ignore = "slow: ci/full runs it"]
fn at_length() {
    fuzz(3000..100_000);
}
