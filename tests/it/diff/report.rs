//! What a page shows in a browser, and that names and contents stay text there and on the terminal.

use serde_json::{Value, json};

use crate::audit::sha256;
use crate::fixture::Project;
use crate::harness::need;

/// Shows a page in a frame, and leaves what a reader sees of it in its own body.
const VIEWER: &str = r#"<iframe src="r.html" style="width: WIDTHpx; height: 800px" onload="
    const page = contentDocument, all = selector => [...page.querySelectorAll(selector)];
    document.body.textContent = 'SEEN' + encodeURIComponent(JSON.stringify({
        text: page.body.innerText,
        green: all('.tag').filter(tag => getComputedStyle(tag).color == 'rgb(23, 105, 47)').map(tag => tag.innerText),
        active: all('script, img, link, iframe, object').length,
        overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    })) + 'SEEN'"></iframe>"#;

/// What Chromium shows of `../r.html`, on a phone and on a desk.
fn seen(project: &Project) -> Value {
    need(&["chromium", "unshare"]);
    let [narrow, wide] = ["380", "1280"].map(|width| {
        project.write("../viewer.html", VIEWER.replace("WIDTH", width));
        let flags =
            "--headless --no-sandbox --disable-gpu --allow-file-access-from-files --user-data-dir=browser";
        let dom = project
            .sh(&format!(
                r#"cd ..; HOME=$PWD unshare -cn chromium {flags} --dump-dom "file://$PWD/viewer.html""#
            ))
            .stdout;
        let found =
            percent_encoding::percent_decode_str(dom.split("SEEN").nth(1).unwrap()).decode_utf8_lossy();
        serde_json::from_str::<Value>(&found).unwrap()
    });
    for seen in [&narrow, &wide] {
        assert_eq!((&seen["active"], &seen["overflows"]), (&json!(0), &json!(false)), "{seen}");
    }
    wide
}

#[track_caller]
fn assert_shows(seen: &Value, texts: &[&str]) {
    let shown = seen["text"].as_str().unwrap();
    assert!(texts.iter().all(|text| shown.contains(text)), "{texts:?}\n{shown}");
}

#[apply(test!)]
fn a_browser_shows_each_digest_the_command_and_green_only_for_what_was_compared() {
    let project = Project::empty();
    let name = "<img src=x onerror=alert(1)>.txt";
    project.write(&format!("a b/{name}"), "one\n").write(&format!("c/{name}"), "two\n");
    project.write("a b/kept", "kept\n").write("c/kept", "kept\n").write("c/new", "new\n");
    project.hermetic(&["diff", "a b", "c", "--report", "../r.html"]).exits(3);
    let page = seen(&project);
    let digests = ["one\n", "two\n", "kept\n", "new\n"].map(sha256);
    assert_shows(&page, &digests.each_ref().map(String::as_str));
    assert_shows(&page, &[name, "hermetic diff 'a b' c --report ../r.html"]);
    assert_eq!(page["green"], json!(["same bytes"]));

    let step = "matrix.v = ['a', 'b']\nrun = 'echo x > out; case $(uname -r) in 2.6*) exit 1; esac'\noutputs = ['out']";
    let project = Project::new(&format!("lock = 'shell.lock'\n[step.app]\n{step}"));
    project.hermetic(&["check", "app/b", "--report", "../r.html"]).exits(3);
    let page = seen(&project);
    assert_shows(
        &page,
        &[&sha256("x\n"), "hermetic check app/b --report ../r.html", "fails when varied", "not compared"],
    );
    assert!(!page["green"].as_array().unwrap().contains(&json!("same bytes")), "{page}");
}

#[apply(test!)]
fn the_page_is_self_contained_and_escaped() {
    let project = Project::empty();
    let name = "<img src=x>\".txt";
    project.write(&format!("a/{name}"), "</pre><script>a</script> & 1\n");
    project.write(&format!("b/{name}"), "</pre><script>a</script> & 2\n");
    project.hermetic(&["diff", "a", "b", "--report", "r.html"]).exits(3);
    let page = project.read("r.html");
    assert!(page.contains("<a href=\"#row-0\">&lt;img src=x&gt;&quot;.txt</a>"), "{page}");
    assert!(page.contains("&lt;/pre&gt;&lt;script&gt;a&lt;/script&gt; &amp; <mark>2</mark>"), "{page}");
    for markup in ["<script", "<img", "<link", "url(", "@import"] {
        assert!(!page.contains(markup), "{markup}");
    }
}

#[apply(test!)]
fn control_characters_do_not_reach_the_terminal() {
    let project = Project::empty();
    project.write("a/x\x1b[2J\nthe same", "\x1b[31m\u{202e}1\n").write("b/x\x1b[2J\nthe same", "\u{9b}2\n");
    assert_eq!(
        project.hermetic(&["diff", "a", "b"]).exits(3).stdout,
        "content: x\\u{1b}[2J\\nthe same > line 1\n  - \\u{1b}[31m\\u{202e}1\n  + \\u{9b}2\ndifferent: content\n"
    );
}
