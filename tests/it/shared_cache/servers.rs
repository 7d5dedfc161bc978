//! Real shared caches on loopback, which end when dropped, and a way behind them to their objects.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use prost::Message;

use super::runner::{Runner, sha256};
use crate::casd::Casd;
use crate::fixture::run;
use crate::harness::need;

pub const USER: &str = "builder-identity";
pub const SECRET: &str = "open-sesame-0451";

const NGINX: &str = r#"daemon off; master_process off; pid pid; error_log stderr; events {}
http {
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  access_log access.log; client_max_body_size 0; dav_methods PUT; create_full_put_path on;
  server {
    listen HOST; root data;
    location /password/ { auth_basic cache; auth_basic_user_file users; }
    location /token/ { if ($http_authorization != "Bearer SECRET") { return 401; } }
    location /header/ { if ($http_x_api_key != "SECRET") { return 403; } }
    location /writers/ { limit_except GET { auth_basic cache; auth_basic_user_file users; } }
    location /read-only/ { dav_methods off; }
    location /small/ { client_max_body_size 1k; }
    location /flat/ { create_full_put_path off; }
    location /no-head/ { if ($request_method = HEAD) { return 405; } }
    location /moved/ { rewrite ^/moved/(.*) /cache/$1 permanent; }
  }
}"#;

enum Kind {
    Files,
    S3,
    Grpc(Casd),
}

pub struct Shared {
    pub url: String,
    pub host: SocketAddr,
    kind: Kind,
    process: Option<Child>,
    dir: tempfile::TempDir,
}

impl Shared {
    fn new(kind: Kind) -> Self {
        // These servers cannot pick a port. With an address to itself, nobody takes one meanwhile.
        static NEXT: AtomicU8 = AtomicU8::new(2);
        let [.., high, low] = std::process::id().to_be_bytes();
        let ip = Ipv4Addr::new(127, high, low, NEXT.fetch_add(1, Ordering::Relaxed));
        let host = TcpListener::bind((ip, 0)).unwrap().local_addr().unwrap();
        Self { url: String::new(), host, kind, process: None, dir: tempfile::tempdir().unwrap() }
    }

    pub fn folder() -> Self {
        let mut shared = Self::new(Kind::Files);
        fs::create_dir_all(shared.path("data/cache")).unwrap();
        shared.url = format!("file://{}", shared.path("data/cache").display());
        shared
    }

    pub fn nginx() -> Self {
        need(&["nginx"]);
        let mut shared = Self::new(Kind::Files);
        let config = NGINX.replace("HOST", &shared.host.to_string()).replace("SECRET", SECRET);
        fs::write(shared.path("nginx.conf"), config).unwrap();
        fs::write(shared.path("users"), format!("{USER}:{{PLAIN}}{SECRET}/@\n")).unwrap();
        fs::create_dir(shared.path("data")).unwrap();
        shared.url = format!("http://{}/cache", shared.host);
        let prefix = shared.path("");
        shared.launch(Command::new("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(prefix));
        shared
    }

    pub fn minio() -> Self {
        need(&["minio", "curl"]);
        let mut shared = Self::new(Kind::S3);
        let mut minio = Command::new("minio");
        minio.args(["server", "data", "--quiet", "--address", &shared.host.to_string()]);
        minio.envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", SECRET), ("MINIO_CI_CD", "1")]);
        minio.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]).env("HOME", shared.path(""));
        shared.launch(&mut minio);
        shared.wait_until(|shared| run(&mut shared.curl("PUT", "bucket", b"")).code == Some(0));
        shared.url = format!("s3://bucket/cache?endpoint=http://{}", shared.host);
        shared
    }

    pub fn casd() -> Self {
        let casd = Casd::start();
        let url = casd.url.clone();
        let mut shared = Self::new(Kind::Grpc(casd));
        shared.url = url;
        shared
    }

    fn launch(&mut self, command: &mut Command) {
        let log = File::create(self.path("log")).unwrap();
        command.current_dir(&self.dir).stdout(log.try_clone().unwrap()).stderr(log);
        self.process = Some(command.spawn().unwrap());
        self.wait_until(|shared| TcpStream::connect(shared.host).is_ok());
    }

