//! Docker's logins, credential helpers and tokens, and who gets to see them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::faults::Published;
use super::registry::{PASSWORD, Registry, USER};
use super::server::{Reply, Server};
use super::{PULL, command, configure, empty_cache, pull};
use crate::fixture::{Project, run};

fn encoded(password: &str) -> String {
    BASE64_STANDARD.encode(format!("{USER}:{password}"))
}

fn log_in(project: &Project, host: &str, password: &str) {
    project
        .write("docker/config.json", json!({ "auths": { host: { "auth": encoded(password) } } }).to_string());
}

#[apply(test!)]
fn a_docker_or_podman_login_opens_a_private_registry() {
    let image = Published::on(Registry::with_password());
    let host = &image.registry.host;
    let project = image.at(host);
    pull(&project).exits(4).says(&format!("docker login {host}"));
    log_in(&project, host, "wrong-password");
    let refused = run(command(&project, PULL).arg("-v")).exits(4).says("not accepted");
    assert!(
        !refused.stderr.contains("wrong-password") && !refused.stderr.contains(&encoded("wrong-password"))
    );
    log_in(&project, host, PASSWORD);
    pull(&project).succeeds();
    project.sh("mv docker/config.json podman.json");
    run(&mut command(&project, &["image", "push", "--base", "t.lock", &image.registry.name("copy")]))
        .succeeds();
}

#[apply(test!)]
fn a_credential_helper_is_asked_once() {
    let image = Published::on(Registry::with_password());
    let host = &image.registry.host;
    let project = image.at(host);
    let answer = json!({ "Username": USER, "Secret": PASSWORD });
    project.write("helper", format!("#!/bin/sh\necho \"$1 $(cat)\" >> asked\necho '{answer}'\n"));
    project.sh("install -D helper bin/docker-credential-test");
    let path = format!("{}:{}", project.path("bin").display(), std::env::var("PATH").unwrap());
    for config in
        [json!({ "credHelpers": { host: "test" } }), json!({ "auths": { host: {} }, "credsStore": "test" })]
    {
        empty_cache(&project);
        project.write("docker/config.json", config.to_string()).write("asked", "");
        pull(&project).exits(4).says("helper does not start");
        run(command(&project, PULL).env("PATH", &path)).succeeds();
        assert_eq!(project.read("asked"), format!("get {host}\n"));
    }
}

