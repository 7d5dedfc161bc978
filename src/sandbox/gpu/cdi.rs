//! GPUs that a Container Device Interface file describes, in versions 0.3 to 1 of the specification.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::files::{self, Files, Link, mounts};
use crate::base::{Document, Error, Fault, IoContext, RelPath, Result};
use crate::model::definition::MOUNT_POINTS;
use crate::sandbox::process::Gpus;

const NVIDIA: &str = "nvidia.com/gpu";
/// These are there only while one of NVIDIA's services runs, and CUDA works without them.
const SERVICES: [&str; 3] = ["nvidia-persistenced/socket", "nvidia-fabricmanager/socket", "/tmp/nvidia-mps"];
/// The most devices, and the most edits, in one file. A machine full of partitioned GPUs has some hundreds.
const MAX_ENTRIES: usize = 4096;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    cdi_version: String,
    kind: String,
    devices: Vec<Device>,
    container_edits: Option<Edits>,
    #[serde(skip)]
    file: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    name: String,
    container_edits: Option<Edits>,
}

/// Each list is optional, and Go writes an empty one as `null`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Edits {
    env: Option<Vec<String>>,
    device_nodes: Option<Vec<Node>>,
    mounts: Option<Vec<Bind>>,
    hooks: Option<Vec<Hook>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    path: String,
    host_path: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Bind {
    host_path: PathBuf,
    container_path: String,
    #[serde(rename = "type")]
    file_system: Option<String>,
    options: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Hook {
    path: PathBuf,
    args: Option<Vec<String>>,
}

struct Described<'a> {
    spec: &'a Spec,
    device: &'a Device,
    /// A file in the same folder that has the device too.
    duplicate: Option<&'a Path>,
}

/// The edits of all the chosen devices together.
#[derive(Default)]
struct Merged {
    gpus: Gpus,
    /// Includes the device nodes, since a hook may link to one.
    files: Files,
    links: Vec<Link>,
    library_folders: Vec<PathBuf>,
}

/// `None` if no file describes a GPU, and the request names no CDI device. A file that cannot be
/// read may be another vendor's, so it is an error only if what was asked for is in no other.
pub fn find(folders: &OsStr, request: &[String]) -> Result<Option<Gpus>> {
    let read = read_all(folders)?;
    let broken = || read.iter().find_map(|spec| spec.as_ref().err().cloned());
    let specs = || read.iter().flatten();
    let devices = index(specs());
    let gpu_kinds = || specs().map(|spec| spec.kind.as_str()).filter(|kind| kind.ends_with("/gpu"));
    let usual_kind = gpu_kinds().find(|kind| *kind == NVIDIA).or_else(|| gpu_kinds().min());
    if usual_kind.is_none() && !request.iter().any(|asked| asked.contains('=')) {
        return broken().map_or(Ok(None), Err);
    }

    let mut merged = Merged::default();
    for asked in request {
        let (kind, name) = asked.split_once('=').unwrap_or((usual_kind.unwrap_or(NVIDIA), asked));
        let chosen: Vec<_> = match devices.get(&format!("{kind}={name}")) {
            Some(device) => vec![device],
            None => devices.values().filter(|found| name == "all" && found.spec.kind == kind).collect(),
        };
        if chosen.is_empty() {
            let known = devices.keys().cloned().chain(devices.is_empty().then(|| "no CDI file".to_owned()));
            return Err(broken().unwrap_or_else(|| no_such_gpu(asked, known)));
        }
        chosen.into_iter().try_for_each(|found| merged.add_device(found))?;
    }
    files::link_and_cache(&mut merged.files, &merged.links, &merged.library_folders);
    let (nodes, files): (Files, Files) = merged.files.into_iter().partition(|(at, _)| at.starts_with("/dev"));
    if nodes.is_empty() {
        let request = request.join(",");
        return Err(Error::machine(format!("the CDI description of `{request}` has no device node")));
    }
    Ok(Some(Gpus { devices: mounts(nodes)?, mounts: mounts(files)?, ..merged.gpus }))
}

/// Whether computing does without the node. Other vendors' GPUs compute through their render nodes.
pub fn is_for_displays(at: &str, is_nvidia: bool) -> bool {
    at == "/dev/nvidia-modeset" || at.starts_with(if is_nvidia { "/dev/dri/" } else { "/dev/dri/card" })
}

