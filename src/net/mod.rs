//! Clients of servers: HTTP, downloads, the Remote Execution API and shared caches.

pub mod fetch;
pub mod http;
pub mod package_index;
pub mod reapi;
pub mod retry;
pub mod shared_cache;
pub mod tls;
pub mod transfer;

use std::error::Error;
use std::iter::successors;
use std::sync::OnceLock;

/// The runtime for network clients. It starts on first use, so a cache hit never pays for it.
pub fn tokio() -> &'static tokio::runtime::Runtime {
    static RUNTIME: OnceLock<tokio::runtime::Runtime> = OnceLock::new();
    RUNTIME.get_or_init(|| tokio::runtime::Runtime::new().expect("the system can start threads"))
}

/// The message of the innermost error. Those wrapped around it only name the library that passed it on.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

/// The TLS error that caused `error`, if one did.
fn tls_cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    let mut causes = successors(Some(error), |&error| match error.downcast_ref::<std::io::Error>() {
        // Its `source` would skip the error that it wraps.
        Some(io) => Some(io.get_ref()?),
        None => error.source(),
    });
    causes.find_map(|cause| cause.downcast_ref())
}

/// What to do about `error`, if it is that the server's certificate is not trusted.
fn certificate_hint(error: &(dyn Error + 'static)) -> Option<&'static str> {
    matches!(tls_cause(error)?, rustls::Error::InvalidCertificate(_) | rustls::Error::NoCertificatesPresented)
        .then_some("to trust a private authority, add it to the system's store or set SSL_CERT_FILE")
}
