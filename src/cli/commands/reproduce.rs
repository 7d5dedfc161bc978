//! `hermetic reproduce`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use jiff::Timestamp;

use crate::audit::components::Components;
use crate::audit::coverage::Coverage;
use crate::audit::origin::Origin;
use crate::audit::reproduce::{Foreign, Taken, Verdict, reproduce};
use crate::audit::statement::{self, Reproduced};
use crate::audit::verify::{Inputs, RebuildOptions};
use crate::base::{Document, Error, Fault, IoContext, RelPath, Result};
use crate::build::Reuse;
use crate::cli::flags::signing::{hide_key, name_origin, open_key};
use crate::cli::flags::{ProjectFlags, RunFlags, pair};
use crate::cli::global::Global;
use crate::cli::render::streams::{print, print_json, say};
use crate::cli::save::{create, save_bytes, save_page, write_or_keep};
use crate::formats::signing::Signer;
use crate::model::contract::EPOCHS;
use crate::model::{Selection, manifest, output_names, wheels};
use crate::recipes::debian::{self, DebianBuild};
use crate::source::project::{self, LOCKS_FOLDER};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hermetic reproduce ../idna-3.10-py3-none-any.whl
  hermetic reproduce ../hello_2.10-3_amd64.deb ../hello_2.10-3_amd64.buildinfo
  hermetic reproduce ../app --strict --key ~/.ssh/id_ed25519 -o ../app.json")]
