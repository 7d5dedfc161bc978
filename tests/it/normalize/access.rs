//! Modes are never widened, and owners that the build chose stay.

use super::built;
use crate::fixture::Project;
use crate::harness::need;

#[apply(test!)]
fn only_wheels_and_jars_are_opened() {
    need(&["tar", "cpio", "zip", "unzip", "ar"]);
    let project = built(
        "for mode in 400 600 640 660 664 666 750; do touch $mode; chmod $mode $mode; done
        tar -cf ../in/a.tar --owner=0 --group=0 *; ls | cpio --quiet -o -H newc -R 0:0 > ../in/a.cpio
        ar qcU ../in/a.a *; zip -qX ../in/a.zip *; cp ../in/a.zip ../in/a.whl; cp ../in/a.zip ../in/a.jar",
    );
    let modes = |list: &str| {
        project.sh(&format!("{list} | grep -Eo '[-r][-w][-x][-r][-w][-x][-r][-w][-x] ' | xargs")).stdout
    };
    for list in ["tar -tvf out/a.tar", "cpio -tv < out/a.cpio", "ar tv out/a.a", "unzip -Z out/a.zip"] {
        assert_eq!(
            modes(list),
            "r-------- rw------- rw-r----- rw-rw---- rw-r--r-- rw-rw-rw- rwxr-x---\n",
            "{list}"
        );
    }
    for list in ["unzip -Z out/a.whl", "unzip -Z out/a.jar"] {
        assert_eq!(modes(list), format!("r--r--r-- {}rwxr-xr-x\n", "rw-r--r-- ".repeat(5)));
    }
}

#[apply(test!)]
fn the_steps_user_becomes_root_and_other_owners_stay() {
    need(&["tar"]);
    let project = Project::new(
        r#"lock = "shell.lock"
[step.s]
outputs = ["a.tar"]
run = '''
touch a b c d e; tar -cf a.tar --format=pax a; tar -rf a.tar --numeric-owner b
tar -rf a.tar --owner=app:1000 --group=app:1000 c; tar -rf a.tar --group=games:60 --mode=664 d
tar -rf a.tar --owner=large:3000000 e
'''"#,
    );
    project.hermetic(&["build"]).succeeds();
    let list = |flag| {
        project.sh(&format!("tar -tv {flag} -f hermetic-out/s/a.tar | awk '{{print $2}}' | xargs")).stdout
    };
    assert_eq!(list(""), "root/root root/root app/app root/games large/root\n");
    assert_eq!(list("--numeric-owner"), "0/0 0/0 1000/1000 0/60 3000000/0\n");
    project.sh("tar -tvf hermetic-out/s/a.tar d").prints("-rw-rw-r--");
}

#[apply(test!)]
fn what_was_given_away_under_fakeroot_stays_so() {
    need(&["fakeroot", "tar", "cpio", "zip", "unzip", "dpkg-deb", "dpkg"]);
    let project = built(
        r#"
        mkdir -p r/home r/db r/DEBIAN; touch r/db/key; chmod 600 r/db/key; chmod 700 r/db
        printf 'Package: p\nVersion: 1\nArchitecture: all\nMaintainer: m\nDescription: d\n' > r/DEBIAN/control
        fakeroot sh -ec 'chown -R 0:0 r; chown -R 4321:4322 r/db; chown 1000:1000 r/home
            tar -cf ../in/a.tar --numeric-owner r; find r | cpio --quiet -o -H newc > ../in/a.cpio
            zip -qr ../in/a.zip r; dpkg-deb -b r ../in/a.deb'
        "#,
    );
    let install =
        "mkdir -p r/var/lib/dpkg; PATH=$PATH:/usr/sbin:/sbin dpkg --root=r --log=log -i ../out/a.deb";
    for unpack in ["tar -xf ../out/a.tar", "cpio -i < ../out/a.cpio", "unzip -qX ../out/a.zip"] {
        project
            .sh(&format!(
                "rm -rf x; mkdir x; cd x; fakeroot sh -ec '{unpack}; stat -c %a,%u,%g r/db r/db/key r/home'"
            ))
            .prints("700,4321,4322\n600,4321,4322\n755,1000,1000\n");
    }
    project
        .sh(&format!("mkdir y; cd y; fakeroot sh -ec '{install}; stat -c %a,%u,%g r/db r/db/key'"))
        .prints("700,4321,4322\n600,4321,4322\n");
}
