//! NVIDIA's driver: what `nvidia-smi` says of it and its cards, and finding its files without a CDI file.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::cdi::no_such_gpu;
use super::files::{Files, file_name, list, mounts, soname};
use crate::base::{Error, IoContext, Result};
use crate::sandbox::process::{GPU_LIBRARY_DIR, GPU_PROGRAM_DIR, Gpus, Mount};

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

/// How schedulers and users say which GPUs a program may take.
pub const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

pub struct Driver {
    program: PathBuf,
    /// Never empty.
    cards: Vec<Card>,
    /// The long report, which is slow, and the only one with the numbers of the device nodes.
    report: OnceCell<Result<String>>,
}

pub struct Card {
    index: String,
    pub uuid: String,
    driver: String,
    /// Older drivers do not report it.
    capability: Option<String>,
    model: String,
}

/// The N of `/dev/nvidiaN`.
fn minor(node: &Path) -> Option<u32> {
    file_name(node).strip_prefix("nvidia")?.parse().ok()
}

fn minor_of_node(node: &Mount) -> Option<u32> {
    minor(&node.host).or_else(|| minor(node.at.as_ref()))
}

/// The facts for a cache key. Where the compute capability is unknown, the model is used in its place.
pub fn facts(cards: &[&Card]) -> BTreeMap<String, String> {
    let capabilities: Option<Vec<&str>> = cards.iter().map(|card| card.capability.as_deref()).collect();
    let (name, values) = match capabilities {
        Some(capabilities) => ("compute_capability", capabilities),
        None => ("model", cards.iter().map(|card| card.model.as_str()).collect()),
    };
    let driver = cards.first().map(|card| ("driver".to_owned(), card.driver.clone()));
    driver.into_iter().chain([(name.to_owned(), values.join(","))]).collect()
}

