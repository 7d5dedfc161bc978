//! Files past a stated limit, most of them built to take more memory than the cap allows.

use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use tar::{EntryType, Header};
use tempfile::NamedTempFile;

use super::capped::capped;
use super::mutate::{cpio_member, normalize_blob, tar_header};
use super::{MEBIBYTES, unpack};
use crate::formats::archive::zip::pack;
use crate::formats::diff;
use crate::store::Store;

const TOO_MUCH: u64 = (MEBIBYTES as u64 + 8) << 20;
const INDEX_LIMIT: &str = "more than 1000000 members or 256 MiB of headers";

/// Runs `body` under the caps. Most tests take under 5 seconds, to make and hash their file.
fn with_store(body: impl FnOnce(&Store)) {
    capped(MEBIBYTES, 60, |folder| body(&Store::quiet(folder)));
}

/// What `diff` says of `bytes`, followed by a hole up to `len`, against a slightly longer file.
fn compared(store: &Store, bytes: &[u8], len: u64) -> String {
    let [a, b] = [0, 1].map(|more| padded(store, bytes, len, more));
    diff::files(store, a.path(), b.path(), "").unwrap().iter().map(ToString::to_string).collect()
}

fn padded(store: &Store, bytes: &[u8], len: u64, more: usize) -> NamedTempFile {
    let named = store.temp_file().unwrap();
    let mut file = named.as_file();
    file.write_all(bytes).unwrap();
    file.write_all_at(&[1][..more], len).unwrap();
    file.set_len(len + more as u64).unwrap();
    named
}

#[track_caller]
fn assert_says(said: &str, reason: &str) {
    assert!(said.contains(reason), "{said:.500}");
}

/// Asserts that the normalisers leave the file alone and `diff` compares it as bytes, both for `reason`.
#[track_caller]
fn both_refuse(store: &Store, bytes: &[u8], len: u64, reason: &str) {
    assert_says(&compared(store, bytes, len), reason);
    let blob = store.put(padded(store, bytes, len, 0).reopen().unwrap()).unwrap();
    let (after, report) = normalize_blob(store, "a", blob);
    assert_eq!(after, blob);
    assert_says(&report.notices.concat(), reason);
}

#[track_caller]
fn layer_is_refused(store: &Store, bytes: &[u8], reason: &str) {
    let dest = store.scratch().unwrap();
    let error = unpack(store, &[bytes], dest.path()).unwrap_err();
    assert_says(&error.message, reason);
    assert_eq!(error.exit_code(), 2);
}

fn ar_member(name: &str, content: &[u8]) -> Vec<u8> {
    [format!("{name:<48}{:<10}`\n", content.len()).as_bytes(), content].concat()
}

/// An ELF object up to its symbols, which all have the one name in its string table.
fn elf(symbols: u64) -> Vec<u8> {
    const STRINGS: u64 = 64 + 3 * 64;
    const SYMBOLS: u64 = STRINGS + 4000;
    let section = |kind, at, size, link| {
        pack(&[(0, 4), (kind, 4), (0, 8), (0, 8), (at, 8), (size, 8), (link, 4), (0, 4), (8, 8), (24, 8)])
    };
    let identity = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    let type_and_offsets = pack(&[(1, 2), (62, 2), (1, 4), (0, 8), (0, 8), (64, 8), (0, 4)]);
    let table_sizes = pack(&[(64, 2), (0, 4), (64, 2), (3, 2), (1, 2)]);
    let sections = [section(0, 0, 0, 0), section(3, STRINGS, 4000, 0), section(2, SYMBOLS, 24 * symbols, 1)];
    let strings = [&b"\0"[..], &[b'n'; 3998], b"\0"].concat();
    [identity, type_and_offsets, table_sizes, sections.concat(), strings].concat()
}

#[test]
fn a_tar_with_a_name_that_goes_on_and_on() {
    with_store(|store| {
        let start = tar_header(EntryType::GNULongName, "long", "", TOO_MUCH);
        both_refuse(store, &start, TOO_MUCH + 2048, "a header is past the limit of 1 MiB");
        let name = zstd::encode_all(&[b'n'; 1 << 20][..], 1).unwrap().repeat(TOO_MUCH as usize >> 20);
        let layer = [zstd::encode_all(&start[..], 1).unwrap(), name].concat();
        layer_is_refused(store, &layer, "past the limit of 1 MiB");
    });
}

#[test]
fn a_tar_with_millions_of_tiny_pax_records() {
    with_store(|store| {
        let records = b"5 a=\n".repeat(400 * 512);
        let tar =
            [tar_header(EntryType::XHeader, "pax", "", records.len() as u64), records].concat().repeat(50);
        both_refuse(store, &tar, tar.len() as u64 + 1024, INDEX_LIMIT);
        layer_is_refused(store, &tar, "two pax extensions");
    });
}

#[test]
fn a_library_whose_members_share_one_long_name() {
    with_store(|store| {
        let members = ar_member("/0", b"").repeat(TOO_MUCH as usize / 4000);
        let library = [&b"!<arch>\n"[..], &ar_member("//", &[b'n'; 4000]), &members].concat();
        both_refuse(store, &library, library.len() as u64, INDEX_LIMIT);
    });
}

