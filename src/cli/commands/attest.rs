//! `hermetic attest`.

use std::path::PathBuf;

use crate::audit::components::Components;
use crate::audit::coverage::Coverage;
use crate::audit::statement;
use crate::audit::verify::{self, Kind, RebuildOptions};
use crate::base::Result;
use crate::cli::flags::receipt::{RebuildFlags, ReceiptFlags, count};
use crate::cli::flags::signing::{hide_key, name_origin, open_key};
use crate::cli::global::Global;
use crate::cli::save::save_bytes;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hermetic attest --key ~/.ssh/id_ed25519 -o builder.json
  hermetic attest --key ~/.ssh/id_ed25519.pub --rebuild -o mine.json

A passphrase comes from HERMETIC_KEY_PASSPHRASE, ssh-agent or the terminal.
With no receipt yet, --rebuild builds the default jobs and publishes them.")]
pub struct Args {
    #[command(flatten)]
    receipt: ReceiptFlags,
    /// An OpenSSH Ed25519, ECDSA or RSA private key, or the public half of one that ssh-agent holds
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
    let signer = open_key(&args.key, &args.output)?;
    let rebuilding = args.rebuild.rebuild;
    let release = if rebuilding { args.receipt.release_if_built()? } else { Some(args.receipt.release()?) };
    if let Some(release) = &release {
        // A rebuilder needs the receipt and not the artifacts.
        let mut problems = verify::check_files(release, &[])?.problems;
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

    let origin = name_origin(&cx, &inputs, true);

    let options = RebuildOptions { publish: release.is_none(), ..args.rebuild.options(&out) };
    let rebuilt = rebuilding.then(|| verify::rebuild(&cx, &inputs, options)).transpose()?;
    if let Some((release, rebuilt)) = release.as_ref().zip(rebuilt.as_ref()) {
        let differences = rebuilt.differences(&cx, release)?;
        match verify::refuse("the rebuild does not give the receipt's artifacts", &differences) {
            Err(error) if args.dissent => cx.events.notice(error.message),
            same => same.map_err(|error| {
                verify::name_release(error, release.receipt.earlier_release())
                    .hint("nothing is signed; --dissent signs what the rebuild gave")
            })?,
        }
    }
    let (receipt, copied) = match (&rebuilt, &release) {
        (Some(new), _) => {
            (&new.receipt, inputs.copies(&cx, &new.receipt, |_, digest| Some(cx.store.blob_path(digest)))?)
        }
        (None, Some(own)) => (
            &own.receipt,
            inputs.copies(&cx, &own.receipt, |path, _| Some(own.folder.join(own.place(path))))?,
        ),
        (None, None) => unreachable!("without --rebuild there is a receipt"),
    };
    let coverage = Coverage { copied, ..Coverage::of(&inputs.project, &inputs.jobs)? };
    let payload = statement::of_build(receipt, &components, origin.as_ref(), &coverage, rebuilding)?;
    save_bytes(&args.output, statement::sign(&signer, payload)?)?;
    cx.events.notice(format!(
        "signed {} {} with {} in {}",
        count(receipt.artifacts().count(), "artifact"),
        if rebuilding { "as rebuilt" } else { "as the receipt has them" },
        signer.fingerprint(),
        args.output.display()
    ));
    Ok(())
}
