//! CMake, with Ninja.

use std::path::Path;

use super::cuda;
use super::recipe::Recipe;

const RUN: &str = r#"cmake -S . -B /tmp/build -G Ninja -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_RUNTIME_OUTPUT_DIRECTORY=/src/made/bin \
    -DCMAKE_LIBRARY_OUTPUT_DIRECTORY=/src/made/lib \
    -DCMAKE_ARCHIVE_OUTPUT_DIRECTORY=/src/made/lib
cmake --build /tmp/build -j "$JOBS""#;

pub fn detect(dir: &Path) -> Option<Recipe> {
    dir.join("CMakeLists.txt").is_file().then(|| {
        let (what, lock) = if cuda::has_sources(dir) {
            ("a CMake project with CUDA", "cuda12-cmake")
        } else {
            ("a CMake project", "cmake")
        };
        Recipe { what, lock, needs: &["cmake", "ninja"], pypi: Vec::new(), run: RUN, outputs: "made" }
    })
}
