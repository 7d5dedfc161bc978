//! GPUs that a Container Device Interface file describes.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::files::{self, Link};
use super::spec::{self, Device, Edits, Hook, Node, Spec};
use super::{Files, Gpus, mounts, no_such_gpu};
use crate::base::{Error, RelPath, Result};
use crate::model::definition::MOUNT_POINTS;

const NVIDIA: &str = "nvidia.com/gpu";

struct Described<'a> {
    spec: &'a Spec,
    device: &'a Device,
    /// A file in the same folder that has the device too.
    rival: Option<&'a Path>,
}

/// What the chosen devices' edits add up to.
#[derive(Default)]
struct Sum {
    gpus: Gpus,
    /// Device nodes too, since a hook may link to one.
    files: Files,
    links: Vec<Link>,
    library_folders: Vec<PathBuf>,
}

/// `None` if no file describes a GPU, and the request names no CDI device. A file that cannot be
/// read may be another vendor's, so it is an error only if what was asked for is in no other.
pub fn find(folders: &OsStr, request: &[String]) -> Result<Option<Gpus>> {
    let read = spec::read_all(folders)?;
    let broken = || read.iter().find_map(|spec| spec.as_ref().err().cloned());
    let specs = || read.iter().flatten();
    let devices = index(specs());
    let gpu_kinds = || specs().map(|spec| spec.kind.as_str()).filter(|kind| kind.ends_with("/gpu"));
    let usual_kind = gpu_kinds().find(|kind| *kind == NVIDIA).or_else(|| gpu_kinds().min());
    if usual_kind.is_none() && !request.iter().any(|asked| asked.contains('=')) {
        return broken().map_or(Ok(None), Err);
    }

    let mut sum = Sum::default();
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
        chosen.into_iter().try_for_each(|found| sum.add_device(found))?;
    }
    files::link_and_cache(&mut sum.files, &sum.links, &sum.library_folders);
    let (nodes, files): (Files, Files) = sum.files.into_iter().partition(|(at, _)| at.starts_with("/dev"));
    if nodes.is_empty() {
        return Err(Error::machine(format!(
            "the CDI description of `{}` has no device node",
            request.join(",")
        )));
    }
    Ok(Some(Gpus { devices: mounts(nodes)?, mounts: mounts(files)?, ..sum.gpus }))
}

/// By full name. A later folder's device replaces an earlier one's.
fn index<'a>(specs: impl Iterator<Item = &'a Spec>) -> BTreeMap<String, Described<'a>> {
    let mut devices = BTreeMap::<_, Described<'_>>::new();
    for spec in specs {
        for device in &spec.devices {
            let name = format!("{}={}", spec.kind, device.name);
            let earlier = devices.get(&name).map(|earlier| earlier.spec.file.as_path());
            let rival = earlier.filter(|earlier| earlier.parent() == spec.file.parent());
            devices.insert(name, Described { spec, device, rival });
        }
    }
    devices
}

impl Sum {
    fn add_device(&mut self, &Described { spec, device, rival }: &Described<'_>) -> Result<()> {
        let file = spec.file.display();
        if let Some(rival) = rival {
            let (rival, name) = (rival.display(), &device.name);
            return Err(Error::machine(format!("{rival} and {file} both describe the device `{name}`"))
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
            self.add_file(host_path.as_deref().filter(|host| *host != "").unwrap_or(path.as_ref()), path)?;
        }
        for bind in edits.mounts.iter().flatten() {
            let binds = bind.options.iter().flatten().any(|option| option == "bind" || option == "rbind");
            if let Some(kind) =
                bind.file_system.as_deref().filter(|kind| !binds && !["", "bind"].contains(kind))
            {
                return Err(Error::machine(format!(
                    "it mounts a {kind}, and hermetic makes only bind mounts"
                )));
            }
            self.add_file(&bind.host_path, &bind.container_path)?;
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
        // NVIDIA's other hooks tune modes and compatibility libraries, which a step does without.
        } else if !hook.path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("nvidia-")) {
            return Err(Error::machine(format!(
                "it needs the hook {}, and hermetic runs no hook",
                hook.path.display()
            ))
            .hint("put a copy of the file without that hook in a folder, and name it in HERMETIC_CDI_DIRS"));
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