pub struct Args {
    /// Wheels, sdists, .deb files, crates or programs; and the .buildinfo of a Debian build
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Fail unless each file is identical, and was built and not copied
    #[arg(long)]
    strict: bool,
    /// Keep only the jobs with this value on this axis; may be repeated
    #[arg(long, value_name = "AXIS=VALUE", value_parser = pair)]
    only: Vec<(String, String)>,
    #[command(flatten)]
    project: ProjectFlags,
    /// Run the steps that have `network = true`
    #[arg(long)]
    allow_network: bool,
    /// Run the steps that have `gpu`
    #[arg(long)]
    allow_gpu: bool,
    #[command(flatten)]
    run: RunFlags,
    /// Sign the result with this OpenSSH key, if every file is reproduced
    #[arg(long, value_name = "FILE", requires = "output")]
    key: Option<PathBuf>,
    /// Where to write the attestation
    #[arg(short, long, value_name = "FILE", requires = "key")]
    output: Option<PathBuf>,
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
    /// Also write the verdict as one self-contained page
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

pub fn run(global: &Global, mut args: Args) -> Result<ExitCode> {
    let signing = args.key.as_ref().zip(args.output.as_ref());
    let signer = signing.map(|(key, output)| open_key(key, output)).transpose()?;
    let Named { paths, buildinfo, absent } = sort_files(&args.files)?;
    let cx = global.context(args.run.offline)?;
    let files = paths.iter().map(|path| Foreign::open(&cx.store, path)).collect::<Result<Vec<_>>>()?;
    let keys = signer.iter().flat_map(Signer::secret_files).chain(args.key.clone());
    refuse_overwriting(
        paths.iter().chain(&args.files).cloned().chain(keys),
        args.output.iter().chain(&args.report),
    )?;
    if let Some(file) = files.iter().find(|file| {
        buildinfo
            .as_ref()
            .and_then(|build| build.files.get(&file.name))
            .is_some_and(|listed| *listed != file.digest)
    }) {
        return Err(Error::mismatch(format!(
            "the .buildinfo gives {} another hash, so it is of another build",
            file.name
        )));
    }
    let its_lock = set_up_debian(buildinfo.as_ref(), &files)?;
    args.project.lock = args.project.lock.or(its_lock);
    if files.is_empty() {
        return Err(Error::input("none of the packages that the .buildinfo lists lies beside it")
            .hint("name one too"));
    }

    let project = args.project.open()?;
    let (plan, out) = (&project.plan, project.root.join(output_names::DEFAULT_FOLDER));
    let asked = plan.select(&Selection { names: Vec::new(), only: args.only.clone() })?;
    let has_sort = |is_wheel| files.iter().any(|file| file.name.ends_with(".whl") == is_wheel);
    let may_make_one = |&id: &usize| match &plan.jobs[id] {
        job if job.outputs.is_empty() && job.optional_outputs.is_empty() => false,
        job => !job.has_wheel_lock() || has_sort(job.step != wheels::SDIST),
    };
    let jobs = plan.with_needs(asked.into_iter().filter(may_make_one));
    if jobs.is_empty() {
        return Err(Error::input("no step has `outputs`, so there is nothing to compare with"));
    }
    let own = files
        .iter()
        .map(|file| file.original.clone())
        .chain(args.files.iter().flat_map(|path| path.canonicalize()));
    let mut inputs = Inputs::current(&cx, project, jobs, &out, own.collect())?;
    signer.as_ref().map_or(Ok(()), |signer| hide_key(&cx, signer, &mut inputs, false))?;
    let origin = signer.as_ref().and_then(|_| name_origin(&cx, &inputs, false));

    let known = buildinfo.map_or_else(Taken::default, |build| Taken {
        epoch: build.epoch.filter(|epoch| EPOCHS.contains(epoch)),
        build_path: build.build_path.and_then(|path| {
            Taken::usable(&path).or_else(|| {
                say(format_args!("no step can run at {path}, the build path of the .buildinfo"));
                None
            })
        }),
        env: build.env,
        ..Taken::default()
    });
    let options = || RebuildOptions {
        settings: args.run.settings(Reuse::Nothing),
        network: args.allow_network,
        gpu: args.allow_gpu,
        out: &out,
        publish: false,
        supplier: None,
    };
    let verdict = Verdict::new(reproduce(&cx, &mut inputs, &files, &known, options)?, absent, args.strict);
    if args.json {
        print_json(&verdict)?
    } else {
        print(verdict.to_string())?
    }
    if let Some(path) = &args.report {
        save_page(path, &verdict.page())?;
    }
    match signer.as_ref().zip(args.output.as_ref()) {
        Some((signer, path)) if verdict.ok => {
            save_bytes(path, statement::sign(signer, payload(&inputs, origin.as_ref(), &verdict)?)?)?;
            cx.events.notice(format!(
                "signed the result with {} in {}",
                signer.fingerprint(),
                path.display()
            ));
        }
        Some(_) => cx.events.notice("nothing is signed"),
        None => {}
    }
    Ok(if verdict.ok { ExitCode::SUCCESS } else { Fault::Mismatch.into() })
}

/// What the command line names.
struct Named {
    paths: Vec<PathBuf>,
    buildinfo: Option<DebianBuild>,
    absent: Vec<String>,
}

/// A `.buildinfo` alone stands for its packages, which are sought beside it.
fn sort_files(named: &[PathBuf]) -> Result<Named> {
    let (records, mut paths): (Vec<_>, Vec<_>) =
        named.iter().cloned().partition(|path| path.extension().is_some_and(|ending| ending == "buildinfo"));
    if records.len() > 1 {
        return Err(Error::input("give one .buildinfo at a time"));
    }
    let buildinfo = records
        .first()
        .map(|record| DebianBuild::of_buildinfo(&Document::read_lossy(record)?))
        .transpose()?;
    let mut absent = Vec::new();
    if let Some(build) = buildinfo.as_ref().filter(|_| paths.is_empty()) {
        (paths, absent) =
            build.files.keys().map(|name| records[0].with_file_name(name)).partition(|path| path.exists());
    }
    Ok(Named { paths, buildinfo, absent: absent.iter().map(|path| path.display().to_string()).collect() })
}

fn refuse_overwriting<'a>(
    read: impl Iterator<Item = PathBuf>,
    written: impl Iterator<Item = &'a PathBuf>,
) -> Result<()> {
    let real = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    let mut taken = BTreeSet::from_iter(read.filter_map(|path| real(&path)));
    match written.filter_map(|path| real(path)).find(|path| !taken.insert(path.clone())) {
        Some(path) => Err(Error::input(format!("the result would overwrite {}", path.display()))),
        None => Ok(()),
    }
}

