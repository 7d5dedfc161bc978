//! Projects on a toolchain of one program, which an engine loads in no time.

use crate::fixture::Project;
use crate::harness::need;

/// A project with an empty cache whose one step, `main`, has these `keys`.
pub fn project(keys: &str) -> Project {
    need(&["busybox"]);
    let project = Project::empty();
    project.sh(r#"
        mkdir -p ../image/root/bin; cd ../image
        cp "$(command -v busybox)" root/bin
        for name in $(busybox --list | grep -vx busybox); do ln -s busybox "root/bin/$name"; done
        tar -C root -cf layer.tar .
        printf '{"architecture":"%s","os":"linux","rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
            "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')" "$(sha256sum layer.tar | cut -c-64)" > config.json
        echo '[{"Config":"config.json","RepoTags":["tiny:latest"],"Layers":["layer.tar"]}]' > manifest.json
        tar -cf ../tiny.tar manifest.json config.json layer.tar
        echo 'image = "docker-archive:tiny.tar"' > ../tiny.toml"#);
    project.hermetic(&["lock", "../tiny.toml", "-o", "../tiny.lock"]).succeeds();
    set_step(&project, keys);
    project
}

pub fn set_step(project: &Project, keys: &str) {
    project.write("hermetic.toml", format!("lock = '../tiny.lock'\n[step.main]\noutputs = ['made']\n{keys}"));
}
