//! An image with the faults of the old `nvidia/cuda` ones: a source whose key has changed, held packages, and pip 8.

use super::pypi::{publish, serve};
use super::{LOCK, pins, probe, seen};
use crate::conformance::{Runner, Service};
use crate::fixture::{Project, run};
use crate::harness::need;
use crate::image::samples::bullseye_python2;
use crate::image::server::{Reply, Server};
use crate::image::{command, configure};

/// `archive FOLDER VERSION [FIELD]` makes a flat archive of libnccl2, signed with the new key.
const ARCHIVES: &str = r#"
cd ..; export GNUPGHOME=$PWD/gpg; mkdir -m 700 gpg
gpg --batch --passphrase '' --quick-generate-key vendor rsa2048 sign never; gpg --export --armor > key.asc
archive() (
    mkdir -p www/$1/p/DEBIAN; cd www/$1
    printf 'Package: libnccl2\nVersion: %s\nArchitecture: all\nMaintainer: vendor\nDescription: stand-in\n' $2 > p/DEBIAN/control
    echo $2 > p/nccl; dpkg-deb -Zgzip --root-owner-group -b p nccl$2.deb
    { cat p/DEBIAN/control; echo "Filename: nccl$2.deb"; echo "Size: $(wc -c < nccl$2.deb)"; echo "SHA256: $(sha256sum < nccl$2.deb | cut -c-64)"; } > Packages
    printf "Date: Sat, 01 Jan 2000 00:00:00 UTC\n$3SHA256:\n %s %s Packages\n" $(sha256sum < Packages | cut -c-64) $(wc -c < Packages) | gpg --clearsign > InRelease
)
archive first 1; archive vendor 2
archive archive/debian/20000101T000000Z 3 'Valid-Until: Sun, 02 Jan 2000 00:00:00 UTC\n'
gpgconf --kill all
"#;

/// The image `../root` holds libnccl2 1, and its one source is `source`. The server is also a proxy for any host.
fn project(source: impl Fn(&Server) -> String) -> (Project, Server) {
    need(&["gpg", "dpkg-deb"]);
    let project = Project::empty();
    project.sh(ARCHIVES);
    let folder = project.outside("www");
    let server = Server::start(move |request| {
        let target = request.target.strip_prefix("http://").unwrap_or(&request.target);
        std::fs::read(folder.join(target.split_once('/').unwrap().1))
            .map_or(Reply::new(404, ""), |bytes| Reply::new(200, bytes))
    });
    project.write("t.toml", format!("image = '{}'", bullseye_python2())).hermetic(LOCK).succeeds();
    project.sh(&format!(
        "cd ..; cp -R '{}' root; dpkg-deb -x www/first/nccl1.deb root; echo /nccl > root/var/lib/dpkg/info/libnccl2.list
        {{ cat www/first/p/DEBIAN/control; echo 'Status: hold ok installed'; }} >> root/var/lib/dpkg/status
        rm -f root/etc/apt/apt.conf.d/*proxy*; echo 'deb {} /' > root/etc/apt/sources.list",
        crate::image::root(&project).display(),
        source(&server)
    ));
    (project, server)
}

fn define(project: &Project, sources: &str) {
    project
        .write("t.toml", format!("image = 'rootfs:../root'\napt = ['libnccl2']\n[apt-sources]\n{sources}"));
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn a_source_is_replaced_with_its_new_key_and_a_held_package_changes() {
    let (project, server) = project(|server| format!("http://{}/first", server.host));
    let lock = |sources: &str| {
        define(&project, sources);
        run(&mut command(&project, LOCK))
    };
    lock("").exits(4).says("[apt-sources]");
    lock("drop = ['/second']").exits(2).says("t.toml:4:9");
    let replaced =
        format!("drop = ['/first']\n[[apt-sources.add]]\nline = 'deb http://{}/vendor /'", server.host);
    lock(&replaced).exits(4).says("NO_PUBKEY");
    lock(&format!("{replaced}\nkey = 'x'")).exits(2).says("BEGIN PGP");
    lock(&format!("{replaced}\nkey = '''\n{}'''", project.read("../key.asc").replace('\n', "\r\n")))
        .succeeds();
    assert_eq!(pins(&project, "apt"), ["libnccl2 2"]);

    project.sh("rm -r ../cache");
    probe(&project, "cat /nccl");
    assert_eq!(seen(&project, run(&mut command(&project, &["build"]))), "2\n");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn a_snapshot_has_expired_and_locks_by_its_date_or_as_a_mirror() {
    let (project, server) = project(|_| "http://archive.test/debian".to_owned());
    project.sh("cp ../key.asc ../root/etc/apt/trusted.gpg.d");
    let lock =
        || run(command(&project, LOCK).arg("--update").env("http_proxy", format!("http://{}", server.host)));
    define(&project, "snapshot = '2000-01-01'");
    lock().exits(2).says("apt.snapshots");
    configure(&project, &format!("apt.snapshots = ['http://{}/archive/debian']", server.host));
    lock().succeeds().says("has expired");
    assert_eq!(pins(&project, "apt"), ["libnccl2 3"]);

    define(&project, "");
    lock().exits(4);
    configure(&project, &format!("apt.mirrors = ['http://{}/archive/debian/20000101T000000Z']", server.host));
    lock().succeeds().says("has expired");
}

/// Ubuntu 16.04 has pip 8.1.1.
#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn with_a_dead_source_and_pip_8_an_image_takes_packages_and_wheels() {
    need(&["ci-python"]);
    let (project, server) = project(|server| format!("http://{}/gone", server.host));
    project.sh(
        "ci-python -m pip install --quiet --no-compile --target ../root/usr/lib/python2.7/dist-packages pip==8.1.1
        cp ../key.asc ../root/etc/apt/trusted.gpg.d",
    );
    publish(&project, "alpha", "1.0", "Requires-Dist: beta\n");
    publish(&project, "beta", "2.0", "");
    let index = serve(&project);
    configure(&project, &format!("pypi.mirrors = ['http://{}']", index.host));
    define(
        &project,
        &format!("drop = ['/gone']\n[[apt-sources.add]]\nline = 'deb http://{}/vendor /'", server.host),
    );
    project.write("t.toml", format!("pypi = ['alpha']\n{}", project.read("t.toml")));
    run(&mut command(&project, LOCK)).succeeds();
    assert_eq!(pins(&project, "pypi"), ["alpha 1.0", "beta 2.0"]);

    project.sh("rm -r ../cache");
    probe(&project, "cat /nccl; python -c 'import alpha, beta, pip; print(pip.__version__)'");
    assert_eq!(seen(&project, run(&mut command(&project, &["build"]))), "2\n8.1.1\n");
}

/// Such an engine refuses the host's network, so the archive is served on its bridge.
#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn an_engine_with_remapped_users_locks_packages() {
    need(&["busybox", "nsenter"]);
    let (engine, bridge) = (Service::remapping_dockerd(), "172.17.0.1:8000");
    let (project, _) = project(|_| format!("http://{bridge}/vendor"));
    project.sh("cp ../key.asc ../root/etc/apt/trusted.gpg.d");
    define(&project, "");
    let serve = format!(
        "nsenter --net={} unshare --pid --fork sh -ec 'busybox ip link set lo up; busybox httpd -p {bridge} -h ../www; exec \"$@\"' sh \"$@\"",
        engine.network()
    );
    let mut lock = Runner::on(&engine).command(&project, LOCK);
    crate::native::wrapped(&[], &serve, lock.env("no_proxy", "172.17.0.1")).succeeds();
    assert_eq!(pins(&project, "apt"), ["libnccl2 2"]);
}
