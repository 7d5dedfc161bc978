//! Finding the user's login for a repository, where Docker, GitLab's runner and Podman keep them.

use std::path::PathBuf;

use docker_credential::{CredentialRetrievalError as LookupError, DockerCredential};
use serde_json::{Value, json};

use crate::base::{Document, Events, env};
use crate::model::image_ref::{DOCKER_HUB, Name};

const VARIABLE: &str = "DOCKER_AUTH_CONFIG";

pub fn find(events: &Events, name: &Name) -> Option<DockerCredential> {
    let read = |path: PathBuf| {
        let text = Document::read(&path).ok()?.text().to_owned();
        Some((path.display().to_string(), text))
    };
    let variable = env::text(VARIABLE).map(|text| (VARIABLE.to_owned(), text));
    let server = if name.host == DOCKER_HUB { "https://index.docker.io/v1/" } else { &name.host };
    variable.into_iter().chain(files().filter_map(read)).find_map(|(place, text)| {
        let complain = |why: &str| events.notice(format!("cannot use {place} for {}: {why}", name.host));
        // The parser's own message could quote a secret.
        let config = serde_json::from_str(&text).inspect_err(|_| complain("it is not JSON")).ok()?;
        choices(&config, name, server).into_iter().find_map(|choice| {
            let found = docker_credential::get_credential_from_reader(choice.to_string().as_bytes(), server);
            found.inspect_err(|cause| failure(cause).iter().for_each(|why| complain(why))).ok()
        })
    })
}

fn files() -> impl Iterator<Item = PathBuf> {
    let docker = env::path("DOCKER_CONFIG").or_else(|| Some(std::env::home_dir()?.join(".docker")));
    let podman = env::path("REGISTRY_AUTH_FILE").unwrap_or_else(|| match env::path("XDG_RUNTIME_DIR") {
        Some(folder) => folder.join("containers/auth.json"),
        None => format!("/run/containers/{}/auth.json", rustix::process::getuid().as_raw()).into(),
    });
    let lasting =
        env::xdg_folder("XDG_CONFIG_HOME", ".config").map(|folder| folder.join("containers/auth.json"));
    [docker.map(|folder| folder.join("config.json")), Some(podman), lasting].into_iter().flatten()
}

/// The parts of `config` that may hold the login, each as a configuration of its own, the first to be tried first.
/// The docker_credential crate would let a stale entry win over the store, and knows no namespace.
fn choices(config: &Value, name: &Name, server: &str) -> Vec<Value> {
    let helpers = [&config["credHelpers"][server], &config["credHelpers"][&name.host], &config["credsStore"]];
    let helper = helpers.into_iter().find_map(|helper| helper.as_str().filter(|name| !name.is_empty()));
    let whole = format!("{}/{}", name.host, name.repository);
    let namespaces = std::iter::successors(Some(&whole[..]), |path| Some(path.rsplit_once('/')?.0));
    let entries = namespaces.filter_map(|key| config["auths"].get(key));
    (helper.map(|helper| json!({ "credsStore": helper })).into_iter())
        .chain(entries.take(1).map(|entry| json!({ "auths": { server: entry } })))
        .chain([json!({ "auths": config["auths"] })])
        .collect()
}

/// `None` where the user simply has no login, which a credential helper says only in its output.
/// That output is never shown: it may hold the secret.
fn failure(cause: &LookupError) -> Option<String> {
    match cause {
        LookupError::NoCredentialConfigured => None,
        LookupError::HelperFailure { stdout, .. } if stdout.contains("credentials not found") => None,
        LookupError::HelperFailure { helper, .. } => Some(format!("`{helper} get` failed")),
        LookupError::HelperCommunicationError => Some("its credential helper does not start".into()),
        other => Some(other.to_string().to_lowercase()),
    }
}
