//! Running a process in isolation: the runtimes, GPUs, and the C code that runs inside a step.

mod choice;
pub mod clock;
mod docker;
#[cfg(target_os = "linux")]
mod fallback;
pub mod gpu;
mod limits;
#[cfg(target_os = "linux")]
mod native;
mod network;
pub mod nvcc;
mod process;
mod terminal;
pub mod writers;

pub use choice::{RuntimeChoice, RuntimeKind, View, check_variables, reenter, try_native};
pub use docker::Engine;
pub use limits::Limits;
pub use network::CA_BUNDLE;
pub use process::{
    Cache, Console, Exit, Finished, Mount, Process, Root, Runtime, Variation, Wanted, Workspace,
};
