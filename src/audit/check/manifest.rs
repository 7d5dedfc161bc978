//! Writing cures into the manifest, and changing nothing else in it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use similar::{Algorithm, DiffTag, capture_diff_slices};
use toml_edit::{Array, DocumentMut, InlineTable, Item, TableLike, Value};

use super::cure::{self, Cure, Fix};
use crate::base::{Document, Error, IoContext, Result, from_here};
use crate::model::{Manifest, manifest, output_names, wheels};
use crate::store::Scratch;

const BOM: char = '\u{feff}';

/// The manifest as it was before the check.
pub struct ManifestFile {
    /// It holds no symlink.
    path: PathBuf,
    text: String,
}

impl ManifestFile {
    pub fn read(root: &Path) -> Result<Self> {
        let path = root.join(manifest::FILE);
        // This refuses what is too large to be a manifest.
        Document::read(&path)?;
        let text = fs::read_to_string(&path).cannot_input("read", &path)?;
        Ok(Self { path: path.canonicalize().cannot_input("find", &path)?, text })
    }

    /// Writes all of `fixes` or none, and notes their lines in them.
    pub fn write(&self, fixes: &mut [Fix]) -> Result<()> {
        let edited = edit(&self.text, fixes)?;
        Manifest::parse(Document::new(manifest::FILE, &edited))?;
        let error = match self.replace(&edited).cannot_input("write", &self.path) {
            Ok(true) => return Ok(()),
            Ok(false) => {
                let path = from_here(&self.path);
                Error::input(format!(
                    "{} has changed since the check began, so no cure was written",
                    path.display()
                ))
            }
            Err(error) => error,
        };
        let tell = |error: Error, fix: &Fix| {
            error.hint(format!("this cured `{}`: {}", fix.step, fix.wrote.join(", ")))
        };
        Err(fixes.iter().fold(error, tell))
    }

    /// False if the file no longer holds what was read. It then stays as it is.
    fn replace(&self, edited: &str) -> io::Result<bool> {
        let is_as_read = |path: &Path| fs::read(path).map(|bytes| bytes == self.text.as_bytes());
        rustix::fs::access(&self.path, Access::WRITE_OK)?;
        let folder = self.path.parent().unwrap_or(&self.path);
        let scratch =
            Scratch::new(folder, output_names::STAGING).map_err(|error| io::Error::other(error.message))?;
        let (draft, old) = (scratch.path().join("draft"), fs::metadata(&self.path)?);
        let mut file = File::create_new(&draft)?;
        file.write_all(edited.as_bytes())?;
        // Only root may give a file away.
        drop(fchown(&file, Some(old.uid()), Some(old.gid())));
        file.set_permissions(old.permissions())?;
        file.sync_all()?;
        if !is_as_read(&self.path)? {
            return Ok(false);
        }
        // A swap keeps the old file, so that an edit of the last moment is seen too.
        let swap = || renameat_with(CWD, &draft, CWD, &self.path, RenameFlags::EXCHANGE);
        match swap() {
            Err(Errno::INVAL | Errno::NOSYS) => fs::rename(&draft, &self.path).map(|()| true),
            Err(cause) => Err(cause.into()),
            Ok(()) if is_as_read(&draft).unwrap_or(false) => Ok(true),
            Ok(()) => Ok(swap().map(|()| false)?),
        }
    }
}

