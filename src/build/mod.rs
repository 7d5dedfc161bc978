//! Building a project's jobs: from a cache where they can be, and else through an executor.
//!
//! Each phase takes the result of the one before it:
//!
//! ```text
//! scan(..) -> Scanned    the source is hashed, and the cache folder has given what it has
//! .stage() -> Staged     the shared cache has too, and the source of the other jobs is copied
//! .run()   -> Ran        an executor has run those jobs
//! .succeeded()?.publish()
//! ```

mod ci_keys;
pub mod exec;
mod failure;
pub mod history;
mod job_result;
pub mod lock_project;
mod network;
pub mod output;
mod publish;
mod repair;
mod result_cache;
mod run;
mod scan;
mod schedule;
mod secrets;
mod settings;
pub mod shared_cache;
mod shared_compiles;
mod shared_layers;
pub mod shell;
mod sources;
mod stage;
#[cfg(test)]
pub mod tests;
mod trial;
pub mod why;

pub use ci_keys::Keys;
pub use job_result::{Done, JobResult};
pub use network::require_pin;
pub use repair::build_and_publish;
pub use scan::{Scanned, scan};
pub use settings::{Reuse, Settings};
pub use stage::Staged;
pub use trial::Trials;
