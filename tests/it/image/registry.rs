//! A real registry on loopback, which ends when it is dropped.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::fixture::run;
use crate::harness::need;

pub const USER: &str = "builder";
pub const PASSWORD: &str = "open:sesame";
const PASSWORD_HASH: &str = "$2y$04$hermetictestsaltvalue.FE4rpI.ZV2kdwPQjm56iPRnd7k/Ql2.";

pub struct Registry {
    /// `127.0.0.1:PORT`.
    pub host: String,
    process: Child,
    dir: tempfile::TempDir,
}

impl Registry {
    pub fn start() -> Self {
        Self::launch(|_| String::new())
    }

    /// Admits only `USER` with `PASSWORD`.
    pub fn with_password() -> Self {
        Self::launch(|dir| {
            fs::write(dir.join("htpasswd"), format!("{USER}:{PASSWORD_HASH}\n")).unwrap();
            "auth: { htpasswd: { realm: test, path: htpasswd } }".into()
        })
    }

    /// Speaks TLS, with a certificate that only `certificate` vouches for.
    pub fn with_tls() -> Self {
        need(&["openssl"]);
        Self::launch(|dir| {
            let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
                -subj /CN=test -addext subjectAltName=IP:127.0.0.1";
            run(Command::new("openssl").args(request.split_whitespace()).current_dir(dir)).succeeds();
            "  tls: { certificate: cert.pem, key: key.pem }".into()
        })
    }

    fn launch(more: impl FnOnce(&Path) -> String) -> Self {
        need(&["docker-registry", "skopeo"]);
        let dir = tempfile::tempdir().unwrap();
        let (data, more) = (dir.path().join("data"), more(dir.path()));
        let config = format!(
            "version: 0.1\nstorage: {{ filesystem: {{ rootdirectory: {data:?} }} }}\nhttp:\n  addr: 127.0.0.1:0\n{more}\n"
        );
        fs::write(dir.path().join("config.yml"), config).unwrap();
        let mut command = Command::new("docker-registry");
        command.args(["serve", "config.yml"]).current_dir(&dir).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut registry = Self { host: String::new(), process: command.spawn().unwrap(), dir };
        let mut log = BufReader::new(registry.process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let host = log
            .find_map(|line| Some(line.split_once("listening on ")?.1.split(['"', ',']).next()?.to_owned()));
        registry.host = host.expect("the registry ended before it listened");
        std::thread::spawn(move || log.count());
        registry
    }

    pub fn certificate(&self) -> PathBuf {
        self.dir.path().join("cert.pem")
    }

    /// Copies `image` (such as `oci:DIR:TAG`) to `name` (such as `tools/base:1`) with skopeo, and gives its digest.
    pub fn push(&self, image: &str, name: &str) -> String {
        self.push_with(image, name, &[])
    }

    pub fn push_with(&self, image: &str, name: &str, flags: &[&str]) -> String {
        let digest = self.dir.path().join("digest");
        let mut skopeo = Command::new("skopeo");
        skopeo.args(["--insecure-policy", "copy", "--all", "--dest-tls-verify=false"]).args(flags);
        skopeo.args(["--dest-creds", &format!("{USER}:{PASSWORD}"), "--digestfile"]).arg(&digest);
        run(skopeo.arg(image).arg(format!("docker://{}", self.name(name)))).succeeds();
        fs::read_to_string(digest).unwrap()
    }

    pub fn name(&self, name: &str) -> String {
        format!("{}/{name}", self.host)
    }

    /// As a publisher would: the repository is gone, with its tags and its digests.
    pub fn delete(&self, repository: &str) {
        fs::remove_dir_all(self.dir.path().join("data/docker/registry/v2/repositories").join(repository))
            .unwrap();
    }

    /// The file from which the registry serves a blob.
    pub fn blob(&self, digest: &str) -> PathBuf {
        let path = format!("data/docker/registry/v2/blobs/sha256/{}/{}/data", &digest[7..9], &digest[7..]);
        self.dir.path().join(path)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        drop(self.process.kill());
        drop(self.process.wait());
    }
}
