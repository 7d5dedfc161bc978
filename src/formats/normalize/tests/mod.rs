//! Tests that need no sandbox. Other crates write the archives, and read the results.

mod golden;
mod limits;
mod properties;

use std::collections::BTreeMap;
use std::io::{Cursor, Read, Write};

use super::Report;
use crate::base::RelPath;
use crate::store::Store;

/// Names and contents.
type Files = Vec<(String, Vec<u8>)>;

fn normalize(name: &str, bytes: &[u8]) -> (Vec<u8>, Report) {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::quiet(dir.path());
    let path = RelPath::new(name).unwrap();
    let mut files = BTreeMap::from([(path.clone(), store.put_bytes(bytes).unwrap())]);
    let report = super::outputs(&store, &mut files).unwrap();
    (store.read_blob(files[&path].digest).unwrap(), report)
}

/// What differs between two runs of one build.
#[derive(Clone, Copy, Debug)]
struct Noise {
    time: u32,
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

    /// The compressed kinds hold a tar.
    fn pack(self, kind: Kind, files: &Files) -> Vec<u8> {
        let tar = || Cursor::new(self.tar(false, files));
        match kind {
            Kind::Zip => self.zip(files),
            Kind::GnuTar | Kind::PaxTar => self.tar(kind == Kind::PaxTar, files),
            Kind::Gzip => self.gzip(tar().get_ref()),
            Kind::Bzip2 => all(bzip2::read::BzEncoder::new(tar(), bzip2::Compression::new(self.level))),
            Kind::Xz => all(liblzma::read::XzEncoder::new(tar(), self.level % 2)),
            Kind::Zstd => zstd::encode_all(tar(), self.level as i32).unwrap(),
            Kind::Ar => self.ar(files),
        }
    }

    fn gzip(self, content: &[u8]) -> Vec<u8> {
        all(flate2::GzBuilder::new().mtime(self.time).read(content, flate2::Compression::new(self.level)))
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

    /// With BSD's long names, and in the order given.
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

fn all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

/// The files, sorted by name.
fn unpack(kind: Kind, bytes: &[u8]) -> Files {
    let text = |name: &[u8]| String::from_utf8(name.to_vec()).unwrap();
    let mut files: Files = match kind {
        Kind::Zip => {
            let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).unwrap();
            let read = |index| {
                let file = archive.by_index(index).unwrap();
                (text(file.name_raw()), all(file))
            };
            (0..zip::ZipArchive::new(Cursor::new(bytes)).unwrap().len()).map(read).collect()
        }
        Kind::Ar => {
            let archive = object::read::archive::ArchiveFile::parse(bytes).unwrap();
            let members = archive.members().map(Result::unwrap);
            members.map(|member| (text(member.name()), member.data(bytes).unwrap().to_vec())).collect()
        }
        _ => {
            let plain = all(crate::formats::confined::decompress(bytes).unwrap());
            let mut archive = tar::Archive::new(&plain[..]);
            let entries = archive.entries().unwrap().map(Result::unwrap);
            entries.map(|entry| (text(&entry.path_bytes()), all(entry))).collect()
        }
    };
    files.sort();
    files
}
