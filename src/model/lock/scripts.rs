//! A definition's `[source]` and `[[run]]` tables, as a lock pins them.

use serde::{Deserialize, Serialize};

use crate::base::{Blob, Digest, Document, Error, Result, secret};
use crate::model::plan::{self, Source};
use crate::model::project_lock::Request;
use crate::model::{Definition, Manifest, manifest};

/// What one `[[run]]` script changed in the root: an uncompressed tar, as a layer of an OCI image is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LayerPin {
    /// `Content::script_inputs` as it was when the script ran.
    pub inputs: Digest,
    pub size: u64,
    #[serde(serialize_with = "bare")]
    pub sha256: Digest,
}

impl LayerPin {
    pub fn blob(&self) -> Blob {
        Blob { digest: self.sha256, size: self.size }
    }
}

/// The definition's sources, checked as a manifest's are. `document` is the text that it was parsed from.
pub fn sources(definition: &Definition, document: &Document) -> Result<Vec<Source>> {
    let mut manifest = Manifest { document: document.clone(), body: manifest::Body::default() };
    manifest.body.source.clone_from(&definition.source);
    let sources = plan::sources(&manifest)?;
    for Source { name, request, addresses, place, .. } in &sources {
        let error = if addresses.iter().any(|address| secret::has_login(address)) {
            Error::input(format!(
                "an address of the source `{name}` holds a login, which the lock would publish"
            ))
            .hint("take it out, and put it in ~/.netrc, or for git in a credential helper")
        } else if matches!(request, Request::Git { history: true, .. }) {
            Error::input(format!(
                "the source `{name}` has `history`, which only a manifest's sources can have"
            ))
            .hint("a script finds the source's files in its working folder, and need not clone it")
        } else {
            continue;
        };
        return Err(error.at(place.clone()));
    }
    Ok(sources)
}

pub(super) fn bare<S: serde::Serializer>(digest: &Digest, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&digest.hex())
}
