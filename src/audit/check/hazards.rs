//! Signs that a job depends on what one machine cannot vary.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::Serialize;

use crate::model::contract::{NEEDS_DIR, SOURCE_DIR};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hazard {
    NativeCpu,
    GpuDetection,
    Rpath,
    NotSearched,
}

#[derive(Serialize)]
pub struct Warning {
    pub kind: Hazard,
    pub message: String,
    pub cure: &'static str,
}

/// The first sign of each hazard.
#[derive(Default)]
pub struct Hazards(BTreeMap<Hazard, String>);

static SIGNS: LazyLock<[(Hazard, Regex); 2]> = LazyLock::new(|| {
    [
        (Hazard::NativeCpu, r"(?-u)(?:-march|-mtune|-mcpu|target-cpu)=native\b|\B-xHost\b"),
        (
            Hazard::GpuDetection,
            r#"(?-u)\B--?(?:arch|gpu-architecture|offload-arch)[= ]native\b|CUDA(?:_ARCHITECTURES|ARCHS)(?::\w+)?="?native\b|CUDA_ARCH_(?:NAME|LIST)="?Auto\b|hermetic saw: \S*(?:nvidia-smi|__nvcc_device_query)|Automatic GPU detection|Autodetected CUDA architecture|TORCH_CUDA_ARCH_LIST is not set"#,
        ),
    ]
    .map(|(hazard, sign)| (hazard, Regex::new(sign).expect("the pattern is valid")))
});

impl Hazards {
    /// Reads a line of the job's command, variables or log.
    pub fn read_line(&mut self, line: &[u8]) {
        for (hazard, sign) in &*SIGNS {
            if let Some(found) = sign.find(line) {
                let found = String::from_utf8_lossy(found.as_bytes());
                let found = found.trim_start_matches("hermetic saw: ");
                let part = if *hazard == Hazard::NativeCpu { "CPU" } else { "GPU" };
                self.0
                    .entry(*hazard)
                    .or_insert(format!("`{found}` fits the outputs to the builder's {part}"));
            }
        }
    }

    /// Reads the RPATH of the program `at`; `root` is the toolchain.
    pub fn read_library_paths(&mut self, at: &[String], folders: &[String], root: &Path) {
        let only_here = |folder: &&String| {
            let under = |parents: &[&str]| parents.iter().any(|parent| Path::new(folder).starts_with(parent));
            let in_toolchain =
                folder.strip_prefix('/').is_some_and(|rest| root.join(rest).symlink_metadata().is_ok());
            under(&[SOURCE_DIR, NEEDS_DIR])
                || in_toolchain && !under(&["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib"])
        };
        if let Some(folder) = folders.iter().find(only_here) {
            let message = format!("the RPATH of {} holds {folder}, a folder of the sandbox", at.join(" > "));
            self.0.entry(Hazard::Rpath).or_insert(message);
        }
    }

    pub fn not_searched(&mut self, at: &[String], reason: &str) {
        let message = format!("{} was not searched for today's date, since {reason}", at.join(" > "));
        self.0.entry(Hazard::NotSearched).or_insert(message);
    }

    /// A `host_specific` step means to depend on its machine.
    pub fn warnings(self, host_specific: bool) -> Vec<Warning> {
        let meant = |hazard| host_specific && hazard != Hazard::NotSearched;
        let warnings = self.0.into_iter().filter(|(hazard, _)| !meant(*hazard)).map(|(kind, message)| {
            let cure = match kind {
                Hazard::NativeCpu => "name a level, such as -march=x86-64-v3, or set `host-specific = true`",
                Hazard::GpuDetection => {
                    "list the architectures, such as -arch=sm_80, or set `host-specific = true`"
                }
                Hazard::Rpath => "make it relative to $ORIGIN, or remove it with `patchelf --remove-rpath`",
                Hazard::NotSearched => "look into it yourself if a static program made it",
            };
            Warning { kind, message, cure }
        });
        warnings.collect()
    }
}
