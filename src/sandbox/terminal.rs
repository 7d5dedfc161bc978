//! The user's terminal while a container has it.

use std::io::IsTerminal;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

/// The size of the terminal, if both stdin and stdout are one.
pub fn size() -> Option<Size> {
    (std::io::stdin().is_terminal() && std::io::stdout().is_terminal()).then(|| {
        let (rows, columns) = console::Term::stdout().size();
        Size { rows, columns }
    })
}

/// Passes every key on as it is typed, until this is dropped.
#[cfg(unix)]
pub struct Raw(rustix::termios::Termios);

#[cfg(unix)]
impl Raw {
    pub fn enter() -> std::io::Result<Self> {
        let saved = rustix::termios::tcgetattr(std::io::stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        Self::set(&raw).map(|()| Self(saved))
    }

    fn set(settings: &rustix::termios::Termios) -> std::io::Result<()> {
        Ok(rustix::termios::tcsetattr(std::io::stdin(), rustix::termios::OptionalActions::Drain, settings)?)
    }
}

#[cfg(unix)]
impl Drop for Raw {
    fn drop(&mut self) {
        drop(Self::set(&self.0));
    }
}
