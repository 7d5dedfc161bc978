//! The few kinds of mount that the sandbox is built from.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::mount::{MountFlags, mount, mount_bind_recursive, mount_remount};

use crate::base::{Error, IoContext, Result};
use crate::store::create_parent;

pub const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

pub fn tmpfs(at: &Path) -> Result<()> {
    mount("tmpfs", at, "tmpfs", PLAIN, c"mode=755").cannot("mount a tmpfs at", at)
}

pub fn bind(host: &Path, at: &Path) -> Result<()> {
    mount_bind_recursive(host, at).cannot("mount", host)
}

pub fn bind_read_only(host: &Path, at: &Path) -> Result<()> {
    bind(host, at)?;
    make_read_only(at)
}

/// Makes, in a tmpfs, the file or folder that `host` can be mounted on.
pub fn make_point(host: &Path, at: &Path) -> Result<()> {
    create_parent(at)?;
    if fs::metadata(host).cannot("mount", host)?.is_dir() {
        fs::create_dir_all(at).cannot("create", at)
    } else if at.exists() {
        Ok(())
    } else {
        File::create_new(at).map(drop).cannot("create", at)
    }
}

pub fn make_folder(path: &Path, mode: u32) -> Result<()> {
    fs::create_dir_all(path)
        .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(mode)))
        .cannot("create", path)
}

/// Makes the mount at `at` read-only, and from Linux 5.12 those below it too.
pub fn make_read_only(at: &Path) -> Result<()> {
    let path = CString::new(at.as_os_str().as_bytes()).cannot("protect", at)?;
    let change =
        libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    // SAFETY: the call reads one C string and one `mount_attr` of the size given.
    let result = unsafe {
        let (folder, flags) = (libc::AT_FDCWD, libc::AT_RECURSIVE);
        libc::syscall(libc::SYS_mount_setattr, folder, path.as_ptr(), flags, &change, size_of_val(&change))
    };
    if result == 0 { Ok(()) } else { make_top_read_only(at) }
}

/// Makes the mount at `at` read-only, and leaves those below it as they are.
pub fn make_top_read_only(at: &Path) -> Result<()> {
    // A user namespace may not clear a flag that the host set, so each is given again.
    let held = statvfs(at).cannot("protect", at)?.f_flag;
    let kept = [
        (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
        (StatVfsMountFlags::NODEV, MountFlags::NODEV),
        (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
    ];
    let flags: MountFlags =
        kept.into_iter().filter(|(flag, _)| held.contains(*flag)).map(|(_, flag)| flag).collect();
    mount_remount(at, flags | MountFlags::BIND | MountFlags::RDONLY, "").cannot("protect", at)
}

/// `lower` comes topmost first; `writable` is the upper and the work folder.
pub fn overlay(lower: [&Path; 2], writable: Option<[&Path; 2]>, at: &Path) -> io::Result<()> {
    // The options have no reliable quoting for commas and colons, so folders are named by descriptor.
    let folders =
        lower.iter().chain(writable.iter().flatten()).map(File::open).collect::<io::Result<Vec<_>>>()?;
    let names: Vec<_> =
        folders.iter().map(|folder| format!("/proc/self/fd/{}", folder.as_raw_fd())).collect();
    let mut options = format!("userxattr,lowerdir={}:{}", names[0], names[1]);
    if let [_, _, upper, work] = &names[..] {
        // Without `volatile`, unmounting waits until the whole host file system is flushed.
        // Without `xino`, a folder's files are on another device than itself, and `readdir` and `stat` give
        // different inode numbers, which configure scripts notice. With it, only what is on another file system
        // than `upper` gets numbers that are too large for old 32-bit programs.
        options += &format!(",upperdir={upper},workdir={work},volatile,xino=on");
    }
    Ok(mount("overlay", at, "overlay", PLAIN, CString::new(options)?.as_c_str())?)
}

/// Where `path` leads for a process whose root is `root`. It need not exist.
pub fn resolve(root: &Path, path: impl AsRef<Path>) -> Result<PathBuf> {
    const MAX_LINKS: usize = 40;
    let (mut done, mut rest, mut links) = (PathBuf::new(), path.as_ref().to_owned(), 0);
    loop {
        let mut names = rest.components();
        let Some(name) = names.next() else { return Ok(root.join(done)) };
        let mut after = names.as_path().to_owned();
        match name {
            Component::RootDir => done.clear(),
            Component::ParentDir => drop(done.pop()),
            Component::Normal(name) => match fs::read_link(root.join(&done).join(name)) {
                Ok(_) if links == MAX_LINKS => {
                    let path = path.as_ref().display();
                    return Err(Error::input(format!("{path} is a loop of links in the toolchain")));
                }
                Ok(target) => (after, links) = (target.join(after), links + 1),
                Err(_) => done.push(name),
            },
            Component::CurDir | Component::Prefix(_) => {}
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_resolve_inside_the_root() {
        let temp = tempfile::tempdir().unwrap();
        let root = temp.path();
        fs::create_dir_all(root.join("usr/lib")).unwrap();
        for (link, target) in
            [("lib", "usr/lib"), ("usr/lib64", "/lib"), ("up", "../../.."), ("loop", "loop")]
        {
            symlink(target, root.join(link)).unwrap();
        }
        assert_eq!(resolve(root, "/usr/lib64/new/x.so").unwrap(), root.join("usr/lib/new/x.so"));
        assert_eq!(resolve(root, "/up/etc").unwrap(), root.join("etc"));
        assert!(resolve(root, "/loop/x").unwrap_err().message.contains("loop of links"));
    }
}
