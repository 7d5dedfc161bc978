//! The volume that holds a run's files, and the container through which it is read and written.
//!
//! ```text
//! src/ tmp/ var-tmp/ home/   writable for the step
//! in/ .hermetic/             read-only: the process's mounts, and init
//! etc/                       the root's own files, mounted over those that an engine writes
//! caches/N/                  writable: the process's cache folders
//! verdict                    how the command ended, as init says
//! secrets                    variables that init reads and erases before the step starts
//! ```

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bollard::models::ContainerCreateBody;
use bollard::query_parameters::UploadToContainerOptions;

use super::archive::Packer;
use super::download::{Downloads, MOUNTED_AT, PART, TEMPORARY, WHOLE};
use super::engine::Engine;
use super::gpu::Passthrough;
use super::init::{self, Gather};
use super::lease::{Lease, Role};
use crate::base::{Cause, Error, IoContext, Result, remove_tree};
use crate::formats::confined::Confined;
use crate::model::contract::{HOME_DIR, NEEDS_DIR, SOURCE_DIR, UID};
use crate::sandbox::jobserver;
use crate::sandbox::process::{Exit, Mount, OWN_DIR, Process, Wanted};
use crate::store::Context;

pub struct Volume<'a> {
    engine: &'a Engine,
    cx: &'a Context,
    process: &'a Process,
    root: Confined,
    pub downloads: Downloads,
    /// The volume's folder on the engine's machine.
    path: String,
    /// It starts with the files of an earlier run.
    continues: bool,
    /// `None` if all of `/src` is to come back.
    pub gather: Option<Gather<'a>>,
    pub gpus: Option<Passthrough<'a>>,
}

impl<'a> Volume<'a> {
    pub fn new(
        engine: &'a Engine,
        cx: &'a Context,
        lease: &Lease,
        config: ContainerCreateBody,
        process: &'a Process,
    ) -> Result<Self> {
        let root = Confined::open(process.root.dir())?;
        let config = ContainerCreateBody { volumes: Some(vec![MOUNTED_AT.to_owned()]), ..config };
        let container = lease.create(Role::Files, config)?;
        let found = engine.call("inspect a container", engine.api.inspect_container(&container, None))?;
        let mut mounts = found.mounts.into_iter().flatten();
        let mount = mounts.find(|mount| mount.destination.as_deref() == Some(MOUNTED_AT));
        let path =
            mount.and_then(|mount| mount.source).filter(|path| path.starts_with('/')).ok_or_else(|| {
                Error::machine(format!("{} does not say where it keeps a volume", engine.describe()))
            })?;
        let continues = [WHOLE, PART].iter().any(|name| process.scratch.join(name).exists());
        let gather = match &process.wanted {
            Wanted::Paths(paths) if !continues => {
                Some(Gather { folder: format!(".hermetic-{}", lease.name), paths })
            }
            _ => None,
        };
        let gpus = process.gpus.as_ref().map(|gpus| Passthrough::new(engine, gpus));
        let downloads = Downloads { engine: engine.clone(), container, scratch: process.scratch.clone() };
        Ok(Self { engine, cx, process, root, downloads, path, continues, gather, gpus })
    }

    pub fn fill(&self) -> Result<()> {
        let options = UploadToContainerOptions { path: MOUNTED_AT.to_owned(), ..Default::default() };
        let api = &self.engine.api;
        let request = |body| {
            api.upload_to_container(&self.downloads.container, Some(options), bollard::body_try_stream(body))
        };
        self.engine.upload(&self.cx.cancel, "take the step's files", request, |writer| self.pack(writer))
    }