fn edit(original: &str, fixes: &mut [Fix]) -> Result<String> {
    let body = original.trim_start_matches(BOM);
    let cannot = |why: &dyn std::fmt::Display| Error::input(format!("cannot edit {}: {why}", manifest::FILE));
    let mut document: DocumentMut = body.replace("\r\n", "\n").parse().map_err(|cause| cannot(&cause))?;
    for fix in fixes {
        let step = match document.get("step").and_then(|steps| steps.get(&fix.step)) {
            Some(_) => Some(&mut document["step"][&fix.step]),
            None => {
                document.get_mut("wheels").filter(|_| [wheels::BUILD, wheels::SDIST].contains(&&fix.step[..]))
            }
        };
        let step = step.and_then(Item::as_table_like_mut);
        let step = step.ok_or_else(|| cannot(&format_args!("it has no step `{}`", fix.step)))?;
        let mut facts = Vec::new();
        for &cure in &fix.cures {
            match cure {
                Cure::Stabilize(fact) => facts.push(cure::name(fact)),
                Cure::OneJob => match step.get_mut("env").and_then(Item::as_table_like_mut) {
                    Some(env) => set(env, "JOBS", "1".into()),
                    None => set(step, "env", InlineTable::from_iter([("JOBS", "1")]).into()),
                },
                Cure::DeterministicNvcc => set(step, "deterministic-nvcc", true.into()),
                Cure::Normalize => set(step, "normalize", true.into()),
            }
            fix.wrote.extend((!matches!(cure, Cure::Stabilize(_))).then(|| cure.line()));
        }
        if !facts.is_empty() {
            let mut list = step.get("stabilize").and_then(Item::as_array).cloned().unwrap_or_default();
            facts.retain(|fact| list.iter().all(|old| old.as_str() != Some(fact)));
            facts.into_iter().for_each(|fact| push(&mut list, &fact));
            fix.wrote
                .push(format!("stabilize = {}", Array::from_iter(list.iter().filter_map(Value::as_str))));
            set(step, "stabilize", list.into());
        }
    }
    Ok(original[..original.len() - body.len()].to_owned() + &with_line_ends(body, &document.to_string()))
}

/// A value that is replaced leaves its comment. In braces, the space before the closing one moves to the new
/// last value.
fn set(table: &mut dyn TableLike, key: &str, mut value: Value) {
    if let Some(old) = table.get_mut(key).and_then(Item::as_value_mut) {
        *value.decor_mut() = old.decor().clone();
        *old = value;
        return;
    }
    if let Some(last) = table.iter_mut().last().and_then(|(_, item)| item.as_value_mut())
        && last.decor().suffix().and_then(|after| after.as_str()) == Some(" ")
    {
        last.decor_mut().set_suffix("");
    }
    table.insert(key, value.into());
}

/// Adds to a list in its own layout, on one line or on several.
fn push(list: &mut Array, text: &str) {
    let before = list.iter().last().and_then(|last| last.decor().prefix()?.as_str()).unwrap_or_default();
    let Some(indent) = before.rfind('\n').map(|at| before[at..].to_owned()) else { return list.push(text) };
    // What followed the last value, such as its comment, stays on that value's line.
    let mut after = list.trailing().as_str().unwrap_or_default().to_owned();
    if let Some(last) = list.iter_mut().last() {
        after.insert_str(0, last.decor().suffix().and_then(|after| after.as_str()).unwrap_or_default());
        last.decor_mut().set_suffix("");
    }
    let (comment, closing) = after.split_at(after.rfind('\n').unwrap_or(0));
    list.push_formatted(Value::from(text).decorated(format!("{comment}{indent}"), ""));
    list.set_trailing(closing);
}

