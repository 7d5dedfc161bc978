//! Credentials reach the server that they are for, and nothing else.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::runner::Runner;
use super::servers::{SECRET, Shared, USER};
use crate::image::server::{Reply, Server};

const SPY: &str = "lock = 'shell.lock'\n[step.spy]\nrun = 'cat /proc/*/environ /proc/*/cmdline | tee seen'\noutputs = ['seen']";

#[apply(test!)]
fn each_kind_of_login_works_and_is_written_nowhere() {
    let nginx = Shared::nginx();
    let at = |path: &str| format!("http://{}/{path}", nginx.host);
    let with_password = at("password").replace("://", &format!("://{USER}:{SECRET}%2F%40@"));
    let configured = Runner::new("");
    let config =
        format!("[remote-cache]\r\nurl = '{}'\r\nheaders.x-api-key = '{SECRET}'\r\n", at("header/c"));
    configured.write("../config.toml", config);
    let logins = [
        Runner::new("").using(&with_password),
        Runner::new("").using(&at("token")).with("HERMETIC_REMOTE_CACHE_TOKEN", &format!("{SECRET}\n")),
        Runner::new("")
            .using(&at("header"))
            .with("HERMETIC_REMOTE_CACHE_HEADERS", &format!("X-Api-Key={SECRET}")),
        configured,
    ];
    let basic = STANDARD.encode(format!("{USER}:{SECRET}/@"));
    for runner in &logins {
        runner.write("hermetic.toml", SPY);
        runner.write("../log", runner.build(&["--push", "-v"]).all("pushed").quietly().stderr);
        runner.write("../help", runner.hermetic(&["build", "--help"]).stdout);
        let places = format!("../log ../help . ../cache {}", nginx.path("data").display());
        assert_eq!(
            runner.sh(&format!("grep -rlF -e {SECRET} -e {basic} {places} || test $? = 1")).stdout,
            ""
        );
    }

    logins[0]
        .build(&["--push", "--remote-cache", &with_password.replace("password", "writers/")])
        .all("pushed");
    logins[1]
        .build(&["--push", "--no-cache", "--remote-cache", &at("writers")])
        .all("built")
        .warns("cannot push");

    // The configured header is for the configured address.
    logins[3].build(&["--push", "--remote-cache", &at("header/other")]).warns("403");
    let wrong = with_password.replace("%2F", "");
    let log = logins[0].build(&["--push", "-v", "--remote-cache", &wrong]).warns("401").stderr;
    assert!(!log.contains(SECRET), "{log}");
}

#[apply(test!)]
fn a_redirect_to_another_server_carries_no_credential() {
    let other = Server::start(|_| Reply::new(404, ""));
    let location = format!("http://{}/elsewhere", other.host);
    let first = Server::start(move |_| Reply::new(307, "").header("Location", &location));
    let runner = Runner::new("w").using(&format!("http://{}", first.host));
    let runner = runner.with("HERMETIC_REMOTE_CACHE_TOKEN", SECRET);
    runner.with("HERMETIC_REMOTE_CACHE_HEADERS", &format!("x-api-key={SECRET}")).build(&["lib"]).quietly();
    assert_eq!(first.requests("")[0].header("x-api-key"), Some(SECRET));
    let followed = format!("{:?}", other.requests("elsewhere"));
    assert!(followed.contains("GET") && !followed.contains(SECRET), "{followed}");
}

#[apply(test!)]
fn a_secret_that_is_mistyped_or_misplaced_is_not_quoted() {
    let server = Server::start(|_| Reply::new(404, ""));
    let (host, url) = (&server.host, "HERMETIC_REMOTE_CACHE");
    let refuses = |runner: Runner| {
        let log = runner.hermetic(&["build", "-v"]).exits(2).stderr;
        assert!(!log.contains(SECRET), "{log}");
    };
    for (name, value) in [
        (url, format!("http://{host}/{SECRET}@{host}")),
        (url, format!("http://{host}/?token={SECRET}")),
        (url, format!("s3://{USER}:{SECRET}@bucket?endpoint=http://{host}")),
        (url, format!("s3://bucket?endpoint=http://{USER}:{SECRET}@{host}")),
        ("HERMETIC_REMOTE_CACHE_HEADERS", format!("x-api-key: {SECRET}")),
        ("HERMETIC_REMOTE_CACHE_TOKEN", format!("{SECRET}\nmore")),
        ("HERMETIC_REMOTE_CACHE_KEY", format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{SECRET}")),
    ] {
        refuses(Runner::bare("w").using(&format!("http://{host}")).with(name, &value));
    }
    for line in [format!("headers = '{SECRET}'"), format!("url = http://me:{SECRET}@{host}")] {
        let runner = Runner::bare("w");
        runner.write("../config.toml", format!("[remote-cache]\n{line}"));
        refuses(runner);
    }
    assert!(server.requests("").is_empty());
}