pub fn no_such_gpu(asked: &str, known: impl IntoIterator<Item = String>) -> Error {
    Error::machine(format!("this machine has no GPU `{asked}`"))
        .hint(format!("it has {}", known.into_iter().collect::<Vec<_>>().join(", ")))
}

/// Parses each file of each folder, in order.
fn read_all(folders: &OsStr) -> Result<Vec<Result<Spec>>> {
    let mut specs = Vec::new();
    for folder in std::env::split_paths(folders).filter(|folder| folder.is_dir()) {
        let entries = folder.read_dir().cannot("list", &folder)?;
        let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        files.retain(|file| {
            file.extension().is_some_and(|end| end == "json" || end == "yaml") && file.is_file()
        });
        files.sort();
        specs.extend(files.iter().map(|file| read(file)));
    }
    Ok(specs)
}

fn read(file: &Path) -> Result<Spec> {
    let document = Document::read(file).map_err(|error| error.blame(Fault::Machine))?;
    let parsed = if file.extension().is_some_and(|end| end == "json") {
        serde_json::from_str::<Spec>(document.text()).map_err(|cause| cause.to_string())
    } else {
        serde_saphyr::from_str(document.text()).map_err(|cause| cause.to_string())
    };
    parsed.and_then(|spec| spec.check().map(|()| Spec { file: file.to_owned(), ..spec })).map_err(|cause| {
        Error::machine(format!("{} is not a CDI file that hermetic can use: {cause}", file.display()))
            .hint("mend it or remove it")
    })
}

impl Spec {
    fn check(&self) -> Result<(), String> {
        if !matches!(self.cdi_version.trim_start_matches('v').split_once('.'), Some(("0" | "1", _))) {
            return Err(format!("its cdiVersion is {:?}, and not 0.x or 1.x", self.cdi_version));
        }
        let parts = || self.kind.split('/');
        if parts().count() != 2 || parts().any(str::is_empty) || self.kind.contains('=') {
            return Err(format!("its kind {:?} is not VENDOR/CLASS", self.kind));
        }
        let edits =
            self.devices.iter().flat_map(|device| &device.container_edits).chain(&self.container_edits);
        if self.devices.len().max(edits.map(Edits::count).sum()) > MAX_ENTRIES {
            return Err(format!("it is past the limit of {MAX_ENTRIES} devices or edits"));
        }
        Ok(())
    }
}

impl Edits {
    /// A hook counts by its arguments, each of which may make a link.
    fn count(&self) -> usize {
        let hooks = self.hooks.iter().flatten().map(|hook| 1 + hook.args.iter().flatten().count());
        self.env.iter().flatten().count()
            + self.device_nodes.iter().flatten().count()
            + self.mounts.iter().flatten().count()
            + hooks.sum::<usize>()
    }
}

/// The devices by full name. A later folder's device replaces an earlier one's.
fn index<'a>(specs: impl Iterator<Item = &'a Spec>) -> BTreeMap<String, Described<'a>> {
    let mut devices = BTreeMap::<_, Described<'_>>::new();
    for spec in specs {
        for device in &spec.devices {
            let name = format!("{}={}", spec.kind, device.name);
            let earlier = devices.get(&name).map(|earlier| earlier.spec.file.as_path());
            let duplicate = earlier.filter(|earlier| earlier.parent() == spec.file.parent());
            devices.insert(name, Described { spec, device, duplicate });
        }
    }
    devices
}

impl Merged {
    fn add_device(&mut self, &Described { spec, device, duplicate }: &Described<'_>) -> Result<()> {
        let file = spec.file.display();
        if let Some(duplicate) = duplicate {
            let (duplicate, name) = (duplicate.display(), &device.name);
            return Err(Error::machine(format!("{duplicate} and {file} both describe the device `{name}`"))
                .hint("remove one of the two"));
        }
        let mut common = None;
        if !self.gpus.described_by.contains(&spec.file) {
            self.gpus.described_by.push(spec.file.clone());
            common = spec.container_edits.as_ref();
        }
        let mut all = common.into_iter().chain(&device.container_edits);
        all.try_for_each(|edits| self.add(edits)).map_err(|error| error.within(file))
    }

