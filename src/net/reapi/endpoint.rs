//! Where a service is, and how a connection to it is made and authenticated.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use reqwest::header::HeaderMap;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, ClientTlsConfig, Identity};
use url::Url;

use super::api;
use crate::base::{Error, IoContext, Result};
use crate::net::http::{has_login, host_and_port, redacted};
use crate::net::{root_cause, tls, tokio};

/// gRPC servers hang up on a client that pings more often than every five minutes.
const PING_INTERVAL: Duration = Duration::from_secs(330);
const TCP_KEEPALIVE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Endpoint {
    url: Url,
    /// Sent with every call. Each is marked as sensitive.
    pub headers: HeaderMap,
    /// The PEM files of a client certificate and of its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub type Connection = InterceptedService<Channel, AddHeaders>;

/// Adds the headers to a call.
#[derive(Clone)]
pub struct AddHeaders(Arc<HeaderMap>);

impl Interceptor for AddHeaders {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, tonic::Status> {
        // The request's own headers, such as its content type, win over the user's.
        let mut headers = HeaderMap::clone(&self.0);
        headers.extend(std::mem::take(request.metadata_mut()).into_headers());
        *request.metadata_mut() = MetadataMap::from_headers(headers);
        Ok(request)
    }
}

impl Endpoint {
    /// `grpc://HOST[:PORT][/INSTANCE]`, or `grpcs://` for TLS. An error never quotes a password.
    pub fn parse(text: &str) -> Result<Self> {
        let bad = |cause: &str| {
            Error::input(cause).hint("the form is grpcs://HOST[:PORT][/INSTANCE], or grpc:// without TLS")
        };
        let url =
            Url::parse(text).ok().filter(|url| matches!(url.scheme(), "grpc" | "grpcs") && url.has_host());
        let url = url.ok_or_else(|| bad("this is not the address of a gRPC service"))?;
        if has_login(&url) {
            return Err(bad("a gRPC address holds no login; send it in a header"));
        }
        if url.query().is_some() || url.fragment().is_some() || url.path().contains('%') {
            return Err(bad("an instance name is made of plain ASCII words and slashes"));
        }
        Ok(Self { url, headers: HeaderMap::new(), identity: None })
    }

    pub(super) fn instance(&self) -> String {
        self.url.path().trim_matches('/').to_owned()
    }

    /// The ByteStream name of `rest` in this instance.
    pub(super) fn resource(&self, rest: &str) -> String {
        format!("{}/{rest}", self.instance()).trim_start_matches('/').to_owned()
    }

    /// Two connections, each made when it is first used and again after it is lost.
    pub(super) fn connections<const N: usize>(&self, timeout: Duration) -> Result<[Connection; N]> {
        let secure = self.url.scheme() == "grpcs";
        let host = host_and_port(&self.url);
        let unusable = |cause: tonic::transport::Error| Error::input(root_cause(&cause));
        let mut channel = Channel::from_shared(format!("{}://{host}", if secure { "https" } else { "http" }))
            .map_err(|cause| Error::input(cause.to_string()))?
            .connect_timeout(timeout)
            .tcp_keepalive(Some(TCP_KEEPALIVE))
            .tcp_keepalive_interval(Some(TCP_KEEPALIVE))
            .tcp_keepalive_retries(Some(3))
            .http2_keep_alive_interval(PING_INTERVAL)
            .initial_stream_window_size(4 << 20)
            .initial_connection_window_size(32 << 20);
        if secure {
            channel = channel
                .tls_config_with_verifier(self.tls(timeout)?, tls::verifier()?)
                .map_err(|cause| unusable(cause).within("TLS"))?;
        } else if self.identity.is_some() {
            return Err(Error::input("a client certificate needs TLS").hint("use a grpcs:// address"));
        }
        let headers = AddHeaders(Arc::new(self.metadata().into_headers()));
        let _runtime = tokio().enter();
        Ok(std::array::from_fn(|_| InterceptedService::new(channel.connect_lazy(), headers.clone())))
    }

    fn tls(&self, timeout: Duration) -> Result<ClientTlsConfig> {
        let name = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let tls = ClientTlsConfig::new().domain_name(name).timeout(timeout);
        let Some((certificate, key)) = &self.identity else { return Ok(tls) };
        let read = |path| std::fs::read(path).cannot_input("read", path);
        Ok(tls.identity(Identity::from_pem(read(certificate)?, read(key)?)))
    }

    fn metadata(&self) -> MetadataMap {
        let tool =
            api::ToolDetails { tool_name: "hermetic".into(), tool_version: env!("CARGO_PKG_VERSION").into() };
        let about = api::RequestMetadata {
            tool_details: Some(tool),
            tool_invocation_id: uuid(),
            ..Default::default()
        };
        let mut metadata = MetadataMap::from_headers(self.headers.clone());
        metadata.insert_bin(
            "build.bazel.remote.execution.v2.requestmetadata-bin",
            MetadataValue::from_bytes(&about.encode_to_vec()),
        );
        metadata
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&redacted(&self.url))
    }
}

/// A random UUID, version 4.
pub fn uuid() -> String {
    let random = ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new());
    let mut bytes = random.expect("the system has randomness").expose();
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_the_instance() {
        for (url, resource) in [
            ("grpc://a.example", "blobs/x"),
            ("grpc://a.example:1/", "blobs/x"),
            ("grpcs://[::1]:1/main/gpu/", "main/gpu/blobs/x"),
        ] {
            assert_eq!(Endpoint::parse(url).unwrap().resource("blobs/x"), resource);
        }
    }

    #[test]
    fn a_bad_address_is_refused_without_being_quoted() {
        for url in ["grpc://me:secret@a.example", "https://secret", "secret:1", "grpc://a.example?key=secret"]
        {
            assert!(!format!("{:?}", Endpoint::parse(url).err().unwrap()).contains("secret"));
        }
    }
}
