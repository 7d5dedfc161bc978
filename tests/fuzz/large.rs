//! A zip far larger than the memory allowed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use super::capped::capped;
use super::mutate::normalize_blob;
use crate::base::Blob;
use crate::store::Store;

const SIZE: u64 = 5 << 30;
static ZEROS: [u8; 1 << 20] = [0; 1 << 20];

/// Leaves holes for zeros, so that the input takes no disk.
struct Sparse(File);

impl Write for Sparse {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes == ZEROS {
            self.0.seek_relative(bytes.len() as i64).map(|()| bytes.len())
        } else {
            self.0.write(bytes)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Sparse {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

#[test]
#[ignore = "slow: ci/full runs it"]
fn a_zip_of_5_gb_takes_under_200_mb() {
    capped(190, 600, rewrite);
}

fn rewrite(folder: &Path) {
    let store = Store::quiet(folder);
    let input = store.temp_file().unwrap();
    let mut writer = zip::ZipWriter::new(Sparse(input.reopen().unwrap()));
    let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    writer.start_file("small", stored).unwrap();
    writer.write_all(b"moves past 4 GiB").unwrap();
    writer.start_file("large", stored.large_file(true)).unwrap();
    (0..SIZE / ZEROS.len() as u64).for_each(|_| writer.write_all(&ZEROS).unwrap());
    writer.finish().unwrap();
    let before = Blob::read(input.reopen().unwrap()).unwrap();
    store.adopt(input.into_temp_path(), before.digest).unwrap();

    let (after, report) = normalize_blob(&store, "large.zip", before);
    assert_eq!(report.rewrites.len(), 1);

    let mut archive = zip::ZipArchive::new(File::open(store.blob_path(after.digest)).unwrap()).unwrap();
    assert_eq!(io::copy(&mut archive.by_index(0).unwrap(), &mut io::sink()).unwrap(), SIZE);
    let mut small = String::new();
    archive.by_index(1).unwrap().read_to_string(&mut small).unwrap();
    assert_eq!(small, "moves past 4 GiB");
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().filter(|line| line.starts_with("VmHWM")).for_each(|peak| println!("{peak}"));
}