    fn wait_until(&mut self, is_ready: impl Fn(&Self) -> bool) {
        let started = Instant::now();
        while !is_ready(self) {
            let is_alive = self.process.as_mut().unwrap().try_wait().unwrap().is_none();
            let log = fs::read_to_string(self.path("log")).unwrap();
            assert!(is_alive && started.elapsed().as_secs() < 300, "the server did not start:\n{log}");
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    pub fn is_grpc(&self) -> bool {
        matches!(self.kind, Kind::Grpc(_))
    }

    /// Gives `runner` the address and the credentials.
    pub fn admit(&self, runner: Runner) -> Runner {
        match self.kind {
            Kind::S3 => runner.with("AWS_ACCESS_KEY_ID", USER).with("AWS_SECRET_ACCESS_KEY", SECRET),
            _ => runner,
        }
        .using(&self.url)
    }

    /// The name of the object that holds `content`.
    pub fn blob(&self, content: impl AsRef<[u8]>) -> String {
        match &self.kind {
            Kind::Grpc(casd) => casd.blob(&sha256(content)).display().to_string(),
            _ => format!("cas/{}", sha256(content)),
        }
    }

    /// The name of the object that holds the entry for `key`.
    pub fn entry(&self, key: &str) -> String {
        let Kind::Grpc(casd) = &self.kind else { return format!("ac/{key}") };
        let arguments = vec!["hermetic-result".to_owned(), key.to_owned()];
        let digest =
            |bytes: Vec<u8>| Some(api::Digest { hash: sha256(&bytes), size_bytes: bytes.len() as i64 });
        let command_digest = digest(api::Command { arguments, ..Default::default() }.encode_to_vec());
        let action =
            api::Action { command_digest, input_root_digest: digest(Vec::new()), ..Default::default() };
        let hash = sha256(action.encode_to_vec());
        casd.blob(&hash).display().to_string().replace("/cas/objects/", "/actioncache/objects/")
    }

    pub fn get(&self, name: &str) -> Vec<u8> {
        if !matches!(self.kind, Kind::S3) {
            return fs::read(self.path("data/cache").join(name)).unwrap();
        }
        run(&mut self.curl("GET", &format!("bucket/cache/{name}"), b"")).succeeds();
        fs::read(self.path("reply")).unwrap()
    }

    /// Replaces an object, or with `None` removes it.
    pub fn set(&self, name: &str, content: Option<&[u8]>) {
        if matches!(self.kind, Kind::S3) {
            let method = if content.is_some() { "PUT" } else { "DELETE" };
            run(&mut self.curl(method, &format!("bucket/cache/{name}"), content.unwrap_or_default()))
                .succeeds();
            return;
        }
        let path = self.path("data/cache").join(name);
        drop(fs::remove_file(&path));
        content.inspect(|content| fs::write(path, content).unwrap());
    }

    /// A signed request to the S3 server.
    pub fn curl(&self, method: &str, target: &str, body: &[u8]) -> Command {
        fs::write(self.path("body"), body).unwrap();
        let mut curl = Command::new("curl");
        curl.args(["-fsS", "--noproxy", "*", "-X", method, "--data-binary", "@body", "-o", "reply"]);
        curl.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &format!("{USER}:{SECRET}")]);
        curl.args(["-H", &format!("x-amz-content-sha256: {}", sha256(body))]);
        curl.args(["-H", "Content-Type: application/octet-stream"]);
        curl.arg(format!("http://{}/{target}", self.host)).current_dir(&self.dir);
        curl
    }

    /// Ends the server, and holds its port so that connections to it are refused.
    pub fn stop(&mut self) -> tokio::net::TcpSocket {
        self.end();
        let held = tokio::net::TcpSocket::new_v4().unwrap();
        held.set_reuseaddr(true).unwrap();
        held.bind(self.host).unwrap();
        held
    }

    /// Leaves the server's connections open and unanswered.
    pub fn freeze(&self) {
        let pid = rustix::process::Pid::from_child(self.process.as_ref().unwrap());
        rustix::process::kill_process(pid, rustix::process::Signal::STOP).unwrap();
    }

    fn end(&mut self) {
        if let Some(mut process) = self.process.take() {
            drop(process.kill());
            drop(process.wait());
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.end();
    }
}
