//! RPM, conda and CUDA's fat binaries, as their own tools make them.

use super::causes;
use crate::fixture::Project;
use crate::harness::need;

#[apply(test!)]
fn an_rpm_is_opened_down_to_a_line_a_script_and_a_mode() {
    need(&["rpmbuild"]);
    let project = Project::empty();
    let pack = |name: &str, time: u32, setting: &str, script: &str, mode: &str| {
        let spec = format!(
            "Name: demo\nVersion: 1\nRelease: 1\nSummary: d\nLicense: MIT\nBuildArch: noarch\n%description\nd\n\
             %install\nmkdir -p %buildroot/etc; echo {setting} > %buildroot/etc/conf\n%post\n{script}\n\
             %files\n%attr({mode},root,root) /etc/conf\n"
        );
        project.write("x.spec", spec).sh(&format!(
            "SOURCE_DATE_EPOCH={time} rpmbuild --quiet -D \"_topdir $PWD/top\" -D 'use_source_date_epoch_as_buildtime 1' \
             -D 'clamp_mtime_to_source_date_epoch 1' -bb x.spec; mv top/RPMS/noarch/*.rpm {name}"
        ));
    };
    pack("a", 1_600_000_000, "root=0", "true", "644");
    pack("later", 1_700_000_000, "root=0", "true", "644");
    pack("b", 1_700_000_000, "root=1", "chmod u+s /bin/sh", "666");
    project
        .hermetic(&["diff", "a", "later"])
        .exits(3)
        .prints("header BUILDTIME")
        .prints("different: timestamp\n");
    project
        .hermetic(&["diff", "a", "b"])
        .exits(3)
        .prints("content: a > ./etc/conf > line 1\n  - root=0\n  + root=1")
        .prints("content: a > header POSTIN > line 1\n  - true\n  + chmod u+s /bin/sh")
        .prints("permissions: a > header FILEMODES > line 1\n  - conf: 100644\n  + conf: 100666");
}

#[apply(test!)]
fn members_pair_up_across_versions_and_compressions() {
    need(&["zip", "zstd", "xz", "ar"]);
    let project = Project::empty();
    project.sh("for v in 0 1; do mkdir demo-1.$v; echo root=$v > demo-1.$v/conf; touch -d @1500000000 demo-1.$v demo-1.$v/conf
          tar -C demo-1.$v -c conf > t$v; zstd -q < t$v > pkg-demo-1-h_$v.tar.zst; zip -q0X $v.conda pkg-*_$v.*; tar czf $v.tgz demo-1.$v
        done
        xz < t0 > data.tar.xz; zstd -q < t1 > data.tar.zst; ar rcD 0.deb data.tar.xz; ar rcD 1.deb data.tar.zst");
    for (ending, place) in
        [("conda", "pkg-demo-1-h_0.tar.zst > conf"), ("tgz", "demo-1.0/conf"), ("deb", "data.tar.xz > conf")]
    {
        let found = causes(&project, &format!("0.{ending}"), &format!("1.{ending}"));
        assert!(found.contains(&format!("content: {place} > line 1")), "{found:#?}");
        assert!(found.iter().any(|found| found.contains(" > name")), "{found:#?}");
    }
}

#[apply(test!)]
fn a_fat_binary_is_opened_down_to_the_architecture_and_the_kernel() {
    let run = "for n in 2 3; do nvcc -DN=$n -gencode arch=compute_80,code=[sm_80,compute_80] -gencode arch=compute_90a,code=sm_90a \
               -Xfatbin -compress-all -c k.cu -o $n.o; done; nvcc -DN=2 -arch=sm_80 -fatbin k.cu -o 2.fatbin
               nvcc -DN=3 -arch=sm_80 -fatbin k.cu -o 3.fatbin";
    let project = Project::new(&format!(
        "lock = 'cuda12.lock'\n[step.k]\nrun = '''{run}'''\noutputs = ['?.o', '?.fatbin']"
    ));
    project.write("k.cu", "extern \"C\" __global__ void keep(int *x) { *x += 7; }\nextern \"C\" __global__ void scale(int *x) { *x += N; }\n");
    project.hermetic(&["build"]).succeeds();
    for (ending, places) in [
        (
            "o",
            &[
                ".nv_fatbin > sm_80 > .text.scale",
                ".nv_fatbin > sm_90a > .text.scale",
                ".nv_fatbin > compute_80 PTX > scale",
            ][..],
        ),
        ("fatbin", &["sm_80 > .text.scale", "compute_80 PTX > scale"]),
    ] {
        let found =
            causes(&project, &format!("hermetic-out/k/2.{ending}"), &format!("hermetic-out/k/3.{ending}"));
        assert!(
            places
                .iter()
                .all(|place| found.iter().any(|found| found.starts_with(&format!("content: {place} > ")))),
            "{found:#?}"
        );
        assert!(!found.iter().any(|found| found.contains("keep")), "{found:#?}");
    }
}