/// Writes the definition for a Debian build, and a manifest if there is none. Gives the name of its lock, if that is to be used.
fn set_up_debian(buildinfo: Option<&DebianBuild>, files: &[Foreign]) -> Result<Option<String>> {
    let define = |root: &Path, build: &DebianBuild| {
        write_or_keep(root, &format!("{}.toml", build.name()), &build.definition())?;
        build.guesses.iter().for_each(|guess| say(format_args!("guessed: {guess}")));
        Ok::<_, Error>(())
    };
    let no_manifest = match (project::find_root(), buildinfo) {
        (Ok(_), None) => return Ok(None),
        (Ok(root), Some(build)) => {
            let name = build.name();
            DebianBuild::of_source(&project::checkout(&root)?)?
                .map_or(Ok(()), |source| build.check_is_of(&source))?;
            if root.join(format!("{LOCKS_FOLDER}/{name}.lock")).exists() {
                return Ok(Some(format!("{name}.lock")));
            }
            define(&root, build)?;
            say(format_args!(
                "to build on that toolchain and not the manifest's, run `hermetic lock {LOCKS_FOLDER}/{name}.toml` first"
            ));
            return Ok(None);
        }
        (Err(error), _) => error,
    };
    let root = Path::new(".").canonicalize().cannot_input("open", "the current folder")?;
    let checkout = project::checkout(&root)?;
    let is_debian = buildinfo.is_some() || files.iter().any(|file| debian::is_package(&file.name));
    let Some(of_source) = is_debian.then(|| DebianBuild::of_source(&checkout)).transpose()? else {
        return Err(no_manifest);
    };
    let of_source =
        of_source.ok_or_else(|| no_manifest.hint("for a Debian package, run this in its unpacked source"))?;
    let build = buildinfo.unwrap_or(&of_source);
    build.check_is_of(&of_source)?;
    let seconds =
        build.epoch.filter(|epoch| EPOCHS.contains(epoch)).or_else(|| files.iter().find_map(Foreign::packed));
    let epoch =
        Timestamp::from_second(seconds.map_or(Timestamp::now().as_second(), |seconds| seconds as i64));
    define(&root, build)?;
    if create(Path::new(manifest::FILE), &build.manifest(&checkout, epoch.expect("it lies before 2107")))? {
        say(format_args!("wrote {}, for a Debian package", manifest::FILE));
    }
    Err(Error::input("nothing is compared yet: the toolchain is not locked")
        .hint("read those two files, run `hermetic lock`, and then this again"))
}

fn payload(inputs: &Inputs, origin: Option<&Origin>, verdict: &Verdict) -> Result<Vec<u8>> {
    let (mut subjects, mut copied) = (BTreeMap::new(), BTreeSet::new());
    for found in &verdict.files {
        let made = found.artifact.clone().expect("a file that is reproduced has its artifact");
        // Not the file's own name, which may be another release's.
        let name = RelPath::new(made.path.last_name()).expect("it is a part of a path");
        let set_aside = found.set_aside.clone();
        let reproduced =
            Reproduced { artifact: made.path, artifact_sha256: made.sha256, set_aside, action: made.action };
        copied.extend(found.copied.iter().cloned().map(|mut copy| {
            copy.path = name.clone();
            copy
        }));
        if subjects
            .insert(name.clone(), (found.sha256, reproduced))
            .is_some_and(|(other, _)| other != found.sha256)
        {
            return Err(Error::input(format!("nothing is signed: two files stand for {name}")));
        }
    }
    let coverage =
        Coverage { copied, chosen_options: inputs.project.chosen_options(), ..Coverage::default() };
    Ok(statement::of_files(subjects, &Components::of(&inputs.project, &inputs.jobs)?, origin, &coverage))
}