/// A token service, and a front for the registry that takes each token only once.
fn with_tokens(image: &Published) -> (Server, Server) {
    let current = Arc::new(AtomicU32::new(0));
    let issued = current.clone();
    let tokens = Server::start(move |request| {
        let key = if request.method == "POST" { "access_token" } else { "token" };
        Reply::new(200, json!({ key: issued.load(Relaxed).to_string() }).to_string())
    });
    let challenge = format!(r#"Bearer realm="http://{}/token",service="test""#, tokens.host);
    let host = image.registry.host.clone();
    let front = Server::start(move |request| {
        if request.header("authorization") != Some(&format!("Bearer {}", current.load(Relaxed))) {
            return Reply::new(401, "").header("WWW-Authenticate", &challenge);
        }
        current.fetch_add(1, Relaxed);
        request.forward(&host)
    });
    (tokens, front)
}

#[apply(test!)]
fn tokens_are_fetched_and_renewed() {
    let image = Published::on(Registry::start());
    let (tokens, front) = with_tokens(&image);
    let project = image.at(&front.host);
    let last_request = || {
        empty_cache(&project);
        pull(&project).succeeds();
        tokens.requests("").pop().unwrap()
    };
    let anonymous = last_request();
    assert_eq!(anonymous.target, "/token?service=test&scope=repository%3Abox%3Apull");
    assert_eq!((anonymous.header("authorization"), tokens.requests("").len()), (None, 3));

    log_in(&project, &front.host, PASSWORD);
    assert_eq!(last_request().header("authorization").unwrap(), format!("Basic {}", encoded(PASSWORD)));

    project.write(
        "docker/config.json",
        json!({ "auths": { &front.host: { "identitytoken": "a&b" } } }).to_string(),
    );
    let form = String::from_utf8(last_request().body).unwrap();
    assert!(form.starts_with("grant_type=refresh_token&refresh_token=a%26b&"), "{form}");
}

#[apply(test!)]
fn a_redirect_to_another_server_carries_no_login() {
    let image = Published::on(Registry::with_password());
    let layer = std::fs::read(image.registry.blob(&image.layer)).unwrap();
    let storage = Server::start(move |request| match &*request.target {
        "/moved?signature=sealed" => Reply::new(302, "").header("Location", "/layer"),
        _ => Reply::new(200, layer.clone()),
    });
    let (host, digest) = (image.registry.host.clone(), image.layer.clone());
    let location = format!("http://{}/moved?signature=sealed", storage.host);
    let front = Server::start(move |request| match request.target.contains(&digest) {
        true => Reply::new(307, "").header("Location", &location),
        false => request.forward(&host),
    });
    let project = image.at(&front.host);
    log_in(&project, &front.host, PASSWORD);
    let output = run(command(&project, PULL).arg("-v")).succeeds().says("/moved");
    assert!(!output.stderr.contains("sealed"));
    assert!(front.requests(&image.layer)[0].header("authorization").is_some());
    let requests = storage.requests("");
    assert!(requests.len() == 2 && requests.iter().all(|request| request.header("authorization").is_none()));
}

#[apply(test!)]
fn a_mirror_never_gets_the_registrys_login() {
    let image = Published::on(Registry::with_password());
    let mirror = Server::start(|_| Reply::new(401, "").header("WWW-Authenticate", r#"Basic realm="mirror""#));
    let host = &image.registry.host;
    let project = image.at(host);
    log_in(&project, host, PASSWORD);
    configure(&project, &format!("registry.mirrors.{host:?} = [{:?}]", mirror.host));
    pull(&project).succeeds();
    let requests = mirror.requests("/box/");
    assert!(!requests.is_empty() && requests.iter().all(|request| request.header("authorization").is_none()));
}

#[apply(test!)]
fn a_login_is_found_where_gitlab_and_podman_put_it_and_the_nearest_wins() {
    let image = Published::on(Registry::with_password());
    let (host, [right, wrong]) =
        (&image.registry.host, [PASSWORD, "stale"].map(|word| json!({ "auth": encoded(word) })));
    let project = image.at(host);
    let pull_with = |name: &str, value: &dyn AsRef<std::ffi::OsStr>| {
        empty_cache(&project);
        run(command(&project, PULL).env(name, value))
    };
    let entries =
        json!({ "auths": { host: wrong, format!("{host}/box"): right, format!("{host}/bo"): wrong } });
    project.write("home/containers/auth.json", entries.to_string());
    pull_with("XDG_CONFIG_HOME", &project.path("home")).succeeds();

    project
        .write("docker/config.json", json!({ "auths": { host: wrong }, "credsStore": "test" }).to_string());
    pull_with("DOCKER_AUTH_CONFIG", &json!({ "auths": { host: right } }).to_string()).succeeds();
    pull_with("DOCKER_AUTH_CONFIG", &"{").exits(4).says("DOCKER_AUTH_CONFIG");
    project.write(
        "helper",
        format!("#!/bin/sh\ncat > asked\necho '{}'\n", json!({ "Username": USER, "Secret": PASSWORD })),
    );
    project.sh("install -D helper bin/docker-credential-test");
    pull_with("PATH", &format!("{}:{}", project.path("bin").display(), std::env::var("PATH").unwrap()))
        .succeeds();
}

#[apply(test!)]
fn a_registry_that_another_redirects_to_gets_its_own_token_and_no_other_login() {
    let image = Published::on(Registry::start());
    let (tokens, other) = with_tokens(&image);
    let first = Server::start(move |request| match request.header("authorization") {
        None => Reply::new(401, "").header("WWW-Authenticate", r#"Basic realm="first""#),
        Some(_) => {
            Reply::new(307, "").header("Location", &format!("http://{}{}", other.host, request.target))
        }
    });
    let project = image.at(&first.host);
    log_in(&project, &first.host, PASSWORD);
    pull(&project).succeeds();
    let asked = tokens.requests("");
    assert!(!asked.is_empty() && asked.iter().all(|request| request.header("authorization").is_none()));
}
