//! What `attest` and `reproduce` share: the key that signs, and what is said of the source.

use std::fs::File;
use std::path::Path;

use crate::audit::origin::Origin;
use crate::audit::verify::Inputs;
use crate::base::{Blob, Error, IoContext, Result};
use crate::formats::signing::Signer;
use crate::source::WorkTree;
use crate::store::Context;

/// Fails if the attestation, at `output`, would replace the key.
pub fn open_key(key: &Path, output: &Path) -> Result<Signer> {
    let signer = Signer::open(key)?;
    let keys = signer.secret_files().into_iter().chain(key.canonicalize());
    if output.canonicalize().is_ok_and(|output| keys.into_iter().any(|key| key == output)) {
        return Err(Error::input(format!("the attestation would overwrite the key {}", output.display())));
    }
    Ok(signer)
}

/// The commit for a statement to name. In a clone, the user is told why if there is none.
pub fn name_origin(cx: &Context, inputs: &Inputs, is_whole: bool) -> Option<Origin> {
    WorkTree::around(&inputs.project.root)?;
    let tell = |error: &Error| cx.events.notice(format!("the attestation names no commit: {error}"));
    inputs.origin(is_whole).inspect_err(tell).ok()
}

/// Keeps the private key, under any name, from the steps. With `has_receipt`, the source can no longer change.
pub fn hide_key(cx: &Context, signer: &Signer, inputs: &mut Inputs, has_receipt: bool) -> Result<()> {
    for secret in signer.secret_files() {
        let key = File::open(&secret).and_then(Blob::read).cannot_input("read", &secret)?;
        for (path, _) in inputs.list.files.extract_if(.., |_, leaf| leaf.blob() == Some(key)) {
            if has_receipt {
                return Err(Error::input(format!(
                    "the key is the source file `{path}` of this build, so its steps can read it"
                ))
                .hint("keep keys outside the project; make a new one, and build again"));
            }
            cx.events.notice(format!("`{path}` is the key, and is left out of the source"));
        }
    }
    Ok(())
}
