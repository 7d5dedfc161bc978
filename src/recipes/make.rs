//! Make.

use std::path::Path;

use super::cuda;
use super::recipe::Recipe;

const RUN: &str = r#"# Every file has one date, so without -B, make would keep what an earlier build left in the tree.
make -B -j"$JOBS"
# This gathers what make wrote. Name those files in `outputs`, and drop it.
mkdir -p made
find . -path ./made -prune -o ! -type d -newermt "@$SOURCE_DATE_EPOCH" ! -name '*.[do]' -exec cp -P --parents -t made {} +"#;

pub fn detect(dir: &Path) -> Option<Recipe> {
    ["Makefile", "makefile", "GNUmakefile"].iter().any(|name| dir.join(name).is_file()).then(|| {
        let (what, lock) = if cuda::has_sources(dir) {
            ("a Make project with CUDA", "cuda12")
        } else {
            ("a Make project", "gcc7")
        };
        Recipe { what, lock, needs: &["make"], pypi: Vec::new(), run: RUN, outputs: "made" }
    })
}
