//! TLS, client certificates, headers and an instance name, with nginx in front of the service.

use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

use super::{NONCE, cluster, configure, eventually};
use crate::casd::{Casd, Relay};
use crate::fixture::{Project, run};
use crate::harness::need;
use crate::native::manifest;

const TOKEN: &str = "s3cret-t0ken";

struct Front(Child);

impl Front {
    /// Admits the holder of `client.pem` who sends `TOKEN` and a team's name.
    fn start(project: &Project, casd: &Casd) -> Self {
        project.sh("cd ..; for name in server client; do
            openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $name.key -out $name.pem \
                -subj /CN=$name -addext subjectAltName=IP:127.0.0.1
        done");
        let (socket, behind) = (project.outside("front"), casd.socket());
        let (socket_name, behind) = (socket.display(), behind.display());
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{
                 access_log off; client_max_body_size 0; grpc_read_timeout 10m;
                 client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
                 server {{
                     listen unix:{socket_name} ssl http2;
                     ssl_certificate server.pem; ssl_certificate_key server.key;
                     ssl_client_certificate client.pem; ssl_verify_client on;
                     if ($http_authorization != 'Bearer {TOKEN}') {{ return 401; }}
                     if ($http_x_team != 'kernels') {{ return 403; }}
                     location / {{ grpc_pass unix:{behind}; }}
                 }}
             }}"
        );
        project.write("../nginx.conf", config);
        let mut nginx = Command::new("nginx");
        nginx.arg("-p").arg(project.outside("")).args(["-c", "nginx.conf", "-e", "nginx.log"]);
        let mut front = Self(nginx.spawn().unwrap());
        eventually("nginx listens", || {
            assert!(front.0.try_wait().unwrap().is_none(), "{}", project.read("../nginx.log"));
            UnixStream::connect(&socket).ok()
        });
        front
    }
}

impl Drop for Front {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

#[apply(test!)]
fn an_executor_and_a_cache_are_reached_over_tls_with_a_login() {
    need(&["nginx", "openssl"]);
    let casd = cluster(&["--local-server-instance=team/main"]);
    let project = Project::new(&manifest(NONCE));
    project.hermetic(&["fetch"]).succeeds();
    let _front = Front::start(&project, &casd);
    let url = format!("grpcs://{}/team/main", Relay::to(project.outside("front")).host);
    let build = |args: &[&str], variables: &[(&str, &str)]| {
        let mut command = project.command(&[&["build", "--verbose"], args].concat());
        let output = run(command.envs(variables.iter().copied()));
        assert!(!output.stderr.contains(TOKEN), "{}", output.stderr);
        output
    };
    let authority = project.outside("server.pem");
    let (trust, token) = (("SSL_CERT_FILE", authority.to_str().unwrap()), ("HERMETIC_EXECUTOR_TOKEN", TOKEN));
    let remotely = ["--executor", &url];

    let usual = "worker-cache = '/cache'\nheaders = { x-team = 'kernels' }\n";
    configure(&project, &url, usual);
    build(&remotely, &[token]).exits(4).says("certificate").says("SSL_CERT_FILE");
    build(&remotely, &[trust, token]).exits(4).says("400");
    configure(
        &project,
        &url,
        &format!("{usual}client-certificate = 'client.pem'\nclient-key = 'client.key'"),
    );
    build(&remotely, &[trust]).exits(4).says("401").says("login");
    build(&remotely, &[trust, token, ("HERMETIC_EXECUTOR_HEADERS", "x-team=other")]).exits(4).says("403");
    build(&remotely, &[trust, token]).succeeds();
    let made = project.read("hermetic-out/it/seen");

    let login =
        [trust, ("HERMETIC_REMOTE_CACHE_TOKEN", TOKEN), ("HERMETIC_REMOTE_CACHE_HEADERS", "x-team=kernels")];
    build(&["--remote-cache", &url, "--push"], &login).succeeds().says("pushed");
    std::fs::remove_dir_all(project.cache.join("v1/results")).unwrap();
    build(&["--remote-cache", &url], &login).succeeds().says("pulled");
    assert_eq!(project.read("hermetic-out/it/seen"), made);
}
