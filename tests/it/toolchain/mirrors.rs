//! Where conda packages come from is the user's to say, and changes nothing that is built.

use std::fs;

use super::LOCK;
use super::channel::{Bench, Channel, Package};
use crate::image::empty_cache;

#[apply(test!)]
fn mirrors_are_tried_in_order_and_give_one_receipt() {
    let tool = Package::new("tool", "1.0", &[]);
    let bench = Bench::new(&[]);
    bench.channel.publish(&tool);
    bench.define("[conda]\nbase = ['tool']").hermetic(LOCK).succeeds();
    bench.sees("tool");
    let receipt = bench.project.read("hermetic-out/receipt.json");

    let (empty, damaged, unused) = (Channel::start(), Channel::start(), Channel::start());
    fs::write(damaged.publish(&tool), "not the package").unwrap();
    bench.use_mirrors(&[&empty.address(), &damaged.address(), &bench.channel.address(), &unused.address()]);
    empty_cache(&bench.project);
    bench.hermetic(&["build"]).succeeds().says("tool-1.0-0.conda came from another source");
    assert_eq!(bench.project.read("hermetic-out/receipt.json"), receipt);
    assert_eq!([&empty, &unused].map(|mirror| mirror.server.requests("tool").len()), [1, 0]);

    bench.use_mirrors(&[&format!("file://{}", bench.channel.dir.display())]);
    empty_cache(&bench.project);
    bench.hermetic(&["build", "--offline"]).succeeds();
    assert_eq!(bench.project.read("hermetic-out/receipt.json"), receipt);
    assert!(bench.proxy.requests("").is_empty());
}

#[apply(test!)]
fn a_package_that_no_source_has_is_named_with_every_place_that_was_asked() {
    let bench = Bench::new(&[]);
    let file = bench.channel.publish(&Package::new("tool", "1.0", &[]));
    bench.define("[conda]\nbase = ['tool']").hermetic(LOCK).succeeds();
    bench.sees("tool");
    fs::remove_file(file).unwrap();
    bench.hermetic(&["build", "--no-cache", "--offline"]).succeeds();

    empty_cache(&bench.project);
    bench.hermetic(&["build", "--offline"]).exits(4).says("tool-1.0-0.conda").says("--offline");
    let mirror = format!("{}/linux-64/tool-1.0-0.conda: it is not there", bench.channel.address());
    bench.hermetic(&["build"]).exits(4).says(&mirror).says("/conda-forge/linux-64/tool-1.0-0.conda");
}

#[apply(test!)]
fn a_channel_with_mirrors_never_takes_its_index_from_the_public_one() {
    let bench = Bench::new(&[]);
    fs::remove_file(bench.channel.dir.join("noarch/repodata.json")).unwrap();
    bench.define("[conda]\nbase = ['tool']").hermetic(LOCK).exits(4).says("index of conda-forge/noarch");
    assert!(bench.proxy.requests("").is_empty());
}

#[apply(test!)]
fn one_package_comes_from_a_later_channel_in_a_bucket_that_has_only_noarch() {
    use crate::image::server::{Reply, Server};
    let (bench, own) = (Bench::new(&[Package::new("tool", "2.0", &[])]), super::channel::Channel::start());
    let mut package = Package::new("tool", "1.0", &[]);
    package.index["noarch"] = "generic".into();
    own.publish(&package);
    let host = own.server.host.clone();
    let bucket = Server::start(move |request| match &request.target {
        path if path.ends_with(".zst") || path.contains("linux-64") => Reply::new(403, ""),
        _ => request.forward(&host),
    });
    let mirrors = format!(
        "[conda.mirrors]\nconda-forge = ['{}']\nown = ['http://{}']",
        bench.channel.address(),
        bucket.host
    );
    crate::image::configure(&bench.project, &mirrors);
    for (spec, version) in [("tool", "2.0"), ("own::tool", "1.0")] {
        bench
            .define(&format!("channels = ['conda-forge', 'own']\n[conda]\nbase = ['{spec}']"))
            .hermetic(LOCK)
            .succeeds();
        assert_eq!(bench.sees("tool"), format!("tool {version}\n"));
    }
    bench
        .define("channels = ['conda-forge', 'own']\n[conda]\nbase = ['own::x']")
        .hermetic(LOCK)
        .exits(2)
        .says("no such package");
}
