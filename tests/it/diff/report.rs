//! Names and contents stay text, on the page and on the terminal.

use crate::fixture::Project;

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
