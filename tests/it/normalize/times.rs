//! Files whose reader compares their age with that of their source.

use super::built;
use crate::harness::need;

/// `races SECONDS SOURCE DERIVED` packs the two with each order of times that a step's clock may give them.
const RACES: &str = r#"
races() {
    for gap in -$1 0 $1; do
        touch -d @1900000100 $2; touch -d @$((1900000100 + gap)) $3
        tar -cf ../in/race$gap.tar $2 $3; zip -q ../in/race$gap.zip $2 $3
    done
}
"#;
const RACES_AGREE: &str = "for x in tar zip; do for f in out/race*.$x; do cmp $f out/race0.$x; done; done";

#[apply(test!)]
fn clojure_takes_a_class_if_it_did_before() {
    need(&["clojure", "jar", "zip", "tar"]);
    let script = r#"
        echo '(ns greet) (def from "class")' > greet.clj
        clojure -cp . -e '(binding [*compile-path* "."] (compile (quote greet)))'; sed -i s/class/source/ greet.clj
        touch -d 2020-01-01 greet.clj; jar cf ../in/fresh.jar greet*
        touch -d 2019-01-01 *.class; jar cf ../in/stale.jar greet*
        races 2 greet.clj greet__init.class
    "#;
    let project = built(&[RACES, script].concat());
    for (jar, from) in [("fresh", "class"), ("stale", "source")] {
        project
            .sh(&format!("clojure -cp out/{jar}.jar -e '(require (quote greet)) greet/from'"))
            .prints(from);
    }
    project.sh(RACES_AGREE);
}

#[apply(test!)]
fn make_renews_what_it_would_have_renewed() {
    need(&["make", "tar", "zip"]);
    let script = r#"
        printf 'configure: configure.ac\n\t@echo renewed\n' > Makefile; touch -d 2020-01-01 configure.ac
        touch -d 2021-01-01 configure; tar -cf ../in/fresh.tar *
        touch -d 2019-01-01 configure; tar -cf ../in/stale.tar *
        races 10 configure.ac configure
    "#;
    let project = built(&[RACES, script].concat());
    for (tar, said) in [("fresh", "up to date"), ("stale", "renewed")] {
        project.sh(&format!("mkdir {tar}; cd {tar}; tar -xf ../out/{tar}.tar; LC_ALL=C make")).prints(said);
    }
    project.sh(RACES_AGREE);
}

#[apply(test!)]
fn stale_bytecode_stays_older_than_its_source() {
    need(&["tar", "cpio"]);
    let pairs = [
        ("a.elc", "a.el"),
        ("a.go", "a.scm"),
        ("usr/lib64/guile/3.0/site-ccache/b.go", "usr/share/guile/site/3.0/b.scm"),
    ];
    let make = |(code, source)| {
        format!(
            "mkdir -p $(dirname {code} {source}); touch -d @1700000000 {code}; touch -d @1700000001 {source}\n"
        )
    };
    let pack = "tar -cf ../in/a.tar *; find * | cpio -o -H odc > ../in/a.cpio";
    let project = built(&(pairs.map(make).concat() + pack));
    project.sh("mkdir tar cpio; tar -xf out/a.tar -C tar; cd cpio; cpio -im < ../out/a.cpio");
    for (code, source) in pairs {
        project.sh(&format!("for x in tar cpio; do test $x/{code} -ot $x/{source}; done"));
    }
}
