//! CUDA sources with no build system, each compiled by nvcc.

use std::path::Path;

use super::recipe::Recipe;
use crate::base::gitignore::Rules;

/// The search for a CUDA source gives up after this many files.
const MAX_FILES: usize = 20_000;

pub fn detect(dir: &Path) -> Option<Recipe> {
    has_sources(dir).then_some(Recipe {
        what: "CUDA sources",
        lock: "cuda12",
        needs: &["cuda-nvcc"],
        pypi: Vec::new(),
        run: r#"find . -name '*.cu' -print0 | xargs -0 -P "$JOBS" -I @ nvcc -c @ -o @.o"#,
        outputs: "**/*.cu.o",
    })
}

/// Whether there is a `.cu` file under `dir` that is neither hidden nor excluded by a `.gitignore`.
pub fn has_sources(dir: &Path) -> bool {
    let (mut folders, mut seen) = (vec![(dir.to_owned(), Rules::default())], 0);
    while let Some((folder, outer)) = folders.pop().filter(|_| seen < MAX_FILES) {
        let rules = outer.with_gitignore(&folder).unwrap_or(outer);
        for entry in std::fs::read_dir(&folder).into_iter().flatten().flatten() {
            let (path, is_folder) = (entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir()));
            seen += 1;
            if entry.file_name().as_encoded_bytes().starts_with(b".") || rules.ignore(&path, is_folder) {
                continue;
            }
            if path.extension().is_some_and(|found| found == "cu") {
                return true;
            }
            folders.extend(is_folder.then(|| (path, rules.clone())));
        }
    }
    false
}