/// Gives each line of `edited` the end that it has in `original`, and a new line that of the first.
fn with_line_ends(original: &str, edited: &str) -> String {
    let whole = Vec::from_iter(original.split_inclusive('\n'));
    let usual = if whole.first().is_some_and(|line| line.ends_with("\r\n")) { "\r\n" } else { "\n" };
    let [old, new] = [original, edited].map(|text| Vec::from_iter(text.lines()));
    let mut text = String::new();
    for (tag, kept, added) in
        capture_diff_slices(Algorithm::Myers, &old, &new).iter().map(|op| op.as_tag_tuple())
    {
        for (index, line) in new[added].iter().enumerate() {
            let is_kept = tag == DiffTag::Equal && whole[kept.start + index].ends_with('\n');
            text.extend(if is_kept { [whole[kept.start + index], ""] } else { [line, usual] });
        }
    }
    if !original.ends_with('\n') && text.ends_with(usual) {
        text.truncate(text.len() - usual.len());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Stabilize;

    const CLOCK: Cure = Cure::Stabilize(Stabilize::Clock);

    fn fix(cures: &[Cure]) -> [Fix; 1] {
        [Fix { step: "a".to_owned(), cures: cures.iter().copied().collect(), wrote: Vec::new() }]
    }

    /// `text` has what is to be added between `<` and `>`.
    #[track_caller]
    fn adds(cures: &[Cure], text: &str) {
        let before: String = text.split(['<', '>']).step_by(2).collect();
        assert_eq!(edit(&before, &mut fix(cures)).unwrap(), text.replace(['<', '>'], ""));
    }

    #[test]
    fn every_way_to_write_a_step_keeps_its_layout() {
        for text in [
            "# top\n[step.a] # head\nrun   =  'x' # why\n<stabilize = [\"clock\"]\n>\n# next\n[step.b]\nrun = 'y'\n",
            "\u{feff}[step.a]\r\nrun = '''\r\nx\n'''\r\n<stabilize = [\"clock\"]\r\n>[step.a.env]\nA = '1'\r\n",
            "[step.a]\nrun = 'x'<\nstabilize = [\"clock\"]>",
            "[step]\na = { run = 'x'<, stabilize = [\"clock\"]> } # why\n",
            "step = { a.run = 'x'<, a.stabilize = [\"clock\"]> }\n",
            "step.a.run = 'x'\n<step.a.stabilize = [\"clock\"]\n>step.b.run = 'y'\n",
            "[step.'a']\nstabilize = ['cores'<, \"clock\">] # why\nrun = 'x'\n",
            "[step.a]\nstabilize = [\n  'cores', # why\n<  \"clock\",\n>]\nrun = 'x'\n",
        ] {
            adds(&[CLOCK], text);
        }
    }

    #[test]
    fn jobs_joins_the_variables_that_are_there() {
        for text in [
            "[step.a]\nrun = 'x'\n<env = { JOBS = \"1\" }\n>",
            "[step.a]\nenv = { A = '1'<, JOBS = \"1\"> }\nrun = 'x'\n",
            "[step.a]\nenv.A = '1'\n<env.JOBS = \"1\"\n>run = 'x'\n",
            "[step.a]\nrun = 'x'\n[step.a.env]\nA = '1'\n<JOBS = \"1\"\n>",
        ] {
            adds(&[Cure::OneJob], text);
        }
    }

    #[test]
    fn a_switch_keeps_its_comment() {
        let edited = edit("[step.a]\nnormalize  = false # why\n", &mut fix(&[Cure::Normalize])).unwrap();
        assert_eq!(edited, "[step.a]\nnormalize  = true # why\n");
    }

    #[test]
    fn a_later_edit_stays_and_a_link_is_written_through() {
        let folder = tempfile::tempdir().unwrap();
        let (real, link) = (folder.path().join("real.toml"), folder.path().join(manifest::FILE));
        fs::write(&real, "[step.a]\nrun = 'x'\n").unwrap();
        std::os::unix::fs::symlink(&real, &link).unwrap();
        let outdated = ManifestFile::read(folder.path()).unwrap();
        fs::write(&real, "[step.a]\nrun = 'y'\n").unwrap();
        let error = outdated.write(&mut fix(&[CLOCK])).unwrap_err();
        assert!(error.message.contains("has changed since the check began"), "{error}");
        assert_eq!(fs::read_to_string(&real).unwrap(), "[step.a]\nrun = 'y'\n");

        ManifestFile::read(folder.path()).unwrap().write(&mut fix(&[CLOCK])).unwrap();
        assert_eq!(fs::read_to_string(&real).unwrap(), "[step.a]\nrun = 'y'\nstabilize = [\"clock\"]\n");
        assert!(link.is_symlink() && fs::read_dir(folder.path()).unwrap().count() == 2);
    }
}
