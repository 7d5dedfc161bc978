//! What the image tests do not reach: files, unpinned content and addresses with secrets.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use parking_lot::Mutex;

use super::*;
use crate::store::Store;

fn context(offline: bool) -> (tempfile::TempDir, Context) {
    let temp = tempfile::tempdir().unwrap();
    let store = Store::quiet(&temp.path().join("cache"));
    (temp, Context::quiet(&store, offline))
}

/// Answers one connection with each reply. The thread returns the requests that it saw.
fn serve(replies: &'static [&str]) -> (Url, std::thread::JoinHandle<Vec<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://me:secret@{}/t/secret/f?key=secret", listener.local_addr().unwrap());
    let answer = move |reply: &&str| {
        let mut stream = listener.accept().unwrap().0;
        let request =
            BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        write!(stream, "HTTP/1.0 {reply}").unwrap();
        request
    };
    (url.parse().unwrap(), std::thread::spawn(move || replies.iter().map(answer).collect()))
}

fn download(content: &str, urls: &[&Url]) -> Download {
    let Blob { digest, size } = Blob::of(content.as_bytes());
    Download { label: "thing".into(), urls: urls.iter().copied().cloned().collect(), digest, size }
}

#[test]
fn files_are_tried_in_turn_even_offline() {
    let (temp, cx) = context(true);
    std::fs::write(temp.path().join("é b"), "right").unwrap();
    let [absent, present] = ["none", "é b"].map(|name| Url::from_file_path(temp.path().join(name)).unwrap());
    let (fetcher, seen) = (Fetcher::new(&cx), Mutex::new(0));
    let twice = [download("right", &[&absent, &present]), download("right", &[&present])];
    fetcher
        .get_each(&twice, |index| {
            *seen.lock() += 1 << index;
            Ok(())
        })
        .unwrap();
    assert_eq!((seen.into_inner(), cx.store.read_blob(twice[0].digest).unwrap()), (3, b"right".into()));
    let wrong = fetcher.get(&[download("other", &[&present, &absent])]).unwrap_err();
    assert_eq!((wrong.exit_code(), wrong.cause), (3, Cause::WrongHash));
    let miss = fetcher.get(&[download("other", &[&"http://127.0.0.1:1/".parse().unwrap()])]).unwrap_err();
    assert_eq!((miss.exit_code(), miss.cause), (4, Cause::Unavailable));
    assert!(miss.message.starts_with("thing"), "{miss}");
}

#[test]
fn secrets_in_an_address_are_sent_and_never_shown() {
    let ((_temp, cx), (url, server)) =
        (context(false), serve(&["403 No\r\n\r\n", "404 No\r\n\r\n", "404 No\r\n\r\n"]));
    let fetcher = Fetcher::new(&cx);
    let mut errors =
        vec![fetcher.get(&[download("x", &[&url])]).unwrap_err(), fetcher.download(&url).unwrap_err()];
    assert_eq!(fetcher.try_download(&url).unwrap(), None);
    assert!(server.join().unwrap()[0].contains("Basic bWU6c2VjcmV0"));
    errors.push(fetcher.download(&url).unwrap_err());
    for error in errors {
        assert_eq!(error.cause == Cause::Unavailable, error.exit_code() == 4, "{error}");
        assert!(error.message.contains("/t/***/f") && !error.message.contains("secret"), "{error}");
    }
}

#[test]
fn unpinned_content_is_resumed_only_where_the_server_names_its_version() {
    let (_temp, cx) = context(false);
    let (url, server) = serve(&[
        "200 OK\r\nContent-Length: 4\r\n\r\nxx",
        "200 OK\r\nContent-Length: 4\r\nETag: \"2\"\r\n\r\nab",
        "206 Part\r\nContent-Length: 2\r\nContent-Range: bytes 2-3/4\r\n\r\ncd",
    ]);
    assert_eq!(Fetcher::new(&cx).download(&url).unwrap(), Blob::of(b"abcd"));
    let requests = server.join().unwrap();
    assert!(!requests[1].contains("range") && requests[2].contains("if-range: \"2\""), "{requests:?}");
}
