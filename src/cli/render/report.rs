//! Showing an error: the cause, the line that it points at, then the hints.

use std::process::ExitCode;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use console::style;

use super::streams;
use crate::base::escape::message;
use crate::base::secret::{blank, mask};
use crate::base::{Error, Fault, printable};

impl From<Fault> for ExitCode {
    fn from(fault: Fault) -> Self {
        Self::from(fault as u8)
    }
}

pub fn fail(error: &Error) -> ExitCode {
    show(error);
    ExitCode::from(error.exit_code())
}

/// What clap has to say: a mistake in the arguments, or the help that was asked for.
pub fn usage(said: &clap::Error) -> ExitCode {
    let text = said.render().to_string();
    let safe: String = mask(&text).lines().map(|line| printable(line) + "\n").collect();
    if !said.use_stderr() || safe == text {
        said.exit();
    }
    streams::to_stderr(safe);
    Fault::Input.into()
}

pub fn show(error: &Error) {
    let cause = message(&mask(&error.message));
    let mut text = match &error.place {
        Some(place) => {
            let (source, file) = (blank(&place.text), printable(&place.file));
            let snippet = Snippet::source(&*source)
                .path(&file)
                .annotation(AnnotationKind::Primary.span(place.span.clone()));
            let group = Group::with_title(Level::ERROR.primary_title(&cause)).element(snippet);
            let renderer =
                if console::colors_enabled_stderr() { Renderer::styled() } else { Renderer::plain() };
            renderer.render(&[group])
        }
        None => format!("{}: {cause}", style("error").for_stderr().red().bold()),
    };
    for hint in &error.hints {
        text += &format!("\n{}: {}", style("hint").for_stderr().cyan().bold(), printable(&mask(hint)));
    }
    streams::to_stderr(&*super::folds::inert(&(text + "\n")));
}
