//! A client for the OCI distribution protocol: pulling from a registry or its mirrors.

mod credentials;
mod login;
mod push;
mod repository;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use push::push;
use repository::{Repositories, Repository};
use reqwest::header::{ACCEPT, HeaderValue};
use reqwest::{Method, StatusCode};

use super::manifest::{MANIFEST_TYPES, MAX_JSON_BYTES};
use super::source::{Arrived, Source};
use crate::base::{Blob, Digest, Error, Result};
use crate::model::image_ref::Name;
use crate::net::fetch::{Download, Fetcher, none_served, not_cached, wrong_hash};
use crate::net::http::{Request, header_text, read_body};
use crate::store::Context;

pub struct Registry<'a> {
    cx: &'a Context,
    name: Name,
    /// The mirrors, then the image's own registry.
    repositories: Arc<Repositories>,
    fetcher: Fetcher,
    /// The repository that served the manifest, and so is asked first for the rest.
    serving: AtomicUsize,
}

impl<'a> Registry<'a> {
    pub fn for_pull(cx: &'a Context, name: Name) -> Result<Self> {
        let fetcher = Fetcher::new(cx);
        let names = cx.config.registry_mirrors(&name).into_iter().chain([name.clone()]).collect();
        let repositories = Repositories::new(cx, &fetcher.http, names, "pull");
        let fetcher = fetcher.with_login(repositories.clone());
        Ok(Self { cx, name, repositories, fetcher, serving: AtomicUsize::new(0) })
    }

    /// Stores the manifest from the first repository that has it. Otherwise `failed` makes the error from
    /// what each one answered.
    fn find(
        &self,
        target: &str,
        pinned: Option<Digest>,
        failed: impl Fn(Vec<Error>) -> Error,
    ) -> Result<Digest> {
        let mut failures = Vec::new();
        for (index, repository) in self.repositories.all.iter().enumerate() {
            let Name { host, repository: path, .. } = &repository.name;
            match self.ask(repository, target, pinned) {
                Ok(bytes) => {
                    self.serving.store(index, Ordering::Relaxed);
                    return Ok(self.cx.store.put_bytes(&bytes)?.digest);
                }
                Err(error) => failures.push(error.within(format_args!("{host}/{path}"))),
            }
        }
        Err(failed(failures))
    }

    fn ask(&self, repository: &Repository, target: &str, pinned: Option<Digest>) -> Result<Vec<u8>> {
        let request = Request::new(Method::GET, repository.url(&format!("manifests/{target}")));
        let types = HeaderValue::try_from(MANIFEST_TYPES.join(", ")).expect("media types suit a header");
        let response = repository.send(&self.fetcher.http, &request.header(ACCEPT, types))?;
        repository.show_warnings(&response);
        if response.status() != StatusCode::OK {
            return Err(repository.refusal(response));
        }
        let header = |name| header_text(&response, name);
        let stated: Option<Digest> = header("docker-content-digest").and_then(|text| text.parse().ok());
        // Schema 1 is named by the hash of a part of its bytes; it is refused later, with a remedy.
        let is_signed = header("content-type").is_some_and(|kind| kind.contains("prettyjws"));
        let bytes = read_body(response, MAX_JSON_BYTES)?;
        // For a tag we have no hash to compare with, but the registry's own shows damage on the way.
        match (pinned.or(stated.filter(|_| !is_signed)), Digest::of(&bytes)) {
            (Some(expected), found) if expected != found => Err(wrong_hash(expected, found)),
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
        self.find(tag, None, |failures| {
            // The image's own registry, which is asked last, decides the cause and the exit code.
            let mut error = failures.last().expect("a registry was asked").clone();
            let all = none_served(format_args!("the tag `{tag}`"), failures);
            (error.message, error.hints) = (all.message, all.hints);
            error
        })
    }

    fn manifest(&self, digest: Digest) -> Result<()> {
        if self.cx.offline {
            return Err(not_cached("its manifest", digest));
        }
        let failed =
            |failures| none_served(format_args!("the manifest {digest}"), failures).hint(self.mirror_hint());
        self.find(&digest.to_string(), Some(digest), failed).map(drop)
    }

    fn blobs(&self, blobs: &[Blob], arrived: Arrived<'_>) -> Result<()> {
        let mut repositories: Vec<&Repository> = self.repositories.all.iter().collect();
        repositories.rotate_left(self.serving.load(Ordering::Relaxed));
        let download = |blob: &Blob| {
            // Making an address may probe its server, which a stored blob must not cause.
            let asked = repositories.iter().filter(|_| !self.cx.store.has(*blob));
            let urls = asked.map(|repository| repository.url(&format!("blobs/{}", blob.digest))).collect();
            let label = format!("blob {}", blob.digest.short());
            Download { label, urls, digest: blob.digest, size: blob.size }
        };
        self.fetcher.get_each(&blobs.iter().map(download).collect::<Vec<_>>(), arrived)
    }
}
