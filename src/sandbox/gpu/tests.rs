//! CDI files that are damaged, hostile or unusual.

use std::fs;
use std::path::{Component, Path};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::{Gpus, cdi};
use crate::base::Result;

const YAML: &str = "cdiVersion: 0.6.0
kind: example.org/gpu
devices:
  - name: 0
    containerEdits: &first
      env: [WHICH=device]
      deviceNodes: [{path: /dev/card0, hostPath: /dev/zero, permissions: rw}]
  - name: twin
    containerEdits: *first
  - name: bare
containerEdits:
  env: [WHICH=file]
  deviceNodes:
    - path: /dev/null
  mounts:
    - {hostPath: /bin/sh, containerPath: /usr/lib/libone.so.1, type: none, options: [ro, bind]}
  hooks:
    - hookName: createContainer
      path: /usr/bin/nvidia-ctk
      args: [hook, create-symlinks, --link, 'libone.so.1::/usr/lib/libone.so']
";

fn sample() -> Value {
    serde_saphyr::from_str(&YAML.replace("name: 0", "name: '0'")).unwrap()
}

fn find(files: &[(&str, &[u8])], request: &str) -> Result<Option<Gpus>> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    cdi::find(folder.path().as_os_str(), &request.split(',').map(str::to_owned).collect::<Vec<_>>())
}

#[track_caller]
fn assert_refused(name: &str, text: &str, cause: &str) {
    let error = find(&[(name, text.as_bytes())], "all").unwrap_err();
    assert!(error.message.contains(name) && error.message.contains(cause), "{error}");
}

#[test]
fn a_files_edits_come_once_and_before_its_devices_which_need_none() {
    let gpus = find(&[("a.yaml", YAML.as_bytes())], "0,bare").unwrap().unwrap();
    assert_eq!(gpus.env["WHICH"], "device");
    assert_eq!(gpus.devices.iter().map(|node| &node.at).collect::<Vec<_>>(), ["/dev/card0", "/dev/null"]);
}

#[test]
fn a_broken_file_matters_only_if_the_device_is_in_no_other() {
    let files = [("a.yaml", YAML.as_bytes()), ("b.json", b"{")];
    assert!(find(&files, "0").unwrap().is_some());
    assert!(find(&files, "1").unwrap_err().message.contains("b.json"));
}

#[test]
fn a_device_that_one_folder_describes_twice_is_refused_when_asked_for() {
    let other = YAML.replace("twin", "other");
    let files = [("a.yaml", YAML.as_bytes()), ("b.yaml", other.as_bytes())];
    assert!(find(&files, "twin").unwrap().is_some());
    let message = find(&files, "0").unwrap_err().message;
    assert!(message.contains("a.yaml") && message.contains("b.yaml"), "{message}");
}

#[test]
fn what_cannot_be_honoured_is_named() {
    for (old, new, cause) in [
        ("0.6.0", "2.0.0", "cdiVersion"),
        ("example.org/gpu", "gpu", "VENDOR/CLASS"),
        ("type: none, options: [ro, bind]", "type: tmpfs", "tmpfs"),
        ("/bin/sh", "bin/sh", "not absolute"),
        ("/usr/lib/libone.so.1", "/src/planted", "/src is the sandbox's own"),
        ("/usr/lib/libone.so.1", "/home", "the sandbox's own"),
        ("WHICH=file", r#""A=\0""#, "NAME=VALUE"),
    ] {
        assert_refused("a.yaml", &YAML.replace(old, new), cause);
    }
}

#[test]
fn each_limit_is_a_refusal() {
    let mut many = sample();
    many["containerEdits"]["env"] = json!(vec!["A=b"; 4096]);
    assert_refused("many.json", &many.to_string(), "limit of 4096");
    assert_refused("large.json", &" ".repeat((16 << 20) + 1), "limit of 16 MiB");
    assert_refused("deep.yaml", &format!("{YAML}deep: {}", "[".repeat(100_000)), "not a CDI file");
    let aliases: String =
        (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1)).collect();
    assert_refused("bomb.yaml", &format!("{YAML}a0: &a0 x\n{aliases}"), "not a CDI file");
}

const PIECES: [&str; 16] =
    ["", "/", "../", "/../", "\0", "=", "::", "null", "[", "{", "\"", "*first", "\n", "é", "/src/", "--link"];

proptest! {
    #![proptest_config(Config { cases: 600, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_mutated_file_is_refused_or_stays_in_its_bounds(
        as_json: bool,
        edits in prop::collection::vec((any::<Index>(), 0..6_usize, select(&PIECES[..])), 1..3),
    ) {
        let (name, text) = if as_json { ("a.json", sample().to_string()) } else { ("a.yaml", YAML.to_owned()) };
        let mut bytes = text.into_bytes();
        for (at, cut, piece) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..bytes.len().min(at + cut), piece.bytes());
        }
        match find(&[(name, &bytes)], "all") {
            Err(error) => prop_assert_eq!(error.exit_code(), 4),
            Ok(None) => {}
            Ok(Some(gpus)) => {
                prop_assert!(gpus.devices.iter().all(|node| node.at.starts_with("/dev/")));
                prop_assert!(gpus.env.iter().all(|(name, value)| !name.is_empty() && !name.contains('\0') && !value.contains('\0')));
                for mount in gpus.devices.iter().chain(&gpus.mounts) {
                    let at = Path::new(&mount.at);
                    prop_assert!(mount.host.exists() && at.is_absolute() && !at.starts_with("/src"), "{mount:?}");
                    prop_assert!(at.components().all(|name| name != Component::ParentDir), "{mount:?}");
                }
            }
        }
    }
}
