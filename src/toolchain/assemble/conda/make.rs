//! Letting conda's make run a script that has no `#!` line.
//!
//! make gives such a script to the shell when `posix_spawn` reports that it is no program, but before
//! glibc 2.24 that function reports nothing. Its first version, which every glibc still has, runs the
//! shell by itself. So make is bound to that one.

use object::{File, Object, ObjectSection, ObjectSymbol};

/// Changes nothing in a make that does not call `posix_spawn`.
pub fn bind_first_posix_spawn(program: &mut [u8]) {
    // `posix_spawnattr_init` has only that first version.
    if let Some((from, to)) =
        version_at(program, "posix_spawnattr_init").zip(version_at(program, "posix_spawn"))
    {
        program.copy_within(from..from + 2, to);
    }
}

/// The offset of the two bytes that say which version of `symbol` the program asks for.
fn version_at(program: &[u8], symbol: &str) -> Option<usize> {
    let file = File::parse(program).ok()?;
    let (start, _) = file.section_by_name(".gnu.version")?.file_range()?;
    let index = file.dynamic_symbols().find(|found| found.name() == Ok(symbol))?.index().0;
    usize::try_from(start).ok()?.checked_add(2 * index).filter(|&at| at < program.len() - 1)
}
