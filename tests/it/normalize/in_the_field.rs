//! Faults reported against other tools, with the archive made inside the step.

use crate::fixture::Project;

/// Builds `script` under two umasks, times and orders, with and without normalising, then runs
/// `check` in a step that has one of the normalised files at `$FILE`.
fn only_normalised_ones_agree(lock: &str, output: &str, script: &str, check: &str) {
    let step = |name, normalize| {
        format!(
            r#"[step.{name}]
matrix = {{ mask = ["002", "022"] }}
normalize = {normalize}
outputs = ["{output}"]
run = '''
umask $MATRIX_MASK; unset SOURCE_DATE_EPOCH
age() {{ find "$@" -exec touch -h -d @1700000$MATRIX_MASK {{}} +; }}
list() {{ find "$@" | sort $(test $MATRIX_MASK = 002 || echo -r); }}
{script}
'''
"#
        )
    };
    let project = Project::new(&format!(
        "lock = '{lock}.lock'\n{}{}[step.check]\nneeds = ['on']\noutputs = ['again']\nrun = '''
FILE=/in/on/022/{output}\n{check}\ncp $FILE again'''",
        step("on", true),
        step("off", false),
    ));
    project.hermetic(&["build"]).succeeds();
    let read = |path: &str| std::fs::read(project.path("hermetic-out").join(path)).unwrap();
    let made = |job| read(&format!("{job}/{output}"));
    assert!(made("off/002") != made("off/022"));
    assert!(made("on/002") == made("on/022"));
    assert!(made("on/002") == read("check/again"), "a second pass changed it");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn a_wheel_that_follows_umask_and_folder_order() {
    only_normalised_ones_agree(
        "py312",
        "dist/p-1-py3-none-any.whl",
        r#"mkdir p; for m in __init__ a b; do echo "name = '$m'" > p/$m.py; done
echo 'echo ran' > p/tool; chmod +x p/tool; echo data | gzip > p/data.gz
echo 'import setuptools; setuptools.setup(name="p", version="1", packages=["p"], package_data={"p": ["*"]})' > setup.py
age .; python setup.py -q bdist_wheel
python -m wheel unpack dist/*.whl; age p-1; chmod +x p-1/p/tool; cd p-1
list . -type f | cut -c3- | python -c 'if 1:
    import sys, wheel.wheelfile
    with wheel.wheelfile.WheelFile("../dist/p-1-py3-none-any.whl", "w") as out:
        for name in sys.stdin.read().split():
            if not name.endswith("RECORD"): out.write(name)'"#,
        "python -m wheel unpack $FILE; pip install --no-index --target site $FILE
cd site; p/tool; python -c 'import p.a'; cd ..",
    );
}

#[apply(test!)]
fn a_tarball_that_takes_the_clock() {
    only_normalised_ones_agree(
        "shell",
        "p.tar.gz",
        "mkdir p; echo a > p/a; ln p/a p/hard; ln -s a p/soft; age p
list p | tar -cf p.tar --no-recursion -T -; age p.tar; gzip p.tar",
        "tar -xf $FILE; test p/a -ef p/hard; test $(readlink p/soft) = a; grep a p/soft",
    );
}

#[apply(test!)]
fn a_static_library_that_holds_times_and_owners() {
    only_normalised_ones_agree(
        "gcc7",
        "libp.a",
        "echo 'int f(void) { return 0; }' > z.c; echo 'int f(void) { return 1; }' > a.c
gcc -c z.c a.c; age .; ar qcU libp.a z.o a.o; ranlib -U libp.a",
        "echo 'int f(void); int main(void) { return f(); }' > main.c; gcc main.c $FILE; ./a.out",
    );
}
