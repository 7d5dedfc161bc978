//! The values that describe a build, from the manifest to the receipt. Nothing here does I/O.

pub mod action;
pub mod apt_sources;
pub mod cmake_syntax;
pub mod compiles;
pub mod contract;
pub mod definition;
pub mod dependencies;
pub mod explain;
mod ids;
pub mod image_ref;
pub mod lock;
pub mod manifest;
pub mod normalized;
pub mod output_names;
pub mod plan;
pub mod project_lock;
pub mod receipt;
pub mod shipped_locks;
mod stabilize;
pub mod tree;
mod values;
pub mod wheels;

pub use action::{Action, HostFacts};
pub use contract::{Env, Versions};
pub use definition::Definition;
pub use ids::{ActionId, LockId, ResultKey, TreeId};
pub use image_ref::{ImagePin, Reference};
pub use lock::{AptPin, CondaPin, Lock, Pin, WheelPin};
pub use manifest::{Epoch, GitInfo, Manifest};
pub use plan::{Job, JobId, Plan, Selection};
pub use project_lock::{ProjectLock, SourcePin};
pub use receipt::{Artifact, Receipt, ReceiptJob};
pub use stabilize::Stabilize;
pub use tree::{Leaf, Listing, Mode, Modes, Node, Tree};
