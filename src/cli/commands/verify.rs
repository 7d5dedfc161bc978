//! `hermetic verify`.

use std::fs::File;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use jiff::Timestamp;

use crate::audit::bundle::Bundle;
use crate::audit::statement::Claims;
use crate::audit::verify::{self, Attestations, Inputs, RebuildOptions, Release};
use crate::base::{Blob, Error, IoContext, Result};
use crate::cli::flags::receipt::{RebuildFlags, ReceiptFlags};
use crate::cli::global::Global;
use crate::cli::render::verdict::{Download, Verdict};
use crate::formats::signing::{self, Signers};
use crate::store::Context;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hermetic verify
  hermetic verify --rebuild
  hermetic verify --signers allowed_signers --threshold 2 --attestation a.json b.json c.json
  hermetic verify --signers allowed_signers --artifact demo.whl --attestation a.json
  hermetic verify --bundle release.tar --rebuild")]
pub struct Args {
    #[command(flatten)]
    receipt: ReceiptFlags,
    /// Take the receipt, the artifacts and the source from a bundle
    #[arg(long, value_name = "FILE", conflicts_with_all = ["receipt", "out", "lock"])]
    bundle: Option<PathBuf>,
    /// Check this one file, by its content, in place of the folder; with --signers it needs no receipt
    #[arg(long, value_name = "FILE")]
    artifact: Option<PathBuf>,
    /// Rebuild from a receipt whose artifacts are not at hand
    #[arg(long, requires = "rebuild", conflicts_with_all = ["artifact", "bundle"])]
    receipt_only: bool,
    /// Check that this checkout is the receipt's source, without building; --rebuild does so too
    #[arg(long, conflicts_with = "bundle")]
    source: bool,
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    signatures: SignatureFlags,
    #[command(flatten)]
    rebuild: RebuildFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Signatures")]
struct SignatureFlags {
    /// The keys to trust, in OpenSSH's allowed-signers format
    #[arg(long, value_name = "FILE", requires = "attestation")]
    signers: Option<PathBuf>,
    /// What `hermetic attest` wrote
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "signers")]
    attestation: Vec<PathBuf>,
    /// How many distinct keys must have rebuilt the same thing [default: one signature of any kind]
    #[arg(long, value_name = "N", requires = "signers")]
    threshold: Option<NonZeroUsize>,
    /// Judge whether keys are valid at YYYYMMDD[HHMM[SS]], in UTC [default: now]
    #[arg(long, value_name = "TIME", value_parser = signing::parse_time, requires = "signers")]
    at: Option<Timestamp>,
}

pub fn run(global: &Global, args: Args) -> Result<ExitCode> {
    let mut verdict = Verdict::default();
    let outcome = judge(global, &args, &mut verdict);
    let announced = verdict.announce(outcome, args.json);
    announced.map_err(|error| verify::name_release(error, verdict.made_by))
}

