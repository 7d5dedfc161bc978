//! A step with `network = true` reaches the network as the user's own programs do.

use super::LOCK;
use super::channel::Bench;
use crate::fixture::run;
use crate::image::server::{Reply, Server};

#[apply(test!)]
fn only_a_step_with_a_network_gets_the_hosts_proxy_and_authorities() {
    let bench = Bench::new(&[]);
    let (project, proxy) = (&bench.project, Server::start(|_| Reply::new(200, "through the proxy\n")));
    bench.define("").hermetic(LOCK).succeeds();
    let manifest = r#"lock = 't.lock'
        [step.online]
        network = true
        env.PIP_CERT = 'the manifest'
        run = 'exec >seen; wget -qO- http://files.test/; cat "$CURL_CA_BUNDLE"; echo "$PIP_CERT"'
        outputs = ['seen']
        [step.offline]
        run = 'env | grep -ci -e proxy -e ca.pem >seen || true'
        outputs = ['seen']"#;
    project.write("hermetic.toml", manifest).write("../ca.pem", "the authority\n");
    for verb in ["lock", "build"] {
        let mut command = bench.command(&[verb]);
        command.env("http_proxy", format!("http://{}", proxy.host));
        run(command.env("SSL_CERT_FILE", project.outside("ca.pem"))).succeeds();
    }
    assert_eq!(project.read("hermetic-out/online/seen"), "through the proxy\nthe authority\nthe manifest\n");
    assert_eq!(project.read("hermetic-out/offline/seen"), "0\n");
}

#[apply(test!)]
fn a_download_that_is_labelled_as_encoded_keeps_its_bytes() {
    use crate::image::server::{Reply, Server};
    let project = crate::engine::tiny::project("run = 'cp dep/a.txt made'");
    project.sh("cd ..; echo pinned > a.txt; tar czf dep.tar.gz a.txt");
    let bytes = std::fs::read(project.outside("dep.tar.gz")).unwrap();
    let digest = crate::image::samples::digest(&bytes);
    let server = Server::start(move |_| Reply::new(200, bytes.clone()).header("Content-Encoding", "gzip"));
    let source =
        format!("\n[source.dep]\nurl = 'http://{}/dep.tar.gz'\nsha256 = '{}'", server.host, &digest[7..]);
    project.write("hermetic.toml", project.read("hermetic.toml") + &source).hermetic(&["lock"]).succeeds();
}
