//! Running a process in isolation: the runtimes, GPUs, and the C code that runs inside a step.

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
mod runtime;

pub use docker::Engine;
pub use limits::Limits;
pub use network::CA_BUNDLE;
pub use process::{
    Cache, Console, Exit, Finished, Mount, Process, Root, Runtime, Variation, Wanted, Workspace,
};
pub use runtime::{RuntimeChoice, RuntimeKind, View, check_variables, reenter, try_native};
