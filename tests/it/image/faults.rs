//! Pulling and pushing over a network that fails, and from a registry that serves the wrong bytes.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::registry::Registry;
use super::samples::{Layout, busybox_layer, digest, named};
use super::server::{Reply, Request, Server};
use super::{PULL, command, configure, pinned, pull, stored};
use crate::fixture::{Output, Project, run};

/// A registry that holds `box:1`.
pub struct Published {
    pub registry: Registry,
    pub manifest: String,
    pub layer: String,
}

impl Published {
    pub fn on(registry: Registry) -> Self {
        let (base, dir) = (busybox_layer(), tempfile::tempdir().unwrap());
        let layout = Layout::new(dir.path());
        let manifest = registry.push(&layout.only(&[&base]), "box:1");
        Self { registry, manifest, layer: named(&layout.layer(&base)) }
    }

    /// A project that pins the image at `host`.
    pub fn at(&self, host: &str) -> Project {
        pinned(&format!("{host}/box"), &self.manifest)
    }

    /// A server in front of the registry. `meddle` gets each request whose target holds `text`,
    /// how many such came before it, and the registry's host.
    pub fn behind(
        &self,
        text: &str,
        meddle: impl Fn(&Request, u32, &str) -> Reply + Send + Sync + 'static,
    ) -> Server {
        let (host, text, count) = (self.registry.host.clone(), text.to_owned(), AtomicU32::new(0));
        Server::start(move |request| match request.target.contains(&text) {
            true => meddle(request, count.fetch_add(1, Relaxed), &host),
            false => request.forward(&host),
        })
    }
}

fn cut(mut reply: Reply, size: usize) -> Reply {
    reply.body.truncate(size);
    reply
}

#[apply(test!)]
fn a_connection_that_keeps_dropping_mid_layer_resumes() {
    let image = Published::on(Registry::start());
    let server = image.behind(&image.layer, |request, _, host| cut(request.forward(host), 150_000));
    pull(&image.at(&server.host)).succeeds().prints(&image.manifest);
    let requests = server.requests(&image.layer);
    assert!(requests.len() > 6, "more drops than there are retries");
    for (count, request) in requests.iter().enumerate().skip(1) {
        assert_eq!(request.header("range").unwrap(), format!("bytes={}-", count * 150_000));
    }
}

#[apply(test!)]
fn a_server_that_ignores_ranges_is_read_from_the_start() {
    let image = Published::on(Registry::start());
    let server = image.behind(&image.layer, |request, before, host| {
        let mut whole = request.clone();
        whole.headers.remove("range");
        cut(whole.forward(host), if before == 0 { 150_000 } else { usize::MAX })
    });
    pull(&image.at(&server.host)).succeeds();
    assert_eq!(server.requests(&image.layer).len(), 2);
}

#[apply(test!)]
fn retries_are_bounded() {
    let image = Published::on(Registry::start());
    let dropping = image.behind(&image.layer, |request, _, host| cut(request.forward(host), 0));
    pull(&image.at(&dropping.host)).exits(4).says("keeps dropping").says(&image.layer);
    let limiting = image.behind("manifests", |_, _, _| Reply::new(429, "").header("Retry-After", "0"));
    pull(&image.at(&limiting.host)).exits(4).says("429");
    assert_eq!(limiting.requests("manifests").len(), 5);
    let closed = image.behind("manifests", |_, _, _| Reply::new(429, "").header("Retry-After", "3600"));
    pull(&image.at(&closed.host)).exits(4).says("use a mirror");
    assert_eq!(closed.requests("manifests").len(), 1);
    let circling =
        image.behind("manifests", |request, _, _| Reply::new(307, "").header("Location", &request.target));
    pull(&image.at(&circling.host)).exits(4).says("redirects more than 10 times");
}

#[apply(test!)]
fn a_busy_registry_is_asked_again() {
    let image = Published::on(Registry::start());
    let server = image.behind("/box/", |request, before, host| match before % 3 {
        0 => Reply::new(429, "").header("Retry-After", "0"),
        1 => Reply::new(503, ""),
        _ => request.forward(host),
    });
    pull(&image.at(&server.host)).succeeds();
}

