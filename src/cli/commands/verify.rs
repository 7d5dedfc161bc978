//! `hermetic verify`.

use std::collections::BTreeSet;
use std::fs::File;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use jiff::Timestamp;

use crate::audit::bundle::Bundle;
use crate::audit::claims::Claims;
use crate::audit::coverage::Coverage;
use crate::audit::statement::Statement;
use crate::audit::verify::{
    self, Attestations, Checkout, Demands, Inputs, Kind, Policy, Problem, RebuildOptions, Release,
};
use crate::base::{Blob, Digest, Error, IoContext, Patterns, Result};
use crate::cli::flags::receipt::{RebuildFlags, ReceiptFlags};
use crate::cli::global::Global;
use crate::cli::render::verdict::{Download, Verdict};
use crate::formats::signing::{self, Signers};
use crate::source::{WorkTree, project};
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
    #[arg(long, value_name = "FILE", conflicts_with_all = ["receipt", "out"])]
    bundle: Option<PathBuf>,
    /// Check this one file, by its content, in place of the folder; with --signers it needs no receipt
    #[arg(long, value_name = "FILE")]
    artifact: Option<PathBuf>,
    /// Rebuild from a receipt whose artifacts are not at hand
    #[arg(long, requires = "rebuild", conflicts_with_all = ["artifact", "bundle"])]
    receipt_only: bool,
    /// Check that this checkout is the receipt's source, without building; --rebuild does so too, unless of a bundle
    #[arg(long)]
    source: bool,
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    demands: DemandFlags,
    #[command(flatten)]
    signatures: SignatureFlags,
    #[command(flatten)]
    rebuild: RebuildFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Requirements")]
struct DemandFlags {
    /// The source must be this commit, as the clone or else the signers say
    #[arg(long, value_name = "HASH", value_parser = commit)]
    commit: Option<String>,
    /// The build must have this step or job; may be repeated
    #[arg(long, value_name = "STEP")]
    require_job: Vec<String>,
    /// Let the build lack this step or job; may be repeated
    #[arg(long, value_name = "STEP", requires = "strict")]
    allow_missing: Vec<String>,
    /// Let these artifacts be copies of source files or downloads, such as '*/include'; may be repeated
    #[arg(long, value_name = "PATTERN", requires = "strict")]
    allow_copy: Vec<String>,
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
    /// Fail if any trusted signer says something else
    #[arg(long, requires = "signers")]
    no_dissent: bool,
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

/// A short one could be another commit's too.
fn commit(text: &str) -> Result<String, &'static str> {
    let is_whole = matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_whole
        .then(|| text.to_ascii_lowercase())
        .ok_or("expected a whole hash, as `git rev-parse TAG^{commit}` prints it")
}

/// Stops at the first stage that finds a problem: files, signatures, inputs, the rebuild.
fn judge(global: &Global, args: &Args, verdict: &mut Verdict) -> Result<()> {
    let Args { signatures, rebuild, .. } = args;
    let has_source = rebuild.rebuild || args.source || args.bundle.is_some();
    let (demands, policy) = args.requirements(has_source)?;
    let attestations = signatures.read_attestations()?;
    let hash = |path| {
        File::open(path)
            .and_then(|file| Blob::read_sized(&file, file.metadata()?.len()))
            .cannot_input("read", path)
    };
    let file = args.artifact.as_deref().map(|path| Ok::<_, Error>((path, hash(path)?))).transpose()?;
    let alone = args.receipt.named().is_none() && !has_source;
    if let (Some(attestations), Some((path, blob)), true) = (&attestations, file, alone) {
        judge_file(attestations, (path, blob.digest), &demands, policy, verdict);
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
            Ok(name) => {
                verdict.artifact =
                    Claims::of(&release.receipt)?.maker(name).map(|action| Download::of(name, action));
            }
            Err(problem) => verdict.problems.push(problem),
        }
    }
    if bundle.is_some() || file.is_none() && !args.receipt_only {
        let evidence = signatures.attestation.iter().chain(&signatures.signers).map(PathBuf::as_path);
        let checked = verify::check_files(release, &evidence.collect::<Vec<&Path>>())?;
        verdict.problems.extend(checked.problems);
        (verdict.flat, verdict.not_checked) = (release.is_flat, checked.not_checked);
    }
    if let Some(attestations) = &attestations {
        let mut counted = attestations.on(&Claims::of(&release.receipt)?, policy);
        let found = verdict.artifact.as_ref().map(|file| file.path.clone());
        if let Some((path, blob)) = file {
            counted.problems.extend(attestations.contradictions(
                (path, blob.digest),
                found.as_ref(),
                &counted.quorum,
            ));
        }
        counted.problems.extend(
            counted
                .statements
                .first()
                .filter(|_| !has_source)
                .into_iter()
                .flat_map(|statement| demands.on_inputs(statement)),
        );
        verdict.count(counted, &demands, |_| found.as_ref());
    }
    if has_source && verdict.problems.is_empty() {
        let cx = match &bundle {
            Some(Bundle { cx, index, .. }) => {
                Context { offline: cx.offline || !index.thin && !rebuild.allow_network, ..cx.clone() }
            }
            None => context()?,
        };
        let inputs = compare_source(&cx, args, (release, bundle.as_ref()), policy, verdict)?;
        verdict.hold_jobs_to(&demands);
        if verdict.problems.is_empty() {
            let supplier = bundle.as_ref().map(|_| &release.receipt);
            let options = RebuildOptions { supplier, ..rebuild.options(&release.folder) };
            audit(&cx, release, args, &inputs, rebuild.rebuild.then_some(options), verdict)?;
        }
    }
    if verdict.problems.is_empty() {
        verdict.hold_to(&demands);
    }
    Ok(())
}

