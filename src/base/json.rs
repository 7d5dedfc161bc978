//! Reading and writing the JSON of our own formats.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::{Error, Result};

/// Reads JSON whose `format` and `version` are judged before any other field.
pub fn parse_versioned<T: DeserializeOwned>(
    bytes: &[u8],
    noun: &str,
    format: &str,
    version: u32,
) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        format: String,
        version: u32,
    }
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    let unreadable = |cause| Error::input(format!("not a {noun}: {cause}"));
    let header: Header = serde_json::from_slice(bytes).map_err(unreadable)?;
    if header.format != format {
        return Err(Error::input(format!("not a {noun}: its format is {:?}", header.format)));
    }
    if header.version != version {
        let message = format!("this hermetic cannot read {noun}s of version {}", header.version);
        return Err(Error::input(message).hint("upgrade hermetic"));
    }
    serde_json::from_slice(bytes).map_err(unreadable)
}

/// Indented JSON that ends its last line.
pub fn pretty(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec_pretty(value).expect("our formats have string keys");
    bytes.push(b'\n');
    bytes
}

/// JSON with no white space. Hashes are taken of this form.
pub fn compact(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("our formats have string keys")
}
