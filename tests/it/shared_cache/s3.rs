//! S3's own errors and credentials.

use super::runner::Runner;
use super::servers::{SECRET, Shared, USER};
use crate::fixture::run;
use crate::image::server::{Reply, Server};

fn bucket_at(server: &Server) -> String {
    format!("s3://bucket/cache?endpoint=http://{}", server.host)
}

fn signed_in(runner: Runner) -> Runner {
    runner.with("AWS_ACCESS_KEY_ID", USER).with("AWS_SECRET_ACCESS_KEY", SECRET)
}

fn let_anyone_read(minio: &Shared) {
    let policy = r#"{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": "*",
        "Action": "s3:GetObject", "Resource": "arn:aws:s3:::bucket/*"}]}"#;
    run(&mut minio.curl("PUT", "bucket?policy=", policy.as_bytes())).succeeds();
}

#[apply(test!)]
fn a_wrong_bucket_or_key_is_named_and_a_public_bucket_needs_none() {
    let minio = Shared::minio();
    let runner = minio.admit(Runner::new("w"));
    runner.build(&["--push"]).all("pushed");
    runner.build(&["--push", "--remote-cache", &minio.url.replace("bucket", "absent")]).warns("NoSuchBucket");
    let odd_prefix = minio.url.replace("/cache", "/zo%C3%AB/a%20b+c/");
    runner.build(&["--push", "--remote-cache", &odd_prefix]).all("pushed").quietly();
    minio.admit(Runner::bare("w")).using(&odd_prefix).build(&[]).all("pulled");

    let runner = runner.with("AWS_SECRET_ACCESS_KEY", "wrong-secret");
    let log = runner.build(&["--push", "-v"]).warns("SignatureDoesNotMatch").stderr;
    assert!(!log.contains("wrong-secret") && !log.contains(USER), "{log}");

    let_anyone_read(&minio);
    let withheld = Runner::bare("w").with("AWS_ACCESS_KEY_ID", "").with("AWS_SECRET_ACCESS_KEY", "");
    let metadata = Server::start(|_| Reply::new(404, ""));
    let withheld = withheld.with("AWS_METADATA_ENDPOINT", &format!("http://{}", metadata.host));
    withheld.using(&minio.url).build(&[]).all("pulled").quietly();
}

#[apply(test!)]
fn the_instance_is_asked_for_credentials_only_on_request() {
    let metadata = Server::start(|request| match request.target.rsplit('/').next().unwrap() {
        "role" => Reply::new(
            200,
            r#"{"AccessKeyId": "lent", "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}"#,
        ),
        _ => Reply::new(200, "role"),
    });
    let s3 = Server::start(|_| Reply::new(404, ""));
    let runner = || Runner::new("w").with("AWS_METADATA_ENDPOINT", &format!("http://{}", metadata.host));

    runner().using(&bucket_at(&s3)).build(&["lib"]).all("built").quietly();
    assert!(metadata.requests("").is_empty());
    assert_eq!(s3.requests("/bucket/cache/ac/")[0].header("authorization"), None);

    runner().using(&(bucket_at(&s3) + "&credentials=instance")).build(&["lib"]).quietly();
    assert!(s3.requests("").last().unwrap().header("authorization").unwrap().contains("Credential=lent/"));
}

#[apply(test!)]
fn an_error_is_cut_down_to_its_code_and_a_redirect_is_not_followed() {
    let elsewhere = Server::start(|_| Reply::new(404, ""));
    let location = format!("http://{}/", elsewhere.host);
    let runner = signed_in(Runner::new("w")).with("AWS_SESSION_TOKEN", "session-token");
    runner.build(&[]);
    for (status, code, warning) in [
        (403, "InvalidAccessKeyId", "403 Forbidden (InvalidAccessKeyId)"),
        (400, "AuthorizationHeaderMalformed", "region"),
        (301, "PermanentRedirect", "region"),
        (307, "TemporaryRedirect", "region"),
        (503, "SlowDown", "503"),
    ] {
        let location = location.clone();
        let s3 = Server::start(move |request| {
            let reply =
                Reply::new(status, format!("<Error><Code>{code}</Code><Echo>{request:?}</Echo></Error>"));
            if status == 307 { reply.header("Location", &location) } else { reply }
        });
        let log =
            runner.build(&["lib", "--push", "-v", "--remote-cache", &bucket_at(&s3)]).warns(warning).stderr;
        assert!(![USER, SECRET, "session-token"].iter().any(|secret| log.contains(secret)), "{log}");
        assert_eq!(s3.requests("").len(), if status == 503 { 5 } else { 1 });
    }
    assert!(elsewhere.requests("").is_empty());
}

