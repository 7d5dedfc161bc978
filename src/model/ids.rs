//! A type for each thing that a digest can name, so that one cannot be passed for another.
//! A plain `Digest` names a blob's bytes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::Digest;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub Digest);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

ids! {
    /// The hash of a tree's encoding, under which the store has that encoding as a blob.
    TreeId,
    /// The hash of an action's JSON.
    ActionId,
    /// The hash of all that a lock says of a root file system and its variables.
    LockId,
    /// Where a result is cached: its action's id, mixed with any facts of the host that it depends on.
    ResultKey,
}
