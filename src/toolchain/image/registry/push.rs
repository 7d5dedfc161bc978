//! Uploading a stored image to a registry.

use std::sync::Arc;

use rayon::prelude::*;
use reqwest::header::{CONTENT_TYPE, HeaderValue, LOCATION};
use reqwest::{Method, Response};

use super::repository::{Remote, Remotes, refusal};
use crate::base::{Blob, Error, Result};
use crate::model::image_ref::Name;
use crate::net::fetch::{Fetcher, Request};
use crate::store::Context;
use crate::toolchain::image::Image;

const UPLOAD_TRIES: u32 = 3;

struct Upload<'a> {
    cx: &'a Context,
    remote: &'a Remote,
    fetcher: Fetcher,
}

/// Sends the blobs that the registry lacks and then the manifest, so the tag never names half an image.
pub fn push(cx: &Context, image: &Image, name: &Name) -> Result<()> {
    let fetcher = Fetcher::new(cx);
    let remote = Remote::new(cx, &fetcher, &cx.config, name.clone(), "pull,push");
    let remotes = Arc::new(Remotes(vec![remote]));
    let upload = Upload { cx, remote: &remotes.0[0], fetcher: fetcher.with_login(remotes.clone()) };
    let mut blobs = image.blobs();
    blobs.retain(|blob| *blob == image.config || image.layers.contains(blob));
    let task = cx.events.task(format!("pushing {name}"), Some(blobs.iter().map(|blob| blob.size).sum()));
    let sent = blobs.par_iter().try_for_each(|blob| upload.blob(*blob).map(|()| task.advance(blob.size)));
    sent.and_then(|()| upload.manifest(image, name.tag_or_latest()))
        .map_err(|error| upload.remote.advise(error).within(format_args!("cannot push {name}")))
}

impl Upload<'_> {
    fn blob(&self, blob: Blob) -> Result<()> {
        let mut outcome = Ok(());
        for _ in 0..UPLOAD_TRIES {
            let head = Request::new(Method::HEAD, self.remote.url(&format!("blobs/{}", blob.digest)));
            if self.fetcher.send(&head)?.status().is_success() {
                return Ok(());
            }
            // An upload that broke off cannot be sent again to the same address, so each try asks for a new one.
            outcome = self.accepted(&self.start(blob)?).map(drop);
            if outcome.is_ok() {
                break;
            }
            // The registry refuses a blob that was damaged in the cache; this says so, and evicts it.
            self.cx.store.copy_blob(blob.digest, std::io::sink())?;
        }
        outcome
    }

    /// The request that sends the blob whole.
    fn start(&self, blob: Blob) -> Result<Request> {
        let started =
            self.accepted(&Request::new(Method::POST, self.remote.url("blobs/uploads/")).bytes(""))?;
        let location =
            started.headers().get(LOCATION).and_then(|value| started.url().join(value.to_str().ok()?).ok());
        let mut url =
            location.ok_or_else(|| Error::machine("the registry gives no address for the upload"))?;
        if url.scheme() != "https" && started.url().scheme() == "https" {
            return Err(Error::machine("the registry asks for the upload over plain HTTP"));
        }
        url.query_pairs_mut().append_pair("digest", &blob.digest.to_string());
        let kind = HeaderValue::from_static("application/octet-stream");
        Ok(Request::new(Method::PUT, url)
            .header(CONTENT_TYPE, kind)
            .file(self.cx.store.blob_path(blob.digest)))
    }

    fn manifest(&self, image: &Image, tag: &str) -> Result<()> {
        let digest = image.manifest.digest;
        let kind = HeaderValue::try_from(&image.media_type)
            .map_err(|_| Error::input("the manifest's media type is not valid"))?;
        let request = Request::new(Method::PUT, self.remote.url(&format!("manifests/{tag}")));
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
        let response = self.fetcher.send(request)?;
        self.remote.pass_on_warnings(&self.cx.events, &response);
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(refusal(&self.fetcher, self.remote, response))
        }
    }
}
