//! What the docs show is true.

use std::path::PathBuf;

use regex::Regex;

use super::files;
use crate::examples::follow;
use crate::fixture::{Project, repository};

fn pages() -> Vec<(PathBuf, String)> {
    ["README.md", "docs", "examples"].into_iter().flat_map(|folder| files(folder, "md")).collect()
}

/// The content of the fenced blocks whose language matches `language`.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fence = Regex::new(&format!(r"(?ms)^```(?:{language})\n(.*?)^```")).unwrap();
    fence.captures_iter(page).map(|found| found.get(1).unwrap().as_str()).collect()
}

#[apply(test!)]
fn the_readme_works() {
    let project = Project::new("");
    project.sh(&format!(
        "mkdir examples; cp -r '{}' examples; rm -rf examples/hello/hermetic-out",
        repository("examples/hello").display()
    ));
    follow(&project, "README.md");
}

#[apply(test!)]
fn every_command_line_is_one_that_hermetic_takes() {
    let (project, command) =
        (Project::empty(), Regex::new(r"(?m)^(?:\$ )? *hermetic ([^|>#&;\n]*)").unwrap());
    let mut count = 0;
    for (path, page) in pages() {
        for block in blocks(&page, "console|sh|bash") {
            for found in command.captures_iter(&block.replace("\\\n", " ")) {
                let words = shlex::split(found[1].trim_end_matches('2')).unwrap();
                let own = words.iter().map(String::as_str).take_while(|word| *word != "--");
                // Arguments are read in order, so one that is wrong is refused before this is reached.
                let output = project.hermetic(&own.chain(["--help"]).collect::<Vec<_>>());
                assert_eq!(output.code, Some(0), "{}: {}\n{}", path.display(), &found[0], output.stderr);
                count += 1;
            }
        }
    }
    assert!(count > 20);
}

#[apply(test!)]
fn every_manifest_of_the_reference_plans() {
    for page in ["README.md", "docs/manifest.md", "docs/private-inputs.md", "docs/sources.md"] {
        for manifest in blocks(&std::fs::read_to_string(repository(page)).unwrap(), "toml") {
            Project::new(manifest).hermetic(&["plan"]).succeeds().prints(".lock");
        }
    }
}

#[apply(test!)]
fn every_link_leads_somewhere() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for (path, page) in pages() {
        for found in link.captures_iter(&page) {
            let target = if found[1].is_empty() { path.clone() } else { path.with_file_name(&found[1]) };
            let has = |wanted: regex::Match<'_>| {
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted.as_str())
            };
            if !target.exists() || !found.get(2).is_none_or(has) {
                broken.push(format!("{}: {}", path.display(), &found[0]));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
