//! NVIDIA GPUs on a machine with no CDI file: the device nodes and the driver's libraries.

use std::path::{Path, PathBuf};

use super::files::{file_name, list, soname};
use super::nvidia::{self, Driver};
use super::{Files, Gpus, LIBRARY_DIR, PROGRAM_DIR, mounts, no_such_gpu};
use crate::base::{Error, Result};

/// Where containers on Kubernetes, the distributions and NVIDIA's installer put the libraries.
const LIBRARY_FOLDERS: [&str; 9] = [
    "usr/local/nvidia/lib64",
    "usr/local/nvidia/lib",
    "usr/lib/x86_64-linux-gnu",
    "usr/lib/x86_64-linux-gnu/nvidia/current",
    "usr/lib/aarch64-linux-gnu",
    "usr/lib64",
    "usr/lib64/nvidia",
    "usr/lib",
    "run/opengl-driver/lib",
];
const LIBRARY_PREFIXES: [&str; 5] =
    ["libcuda.so", "libcudadebugger.so", "libnvcuvid.so", "libnvidia-", "libnvoptix.so"];

pub fn find(root: &Path, driver: Option<&Driver>, request: &[String]) -> Result<Gpus> {
    let dev = root.join("dev");
    let present: Vec<u32> = list(&dev).iter().filter_map(|node| nvidia::minor(node)).collect();
    if present.is_empty() {
        return Err(Error::machine(format!(
            "no GPU was found: no CDI file describes one, and {} holds no NVIDIA device",
            dev.display()
        ))
        .hint("install the GPU's driver; if hermetic runs in a container, pass the GPU to that container"));
    }
    let driver = driver.ok_or_else(|| {
        Error::machine("this machine has an NVIDIA device, but no `nvidia-smi` to say what it is")
            .hint("install the driver's utilities, or put them on PATH")
    })?;

    let mut names = vec!["nvidiactl".to_owned(), "nvidia-uvm".to_owned()];
    for asked in request {
        let minors = if asked == "all" {
            present.clone()
        } else {
            let card = driver.cards.iter().find(|card| [&card.index, &card.uuid].contains(&asked));
            let known = driver.cards.iter().map(|card| format!("{} ({})", card.index, card.uuid));
            vec![driver.minor_of(card.ok_or_else(|| no_such_gpu(asked, known))?)?]
        };
        names.extend(minors.iter().map(|minor| format!("nvidia{minor}")));
    }
    if let Some(missing) = names.iter().map(|name| dev.join(name)).find(|node| !node.exists()) {
        return Err(Error::machine(format!("the GPU device {} does not exist", missing.display()))
            .hint("a step cannot create it; run `nvidia-modprobe -u -c 0` first"));
    }
    names.extend(dev.join("nvidia-uvm-tools").exists().then(|| "nvidia-uvm-tools".to_owned()));
    let nodes = names.iter().map(|name| (Path::new("/dev").join(name), dev.join(name))).collect();

    let mut files = libraries(root, driver.version())?;
    files.insert(Path::new(PROGRAM_DIR).join("nvidia-smi"), driver.program.clone());
    Ok(Gpus { devices: mounts(nodes)?, mounts: mounts(files)?, ..Gpus::default() })
}

fn libraries(root: &Path, version: &str) -> Result<Files> {
    let candidates: Vec<(String, PathBuf)> = LIBRARY_FOLDERS
        .iter()
        .flat_map(|folder| list(&root.join(folder)))
        .filter(|path| LIBRARY_PREFIXES.iter().any(|prefix| file_name(path).starts_with(prefix)))
        .filter_map(|path| Some((soname(&path)?, path)))
        .collect();
    // The running driver's own files come before links, which an older driver may have left.
    // A toolkit's stub, such as `libcuda.so`, is neither.
    let running = candidates.iter().filter(|(_, path)| file_name(path).ends_with(&format!(".so.{version}")));
    let linked = candidates.iter().filter(|(name, path)| file_name(path) == name);
    let mut files = Files::new();
    for (name, path) in running.chain(linked) {
        files.entry(Path::new(LIBRARY_DIR).join(name)).or_insert_with(|| path.clone());
    }
    let cuda = files.get(&Path::new(LIBRARY_DIR).join("libcuda.so.1")).cloned().ok_or_else(|| {
        Error::machine(format!("the NVIDIA driver {version} is running, but its libcuda.so.1 was not found"))
            .hint("install the driver's compute libraries, or describe them with `nvidia-ctk cdi generate`")
    })?;
    files.insert(Path::new(LIBRARY_DIR).join("libcuda.so"), cuda);
    Ok(files)
}
