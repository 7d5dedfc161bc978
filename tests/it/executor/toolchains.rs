//! What a worker is sent of a toolchain.

use super::{build, cluster, configure};
use crate::toolchain::scripts::{ran, with_word};

#[apply(test!)]
fn a_script_runs_on_the_client_and_the_worker_gets_its_layer() {
    let (casd, project) = (cluster(&[]), with_word("one"));
    configure(&project, &casd.url, "");
    project.sh("rm -r ../cache");
    assert_eq!(ran(&build(&project, &casd, &[]).succeeds()), "1");
    assert_eq!(project.read("hermetic-out/it/seen"), "one");
}
