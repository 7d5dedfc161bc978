//! Descending through archives to the member and the field that differ.

use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;

use super::{causes, differences};
use crate::fixture::Project;
use crate::harness::need;

pub fn zip_of(options: SimpleFileOptions, members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in members {
        archive.start_file(*name, options).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn tar_of(name: &str, content: &[u8]) -> Vec<u8> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(content.len() as u64);
    archive.append_data(&mut header, name, content).unwrap();
    archive.into_inner().unwrap()
}

fn between(a: impl AsRef<[u8]>, b: impl AsRef<[u8]>) -> Vec<String> {
    causes(Project::empty().write("a", a).write("b", b), "a", "b")
}

#[apply(test!)]
fn finds_one_line_under_every_compression() {
    type Compress = fn(&[u8]) -> Vec<u8>;
    let compressors: [Compress; 4] = [
        gzip,
        |bytes| zstd::encode_all(bytes, 1).unwrap(),
        |bytes| liblzma::encode_all(bytes, 1).unwrap(),
        |bytes| {
            let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap()
        },
    ];
    for compress in compressors {
        let [a, b] = ["2024-05-01", "2025-06-02"].map(|date| {
            let text = format!("name = 'demo'\nbuilt = '{date}'\n");
            let members =
                [("demo/info.py", text.as_bytes()), ("demo.dist-info/RECORD", &date.as_bytes()[9..])];
            compress(&tar_of("dist/demo.whl", &zip_of(SimpleFileOptions::default(), &members)))
        });
        assert_eq!(between(a, b), ["timestamp: dist/demo.whl > demo/info.py > line 2"]);
    }
}

#[apply(test!)]
fn tells_apart_a_zips_times_modes_order_members_and_compression() {
    let plain = SimpleFileOptions::default();
    let text = "some text ".repeat(50);
    let members = [("x", text.as_bytes()), ("y", b"2"), ("z", b"3")];
    let base = zip_of(plain, &members);
    let later = plain.last_modified_time(zip::DateTime::from_date_and_time(2020, 1, 2, 3, 4, 6).unwrap());
    assert_eq!(
        between(&base, zip_of(later, &members)),
        ["timestamp: x > modification time, and that of 2 more members"]
    );
    assert_eq!(
        between(&base, zip_of(plain.unix_permissions(0o664), &members)),
        ["permissions: x > mode, and that of 2 more members"]
    );
    assert_eq!(
        between(&base, zip_of(plain, &[members[0], members[2], members[1]])),
        ["order: order of the members"]
    );
    assert_eq!(between(&base, zip_of(plain, &members[..2])), ["content: z > only in A"]);
    let stored = zip_of(plain.compression_method(zip::CompressionMethod::Stored), &members[..1]);
    assert_eq!(
        between(zip_of(plain, &members[..1]), stored),
        ["content: x > the same data, compressed in another way"]
    );
}

#[apply(test!)]
fn members_with_one_size_and_one_crc_still_differ() {
    // Any data followed by its own CRC has the same CRC.
    let [a, b] = [b"first", b"other"].map(|data| [&data[..], &crc32fast::hash(data).to_le_bytes()].concat());
    assert_eq!(crc32fast::hash(&a), crc32fast::hash(&b));
    let [a, b] = [a, b].map(|data| zip_of(SimpleFileOptions::default(), &[("x", &data)]));
    assert!(between(a, b)[0].starts_with("content: x > "));
}

#[apply(test!)]
fn a_change_to_any_byte_is_reported() {
    let project = Project::empty();
    let inner = gzip(&tar_of("x", b"content"));
    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    let whole = zip_of(stored, &[("x.tar.gz", &inner)]);
    for index in 0..whole.len() {
        let mut changed = whole.clone();
        changed[index] ^= 0x81;
        project.write(&format!("a/{index}"), &whole).write(&format!("b/{index}"), changed);
    }
    let found = differences(&project, "a", "b");
    for index in 0..whole.len() {
        let name = index.to_string();
        assert!(
            found.iter().any(|found| found["at"][0] == name && found["secondary"] == false),
            "byte {index}"
        );
    }
}

#[apply(test!)]
fn reads_the_headers_of_real_tar_gzip_and_ar() {
    need(&["tar", "gzip", "ar"]);
    let project = Project::empty();
    project.sh("echo text > x; touch -d @1500000000 x
        tar cf a.tar x; gzip -c x > a.gz; ar rcU a.a x
        tar cf owner.tar --owner=77 --numeric-owner x; tar cf plain.tar --owner=78 --numeric-owner x
        touch -d @1600000000 x; tar cf b.tar x; gzip -c x > b.gz; ar rcU b.a x");
    assert_eq!(causes(&project, "a.tar", "b.tar"), ["timestamp: x > modification time"]);
    assert_eq!(causes(&project, "a.a", "b.a"), ["timestamp: x > modification time"]);
    assert_eq!(causes(&project, "a.gz", "b.gz"), ["timestamp: time in the gzip header"]);
    assert_eq!(causes(&project, "owner.tar", "plain.tar"), ["permissions: x > owner"]);
    project
        .hermetic(&["diff", "a.gz", "b.gz"])
        .prints("- 2017-07-14 02:40:00 UTC\n  + 2020-09-13 12:26:40 UTC");
}

#[apply(test!)]
fn reads_the_time_and_the_path_in_bytecode() {
    need(&["python3"]);
    let project = Project::empty();
    project.sh(r#"unset SOURCE_DATE_EPOCH; echo 'x = 1' > m.py
        compile() { python3 -c "import py_compile; py_compile.compile('m.py', '$1', '$2')"; }
        touch -d @1500000000 m.py; compile a.pyc /src/m.py; compile moved.pyc /home/else/m.py
        touch -d @1600000000 m.py; compile b.pyc /src/m.py"#);
    assert_eq!(causes(&project, "a.pyc", "b.pyc"), ["timestamp: modification time of the source"]);
    assert!(causes(&project, "a.pyc", "moved.pyc")[0].starts_with("path: text at"));
}