    fn add(&mut self, edits: &Edits) -> Result<()> {
        for variable in edits.env.iter().flatten() {
            let (name, value) = variable
                .split_once('=')
                .filter(|(name, _)| !name.is_empty() && !variable.contains('\0'))
                .ok_or_else(|| Error::machine(format!("{variable:?} is not NAME=VALUE")))?;
            self.gpus.env.insert(name.to_owned(), value.to_owned());
        }
        for Node { path, host_path } in edits.device_nodes.iter().flatten() {
            if !path.starts_with("/dev/") {
                return Err(Error::machine(format!("the device node {path} is not under /dev")));
            }
            let host = host_path.as_deref().filter(|host| *host != "").unwrap_or(path.as_ref());
            if host.exists() || !is_for_displays(path, false) {
                self.add_file(host, path)?;
            }
        }
        for bind in edits.mounts.iter().flatten() {
            let binds = bind.options.iter().flatten().any(|option| option == "bind" || option == "rbind");
            let kind = bind.file_system.as_deref().unwrap_or_default();
            if !binds && !["", "bind"].contains(&kind) {
                return Err(Error::machine(format!(
                    "it mounts a {kind}, and hermetic makes only bind mounts"
                )));
            }
            if bind.host_path.exists() || !SERVICES.iter().any(|name| bind.container_path.contains(name)) {
                self.add_file(&bind.host_path, &bind.container_path)?;
            }
        }
        edits.hooks.iter().flatten().try_for_each(|hook| self.add_hook(hook))
    }

    fn add_file(&mut self, host: &Path, at: &str) -> Result<()> {
        if !host.is_absolute() {
            return Err(Error::machine(format!("the host path {host:?} is not absolute")));
        }
        if !host.exists() {
            return Err(Error::machine(format!("it is stale: {} does not exist", host.display())).hint(
                "after a change of driver, write it again with `sudo nvidia-ctk cdi generate --output=FILE`",
            ));
        }
        self.files.insert(sandbox_path(at)?, host.to_owned());
        Ok(())
    }

    /// No hook is run: it would run on the host, and write to the toolchain.
    fn add_hook(&mut self, hook: &Hook) -> Result<()> {
        let args = hook.args.as_deref().unwrap_or_default();
        if args.iter().any(|arg| arg == "create-symlinks") {
            for link in values(args, "--link") {
                let (target, at) = link
                    .split_once("::")
                    .ok_or_else(|| Error::machine(format!("`{link}` is not TARGET::LINK")))?;
                self.links.push(Link { at: sandbox_path(at)?, target: target.into() });
            }
        } else if args.iter().any(|arg| arg == "update-ldcache") {
            self.library_folders.extend(values(args, "--folder").map(PathBuf::from));
        // NVIDIA's other hooks tune modes, which a step does without, and choose the library that `Process` chooses itself.
        } else if !hook.path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("nvidia-")) {
            let hook = hook.path.display();
            return Err(Error::machine(format!("it needs the hook {hook}, and hermetic runs no hook")).hint(
                "put a copy of the file without that hook in a folder, and name it in HERMETIC_CDI_DIRS",
            ));
        }
        Ok(())
    }
}

/// The values of `flag`, written either as `--flag VALUE` or as `--flag=VALUE`.
fn values<'a>(args: &'a [String], flag: &'a str) -> impl Iterator<Item = &'a str> {
    args.iter().enumerate().filter_map(move |(index, arg)| match arg.strip_prefix(flag)? {
        "" => args.get(index + 1).map(String::as_str),
        rest => rest.strip_prefix('='),
    })
}

fn sandbox_path(text: &str) -> Result<PathBuf> {
    let path =
        RelPath::new(text.trim_start_matches('/')).map_err(|cause| Error::machine(cause.to_string()))?;
    let path = Path::new("/").join(path);
    let clashes = |own: &&str| {
        Path::new(own).starts_with(&path) || path.starts_with(own) && !["/dev", "/tmp"].contains(own)
    };
    match MOUNT_POINTS.into_iter().find(clashes) {
        Some(own) => Err(Error::machine(format!("nothing can be put at {text}: {own} is the sandbox's own"))),
        None => Ok(path),
    }
}
