//! Running a process in isolation: the runtimes, GPUs, and the C code that runs inside a step.
//! It also holds every other system call that needs `unsafe`.

mod choice;
pub mod compiles;
pub mod cures;
mod docker;
pub mod gpu;
pub mod host;
pub mod jobserver;
mod native;
mod preload;
mod process;
mod terminal;
pub mod writers;

pub use choice::{RuntimeChoice, RuntimeKind, reenter, try_native};
pub use docker::Engine;
pub use native::{View, source_mode};
pub use process::{
    CA_BUNDLE, Cache, Console, Exit, Finished, Limits, Mount, Process, Root, Runtime, Share, Variation,
    Wanted, Workspace,
};
