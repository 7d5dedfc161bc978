//! Making sure that the next write to a file will change its ctime, which `source::stamps` relies on.
//!
//! A write through a shared mapping changes the ctime only if the page was write-protected: on the first
//! write through that mapping, or after the page was written to disk. On tmpfs it never does. On a network
//! file system the times come from another machine's clock, and are cached.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// ext4, XFS, Btrfs, F2FS and bcachefs: local, and they date a mapped write when its page faults.
const RELIABLE_FILE_SYSTEMS: [u32; 5] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0xca45_1a4e];
const F_SETSIG: libc::c_int = 10;

/// Whether every write to `file` after this call will show in its ctime.
pub fn will_show(file: &File) -> bool {
    if !is_on_reliable_file_system(file) {
        return false;
    }
    match try_lease(file) {
        Ok(()) => true,
        Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => false,
        // Only a file's owner gets a lease.
        Err(_) => write_back(file).is_ok(),
    }
}

fn is_on_reliable_file_system(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|found| RELIABLE_FILE_SYSTEMS.contains(&(found.f_type as u32)))
}

/// The kernel refuses a read lease while any process has the file open or mapped for writing.
fn try_lease(file: &File) -> io::Result<()> {
    // A writer that comes while the lease is held causes a signal. SIGURG, unlike SIGIO, is ignored.
    [(F_SETSIG, libc::SIGURG), (libc::F_SETLEASE, libc::F_RDLCK), (libc::F_SETLEASE, libc::F_UNLCK)]
        .into_iter()
        // SAFETY: these commands take an integer, and touch no memory of this process.
        .try_for_each(|(command, value)| checked(unsafe { libc::fcntl(file.as_raw_fd(), command, value) }))
}

/// Writes the file's changed pages to disk, which write-protects them in every mapping.
fn write_back(file: &File) -> io::Result<()> {
    let flags =
        libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WRITE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    // SAFETY: the call takes only integers.
    checked(unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, flags) })
}

fn checked(result: libc::c_int) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_show_unless_the_file_is_open_for_writing() {
        let program = File::open(std::env::current_exe().unwrap()).unwrap();
        assert_eq!(will_show(&program), is_on_reliable_file_system(&program));
        let written = tempfile::NamedTempFile::new().unwrap();
        assert!(!will_show(&File::open(written.path()).unwrap()));
    }
}