    fn pack(&self, writer: &mut dyn Write) -> Result<()> {
        let Self { process, root, .. } = self;
        let owner = if process.root.is_draft() { 0 } else { UID };
        let mut packer = Packer::new(writer, owner);
        for name in TEMPORARY.into_iter().filter(|name| process.scratch.join(name).exists()) {
            packer.copy(name, &process.scratch.join(name))?;
        }
        ["tmp", "var-tmp"].into_iter().try_for_each(|folder| packer.folder(folder, 0o1777))?;
        // The engine cannot make these mount points, in a folder that is read-only by then.
        let gpu_mounts = self.gpus.iter().flat_map(Passthrough::mounts);
        let points: Vec<_> = gpu_mounts.filter(|mount| mount.at.starts_with(OWN_DIR)).collect();
        let mounts = process.mounts.iter().chain(points.iter().copied());
        let ancestors = mounts.flat_map(|mount| Path::new(&mount.at[1..]).ancestors().skip(1));
        let usual = ["home", "etc", "empty", "caches", &NEEDS_DIR[1..], &OWN_DIR[1..]].map(Path::new);
        for folder in
            ancestors.chain(usual).filter(|folder| folder.file_name().is_some()).collect::<BTreeSet<_>>()
        {
            packer.folder(folder, 0o755)?;
        }
        packer.file(&init::PATH[1..], 0o755, init::PROGRAM)?;
        packer.file(&init::VERDICT_PATH[1..], 0o644, b"")?;
        packer.file("verdict", 0o644, b"")?;
        if !process.secrets.is_empty() {
            packer.file(&init::SECRETS_PATH[1..], 0o644, b"")?;
            packer.file("secrets", 0o600, init::secrets(process).as_bytes())?;
        }
        if process.share.is_some() {
            packer.fifo(&jobserver::FIFO[1..])?;
        }
        for file in self.etc_files() {
            let real = root.resolve(file)?.unwrap_or_else(|| file[1..].into());
            packer.copy(&file[1..], &root.path().join(real))?;
        }
        for Mount { host, at } in points {
            if host.is_dir() { packer.folder(&at[1..], 0o755) } else { packer.file(&at[1..], 0o644, b"") }?;
        }
        for mount in &process.mounts {
            packer.copy(&mount.at[1..], &mount.host)?;
        }
        for (index, cache) in process.caches.iter().enumerate() {
            // The engine would make the folders on the way as root.
            let mut folder = PathBuf::from("home");
            for name in Path::new(&cache.at).strip_prefix(HOME_DIR).into_iter().flatten() {
                folder.push(name);
                packer.folder(&folder, 0o755)?;
            }
            packer.copy(format!("caches/{index}"), &cache.host)?;
            packer.folder(format!("caches/{index}"), 0o755)?;
        }
        let [whole, part] =
            [WHOLE, PART].map(|name| Some(process.scratch.join(name)).filter(|dir| dir.exists()));
        match process.source.as_ref().filter(|_| whole.is_none()) {
            Some(source) => packer.copy_outdating("src", source, &process.outdated, process.epoch)?,
            None => packer.folder("src", 0o755)?,
        }
        for layer in [whole, part].iter().flatten() {
            packer.copy("src", layer)?;
        }
        packer.finish()
    }

