//! Compiled Python stays valid, and a wheel's RECORD stays right.

use super::{built, same_either_way};
use crate::fixture::Project;
use crate::harness::need;

/// Python says which files it takes code from. `stale` is edited, to the same size, once compiled.
fn compiled_files_stay_as_valid_as_they_were(lock: &str) {
    let project = Project::new(&format!(
        r#"lock = "{lock}.lock"
[step.pack]
outputs = ["p.tar", "p.zip"]
run = '''
echo 'print("fresh")' > fresh.py; echo 'print("old")' > stale.py; touch -d "@1600$(shuf -i 100000-999999 -n 1)" *.py
python -c 'import fresh, stale'; echo 'print("new")' > stale.py
made=$(echo *); tar -cf p.tar $made; python -m zipfile -c p.zip $made
'''
[step.use]
needs = ["pack"]
outputs = ["log"]
run = '''
tar -xf /in/pack/p.tar; python -B -v -c 'import fresh, stale' > log 2>&1
PYTHONPATH=/in/pack/p.zip python -c 'import sys; sys.path.remove(""); import stale' | grep -x new
'''
"#
    ));
    project.hermetic(&["build"]).succeeds();
    let log = project.read("hermetic-out/use/log");
    assert!(log.lines().any(|line| line.contains("fresh") && line.contains(".pyc matches")), "{log}");
    assert!(log.lines().any(|line| line == "new"), "{log}");
    let first = project.read("hermetic-out/SHA256SUMS");
    project.hermetic(&["build", "--no-cache"]).succeeds();
    let packed = |sums: &str| sums.lines().filter(|line| line.contains("pack/")).collect::<String>();
    assert_eq!(packed(&first), packed(&project.read("hermetic-out/SHA256SUMS")));
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn python_2_7_to_3_12() {
    for lock in ["py27", "py34", "py35", "py36", "py312"] {
        compiled_files_stay_as_valid_as_they_were(lock);
    }
}

#[apply(test!)]
fn a_file_that_is_one_second_out_of_date_stays_so() {
    need(&["python3", "tar", "cpio", "zip", "unzip"]);
    let project = built(
        r#"
        echo 'print("old")' > m.py; touch -d @1700000000 m.py; SOURCE_DATE_EPOCH= python3 -m compileall -q .
        echo 'print("new")' > m.py; touch -d @1700000001 m.py
        tar -cf ../in/p.tar *; find * | cpio --quiet -o -H newc > ../in/p.cpio; zip -qr ../in/p.zip *
        "#,
    );
    for unpack in ["tar -xf ../out/p.tar", "cpio -im < ../out/p.cpio", "TZ=UTC unzip -q ../out/p.zip"] {
        project.sh(&format!("rm -rf x; mkdir x; cd x; {unpack}; python3 -c 'import m'")).prints("new");
    }
}

/// `edited` is changed after it is compiled, and `checked_in` was compiled from other code long ago.
#[apply(test!)]
fn outside_an_archive_only_what_was_current_is_current_in_the_next_step() {
    let project = Project::new(
        r#"lock = "py312.lock"
[step.compile]
run = """
unset SOURCE_DATE_EPOCH; mkdir p; cp -p fresh.py edited.py p; echo 'print("made")' > p/made.py
python -m compileall -q p; sed -i s/old/new/ p/edited.py
cp checked_in.py p; cp checked_in.bin p/__pycache__/checked_in.cpython-312.pyc
"""
outputs = ["p"]
[step.use]
needs = ["compile"]
run = "cd /in/compile/p; python -uBv -c 'import fresh, edited, made, checked_in' > /src/log 2>&1"
outputs = ["log"]
"#,
    );
    project.write("fresh.py", "").write("edited.py", "print('old')").write("checked_in.py", "");
    project.write("checked_in.bin", b"\xcb\r\r\n\0\0\0\0TIME\0\0\0\0\xe3");
    project.hermetic(&["build"]).succeeds();
    let used =
        project.sh(r"sed -n 's,.*pyc matches /in/compile/p/,,p; /^old$/p; /^new$/p' hermetic-out/use/log");
    assert_eq!(used.stdout, "fresh.py\nnew\nmade.py\n");
}

#[apply(test!)]
fn a_record_follows_the_members_that_were_rewritten() {
    need(&["python3", "gzip"]);
    let project = same_either_way(
        r#"
        mkdir p p-1.dist-info; echo x > 'p/a,"b"'; echo y > p/y.py; touch p-1.dist-info/METADATA; age .
        gzip 'p/a,"b"'; (cd p; SOURCE_DATE_EPOCH= python3 -m compileall -qb y.py)
        TZ=UTC python3 - $(list * -type f) <<'END'
import base64, csv, hashlib, io, sys, zipfile
record = io.StringIO()
with zipfile.ZipFile("../in/p-1-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
    for name in sys.argv[1:]:
        data = open(name, "rb").read()
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        csv.writer(record).writerow([name, "sha256=" + digest, len(data)])
        wheel.write(name)
    wheel.writestr("p-1.dist-info/RECORD", record.getvalue() + "p-1.dist-info/RECORD,,\r\n")
END
        "#,
    );
    project
        .sh(r#"python3 - <<'END'
import base64, csv, hashlib, zipfile
wheel = zipfile.ZipFile("out/p-1-py3-none-any.whl")
rows = list(csv.reader(wheel.read("p-1.dist-info/RECORD").decode().splitlines()))
assert sorted(row[0] for row in rows) == sorted(wheel.namelist())
for name, checksum, size in (row for row in rows if row[1]):
    digest = base64.urlsafe_b64encode(hashlib.sha256(wheel.read(name)).digest()).decode().rstrip("=")
    assert (checksum, int(size)) == ("sha256=" + digest, len(wheel.read(name))), name
print(len(rows), wheel.namelist()[-1])
END"#)
        .prints("5 p-1.dist-info/RECORD");
}
