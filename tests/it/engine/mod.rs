//! What is particular to Docker and Podman; `conformance` has what they share with the native runtime.

mod choice;
mod gpu;
mod images;
mod leftovers;
mod ownership;
mod receipts;
pub mod tiny;

use crate::conformance::Service;

/// Makes two tests of each function, which get a Docker and a Podman of their own.
macro_rules! on_own_engines {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            #[apply(test!)]
            fn docker() {
                super::$test(&crate::engine::dockerd());
            }

            #[apply(test!)]
            fn podman() {
                super::$test(&crate::conformance::Service::podman());
            }
        })+
    };
}
use on_own_engines;

fn dockerd() -> Service {
    Service::dockerd(&[])
}
