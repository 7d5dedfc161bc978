//! Perl's hash order, the times in an RPM, and the date in a configure script.

use super::{project, report, report_on, steady_report};
use crate::conformance::Runtime;
use crate::fixture::{Project, repository};

const SPEC: &str = "\
Name: note
Version: 1
Release: 1
Summary: A note
License: MIT
BuildArch: noarch
%description
A note.
%install
mkdir -p %{buildroot}/opt
echo text > %{buildroot}/opt/note
%files
/opt/note
";

fn on_packaging_tools(keys: &str, script: &str) -> Project {
    project(repository("tests/it/cures/packaging.lock").to_str().unwrap(), keys, script)
}

#[apply(test!)]
fn perl_lists_a_hash_in_one_order() {
    let script = r#"echo '%h = map { $_ => 1 } a .. z; print keys %h, "\n"' > keys.pl
perl keys.pl; env -i PATH="$PATH" perl keys.pl; PERL_HASH_SEED=7 perl keys.pl
env -i $(command -v perl) -e 'print scalar(keys %ENV), "\n"'"#;
    let seen = steady_report(&on_packaging_tools("", script));
    let [plain, cleared, own, variables] = Vec::from_iter(seen.lines())[..] else { panic!("{seen}") };
    assert!(plain == cleared && plain != own && variables == "0", "{seen}");
    // Under any seed but 0, the order also follows from what else Perl has hashed, such as the environment.
    let from_manifest = steady_report(&on_packaging_tools("env.PERL_HASH_SEED = '7'", script));
    assert!(from_manifest.lines().all(|order| order != plain), "{from_manifest}");
}

#[apply(test!)]
fn an_rpm_has_the_steps_date_unless_the_user_says_otherwise() {
    let script = r#"build() {
    "$@" --quiet -ba --nodeps --dbpath /tmp/db -D '_tmppath /tmp' -D "_topdir $PWD/top" note.spec
    rpm --dbpath /tmp/db -qp --qf '%{BUILDTIME} %{FILEMTIMES} %{BUILDHOST}\n' top/RPMS/noarch/*.rpm |
        sed -E 's/\b(1[7-9]|2[0-9])[0-9]{8}\b/now/g'
}
build env -i PATH="$PATH" rpmbuild; build rpmbuild; sums=$(sha256sum top/RPMS/*/*.rpm top/SRPMS/*.rpm)
build rpmbuild -D 'clamp_mtime_to_source_date_epoch 0'
printf '%%use_source_date_epoch_as_buildtime 0\n%%_buildhost mine\n' > ~/.rpmmacros; build rpmbuild
echo "$sums""#;
    let project = on_packaging_tools("env.SOURCE_DATE_EPOCH = '1234567891'", script);
    let report = steady_report(project.write("note.spec", SPEC));
    let cured = "1234567891 1234567891 localhost\n";
    let expected = format!("{cured}{cured}1234567891 now localhost\nnow 1234567891 mine\n");
    assert!(report.starts_with(&expected), "{report}");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn an_engine_makes_the_same_rpm() {
    let script = r#"env -i PATH="$PATH" rpmbuild --quiet -bb --nodeps -D '_tmppath /tmp' -D "_topdir $PWD" note.spec
sha256sum RPMS/*/*.rpm"#;
    let project = on_packaging_tools("", script);
    project.write("note.spec", SPEC);
    assert_eq!(report_on(&Runtime::Docker.runner(), &project), report(&project));
}

/// A shell stands in for m4; `toolchain::distributions` has the real one.
#[apply(test!)]
fn date_gives_the_epoch_only_when_m4_runs_it() {
    let script = r#"cp $(command -v bash) m4; now=$(date +%Y)
./m4 -c 'sh -c "date +%F | cat"; SOURCE_DATE_EPOCH=86400 date +%F; env -u SOURCE_DATE_EPOCH date +%Y; :' | sed s/$now/now/
test $now -gt 2000"#;
    assert_eq!(report(&project("shell.lock", "", script)), "2000-01-01\n1970-01-02\nnow\n");
}
