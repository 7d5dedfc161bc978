//! The two requests that bollard cannot make.

use std::time::Duration;

use bollard::container::{AttachContainerResults, LogOutput};
use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder, Result};
use tokio_util::io::ReaderStream;

/// The headers of a ping, which bollard drops. They say all that a run needs to know; for `/version`
/// Docker starts its helper programs, and Podman queries the package manager.
pub async fn ping(address: &str, patience: Duration) -> Result<HeaderMap> {
    let reply = request(address, Method::GET, "_ping")?.timeout(patience).send().await?.error_for_status()?;
    Ok(reply.headers().clone())
}

/// A terminal's stream has no frames, but bollard looks for one in any piece that starts with a
/// byte below 3, and then waits for ever.
pub async fn attach_terminal(address: &str, id: &str, detach_keys: &str) -> Result<AttachContainerResults> {
    let request = request(address, Method::POST, &format!("containers/{id}/attach"))?
        .query(&["stream", "stdin", "stdout", "stderr"].map(|name| (name, "1")))
        .query(&[("detachKeys", detach_keys)])
        .header("Connection", "Upgrade")
        .header("Upgrade", "tcp");
    let (output, input) = tokio::io::split(request.send().await?.error_for_status()?.upgrade().await?);
    let output = ReaderStream::new(output).map_ok(|message| LogOutput::Console { message }).err_into();
    Ok(AttachContainerResults { output: output.boxed(), input: Box::pin(input) })
}

fn request(address: &str, method: Method, path: &str) -> Result<RequestBuilder> {
    #[allow(deprecated, reason = "no TLS is spoken here, but a client cannot be built without a provider")]
    drop(rustls::crypto::ring::default_provider().install_default());
    let client = Client::builder().no_proxy().tls_certs_only([]);
    let (client, host) = match address.split_once("://").unwrap_or_default() {
        #[cfg(unix)]
        ("unix", socket) => (client.unix_socket(socket), "localhost"),
        (_, host) => (client, host.trim_end_matches('/')),
    };
    Ok(client.build()?.request(method, format!("http://{host}/{path}")))
}
