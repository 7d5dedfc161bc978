//! `hermetic attest`.

use std::fs::File;
use std::path::PathBuf;

use crate::audit::components::Components;
use crate::audit::statement;
use crate::audit::verify::{self, Inputs, Kind, RebuildOptions};
use crate::base::{Blob, Error, IoContext, Result};
use crate::cli::flags::receipt::{RebuildFlags, ReceiptFlags, count};
use crate::cli::global::Global;
use crate::cli::save::save_bytes;
use crate::formats::signing::{Envelope, Signer};
use crate::store::Context;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hermetic attest --key ~/.ssh/id_ed25519 -o builder.json
  hermetic attest --key ~/.ssh/id_ed25519.pub --rebuild -o mine.json

A passphrase comes from HERMETIC_KEY_PASSPHRASE, ssh-agent or the terminal.
With no receipt yet, --rebuild builds the default jobs and publishes them.")]
pub struct Args {
    #[command(flatten)]
    receipt: ReceiptFlags,
    /// An OpenSSH Ed25519 or ECDSA private key, or the public half of one that ssh-agent holds
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Where to write the attestation
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// If the rebuild does not give the receipt's artifacts, sign what it gave
    #[arg(long, requires = "rebuild")]
    dissent: bool,
    #[command(flatten)]
    rebuild: RebuildFlags,
}

pub fn run(global: &Global, args: Args) -> Result<()> {
    let signer = Signer::open(&args.key)?;
    let keys = signer.secret_files().into_iter().chain(args.key.canonicalize());
    if args.output.canonicalize().is_ok_and(|output| keys.into_iter().any(|key| key == output)) {
        return Err(Error::input(format!(
            "the attestation would overwrite the key {}",
            args.output.display()
        )));
    }
    let rebuilding = args.rebuild.rebuild;
    let release = if rebuilding { args.receipt.release_if_built()? } else { Some(args.receipt.release()?) };
    if let Some(release) = &release {
        // A rebuilder needs the receipt and not the artifacts.
        let mut problems = verify::check_files(release, &[])?;
        problems
            .retain(|problem| problem.kind == Kind::Changed || problem.kind == Kind::Missing && !rebuilding);
        verify::refuse("nothing is signed: the artifacts are not the receipt's", &problems)?;
        if !rebuilding {
            release
                .check_clean()
                .map_err(|error| error.within("nothing is signed").hint("or pass --rebuild"))?;
        }
    }
    let cx = global.context(args.rebuild.run.offline)?;
    let (mut inputs, out) = args.receipt.inputs(&cx, release.as_ref())?;
    hide_key(&cx, &signer, &mut inputs, release.is_some())?;
    let components = Components::of(&inputs.project, &inputs.jobs)?;

    let receipt = match release {
        Some(release) if !rebuilding => release.receipt,
        None => {
            verify::rebuild(&cx, &inputs, RebuildOptions { publish: true, ..args.rebuild.options(&out) })?
                .receipt
        }
        Some(release) => {
            let rebuilt = verify::rebuild(&cx, &inputs, args.rebuild.options(&out))?;
            match verify::refuse(
                "the rebuild does not give the receipt's artifacts",
                &rebuilt.differences(&cx, &release)?,
            ) {
                Err(error) if args.dissent => cx.events.notice(error.message),
                same => same.map_err(|error| {
                    verify::name_release(error, release.receipt.earlier_release())
                        .hint("nothing is signed; --dissent signs what the rebuild gave")
                })?,
            }
            rebuilt.receipt
        }
    };
    let statement = statement::statement(&receipt, &components, rebuilding)?;
    save_bytes(&args.output, Envelope::sign(&signer, statement::PAYLOAD_TYPE, statement)?.bytes())?;
    cx.events.notice(format!(
        "signed {} {} with {} in {}",
        count(receipt.artifacts().count(), "artifact"),
        if rebuilding { "as rebuilt" } else { "as the receipt has them" },
        signer.fingerprint(),
        args.output.display()
    ));
    Ok(())
}

/// Keeps the private key, under any name, from the steps. With `has_receipt`, the source can no longer change.
fn hide_key(cx: &Context, signer: &Signer, inputs: &mut Inputs, has_receipt: bool) -> Result<()> {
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
