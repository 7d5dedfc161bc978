//! The files that a lock pins: each by name, size and hash, and never by address.

use serde::{Deserialize, Serialize, Serializer};

use crate::base::{Blob, Digest, RelPath};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CondaPin {
    pub name: String,
    pub version: String,
    pub build: String,
    pub channel: RelPath,
    /// From the channel's root, such as `linux-64/make-4.4.1-hb9d3cd8_2.conda`.
    pub file: RelPath,
    pub size: u64,
    #[serde(serialize_with = "bare")]
    pub sha256: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub license: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AptPin {
    pub name: String,
    pub version: String,
    pub architecture: String,
    /// The image's `ID` and `VERSION_ID`, such as `debian-11`.
    pub distro: String,
    /// From the archive's root, such as `pool/main/m/make-dfsg/make_4.3-4.1_amd64.deb`.
    pub file: RelPath,
    pub size: u64,
    #[serde(serialize_with = "bare")]
    pub sha256: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WheelPin {
    pub name: String,
    pub version: String,
    pub file: RelPath,
    pub size: u64,
    #[serde(serialize_with = "bare")]
    pub sha256: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub license: Option<String>,
}

/// What the three kinds of pin have in common.
pub trait Pin {
    fn file(&self) -> &RelPath;

    fn blob(&self) -> Blob;

    fn file_name(&self) -> &str {
        self.file().names().next_back().expect("a path has a name")
    }
}

macro_rules! impl_pin {
    ($($kind:ty),*) => {$(
        impl Pin for $kind {
            fn file(&self) -> &RelPath {
                &self.file
            }

            fn blob(&self) -> Blob {
                Blob { digest: self.sha256, size: self.size }
            }
        }
    )*};
}

impl_pin!(CondaPin, AptPin, WheelPin);

fn bare<S: Serializer>(digest: &Digest, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&digest.hex())
}