/// Stops at the first stage that finds a problem: files, signatures, inputs, the rebuild.
fn judge(global: &Global, args: &Args, verdict: &mut Verdict) -> Result<()> {
    let Args { signatures, rebuild, .. } = args;
    let ReceiptFlags { lock, set, strict, .. } = &args.receipt;
    let has_source = rebuild.rebuild || args.source || args.bundle.is_some();
    if !has_source && (lock.is_some() || !set.is_empty() || *strict) {
        return Err(Error::input("--lock, --set and --strict need --source, --rebuild or --bundle"));
    }
    let (attestations, threshold) = (signatures.read_attestations()?, signatures.threshold.map(usize::from));
    let hash = |path| {
        File::open(path)
            .and_then(|file| Blob::read_sized(&file, file.metadata()?.len()))
            .cannot_input("read", path)
    };
    let file = args.artifact.as_deref().map(|path| Ok::<_, Error>((path, hash(path)?))).transpose()?;
    let alone = args.receipt.named().is_none() && !has_source;
    if let (Some(attestations), Some((path, blob)), true) = (&attestations, file, alone) {
        let (quorum, found) = attestations.on_file(path, blob.digest, threshold);
        verdict.artifact = found.and_then(|(claims, name)| Download::of(claims, name));
        verdict.artifacts = 1;
        verdict.problems.extend(quorum.shortfall());
        verdict.signatures = Some(quorum);
        return Ok(());
    }

    let context = || global.context(rebuild.run.offline);
    let bundle = args.bundle.as_ref().map(|path| Bundle::open(&context()?, path)).transpose()?;
    let release = match &bundle {
        Some(bundle) => &bundle.release,
        None => &args.receipt.release()?,
    };
    verdict.begin(&release.receipt, bundle.as_ref().map(|bundle| &bundle.index));
    verdict.receipt_only = args.receipt_only;
    if let Some((path, blob)) = file {
        verdict.artifacts = 1;
        match verify::find_artifact(&release.receipt, path, blob) {
            Ok(name) => verdict.artifact = Download::of(&Claims::of(&release.receipt)?, name),
            Err(problem) => verdict.problems.push(problem),
        }
    }
    if bundle.is_some() || file.is_none() && !args.receipt_only {
        let evidence = signatures.attestation.iter().chain(&signatures.signers).map(PathBuf::as_path);
        verdict.problems.extend(verify::check_files(release, &evidence.collect::<Vec<&Path>>())?);
    }
    if let Some(attestations) = &attestations {
        let quorum = attestations.on(&Claims::of(&release.receipt)?, threshold);
        verdict.problems.extend(quorum.shortfall());
        verdict.signatures = Some(quorum);
    }
    match &bundle {
        _ if !verdict.problems.is_empty() => Ok(()),
        Some(bundle) => {
            let offline = bundle.cx.offline || !bundle.index.thin && !rebuild.allow_network;
            let cx = Context { offline, ..bundle.cx.clone() };
            let inputs = Inputs::recall(&cx, release, bundle.checkout(set.clone(), *strict))?;
            let options =
                RebuildOptions { supplier: Some(&release.receipt), ..rebuild.options(&release.folder) };
            audit(&cx, release, inputs, rebuild.rebuild.then_some(options), verdict)
        }
        None if has_source => {
            let (checkout, cx) = (args.receipt.checkout()?, context()?);
            let inputs = Inputs::recall(&cx, release, checkout)?;
            audit(&cx, release, inputs, rebuild.rebuild.then(|| rebuild.options(&release.folder)), verdict)
        }
        None => Ok(()),
    }
}

/// Rebuilds if there are `options`, and if the inputs are the receipt's.
fn audit(
    cx: &Context,
    release: &Release,
    mut inputs: Inputs,
    options: Option<RebuildOptions<'_>>,
    verdict: &mut Verdict,
) -> Result<()> {
    verdict.made_by = release.receipt.earlier_release();
    (verdict.caveats, verdict.source_checked) = (std::mem::take(&mut inputs.caveats), true);
    verdict.problems.append(&mut inputs.problems);
    let Some(options) = options.filter(|_| verdict.problems.is_empty()) else { return Ok(()) };
    let rebuilt = verify::rebuild(cx, &inputs, options)?;
    verdict.problems = rebuilt.differences(cx, release)?;
    if verdict.artifact.as_ref().is_some_and(|file| rebuilt.taken.iter().any(|job| file.is_made_by(job))) {
        return Err(Error::input("the file comes from a step with a network, which was not run")
            .hint("read the step, then pass --allow-network"));
    }
    (verdict.rebuilt_here, verdict.not_rebuilt) = (true, rebuilt.taken);
    Ok(())
}

impl SignatureFlags {
    fn read_attestations(&self) -> Result<Option<Attestations>> {
        let Some(path) = &self.signers else { return Ok(None) };
        let signers =
            Signers::read(path, crate::audit::statement::NAMESPACE, self.at.unwrap_or_else(Timestamp::now))?;
        Attestations::read(&self.attestation, &signers).map(Some)
    }
}
