//! Which modes and owners in an archive the build chose, and which only show how it was run.

use std::collections::HashMap;

use super::members::path_key;
use crate::model::contract::{GID, UID};

pub const FOLDER_TYPE: u32 = 0o040000;
pub const FILE_TYPE: u32 = 0o100000;
/// The bits of a mode that give a member's type.
pub const TYPE_BITS: u32 = 0o170000;

/// The name of the step's user and of its group.
const STEP_USER: &[u8] = b"hermetic";

/// A user or a group. The name is empty if the archive holds none.
#[derive(Clone, Default)]
pub struct Owner {
    pub id: u64,
    pub name: Vec<u8>,
}

impl Owner {
    pub fn numbered(id: u64) -> Self {
        Self { id, name: Vec::new() }
    }

    /// BSD and RubyGems call it `wheel`.
    fn is_root(&self) -> bool {
        self.id == 0 && matches!(&self.name[..], b"" | b"root" | b"wheel")
    }

    /// A writer that was told only root's name keeps the step's id beside it.
    fn is_step(&self) -> bool {
        [UID, GID].map(u64::from).contains(&self.id) && matches!(&self.name[..], b"" | b"root" | STEP_USER)
    }
}

/// A member's mode, with its type, and its user and group.
#[derive(Clone, Default)]
pub struct Access {
    pub mode: u32,
    pub owners: [Owner; 2],
}

/// What a member gets. An owner that is not kept becomes root.
pub struct NormalAccess {
    pub mode: u32,
    pub keeps_owners: [bool; 2],
}

/// The rules for one archive, which follow from all its members.
#[derive(Clone, Copy)]
pub struct AccessRules {
    /// Every mode becomes what the umask 022 gives, even a narrower one.
    pub opens_modes: bool,
    /// Everyone may write whatever its owner may.
    pub had_no_umask: bool,
    /// The step's user owns something in a folder of root's, which takes `fakeroot` and `chown`.
    pub step_user_is_chosen: bool,
}

impl AccessRules {
    pub fn of(members: &[(&[u8], Access)]) -> Self {
        let mut writable =
            members.iter().map(|(_, access)| access.mode).filter(|&mode| is_plain(mode) && mode & 0o200 != 0);
        let is_roots = |access: &Access| access.mode & TYPE_BITS == FOLDER_TYPE && access.owners[0].is_root();
        let roots = members.iter().filter(|(_, access)| is_roots(access));
        let roots: HashMap<_, _> = roots.map(|(name, access)| (path_key(name), &access.owners[0])).collect();
        let was_given_away = |(name, access): &(&[u8], Access)| {
            let Some(owner) = access.owners.iter().find(|owner| owner.is_step()) else { return false };
            let path = path_key(name);
            // A script that makes up a folder's entry gives it no name, while real files have one.
            let folder = roots.get(&path[..memchr::memrchr(b'/', &path).unwrap_or(0)]);
            folder.is_some_and(|root| root.name.is_empty() == owner.name.is_empty())
        };
        Self {
            opens_modes: false,
            had_no_umask: writable.all(|mode| mode & 0o022 == 0o022),
            step_user_is_chosen: !roots.is_empty() && members.iter().any(was_given_away),
        }
    }

    pub fn apply(self, access: &Access) -> NormalAccess {
        // If a set-id program were given to root, it would run with root's rights.
        let runs_as_owner = access.mode & 0o6000 != 0 && access.mode & TYPE_BITS != FOLDER_TYPE;
        let keeps_owners = access
            .owners
            .each_ref()
            .map(|owner| runs_as_owner || !owner.is_root() && (self.step_user_is_chosen || !owner.is_step()));
        // Whoever chose an owner also chose what that owner may do.
        let keeps_mode = !is_plain(access.mode) || keeps_owners != [false; 2] && !self.opens_modes;
        NormalAccess { mode: if keeps_mode { access.mode } else { self.mode(access.mode) }, keeps_owners }
    }

    /// `mode` under the umask 022, if the umask 002 or 000 explains it.
    fn mode(self, mode: u32) -> u32 {
        let shared = mode >> 6 & 0o5;
        let usual = mode & !0o077 | shared << 3 | shared;
        let is_from_umask = mode == usual | 0o020 || mode == usual | 0o022 && self.had_no_umask;
        if self.opens_modes || is_from_umask { usual } else { mode }
    }
}

/// Whether it is a file's or a folder's, with no set-id or sticky bit. Some writers leave out the type.
fn is_plain(mode: u32) -> bool {
    mode & 0o7000 == 0 && matches!(mode & TYPE_BITS, 0 | FOLDER_TYPE | FILE_TYPE)
}