impl Driver {
    /// `None` if `nvidia-smi` is not installed.
    pub fn ask(root: &Path) -> Result<Option<Self>> {
        let mut folders = vec![root.join("usr/local/nvidia/bin"), root.join("usr/bin")];
        if root == "/" {
            folders.splice(..0, std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
        }
        let mut candidates = folders.iter().map(|folder| folder.join("nvidia-smi"));
        let Some(program) = candidates.find(|path| path.is_file()) else { return Ok(None) };
        let query =
            |fields: &str| run(&program, &[&format!("--query-gpu={fields}"), "--format=csv,noheader"]);
        let (table, has_capability) = match query("index,uuid,driver_version,compute_cap,name") {
            Ok(table) => (table, true),
            Err(_) => (query("index,uuid,driver_version,name")?, false),
        };
        let cards: Option<Vec<Card>> = table.lines().map(|line| Card::parse(line, has_capability)).collect();
        let cards = cards.filter(|cards| !cards.is_empty()).ok_or_else(|| {
            let (program, table) = (program.display(), table.trim());
            Error::machine(format!("no GPU was found in what {program} printed:\n{table}"))
        })?;
        // nvidia-smi makes the other nodes. This is the helper that CUDA itself would run; a failure shows as a missing node.
        let helper = folders.iter().map(|folder| folder.join("nvidia-modprobe")).find(|path| path.is_file());
        if let Some(helper) = helper.filter(|_| !root.join("dev/nvidia-uvm").exists()) {
            drop(run(&helper, &["-u", "-c", "0"]));
        }
        Ok(Some(Self { program, cards, report: OnceCell::new() }))
    }

    fn version(&self) -> &str {
        &self.cards[0].driver
    }

    /// A card's index and the number of its device node often differ.
    fn minor_of(&self, card: &Card) -> Result<u32> {
        let report =
            self.report.get_or_init(|| run(&self.program, &["-q"])).as_ref().map_err(Error::clone)?;
        let section = report.split("\nGPU ").find(|section| field(section, "GPU UUID") == Some(&card.uuid));
        section.and_then(|section| field(section, "Minor Number")?.parse().ok()).ok_or_else(|| {
            Error::machine(format!("`nvidia-smi -q` gives no device node for GPU {}", card.index))
        })
    }

    /// Takes out the nodes of the cards that `nvidia-smi` does not list, as under Slurm's `ConstrainDevices`, and of
    /// those that are not among `named`: indexes, or the starts of UUIDs.
    pub fn keep_visible(&self, devices: &mut Vec<Mount>, named: Option<&[String]>) -> Result<()> {
        let numbered = BTreeSet::from_iter(devices.iter().filter_map(minor_of_node));
        if numbered.is_empty() || named.is_none() && numbered.len() <= self.cards.len() {
            return Ok(());
        }
        let card = |name: &String| {
            self.cards
                .iter()
                .find(|card| card.index == *name || name.starts_with("GPU-") && card.uuid.starts_with(name))
        };
        // As CUDA does, it stops at the first name that is no GPU's.
        let cards: Vec<_> =
            named.map_or(self.cards.iter().collect(), |names| names.iter().map_while(card).collect());
        if cards.is_empty() {
            return Err(Error::machine(format!("{VISIBLE} names no GPU of this machine"))
                .hint("unset it, or pass --gpus"));
        }
        let minors = cards.into_iter().map(|card| self.minor_of(card)).collect::<Result<Vec<_>>>()?;
        devices.retain(|node| minor_of_node(node).is_none_or(|minor| minors.contains(&minor)));
        Ok(())
    }

    /// The cards that a step with `devices` can reach. Where the nodes do not tell, that is all of them.
    pub fn cards_behind(&self, devices: &[Mount]) -> Result<Vec<&Card>> {
        let minors = Vec::from_iter(BTreeSet::from_iter(devices.iter().filter_map(minor_of_node)));
        let everything = minors.is_empty() || minors.len() >= self.cards.len();
        let mut cards = Vec::new();
        for card in &self.cards {
            if everything || minors.contains(&self.minor_of(card)?) {
                cards.push(card);
            }
        }
        if cards.is_empty() {
            return Err(Error::machine(format!("the driver has no GPU behind /dev/nvidia{}", minors[0]))
                .hint("if a CDI file names it, write the file again with `nvidia-ctk cdi generate`"));
        }
        Ok(cards)
    }
}

impl Card {
    /// A value that the driver lacks is written as `[N/A]`.
    fn parse(line: &str, has_capability: bool) -> Option<Self> {
        let mut fields = line.splitn(if has_capability { 5 } else { 4 }, ',').map(str::trim);
        let mut next = || fields.next().filter(|value| !value.starts_with('[')).map(str::to_owned);
        let (index, uuid, driver) = (next()?, next()?, next()?);
        let capability = if has_capability { next() } else { None };
        Some(Self { index, uuid, driver, capability, model: next()? })
    }
}

fn field<'a>(section: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = section.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

fn run(program: &Path, args: &[&str]) -> Result<String> {
    let mut command = Command::new(program);
    // Under /usr/local/nvidia its library is on no loader's path.
    if let Some(prefix) = program.ancestors().nth(2).filter(|prefix| prefix.ends_with("nvidia")) {
        command.env("LD_LIBRARY_PATH", prefix.join("lib64"));
    }
    let output = command.args(args).stdin(Stdio::null()).output().cannot("run", program)?;
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    if !output.status.success() {
        let said = text + &String::from_utf8_lossy(&output.stderr);
        let (program, said) = (program.display(), said.trim());
        return Err(Error::machine(format!("no GPU can be used, because {program} fails:\n{said}"))
            .hint("after a driver upgrade, restart the machine"));
    }
    Ok(text)
}

/// The device nodes and libraries for `request`, on a machine with no CDI file.
pub fn discover(root: &Path, driver: Option<&Driver>, request: &[String]) -> Result<Gpus> {
    let dev = root.join("dev");
    let present: Vec<u32> = list(&dev).iter().filter_map(|node| minor(node)).collect();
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
    files.insert(Path::new(GPU_PROGRAM_DIR).join("nvidia-smi"), driver.program.clone());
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
        files.entry(Path::new(GPU_LIBRARY_DIR).join(name)).or_insert_with(|| path.clone());
    }
    let cuda = files.get(&Path::new(GPU_LIBRARY_DIR).join("libcuda.so.1")).cloned().ok_or_else(|| {
        Error::machine(format!("the NVIDIA driver {version} is running, but its libcuda.so.1 was not found"))
            .hint("install the driver's compute libraries, or describe them with `nvidia-ctk cdi generate`")
    })?;
    files.insert(Path::new(GPU_LIBRARY_DIR).join("libcuda.so"), cuda);
    Ok(files)
}