/// With no receipt, the statements alone say what the file is.
fn judge_file(
    attestations: &Attestations,
    file @ (path, digest): (&Path, Digest),
    demands: &Demands,
    policy: Policy<'_>,
    verdict: &mut Verdict,
) {
    let jobs = |statement: &Statement| {
        BTreeSet::from_iter(statement.claims().into_iter().flat_map(Claims::jobs).cloned())
    };
    let has_jobs = |statement: &Statement| {
        let mut trial = Verdict::default();
        trial.built = jobs(statement);
        statement.coverage.iter().for_each(|coverage| trial.add_jobs(coverage));
        trial.hold_jobs_to(demands);
        trial.problems.is_empty()
    };
    let (counted, found) = attestations.on_file(file, policy, has_jobs);
    let set_aside = |statement: &&Statement| statement.set_aside(statement.name_of(path, digest)?).cloned();
    let all = counted.statements.iter().map(set_aside).collect::<Option<Vec<_>>>();
    (verdict.artifacts, verdict.set_aside) = (1, all.into_iter().flatten().flatten().collect());
    if let Some((statement, name)) = found {
        (verdict.built, verdict.artifact) =
            (jobs(statement), statement.maker(name).map(|action| Download::of(name, action)));
        verdict.problems.extend(demands.on_inputs(statement));
    }
    verdict.count(counted, demands, |statement| statement.name_of(path, digest));
    if verdict.problems.is_empty() {
        verdict.hold_to(demands);
    }
}

/// Compares the receipt's inputs with the bundle's, the checkout's or both. Gives those to rebuild from.
fn compare_source(
    cx: &Context,
    args: &Args,
    (release, bundle): (&Release, Option<&Bundle>),
    policy: Policy<'_>,
    verdict: &mut Verdict,
) -> Result<Inputs> {
    (verdict.made_by, verdict.source_checked) = (release.receipt.earlier_release(), true);
    let stated = |root| {
        Ok::<_, Error>(Checkout {
            is_commit_signed: policy.commit.is_some(),
            ..args.receipt.checkout_at(root)?
        })
    };
    let mut recall = |checkout| {
        let mut inputs = Inputs::recall(cx, release, checkout)?;
        verdict.problems.append(&mut inputs.problems);
        verdict.caveats = inputs.caveats.clone();
        verdict.add_jobs(&Coverage::of(&inputs.project, &[])?);
        Ok::<_, Error>(inputs)
    };
    let mut bundled = None;
    if let Some(bundle) = bundle {
        // A checkout can vouch for what the bundle only says.
        let checkout = Checkout {
            strict: args.receipt.strict && !args.source,
            ..stated(project::find_root().unwrap_or_default())?
        };
        let inputs = recall(bundle.checkout(checkout))?;
        if !args.source {
            return Ok(inputs);
        }
        bundled = Some(inputs);
    }
    let checkout = stated(project::find_root()?)?;
    let inputs = recall(match bundle {
        Some(bundle) => bundle.supplying(checkout),
        None => checkout,
    })?;
    if let Some(commit) = args.demands.commit.as_ref().filter(|_| policy.commit.is_none()) {
        let problem = |why| Problem::new(Kind::OtherCommit, commit, vec![why]);
        match inputs.origin(true) {
            Ok(origin) if origin.commit == *commit => verdict.origins = vec![origin],
            Ok(origin) => verdict.problems.push(problem(format!("the checkout is at {}", origin.commit))),
            Err(error) => verdict.problems.push(problem(error.message)),
        }
    }
    Ok(bundled.unwrap_or(inputs))
}

