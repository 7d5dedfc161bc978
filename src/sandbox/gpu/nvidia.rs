//! What NVIDIA's driver says of itself and of its cards, asked through `nvidia-smi`.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::files::file_name;
use crate::base::{Error, IoContext, Result};
use crate::sandbox::Mount;

pub struct Driver {
    pub program: PathBuf,
    /// Never empty.
    pub cards: Vec<Card>,
    /// The long report, which is slow, and the only one with the numbers of the device nodes.
    report: OnceCell<Result<String>>,
}

pub struct Card {
    pub index: String,
    pub uuid: String,
    driver: String,
    /// Older drivers do not report it.
    capability: Option<String>,
    model: String,
}

/// The N of `/dev/nvidiaN`.
pub fn minor(node: &Path) -> Option<u32> {
    file_name(node).strip_prefix("nvidia")?.parse().ok()
}

/// The facts for a cache key. A model has one compute capability, so it can stand for it.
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
        let Some(program) =
            folders.iter().map(|folder| folder.join("nvidia-smi")).find(|path| path.is_file())
        else {
            return Ok(None);
        };
        let query =
            |fields: &str| run(&program, &[&format!("--query-gpu={fields}"), "--format=csv,noheader"]);
        let (table, has_capability) = match query("index,uuid,driver_version,compute_cap,name") {
            Ok(table) => (table, true),
            Err(_) => (query("index,uuid,driver_version,name")?, false),
        };
        let cards: Option<Vec<Card>> = table.lines().map(|line| Card::parse(line, has_capability)).collect();
        let cards = cards.filter(|cards| !cards.is_empty()).ok_or_else(|| {
            Error::machine(format!(
                "no GPU was found in what {} printed:\n{}",
                program.display(),
                table.trim()
            ))
        })?;
        Ok(Some(Self { program, cards, report: OnceCell::new() }))
    }

    pub fn version(&self) -> &str {
        &self.cards[0].driver
    }

    /// A card's index and the number of its device node often differ.
    pub fn minor_of(&self, card: &Card) -> Result<u32> {
        let report =
            self.report.get_or_init(|| run(&self.program, &["-q"])).as_ref().map_err(Error::clone)?;
        let section = report.split("\nGPU ").find(|section| field(section, "GPU UUID") == Some(&card.uuid));
        section.and_then(|section| field(section, "Minor Number")?.parse().ok()).ok_or_else(|| {
            Error::machine(format!("`nvidia-smi -q` gives no device node for GPU {}", card.index))
        })
    }

    /// The cards that a step with `devices` can reach. Where the nodes do not tell, that is all of them.
    pub fn behind(&self, devices: &[Mount]) -> Result<Vec<&Card>> {
        let minors: Vec<u32> =
            devices.iter().filter_map(|node| minor(&node.host).or_else(|| minor(node.at.as_ref()))).collect();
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
    section
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim())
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
        return Err(Error::machine(format!(
            "no GPU can be used, because {} fails:\n{}",
            program.display(),
            said.trim()
        ))
        .hint("after a driver upgrade, restart the machine"));
    }
    Ok(text)
}
