//! What a process needs from the host to reach the network as the user's own programs do.

use std::path::PathBuf;

use super::{Mount, Process};
use crate::base::secret::PROXY_VARIABLES;

/// Where a connected process finds the host's certificate authorities, if the host has a bundle.
pub const CA_BUNDLE: &str = "/.hermetic/ca.pem";
const HOST_CA_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// OpenSSL reads the first; each of the others belongs to a client that overrides OpenSSL's choice.
const CA_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];

impl Process {
    /// Gives it the host's network, proxies and certificate authorities. No key names these, so all
    /// that it fetches must be held to a hash.
    pub fn connect(&mut self) {
        self.network = true;
        for lower in PROXY_VARIABLES.into_iter().chain(["no_proxy"]) {
            let upper = lower.to_ascii_uppercase();
            if let Ok(value) = std::env::var(lower).or_else(|_| std::env::var(&upper)) {
                self.env.extend([(lower.to_owned(), value.clone()), (upper, value)]);
            }
        }
        let chosen = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from);
        let mut bundles = chosen.into_iter().chain(HOST_CA_BUNDLES.map(PathBuf::from));
        if let Some(host) = bundles.find_map(|path| path.canonicalize().ok()) {
            self.mounts.push(Mount { host, at: CA_BUNDLE.into() });
            self.env.extend(CA_VARIABLES.map(|name| (name.to_owned(), CA_BUNDLE.to_owned())));
        }
    }
}
