//! Two checkouts that share a cache, with the registry and the server that their pins name.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::checkout::{self, Checkout, Files};
use super::evidence::run;
use crate::conformance::{Service, eventually};
use crate::dice::Dice;
use crate::fixture::Project;
use crate::harness::need;
use crate::image::registry::Registry;
use crate::image::samples::{Layout, busybox_layer};
use crate::image::server::{Reply, Server};

pub struct World<'a> {
    pub project: Project,
    pub checkout: Checkout,
    pub twin: Checkout,
    /// For each reply to come, from the last: the hundredth of its body at which it is cut.
    pub cuts: Arc<Mutex<Vec<usize>>>,
    /// The longest that a build has lately taken.
    pub pace: Duration,
    engine: Option<&'a Service>,
    _registry: Registry,
}

impl<'a> World<'a> {
    pub fn new(engine: Option<&'a Service>) -> Self {
        need(&["strace", "unshare", "mount"]);
        let registry = Registry::start();
        let project = Project::empty();
        registry.push(&Layout::new(&project.outside("layout")).only(&[&busybox_layer()]), "box:1");
        fs::remove_dir_all(project.outside("layout")).unwrap();

        let cuts = Arc::<Mutex<Vec<usize>>>::default();
        let (host, coming) = (registry.host.clone(), cuts.clone());
        let Server { host, .. } = Server::start(move |request| {
            let mut reply = match request.target.as_str() {
                "/extra" => Reply::new(200, checkout::extra()),
                _ => request.forward(&host),
            };
            reply.body.truncate(reply.body.len() * coming.lock().unwrap().pop().unwrap_or(100) / 100);
            reply
        });
        let manifest =
            format!("lock = 'box.lock'\nsource.extra.url = 'http://{host}/extra'\n{}", checkout::STEPS);
        project.write("box.toml", format!("image = '{host}/box:1'")).write("hermetic.toml", manifest);
        project.hermetic(&["lock", "box.toml", "-o", "box.lock"]).succeeds();
        project.hermetic(&["lock"]).succeeds();
        project.sh("cp -r . ../twin; mkdir ../shared");

        let (checkout, twin) = (Checkout::new(project.dir.clone()), Checkout::new(project.outside("twin")));
        Self { project, checkout, twin, cuts, pace: Duration::from_millis(300), engine, _registry: registry }
    }

    /// The folder that holds the checkouts and the caches.
    pub fn root(&self) -> &Path {
        self.project.dir.parent().unwrap()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.project.command(args);
        if let Some(engine) = self.engine {
            command.env("HERMETIC_RUNTIME", "docker").env("DOCKER_HOST", engine.address());
        }
        command
    }

    /// A build that reads and writes the shared cache.
    pub fn pushing_build(&self) -> Command {
        let shared = format!("file://{}", self.project.outside("shared").display());
        self.command(&["build", "--push", "--remote-cache", &shared])
    }

    /// Edits the sources, and takes away some of what was kept, so that every stage has work.
    pub fn change(&mut self, dice: &mut Dice) {
        // Few enough states that some come back, and are found in a cache.
        let parts = |state: usize| -> Files {
            let part = |n: usize| (format!("{n:02}"), format!("{n} {}\n", state % (n + 2)).repeat(500));
            (0..4 + state % 9).map(part).collect()
        };
        let state = dice.below(60);
        self.checkout.set(&parts(state));
        self.twin.set(&parts(state + dice.below(2)));
        if dice.one_in(5) {
            self.checkout.unpublish();
        }
        if dice.one_in(3) {
            self.empty_cache();
        }
        if dice.one_in(10) {
            self.project.sh("rm -rf ../shared/*");
        }
    }

    pub fn empty_cache(&self) {
        run(&mut self.command(&["cache", "gc", "--max-size", "0"])).succeeds();
    }

    /// No process, mount or container has to do with this world.
    pub fn is_quiet(&self) {
        let root = self.root().as_os_str().as_encoded_bytes();
        let involved = |process: fs::DirEntry| {
            let mentions = |file| {
                fs::read(process.path().join(file))
                    .is_ok_and(|text| memchr::memmem::find(&text, root).is_some())
            };
            mentions("mountinfo") || mentions("environ")
        };
        eventually("no process or mount is left", || !fs::read_dir("/proc").unwrap().flatten().any(involved));
        if let Some(engine) = self.engine {
            eventually("no container is left", || engine.leftovers().is_empty());
        }
    }

    /// The next build, which must need no help.
    pub fn recover(&mut self) {
        let start = Instant::now();
        run(&mut self.pushing_build()).succeeds();
        self.pace = start.elapsed().max(self.pace.mul_f64(0.8));
        self.checkout.accept();
        let left: Vec<_> = fs::read_dir(self.project.cache.join("v1/tmp")).into_iter().flatten().collect();
        assert!(left.is_empty(), "the cache still has {left:?}");
    }
}
