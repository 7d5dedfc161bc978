//! Uploading a stored image to a registry.

use rayon::prelude::*;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Method, Response};

use super::repository::{Repositories, Repository};
use crate::base::{Blob, Error, Result};
use crate::model::image_ref::Name;
use crate::net::http::{Client, Request, header_text};
use crate::net::retry::RetryPolicy;
use crate::store::Context;
use crate::toolchain::image::Image;

const RETRY: RetryPolicy = RetryPolicy::without_pause(2);

struct Upload<'a> {
    cx: &'a Context,
    repository: &'a Repository,
    client: Client,
}

/// Sends the blobs that the registry lacks and then the manifest, so the tag never names half an image.
pub fn push(cx: &Context, image: &Image, name: &Name) -> Result<()> {
    let client = Client::new(cx);
    let repositories = Repositories::new(cx, &client, vec![name.clone()], "pull,push");
    let upload =
        Upload { cx, repository: &repositories.all[0], client: client.with_login(repositories.clone()) };
    let mut blobs = image.blobs();
    blobs.retain(|blob| *blob == image.config || image.layers.contains(blob));
    let task = cx.events.task(format!("pushing {name}"), Some(blobs.iter().map(|blob| blob.size).sum()));
    let sent = blobs.par_iter().try_for_each(|blob| upload.blob(*blob).map(|()| task.advance(blob.size)));
    sent.and_then(|()| upload.manifest(image, name.tag_or_latest()))
        .map_err(|error| error.within(format_args!("cannot push {name}")))
}

impl Upload<'_> {
    fn blob(&self, blob: Blob) -> Result<()> {
        let mut retries = RETRY.start(&self.cx.cancel);
        loop {
            let head = Request::new(Method::HEAD, self.repository.url(&format!("blobs/{}", blob.digest)));
            if self.repository.send(&self.client, &head)?.status().is_success() {
                return Ok(());
            }
            // An upload that broke off cannot be sent to the same address again, so each try opens a new one.
            let Err(error) = self.accepted(&self.start(blob, retries.used() > 0)?) else { return Ok(()) };
            // The blob may have been refused as damaged. Reading it then says so, and evicts it.
            self.cx.store.copy_blob(blob.digest, std::io::sink())?;
            if !retries.any_left() {
                return Err(error);
            }
            retries.wait()?;
        }
    }

    /// Opens an upload, and gives the request that sends the whole blob to it.
    fn start(&self, blob: Blob, is_retry: bool) -> Result<Request> {
        let started =
            self.accepted(&Request::new(Method::POST, self.repository.url("blobs/uploads/")).bytes(""))?;
        let location = header_text(&started, "location").and_then(|text| started.url().join(text).ok());
        let mut url =
            location.ok_or_else(|| Error::machine("the registry gives no address for the upload"))?;
        if url.scheme() != "https" && started.url().scheme() == "https" {
            return Err(Error::machine("the registry asks for the upload over plain HTTP"));
        }
        url.query_pairs_mut().append_pair("digest", &blob.digest.to_string());
        let kind = HeaderValue::from_static("application/octet-stream");
        Ok(Request::new(Method::PUT, url)
            .header(CONTENT_TYPE, kind)
            .file(self.cx.store.blob_path(blob.digest), is_retry))
    }

    fn manifest(&self, image: &Image, tag: &str) -> Result<()> {
        let digest = image.manifest.digest;
        let kind = HeaderValue::try_from(&image.media_type)
            .map_err(|_| Error::input("the manifest's media type is not valid"))?;
        let request = Request::new(Method::PUT, self.repository.url(&format!("manifests/{tag}")));
        let response =
            self.accepted(&request.header(CONTENT_TYPE, kind).bytes(self.cx.store.read_blob(digest)?))?;
        match response.headers().get("docker-content-digest") {
            Some(kept) if kept.as_bytes().starts_with(b"sha256:") && *kept != digest.to_string() => {
                Err(Error::mismatch(format!("the registry has changed the manifest {digest} into {kept:?}")))
            }
            _ => Ok(()),
        }
    }

    fn accepted(&self, request: &Request) -> Result<Response> {
        let response = self.repository.send(&self.client, request)?;
        self.repository.show_warnings(&response);
        if response.status().is_success() { Ok(response) } else { Err(self.repository.refusal(response)) }
    }
}