    /// The root's own files to mount. With the network, names are resolved as on the engine's machine.
    fn etc_files(&self) -> &'static [&'static str] {
        if self.process.network {
            &["/etc/hostname"]
        } else {
            &["/etc/hostname", "/etc/hosts", "/etc/resolv.conf"]
        }
    }

    /// Podman lays a writable file system over `/run` in a read-only root, unless something else is mounted there.
    pub fn podman_covers_run(&self) -> bool {
        self.engine.is_podman() && !self.process.root.is_draft()
    }

    pub fn binds(&self) -> Vec<String> {
        let writable =
            [("/src", SOURCE_DIR), ("/tmp", "/tmp"), ("/home", HOME_DIR), ("/verdict", init::VERDICT_PATH)];
        // In a draft it is a folder like any other.
        let var_tmp = (!self.process.root.is_draft()).then_some(("/var-tmp", "/var/tmp"));
        let variables = (!self.process.secrets.is_empty()).then_some(("/secrets", init::SECRETS_PATH));
        let mounts = self.process.mounts.iter().map(|mount| mount.at.as_str());
        let whole = [NEEDS_DIR, OWN_DIR];
        let others = mounts.filter(|at| !whole.iter().any(|folder| Path::new(at).starts_with(folder)));
        let same = whole.into_iter().chain(others).chain(self.etc_files().iter().copied());
        let same = same.map(|path| (path, path));
        // Podman puts the host's subscription files there.
        let secrets = self.engine.is_podman().then_some(("/empty", "/run/secrets"));
        let bind = |mode| move |(from, at)| format!("{}{from}:{at}:{mode}", self.path);
        let caches = self.process.caches.iter().enumerate();
        let caches = caches.map(|(index, cache)| format!("{}/caches/{index}:{}:rw", self.path, cache.at));
        same.chain(secrets)
            .map(bind("ro"))
            .chain(writable.into_iter().chain(var_tmp).chain(variables).map(bind("rw")))
            .chain(caches)
            .collect()
    }

    /// Fetches what the caller wants of `/src`, or all of it after a failure, and says where it is.
    /// `oom_killed` asks the engine whether the kernel killed anything for memory: it may have been init.
    pub fn bring_back(&self, exit: Exit, oom_killed: impl FnOnce() -> bool) -> Result<PathBuf> {
        let (downloads, fetch) = (self.downloads.folder(), |path: &str| self.downloads.fetch(self.cx, path));
        remove_tree(&downloads).and_then(|()| fs::create_dir(&downloads)).cannot("create", &downloads)?;
        // Other users must not reach a setuid file that the step made.
        let scratch = &self.process.scratch;
        fs::set_permissions(scratch, fs::Permissions::from_mode(0o700)).cannot("protect", scratch)?;
        let mut ran = Ok(());
        if let Exit::Code(status) = exit
            && status != 0
        {
            let verdict = fetch("verdict")?;
            let verdict = fs::read(&verdict).cannot("read", &verdict)?;
            let limits = self.process.limits;
            ran = if verdict.is_empty() && limits.memory.is_some() && oom_killed() {
                Err(limits.out_of_memory())
            } else {
                init::check_verdict(&String::from_utf8_lossy(&verdict), status, limits)
            };
        }
        if ran.as_ref().is_err_and(|error| error.cause != Cause::OverLimit) {
            ran.clone()?;
        }
        for (index, cache) in self.process.caches.iter().enumerate().filter(|(_, cache)| cache.turn.is_some())
        {
            let fetched = fetch(&format!("caches/{index}"))?;
            // A kill between the renames leaves no folder; one during a removal would leave half of it.
            fs::rename(&cache.host, downloads.join(format!("old-{index}")))
                .and_then(|()| fs::rename(fetched, &cache.host))
                .cannot("replace", &cache.host)?;
        }
        let (fetched, name) = match self.gather.as_ref().filter(|_| exit == Exit::Code(0)) {
            None => (fetch("src")?, WHOLE),
            Some(gather) if gather.paths.is_empty() => {
                let nothing = downloads.join(PART);
                (fs::create_dir(&nothing).cannot("create", &nothing).map(|()| nothing)?, PART)
            }
            Some(gather) => (fetch(&format!("src/{}", gather.folder))?, PART),
        };
        for old in [WHOLE, PART].map(|name| self.process.scratch.join(name)) {
            remove_tree(&old).cannot("remove", &old)?;
        }
        let kept = self.downloads.keep(&fetched, name)?;
        if (self.continues || self.process.keeps_files && exit != Exit::Code(0))
            && let Err(error) = self.downloads.keep_temporary(self.cx)
        {
            self.cx.cancel.check()?;
            // How the step ended matters more.
            let why = self.process.all_secrets().mask(&error.message);
            self.cx.events.warning(format!("the step's temporary folders are not kept: {why}"));
        }
        ran.map(|()| kept)
    }
}
