//! A client for the OCI distribution protocol: pulling from a registry or its mirrors.

mod challenge;
mod login;
mod push;
mod repository;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use push::push;
use repository::{Remote, Remotes, refusal};
use reqwest::header::{ACCEPT, HeaderValue};
use reqwest::{Method, StatusCode};

use super::manifest::{MANIFEST_TYPES, MAX_JSON_BYTES};
use super::source::{Arrived, Source};
use crate::base::{Blob, Digest, Error, Result};
use crate::model::image_ref::Name;
use crate::net::fetch::{Download, Fetcher, Request, none_served, not_cached, wrong_hash};
use crate::store::Context;

pub struct Registry<'a> {
    cx: &'a Context,
    name: Name,
    /// The mirrors, then the image's own registry.
    remotes: Arc<Remotes>,
    fetcher: Fetcher,
    /// The remote that served the manifest, and so is asked first for the rest.
    serving: AtomicUsize,
}

impl<'a> Registry<'a> {
    pub fn for_pull(cx: &'a Context, name: Name) -> Result<Self> {
        let (config, fetcher) = (cx.config.clone(), Fetcher::new(cx));
        let names = config.registry_mirrors(&name).into_iter().chain([name.clone()]);
        let remotes =
            Arc::new(Remotes(names.map(|name| Remote::new(cx, &fetcher, &config, name, "pull")).collect()));
        Ok(Self {
            cx,
            name,
            fetcher: fetcher.with_login(remotes.clone()),
            remotes,
            serving: AtomicUsize::new(0),
        })
    }

    /// Stores the manifest from the first remote that has it; else gives what each one answered.
    fn find(&self, target: &str, pinned: Option<Digest>) -> Result<Result<Digest, Vec<Error>>> {
        let mut failures = Vec::new();
        for (index, remote) in self.remotes.0.iter().enumerate() {
            match self.ask(remote, target, pinned) {
                Ok(bytes) => {
                    self.serving.store(index, Ordering::Relaxed);
                    return Ok(Ok(self.cx.store.put_bytes(&bytes)?.digest));
                }
                Err(error) => failures
                    .push(error.within(format_args!("{}/{}", remote.name.host, remote.name.repository))),
            }
        }
        Ok(Err(failures))
    }

    fn ask(&self, remote: &Remote, target: &str, pinned: Option<Digest>) -> Result<Vec<u8>> {
        let request = Request::new(Method::GET, remote.url(&format!("manifests/{target}")));
        let types = HeaderValue::try_from(MANIFEST_TYPES.join(", ")).expect("media types suit a header");
        let response =
            self.fetcher.send(&request.header(ACCEPT, types)).map_err(|error| remote.advise(error))?;
        remote.pass_on_warnings(&self.cx.events, &response);
        if response.status() != StatusCode::OK {
            return Err(refusal(&self.fetcher, remote, response));
        }
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let stated: Option<Digest> = header("docker-content-digest").and_then(|text| text.parse().ok());
        // Schema 1 is named by the hash of a part of its bytes; it is refused later, with a remedy.
        let is_signed = header("content-type").is_some_and(|kind| kind.contains("prettyjws"));
        let bytes = self.fetcher.body(response, MAX_JSON_BYTES)?;
        match (pinned, Digest::of(&bytes)) {
            (Some(pinned), found) if pinned != found => Err(wrong_hash(pinned, found)),
            // A tag has no hash of ours to meet, but the registry's own shows damage on the way.
            (None, found) => match stated.filter(|stated| *stated != found && !is_signed) {
                Some(stated) => Err(wrong_hash(stated, found)),
                None => Ok(bytes),
            },
            _ => Ok(bytes),
        }
    }

    fn mirror_hint(&self) -> String {
        let Name { host, repository, .. } = &self.name;
        format!(
            "any registry that holds a copy can serve it: under [registry.mirrors] in your configuration, \
             set \"{host}/{repository}\" = [\"HOST/REPOSITORY\"]"
        )
    }
}

impl Source for Registry<'_> {
    fn current(&self, _: &str) -> Result<Digest> {
        if let Some(digest) = self.name.digest {
            return Ok(digest);
        }
        let tag = self.name.tag_or_latest();
        self.find(tag, None)?.map_err(|failures| {
            let fault = failures.last().map(|own| own.fault);
            let error = none_served(format_args!("the tag `{tag}`"), failures);
            Error { fault: fault.unwrap_or(error.fault), ..error }
        })
    }

    fn manifest(&self, digest: Digest) -> Result<()> {
        if self.cx.offline {
            return Err(not_cached("its manifest", digest));
        }
        let failed =
            |failures| none_served(format_args!("the manifest {digest}"), failures).hint(self.mirror_hint());
        self.find(&digest.to_string(), Some(digest))?.map(drop).map_err(failed)
    }

    fn blobs(&self, blobs: &[Blob], arrived: Arrived<'_>) -> Result<()> {
        let mut remotes: Vec<&Remote> = self.remotes.0.iter().collect();
        remotes.rotate_left(self.serving.load(Ordering::Relaxed));
        let download = |blob: &Blob| {
            // Making an address may probe its server, which a stored blob must not cause.
            let asked = remotes.iter().filter(|_| !self.cx.store.has(*blob));
            let urls = asked.map(|remote| remote.url(&format!("blobs/{}", blob.digest))).collect();
            Download {
                label: format!("blob {}", blob.digest.short()),
                urls,
                digest: blob.digest,
                size: blob.size,
            }
        };
        self.fetcher.get_each(&blobs.iter().map(download).collect::<Vec<_>>(), arrived)
    }
}
