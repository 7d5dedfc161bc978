//! The HTTP protocol: what is sent, and what each kind of answer means.

use std::sync::atomic::{AtomicUsize, Ordering};

use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use prost::Message;

use super::runner::{Runner, sha256};
use super::servers::Shared;
use crate::image::server::{Reply, Server};

#[apply(test!)]
fn an_entry_is_an_action_result_that_names_every_blob() {
    let nginx = Shared::nginx();
    let key = nginx.admit(Runner::new("w")).build(&["lib", "--push"]).key("lib");
    let result = api::ActionResult::decode(&*nginx.get(&nginx.entry(&key))).unwrap();
    let blob = |digest: &Option<api::Digest>| {
        let api::Digest { hash, size_bytes } = digest.as_ref().unwrap();
        let bytes = if *size_bytes == 0 { Vec::new() } else { nginx.get(&format!("cas/{hash}")) };
        assert_eq!((&sha256(&bytes), bytes.len() as i64), (hash, *size_bytes));
        bytes
    };
    assert_eq!(blob(&result.stdout_digest), b"made the library\n");
    assert!(String::from_utf8(blob(&result.output_files[0].digest)).unwrap().contains(&key));
    let tree = api::Tree::decode(&*blob(&result.output_directories[0].tree_digest)).unwrap();
    let files = tree.root.iter().chain(&tree.children).flat_map(|folder| &folder.files);
    let sizes: Vec<usize> = files.map(|file| blob(&file.digest).len()).collect();
    assert_eq!((sizes.len(), sizes.iter().sum()), (4, 3901_usize));
}

#[apply(test!)]
fn what_the_other_side_has_is_not_sent() {
    let nginx = Shared::nginx();
    let [first, second] = [Runner::new(""), Runner::bare("")].map(|runner| nginx.admit(runner));
    for word in ["one", "two"] {
        first.write("word", word);
        second.write("word", word);
        first.build(&["--push"]).all("pushed");
        second.build(&[]).all("pulled");
    }
    let log = || std::fs::read_to_string(nginx.path("access.log")).unwrap();
    let numbers = nginx.blob(first.read("hermetic-out/lib/out/numbers"));
    for method in ["PUT", "GET"] {
        assert_eq!(log().matches(&format!("{method} /cache/{numbers}")).count(), 1, "{}", log());
    }
    let before = log();
    second.build(&[]).all("cached");
    assert_eq!(log(), before);
}

#[apply(test!)]
fn a_server_that_refuses_uploads_gets_one_warning_with_the_remedy() {
    let nginx = Shared::nginx();
    let runner = Runner::new("w");
    runner.build(&[]);
    let push =
        |path: &str| runner.build(&["--push", "--remote-cache", &format!("http://{}/{path}/", nginx.host)]);
    push("read-only").all("cached").warns("dav_methods PUT");
    push("small").is("cached pushed pushed").warns("client_max_body_size");
    // As bazel-remote answers.
    let host = nginx.host.to_string();
    let limited = Server::start(move |request| match request.forward(&host) {
        reply if reply.has_status(413) => {
            Reply::new(400, "Blob size 99999 exceeds maximum allowed size 1234\n")
        }
        reply => reply,
    });
    let other = Runner::new("x").using(&format!("http://{}/small/", limited.host));
    other.build(&["--push"]).is("built pushed pushed").warns("up to 1234 bytes");
    push("flat").all("cached").warns("create_full_put_path");
    push("no-head").all("pushed").quietly();
    push("moved").all("pushed").quietly();
    Runner::bare("w").using(&format!("http://{}/moved", nginx.host)).build(&[]).all("pulled");
}

/// bazel-remote does so.
#[apply(test!)]
fn a_server_that_refuses_an_upload_unread_and_hangs_up_has_its_status_named() {
    let server = Server::hasty(|request| Reply::new(if request.method == "PUT" { 403 } else { 404 }, ""));
    let runner = Runner::new(&"w".repeat(20 << 20)).using(&format!("http://{}", server.host));
    for _ in 0..8 {
        runner.build(&["lib", "--push"]).warns("403 Forbidden");
    }
}

#[apply(test!)]
fn busy_answers_and_broken_replies_are_tried_again() {
    let nginx = Shared::nginx();
    let (host, seen) = (nginx.host.to_string(), std::sync::Mutex::new(std::collections::HashMap::new()));
    let flaky = Server::start(move |request| {
        let name = (request.method.clone(), request.target.clone());
        let count = *seen.lock().unwrap().entry(name).and_modify(|count| *count += 1).or_insert(0);
        if count % 3 == 0 {
            return Reply::new(503, "");
        }
        let mut reply = request.forward(&host);
        if count % 3 == 1 && request.method == "GET" {
            reply.body.pop();
        }
        reply
    });
    let url = format!("http://{}/cache", flaky.host);
    Runner::new("w").using(&url).build(&["lib", "--push"]).all("pushed").quietly();
    Runner::bare("w").using(&url).build(&["lib"]).all("pulled").quietly();
}

#[apply(test!)]
fn an_empty_or_foreign_answer_is_never_a_hit() {
    static STATUS: AtomicUsize = AtomicUsize::new(0);
    let answers = [
        (204, "", None),
        (200, "", Some("not one of hermetic's")),
        (200, "<html>Please sign in</html>", Some("not an ActionResult")),
        (304, "", Some("304")),
        (302, "", Some("302")),
    ];
    let server = Server::start(move |_| {
        let (status, body, _) = answers[STATUS.load(Ordering::Relaxed)];
        Reply::new(status, body)
    });
    for (index, (_, _, warning)) in answers.into_iter().enumerate() {
        STATUS.store(index, Ordering::Relaxed);
        let built = Runner::new("w").using(&format!("http://{}", server.host)).build(&[]).all("built");
        match warning {
            Some(text) => built.warns(text),
            None => built.quietly(),
        };
    }
}