#[test]
fn a_cpio_with_a_name_that_goes_on_and_on() {
    with_store(|store| {
        let mut start = cpio_member([0; 6], "long", b"");
        start[94..102].copy_from_slice(format!("{TOO_MUCH:08x}").as_bytes());
        both_refuse(store, &start, TOO_MUCH + 2048, INDEX_LIMIT);
    });
}

#[test]
fn an_initramfs_of_too_many_parts() {
    with_store(|store| {
        let part = zstd::encode_all(&cpio_member([0; 6], "TRAILER!!!", b"")[..], 1).unwrap();
        let notices = normalize_blob(store, "a", store.put_bytes(&part.repeat(1001)).unwrap()).1.notices;
        assert_says(&notices.concat(), "more than 1000 parts");
    });
}

#[test]
fn a_zip_that_declares_too_many_members_or_too_large_a_directory() {
    with_store(|store| {
        for (count, size) in [(1_000_001, 46), (1, TOO_MUCH)] {
            let wide = pack(&[(44, 8), (0, 4), (0, 8), (count, 8), (count, 8), (size, 8), (0, 8)]);
            let zip = [&b"PK\x03\x04PK\x06\x06"[..], &wide, b"PK\x06\x07", &[0; 16], b"PK\x05\x06", &[0; 18]]
                .concat();
            both_refuse(store, &zip, zip.len() as u64, INDEX_LIMIT);
        }
    });
}

#[test]
fn streams_that_ask_for_gigabytes_to_decompress() {
    with_store(|store| {
        let mut xz = liblzma::encode_all(&b"text"[..], 0).unwrap();
        // The first block's header: the code of a dictionary of 1 GiB, and the header's checksum.
        xz[16] = 36;
        let crc = crc32fast::hash(&xz[12..20]);
        xz[20..24].copy_from_slice(&crc.to_le_bytes());
        let zstd = b"\x28\xb5\x2f\xfd\x00\xa0\x09\0\0x";
        for (stream, reason) in [(&xz[..], "memory limit"), (zstd, "too much memory")] {
            both_refuse(store, stream, stream.len() as u64, reason);
            layer_is_refused(store, stream, reason);
        }
    });
}

#[test]
fn programs_with_outsized_symbols() {
    with_store(|store| {
        assert_says(&compared(store, &elf(TOO_MUCH / 24), TOO_MUCH + 8192), INDEX_LIMIT);
        let count = TOO_MUCH / 4000;
        let symbol = pack(&[(1, 4), (0x10, 4), (0, 8), (0, 8)]);
        let program = [elf(count), symbol.repeat(count as usize)].concat();
        assert_says(&compared(store, &program, program.len() as u64), "headers or padding");
    });
}

#[test]
fn notices_about_one_output_are_few_and_short() {
    with_store(|store| {
        let mut tar = tar::Builder::new(Vec::new());
        for number in 0..30 {
            let mut header = Header::new_gnu();
            header.set_size(4);
            tar.append_data(&mut header, format!("{number:050000}"), &b"PK\x03\x04"[..]).unwrap();
        }
        let notices =
            normalize_blob(store, "a", store.put_bytes(&tar.into_inner().unwrap()).unwrap()).1.notices;
        assert_eq!(notices[20..], ["10 more files in `a` were left as they are"]);
        assert!(notices.concat().len() < 25_000);
    });
}

#[test]
fn a_layer_with_a_hard_link_to_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let link = tar_header(EntryType::Link, "link", "", 0);
    layer_is_refused(&Store::quiet(folder.path()), &link, "names no file");
}

#[test]
fn layers_that_are_too_large_or_too_deep() {
    with_store(|store| {
        layer_is_refused(store, &tar_header(EntryType::Regular, "large", "", (256 << 30) + 1), "256 GiB");
        let mut tar = tar::Builder::new(Vec::new());
        let mut header = Header::new_gnu();
        header.set_size(0);
        tar.append_data(&mut header, Path::new(&"d/".repeat(256)).join("f"), &b""[..]).unwrap();
        layer_is_refused(store, &tar.into_inner().unwrap(), "256 folders");
    });
}

#[test]
#[ignore = "slow: ci/full runs it"]
fn one_member_too_many() {
    capped(MEBIBYTES, 600, |folder| {
        let store = &Store::quiet(folder);
        let library = [b"!<arch>\n".to_vec(), ar_member("a/", b"").repeat(1_000_001)].concat();
        both_refuse(store, &library, library.len() as u64, INDEX_LIMIT);
        drop(library);
        let cpio = cpio_member([0; 6], "a", b"").repeat(1_000_001);
        both_refuse(store, &cpio, cpio.len() as u64, INDEX_LIMIT);
        drop(cpio);
        let headers = tar_header(EntryType::Directory, "./", "", 0).repeat(1000);
        let thousand = zstd::encode_all(&headers[..], 1).unwrap();
        // In one frame, since a file of several is left alone for that reason.
        let mut frame = zstd::Encoder::new(Vec::new(), 1).unwrap();
        (0..1001).for_each(|_| std::io::Write::write_all(&mut frame, &headers).unwrap());
        let notices =
            normalize_blob(store, "a", store.put_bytes(&frame.finish().unwrap()).unwrap()).1.notices;
        assert_says(&notices.concat(), INDEX_LIMIT);
        layer_is_refused(store, &thousand.repeat(5001), "5,000,000 entries");
    });
}
