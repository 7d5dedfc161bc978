//! The keys that people have, and keeping them from the steps.

use std::process::{Child, Command, Stdio};

use super::{COPY, MADE, built, hermetic, trust, unbuilt, verify_signed};
use crate::fixture::run;
use crate::harness::need;

const ATTEST: [&str; 5] = ["attest", "-o", "../key.json", "--key", "../key"];

struct Agent(Child);

impl Drop for Agent {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

#[apply(test!)]
fn ed25519_rsa_and_each_ecdsa_curve_sign_from_a_file_and_through_an_agent() {
    need(&["ssh-agent", "ssh-add"]);
    let project = built(COPY);
    let socket = project.outside("agent");
    let agent = Command::new("ssh-agent").arg("-Da").arg(&socket).stdout(Stdio::piped()).spawn();
    let mut agent = Agent(agent.unwrap());
    // It prints its variables once it listens.
    std::io::Read::read_exact(agent.0.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    let through_agent = || {
        run(project
            .command(&["attest", "-o", "../agent.json", "--key", "../key.pub"])
            .env("SSH_AUTH_SOCK", &socket))
    };

    for kind in ["ed25519", "rsa -b 2048", "ecdsa -b 256", "ecdsa -b 384", "ecdsa -b 521"] {
        trust(&project, "key", &format!("-t {kind}"));
        project.hermetic(&ATTEST).succeeds();
        verify_signed(&project, "../key.json").succeeds();
        through_agent().exits(4).says("ssh-add");
        project.sh("SSH_AUTH_SOCK=../agent ssh-add -q ../key; rm ../key");
        through_agent().succeeds();
        verify_signed(&project, "../agent.json").succeeds();
    }
}

#[apply(test!)]
fn a_passphrase_opens_the_key_and_no_step_sees_either() {
    let snoop = "run = 'cat /proc/[0-9]*/environ > made || true; env >> made; ls -R /src /home >> made; cat * > /dev/null'";
    let project = unbuilt(snoop);
    trust(&project, "key", "-t ed25519 -a 2 -N 'pässe word'");
    project.sh("cp ../key copied-secret");
    let attest = |passphrase: &str| {
        run(project.command(&ATTEST).arg("--rebuild").env("HERMETIC_KEY_PASSPHRASE", passphrase))
    };
    hermetic(&project, &ATTEST.join(" ")).exits(2).says("HERMETIC_KEY_PASSPHRASE");
    attest("wrong").exits(2).says("the passphrase is wrong");
    attest("pässe word").succeeds().says("`copied-secret` is the key, and is left out");
    let seen = project.read(MADE);
    assert!(seen.contains("a.txt") && !seen.contains("secret") && !seen.contains("word"), "{seen}");
    verify_signed(&project, "../key.json --threshold 1").succeeds();
}

#[apply(test!)]
fn a_key_that_a_build_could_read_or_that_cannot_sign_is_refused() {
    let project = unbuilt(COPY);
    trust(&project, "key", "-t ed25519");
    project.sh("cp ../key secret; ssh-keygen -q -t rsa -b 1024 -N '' -f ../rsa");
    hermetic(&project, "build").succeeds();
    project.hermetic(&ATTEST).exits(2).says("the key is the source file `secret`");
    hermetic(&project, "attest --key ../rsa -o ../key.json").exits(2).says("an RSA key needs 2048");
    hermetic(&project, "attest --key a.txt -o ../key.json").exits(2).says("not an OpenSSH key");
    hermetic(&project, "attest --key ../key -o ../key").exits(2).says("would overwrite the key");
    assert!(!project.path("../key.json").exists());
}

#[apply(test!)]
fn a_comment_may_be_in_any_encoding_and_a_manifest_may_not() {
    let project = built(COPY);
    super::attest(&project, "a", "");
    project.sh(r#"printf '# J\374rgen\na %s J\374rgen\n' "$(cat ../a.pub)" > ../signers"#);
    verify_signed(&project, "../a.json").succeeds();
    project.sh(r"printf '\n# J\374rgen\n' >> hermetic.toml");
    hermetic(&project, "build")
        .exits(2)
        .says("hermetic.toml:5: this line is not UTF-8")
        .says("save the file as UTF-8");
}
