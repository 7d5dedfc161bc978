//! Servers that answer "OK" to what they have not stored.

use std::fs;

use super::runner::Runner;
use crate::casd::{Casd, Front};
use crate::image::server::{Reply, Request, Server};

/// A runner that has built, and a server that serves `../shared` and answers each upload with `upload`.
fn with_server(upload: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> (Runner, Server) {
    let runner = Runner::new("word");
    runner.build(&["lib"]);
    let folder = runner.outside("shared");
    let server =
        Server::start(move |request| match (&*request.method, fs::read(folder.join(&request.target[1..]))) {
            _ if request.target.starts_with("/login") => Reply::new(200, "Please sign in"),
            ("PUT", _) => upload(request),
            (_, Ok(bytes)) => Reply::new(200, bytes),
            (_, Err(_)) => Reply::new(404, ""),
        });
    (runner.using(&format!("http://{}", server.host)), server)
}

fn neither_pushes_nor_evicts(runner: &Runner, cause: &str) {
    runner.build(&["lib", "--push"]).all("cached").warns(cause);
    let folder = format!("file://{}", runner.outside("shared").display());
    runner.build(&["lib", "--push", "--remote-cache", &folder]).all("pushed");
    runner.build(&["lib", "--push", "--no-cache"]).all("built").warns(cause);
    runner.hermetic(&["cache", "evict", "lib", "--shared"]).exits(4).says(cause);
}

#[apply(test!)]
fn a_login_page_is_sent_no_upload() {
    for status in [301, 302, 303, 307, 308] {
        let (runner, server) = with_server(move |request| {
            Reply::new(status, "").header("Location", &format!("/login?next={}", request.target))
        });
        neither_pushes_nor_evicts(&runner, "perhaps for logging in");
        assert!(server.requests("/login").is_empty(), "{status}");
    }
}

#[apply(test!)]
fn a_write_that_is_dropped_is_no_success() {
    neither_pushes_nor_evicts(&with_server(|_| Reply::new(200, "")).0, "did not keep it");
}

#[apply(test!)]
fn nor_is_one_with_buildbuddys_read_only_key() {
    let casd = Casd::start();
    let front = Front::start(&casd, Vec::new());
    front.drop_writes();
    let runner = Runner::new("word").using(&front.url);
    runner.build(&["lib", "--push"]).all("built").warns("did not keep it");
    runner.build(&["lib", "--push", "--remote-cache", &casd.url]).all("pushed");
    runner.hermetic(&["cache", "evict", "lib", "--shared"]).exits(4).says("did not keep it");
    Runner::bare("word").using(&front.url).build(&["lib"]).all("pulled");
}
