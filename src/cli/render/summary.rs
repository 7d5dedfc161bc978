//! A build's result as Markdown, for a CI service's page.

use std::io::Write;
use std::path::Path;

use crate::base::{Digest, Error, IoContext, Result};

/// With these the page stays well under the 1 MiB that GitHub shows.
const ROWS: usize = 500;
const ERRORS: usize = 10;
const CELL_CHARS: usize = 120;
const ERROR_CHARS: usize = 10_000;

pub struct Page<'a> {
    /// Job, result, time and artifacts.
    pub rows: Vec<[String; 4]>,
    pub slowest: Vec<String>,
    pub errors: &'a [Error],
    /// The hash of the receipt's file, if the build succeeded.
    pub receipt: Option<Digest>,
}

impl Page<'_> {
    pub fn append_to(self, path: &Path) -> Result<()> {
        let file = std::fs::File::options().create(true).append(true).open(path);
        file.and_then(|mut file| file.write_all(self.render().as_bytes()))
            .cannot("write the summary to", path)
    }

    fn render(mut self) -> String {
        let verdict = if self.errors.is_empty() { "succeeded" } else { "failed" };
        let mut page = format!("\n### hermetic build {verdict}\n\n");
        self.rows.sort_by_key(|[_, result, ..]| result != "failed");
        if !self.rows.is_empty() {
            page += "| Job | Result | Time | Artifacts |\n|---|---|--:|---|\n";
        }
        for row in self.rows.iter().take(ROWS) {
            page += &format!("| {} |\n", row.each_ref().map(|text| cell(text)).join(" | "));
        }
        page += &more(self.rows.len().saturating_sub(ROWS), "jobs");
        if !self.slowest.is_empty() {
            page += &format!(
                "\nSlowest compiles: {}\n",
                Vec::from_iter(self.slowest.iter().map(|text| cell(text))).join(", ")
            );
        }
        if let Some(receipt) = self.receipt {
            page += &format!("\nSHA-256 of `receipt.json`: `{}`\n", receipt.hex());
        }
        for error in self.errors.iter().take(ERRORS) {
            let hints: String = error.hints.iter().map(|hint| format!("\nhint: {hint}")).collect();
            let text: String = format!("error: {}{hints}", error.message).chars().take(ERROR_CHARS).collect();
            // An indented block, unlike a fenced one, cannot be ended from within.
            page += "\n";
            for line in console::strip_ansi_codes(&text).split(['\n', '\r']) {
                page += &format!("    {line}\n");
            }
        }
        page + &more(self.errors.len().saturating_sub(ERRORS), "errors")
    }
}

fn more(count: usize, what: &str) -> String {
    if count == 0 { String::new() } else { format!("\n{count} more {what} are in the log.\n") }
}

fn cell(text: &str) -> String {
    let mut cell = String::new();
    for letter in text.chars().take(CELL_CHARS).filter(|letter| !letter.is_control()) {
        cell.extend("\\`*_[]<>|&~$:@#!".contains(letter).then_some('\\'));
        cell.push(letter);
    }
    cell
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_build_fits_the_page_with_its_failures_first() {
        let row = |result: &str| ["<".repeat(999), result.to_owned(), "-".to_owned(), "😀".repeat(999)];
        let rows = std::iter::repeat_n(row("built"), 2000).chain([row("failed")]).collect();
        let errors = vec![Error::step("\n".repeat(99_999)); 50];
        let page = Page { rows, slowest: Vec::new(), errors: &errors, receipt: None }.render();
        assert!(page.len() < 1 << 20, "{}", page.len());
        assert!(page.find("| failed |").unwrap() < page.find("| built |").unwrap());
        assert!(page.contains("1501 more jobs") && page.contains("40 more errors"));
    }
}
