//! A project folder with a cache, and the binary run in it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::harness::need;

pub const BINARY: &str = env!("CARGO_BIN_EXE_hermetic");

/// A file of this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The cache that outlives a test run, so that toolchains are downloaded and assembled once.
pub fn lasting_cache() -> PathBuf {
    std::env::var_os("HERMETIC_TEST_CACHE")
        .map_or_else(|| Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"), PathBuf::from)
}

pub struct Project {
    temp: tempfile::TempDir,
    pub dir: PathBuf,
    pub cache: PathBuf,
}

impl Project {
    /// An empty folder and an empty cache.
    pub fn empty() -> Self {
        let temp = tempfile::tempdir().unwrap();
        let (dir, cache) = (temp.path().join("project"), temp.path().join("cache"));
        fs::create_dir(&dir).unwrap();
        fs::write(temp.path().join("config.toml"), "").unwrap();
        Self { temp, dir, cache }
    }

    /// A project with the shipped locks at hand. Its cache has no results, and shares downloads
    /// and toolchains with every other test: do not damage them.
    pub fn new(manifest: &str) -> Self {
        let project = Self::empty();
        project.write("hermetic.toml", manifest);
        std::os::unix::fs::symlink(repository("lockfiles"), project.outside("lockfiles")).unwrap();
        fs::create_dir_all(project.cache.join("v1")).unwrap();
        for area in ["blobs", "packages", "layers", "roots", "locks"] {
            let shared = lasting_cache().join("v1").join(area);
            fs::create_dir_all(&shared).unwrap();
            std::os::unix::fs::symlink(shared, project.cache.join("v1").join(area)).unwrap();
        }
        project
    }

    /// A copy of `examples/NAME`, set up as by `new` and then by its own `setup.sh`.
    pub fn example(name: &str) -> Self {
        let project = Self::new("");
        run(Command::new("cp").arg("-RT").arg(repository("examples").join(name)).arg(&project.dir))
            .succeeds();
        drop(fs::remove_dir_all(project.path("hermetic-out")));
        if project.path("setup.sh").exists() {
            need(&["git"]);
            project.sh("bash setup.sh");
        }
        project
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.join(relative)
    }

    /// A path beside the project, removed with it.
    pub fn outside(&self, relative: &str) -> PathBuf {
        self.temp.path().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    #[track_caller]
    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative))
            .unwrap_or_else(|cause| panic!("cannot read {relative}: {cause}"))
    }

    /// The binary, set to run in this project with its cache, and with `config.toml` beside the
    /// project as the user's configuration.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.args(args).current_dir(&self.dir).stdin(Stdio::null());
        command.env("HERMETIC_CACHE", &self.cache).env("HERMETIC_CONFIG", self.outside("config.toml"));
        command.env_remove("GITHUB_ACTIONS").env_remove("GITHUB_STEP_SUMMARY").env_remove("GITLAB_CI");
        command
    }

    pub fn hermetic(&self, args: &[&str]) -> Output {
        run(&mut self.command(args))
    }

    /// Runs a script on the host, in the project; it must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Output {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(&self.dir).env("GIT_CONFIG_GLOBAL", "/dev/null");
        for role in ["AUTHOR", "COMMITTER"] {
            command
                .env(format!("GIT_{role}_NAME"), "test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.org");
        }
        run(&mut command).succeeds()
    }
}

pub fn run(command: &mut Command) -> Output {
    command.output().unwrap_or_else(|cause| panic!("cannot start {command:?}: {cause}")).into()
}

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n--- stdout\n{}--- stderr\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// Asserts that stderr holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in stderr:\n{}", self.stderr);
        self
    }

    /// Asserts that stdout holds `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in stdout:\n{}", self.stdout);
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|cause| panic!("{cause}:\n{}", self.stdout))
    }
}