#[apply(test!)]
fn a_corrupt_blob_is_refused_and_not_kept() {
    let image = Published::on(Registry::start());
    let project = image.at(&image.registry.host);
    for blob in [&image.manifest, &image.layer] {
        let good = std::fs::read(image.registry.blob(blob)).unwrap();
        let mut bad = good.clone();
        let space = bad.iter().position(|byte| *byte == b' ').unwrap();
        bad[space] = b'\t';
        std::fs::write(image.registry.blob(blob), &bad).unwrap();
        pull(&project).exits(3).says(&format!("expected {blob}")).says(&format!("found    {}", digest(&bad)));
        assert!(!stored(&project, blob).exists() && !stored(&project, &digest(&bad)).exists());
        std::fs::write(image.registry.blob(blob), good).unwrap();
    }
    assert!(!project.path("base.tar").exists());
    pull(&project).succeeds();
}

#[apply(test!)]
fn a_mirror_with_wrong_bytes_is_passed_over_with_a_notice() {
    let image = Published::on(Registry::start());
    let mirror = image.behind(&image.layer, |_, _, _| Reply::new(200, vec![0; 8 << 20]));
    let project = image.at(&image.registry.host);
    configure(&project, &format!("registry.mirrors.{:?} = [{:?}]", image.registry.host, mirror.host));
    pull(&project).succeeds().says("far longer than the pinned");
}

#[apply(test!)]
fn many_processes_fetch_a_layer_once() {
    let image = Published::on(Registry::start());
    let server = image.behind(&image.layer, |request, _, host| {
        std::thread::sleep(std::time::Duration::from_millis(500));
        request.forward(host)
    });
    let project = image.at(&server.host);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| pull(&project).succeeds());
        }
    });
    assert_eq!(server.requests(&image.layer).len(), 1);
}

#[apply(test!)]
fn a_failed_upload_starts_again_and_nothing_is_sent_twice() {
    let image = Published::on(Registry::start());
    let server = image.behind("digest=", |request, before, host| match before {
        0 => Reply::new(502, ""),
        _ => request.forward(host),
    });
    let (project, name) = (image.at(&image.registry.host), format!("{}/copy", server.host));
    for _ in 0..2 {
        run(&mut command(&project, &["image", "push", "--base", "t.lock", &name])).succeeds();
        assert_eq!(server.requests("digest=").len(), 3);
    }
    pull(&pinned(&image.registry.name("copy"), &image.manifest)).succeeds();
}

#[apply(test!)]
fn tls_is_verified_against_the_trust_store() {
    let image = Published::on(Registry::with_tls());
    let project = image.at(&image.registry.host);
    pull(&project).exits(4).says("certificate").says("SSL_CERT_FILE");
    run(command(&project, PULL).env("SSL_CERT_FILE", image.registry.certificate())).succeeds();
}

/// The name exists only behind the test's proxy, so this shows too that proxy variables are obeyed.
#[apply(test!)]
fn plain_http_beyond_loopback_needs_permission() {
    let image = Published::on(Registry::start());
    let host = image.registry.host.clone();
    let proxy = Server::start(move |request| match &*request.method {
        "CONNECT" => Reply::new(403, ""),
        _ => request.forward(&host),
    });
    let (project, address) = (image.at("registry.test:5000"), format!("http://{}", proxy.host));
    let pull = || -> Output {
        run(command(&project, PULL).env("HTTP_PROXY", &address).env("HTTPS_PROXY", &address))
    };
    pull().exits(4);
    let asked = proxy.requests("registry.test");
    assert!(!asked.is_empty() && asked.iter().all(|request| request.method == "CONNECT"));
    configure(&project, "registry.plain-http = ['registry.test:5000']");
    pull().succeeds();
}

#[apply(test!)]
fn a_failed_download_names_the_storage_and_its_cause_but_no_signature() {
    let image = Published::on(Registry::start());
    let storage =
        Server::start(|_| Reply::new(403, "<Error><Code>ExpiredToken</Code><Token>sealed</Token></Error>"));
    let location = format!("http://{}/layer?signature=sealed", storage.host);
    let server = image.behind(&image.layer, move |_, _, _| Reply::new(307, "").header("Location", &location));
    let failed =
        pull(&image.at(&server.host)).exits(4).says(&storage.host).says("403 Forbidden: ExpiredToken");
    assert!(!failed.stderr.contains("sealed"));
}
