//! Version 2 of the assembly. A change to what these tests expect needs a new version.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::channel::{Bench, Package};
use super::{LOCK, probe, seen, unshare};
use crate::fixture::{Project, run};
use crate::image::samples::digest;
use crate::image::{listing, root, without_root};

#[apply(test!)]
fn a_root_of_real_packages_keeps_its_bytes() {
    let project = Project::new("");
    unshare(&project, &["packages", "layers", "roots"]);
    probe(project.write("t.lock", include_str!("version-1.lock")), "env | grep -v -e ^JOBS= -e ^_= | sort");
    let variables = seen(&project, project.hermetic(&["build"]));
    assert_eq!(variables, include_str!("version-1.env"));
    let listing = listing(&root(&project));
    assert_eq!(
        digest(listing.as_bytes()),
        "sha256:d94be03deabe4cde3c44606da2f739e92e77e87bd40129ce41b07bf7ebfb3f3a"
    );
}

fn relocatable() -> Package {
    let paths = json!({ "paths": [
        { "_path": "lib/tool.pc", "prefix_placeholder": "/a/long/build/prefix", "file_mode": "text" },
        { "_path": "lib/tool.so", "prefix_placeholder": "/a/long/build/prefix", "file_mode": "binary" },
    ] });
    Package::new("tool", "1.0", &["python"]).program("x86_64-conda-linux-gnu-gcc", "").with(|files| {
        files
            .file("info/paths.json", paths.to_string())
            .file("lib/tool.pc", "prefix=/a/long/build/prefix\n")
            .file("lib/tool.so", "/a/long/build/prefix/lib\0end")
            .file("share/both", "from tool")
    })
}

fn for_any_python() -> Package {
    let link = json!({ "noarch": { "type": "python", "entry_points": ["greet = greeter.cli:main"] } });
    let mut package = Package::new("greeter", "1.0", &["python"]);
    package.index["noarch"] = "python".into();
    package
        .with(|files| files.file("info/link.json", link.to_string()).file("site-packages/greeter/cli.py", ""))
}

#[apply(test!)]
fn packages_are_relocated_placed_and_given_plain_names() {
    let python = Package::new("python", "3.6.15", &[]).with(|files| {
        let old = files.file("info/has_prefix", "/old/place text share/old.txt\n");
        old.file("share/old.txt", "/old/place/x").file("share/both", "from python")
    });
    let bench = Bench::new(&[relocatable(), for_any_python()]);
    bench.channel.publish_as_tar_bz2(&python);
    bench.define("[conda]\nbase = ['tool', 'greeter']").hermetic(LOCK).succeeds();
    let script = r"cd /opt/base; find . ! -type d | sort | xargs stat -c '%A %Y %N'
        for file in lib/tool.* share/* bin/greet; do echo $file: $(tr '\0' 0 <$file); done";
    let expected = "\
lrwxrwxrwx 946684800 './bin/gcc' -> 'x86_64-conda-linux-gnu-gcc'
-rwxr-xr-x 946684800 ./bin/greet
-rwxr-xr-x 946684800 ./bin/greeter
-rwxr-xr-x 946684800 ./bin/python
-rwxr-xr-x 946684800 ./bin/tool
-rwxr-xr-x 946684800 ./bin/x86_64-conda-linux-gnu-gcc
-rw-r--r-- 946684800 ./lib/python3.6/site-packages/greeter/cli.py
-rw-r--r-- 946684800 ./lib/tool.pc
-rw-r--r-- 946684800 ./lib/tool.so
-rw-r--r-- 946684800 ./share/both
-rw-r--r-- 946684800 ./share/old.txt
lib/tool.pc: prefix=/opt/base
lib/tool.so: /opt/base/lib000000000000end
share/both: from tool
share/old.txt: /opt/base/x
bin/greet: #!/opt/base/bin/python3.6 import sys from greeter.cli import main if __name__ == '__main__': sys.exit(main())
";
    assert_eq!(bench.sees(script), expected);

    let (project, first) = (&bench.project, listing(&root(&bench.project)));
    project.sh("rm -r hermetic-out ../cache/v1/packages ../cache/v1/layers ../cache/v1/roots");
    run(&mut without_root(project, &bench.command(&["build", "--no-cache", "--offline"]))).succeeds();
    assert_eq!(listing(&root(project)), first);
}

#[apply(test!)]
fn two_locks_share_the_files_of_a_package() {
    let bench = Bench::new(&["tool", "other"].map(|name| Package::new(name, "1.0", &[])));
    for packages in ["'tool'", "'tool', 'other'"] {
        bench.define(&format!("[conda]\nbase = [{packages}]")).hermetic(LOCK).succeeds();
    }
    let roots = bench.project.cache.join("v1/roots").read_dir().unwrap();
    let inode = |root: fs::DirEntry| fs::metadata(root.path().join("root/opt/base/bin/tool")).unwrap().ino();
    let inodes: Vec<u64> = roots.flatten().map(inode).collect();
    assert_eq!(inodes, [inodes[0]; 2]);
}