/// Looks for copies among the artifacts; first it rebuilds them, if there are `options`.
fn audit(
    cx: &Context,
    release: &Release,
    args: &Args,
    inputs: &Inputs,
    options: Option<RebuildOptions<'_>>,
    verdict: &mut Verdict,
) -> Result<()> {
    if let Some(options) = options {
        let rebuilt = verify::rebuild(cx, inputs, options)?;
        verdict.problems = rebuilt.differences(cx, release)?;
        if verdict.artifact.as_ref().is_some_and(|file| rebuilt.taken.iter().any(|job| file.is_made_by(job)))
        {
            return Err(Error::input("the file comes from a step with a network, which was not run")
                .hint("read the step, then pass --allow-network"));
        }
        (verdict.rebuilt_here, verdict.not_rebuilt) = (true, rebuilt.taken);
    }
    let only = verdict.artifact.as_ref().zip(args.artifact.as_ref());
    let copied = inputs.copies(cx, &release.receipt, |path, digest| match only {
        Some((found, file)) => (found.path == *path).then(|| file.clone()),
        None if args.receipt_only => Some(cx.store.blob_path(digest)),
        None => Some(release.folder.join(release.place(path))),
    })?;
    verdict.copied.extend(copied);
    verdict.coverage_known = true;
    Ok(())
}

impl Args {
    /// Fails if something is asked that these arguments give no way to check.
    fn requirements(&self, has_source: bool) -> Result<(Demands, Policy<'_>)> {
        let (ReceiptFlags { lock, set, strict, .. }, DemandFlags { commit, .. }) =
            (&self.receipt, &self.demands);
        let is_signed = self.signatures.signers.is_some();
        if !has_source && !is_signed && (lock.is_some() || !set.is_empty() || *strict) {
            return Err(Error::input(
                "--lock, --set and --strict need --source, --rebuild, --bundle or --signers",
            ));
        }
        let reads_checkout = self.source || self.rebuild.rebuild && self.bundle.is_none();
        let has_clone =
            commit.is_some() && reads_checkout && WorkTree::owning(&project::find_root()?)?.is_some();
        if commit.is_some() && !has_clone && !is_signed {
            return Err(Error::input("nothing here can say which commit this is")
                .hint("pass --signers, or --source in a git clone"));
        }
        let demands = Demands {
            strict: *strict,
            set: set.clone(),
            lock: match lock {
                Some(name) if !has_source => {
                    Some(project::chosen_lock(&project::find_root().unwrap_or_default(), name)?.id())
                }
                _ => None,
            },
            required: self.demands.require_job.clone(),
            may_lack: self.demands.allow_missing.clone(),
            may_copy: Patterns::parse(&self.demands.allow_copy)
                .map_err(|error| error.within("--allow-copy"))?,
        };
        let policy = Policy {
            threshold: self.signatures.threshold.map(usize::from),
            commit: commit.as_deref().filter(|_| !has_clone),
            no_dissent: self.signatures.no_dissent,
            strict: *strict,
        };
        Ok((demands, policy))
    }
}

impl SignatureFlags {
    fn read_attestations(&self) -> Result<Option<Attestations>> {
        let Some(path) = &self.signers else { return Ok(None) };
        let signers =
            Signers::read(path, crate::audit::statement::NAMESPACE, self.at.unwrap_or_else(Timestamp::now))?;
        Attestations::read(&self.attestation, &signers).map(Some)
    }
}
