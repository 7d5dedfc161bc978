//! Clients of servers: downloads, the Remote Execution API and shared caches.

pub mod fetch;
pub mod http;
pub mod reapi;
pub mod shared_cache;

use std::sync::OnceLock;

/// The runtime for network clients. It starts on first use, so a cache hit never pays for it.
pub fn tokio() -> &'static tokio::runtime::Runtime {
    static RUNTIME: OnceLock<tokio::runtime::Runtime> = OnceLock::new();
    RUNTIME.get_or_init(|| tokio::runtime::Runtime::new().expect("the system can start threads"))
}