/// S3 may answer 200 to the completion of an upload, and put an error in the body.
#[apply(test!)]
fn an_upload_in_parts_that_fails_at_its_end_is_aborted_and_gets_no_entry() {
    let s3 = Server::start(|request| match request.method.as_str() {
        "POST" if request.target.contains("?uploads") => Reply::new(
            200,
            "<InitiateMultipartUploadResult><UploadId>7</UploadId></InitiateMultipartUploadResult>",
        ),
        "POST" => Reply::new(200, "<Error><Code>InvalidPart</Code></Error>"),
        "PUT" => Reply::new(200, "").header("ETag", "\"1\""),
        "DELETE" => Reply::new(204, ""),
        _ => Reply::new(404, ""),
    });
    let runner = signed_in(Runner::new(&"w".repeat(9 << 20))).using(&bucket_at(&s3));
    runner.build(&["lib", "--push"]).all("built").warns("cannot push `lib`");
    assert_eq!(s3.requests("uploadId=7").last().unwrap().method, "DELETE");
    assert!(s3.requests("/ac/").iter().all(|request| request.method == "GET"));
}

#[apply(test!)]
fn a_bucket_that_may_not_be_listed_denies_a_miss_and_caching_goes_on() {
    let minio = Shared::minio();
    let host = minio.host.to_string();
    let front = Server::start(move |request| match request.forward(&host) {
        reply if !reply.has_status(404) => reply,
        _ if request.method == "HEAD" => Reply::new(403, ""),
        _ => Reply::new(403, "<Error><Code>AccessDenied</Code></Error>"),
    });
    signed_in(Runner::new("w")).using(&bucket_at(&front)).build(&["--push"]).all("pushed").quietly();
    signed_in(Runner::bare("w")).using(&bucket_at(&front)).build(&[]).all("pulled").quietly();
    Runner::new("w")
        .with("AWS_PROFILE", "team")
        .using(&bucket_at(&front))
        .build(&["lib"])
        .warns("AWS_PROFILE");
}

#[apply(test!)]
fn a_containers_token_comes_from_its_variable_or_a_file_with_a_line_end() {
    let agent = Server::start(|request| match request.header("authorization") {
        Some("pass") => Reply::new(
            200,
            r#"{"AccessKeyId": "lent", "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}"#,
        ),
        _ => Reply::new(401, ""),
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "pass\r\n").unwrap();
    for (ending, value) in [("", "pass"), ("_FILE", file.path().to_str().unwrap())] {
        let s3 = Server::start(|_| Reply::new(404, ""));
        let runner =
            Runner::new("w").with("AWS_CONTAINER_CREDENTIALS_FULL_URI", &format!("http://{}", agent.host));
        let runner = runner.with(&format!("AWS_CONTAINER_AUTHORIZATION_TOKEN{ending}"), value);
        runner.using(&bucket_at(&s3)).build(&["lib"]).quietly();
        assert!(s3.requests("")[0].header("authorization").unwrap().contains("Credential=lent/"));
    }
}

#[apply(test!)]
fn an_upload_to_a_bucket_that_may_only_be_read_has_its_status_named() {
    let minio = Shared::minio();
    let_anyone_read(&minio);
    let runner = Runner::new(&"w".repeat(7 << 20)).using(&minio.url);
    for _ in 0..8 {
        runner.build(&["lib", "--push"]).warns("403 Forbidden");
    }
}
