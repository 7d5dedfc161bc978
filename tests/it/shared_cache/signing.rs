//! With `--signers`, only what a trusted key pushed is used.

use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use prost::Message;

use super::runner::Runner;
use super::servers::Shared;
use crate::fixture::Project;
use crate::harness::need;

pub struct Office {
    pub shared: Shared,
    keys: Project,
}

impl Office {
    pub fn open() -> Self {
        need(&["ssh-keygen"]);
        let keys = Project::empty();
        keys.sh(r#"for key in main stranger; do ssh-keygen -q -t ed25519 -N '' -f $key; done
            echo "ci namespaces=\"hermetic-cache\" $(cat main.pub)" >signers
            echo "ci namespaces=\"git\" $(cat main.pub)" >for-git
            echo "ci $(cat stranger.pub)" >rotated"#);
        Self { shared: Shared::folder(), keys }
    }

    pub fn file(&self, name: &str) -> String {
        self.keys.path(name).display().to_string()
    }

    fn signing(&self, word: &str, key: &str) -> Runner {
        self.shared.admit(Runner::new(word)).with("HERMETIC_REMOTE_CACHE_KEY", &self.file(key))
    }

    fn release(&self, word: &str) -> Runner {
        self.shared.admit(Runner::new(word)).with("HERMETIC_REMOTE_CACHE_SIGNERS", &self.file("signers"))
    }

    fn entry(&self, key: &str) -> api::ActionResult {
        api::ActionResult::decode(&*self.shared.get(&self.shared.entry(key))).unwrap()
    }
}

#[apply(test!)]
fn only_an_entry_that_a_trusted_key_signed_is_used() {
    let office = Office::open();
    office.shared.admit(Runner::new("w")).build(&["--push"]).all("pushed");
    office.release("w").build(&[]).all("built").warns("it is not signed");
    office.signing("w", "stranger").build(&["--push", "--no-cache"]).all("pushed");
    office.release("w").build(&[]).all("built").warns("unknown signer");

    let main = office.signing("w", "main");
    main.build(&["--push", "--signers", &office.file("signers")]).all("pushed");
    office.release("w").build(&[]).all("pulled").quietly();
    office.shared.admit(Runner::bare("w")).build(&[]).all("pulled").quietly();
    office.release("w").build(&["--signers", &office.file("for-git")]).all("built").warns("namespaces");
}

#[apply(test!)]
fn a_signature_covers_the_key_and_the_outputs() {
    let office = Office::open();
    let [good, evil] =
        ["good", "evil"].map(|word| office.signing(word, "main").build(&["lib", "--push"]).key("lib"));
    let forge = |entry: api::ActionResult| {
        office.shared.set(&office.shared.entry(&good), Some(&entry.encode_to_vec()));
        let release = office.release("good");
        let built = release.build(&["lib"]).all("built");
        assert_eq!(release.read("hermetic-out/lib/out/deep/é x"), "good");
        built
    };
    let (real, other) = (office.entry(&good), office.entry(&evil));
    forge(other.clone()).warns("another key's");

    // A record that a reader with no signers believes, beside the real signature.
    let record = office.shared.get(&format!("cas/{}", other.output_files[0].digest.as_ref().unwrap().hash));
    let record = String::from_utf8(record).unwrap().replace(&evil, &good);
    office.shared.set(&office.shared.blob(&record), Some(record.as_bytes()));
    let mut mixed = other;
    mixed.output_files[0].digest.as_mut().unwrap().hash = super::runner::sha256(&record);
    mixed.output_files[1] = real.output_files[1].clone();
    forge(mixed).warns("other outputs than its record");

    let careless = office.shared.admit(Runner::new("good"));
    careless.build(&["lib"]).all("pulled");
    assert_eq!(careless.read("hermetic-out/lib/out/deep/é x"), "evil");
    careless.build(&["lib", "--remote-cache=", "--signers", &office.file("signers")]).all("built");
    assert_eq!(careless.read("hermetic-out/lib/out/deep/é x"), "good");
}

#[apply(test!)]
fn what_was_pulled_is_judged_again_and_is_never_signed() {
    let office = Office::open();
    office.shared.admit(Runner::new("w")).build(&["--push"]);
    let main = office.signing("w", "main");
    main.build(&["--push"]).all("pulled");
    main.build(&["--push"]).all("cached");
    main.build(&["--push", "--signers", &office.file("signers")]).all("pushed").warns("it is not signed");

    let release = office.release("w");
    release.build(&[]).all("pulled");
    release.build(&["--remote-cache="]).all("cached");
    release.build(&["--remote-cache=", "--signers", &office.file("rotated")]).all("built");
}

#[apply(test!)]
fn an_unsigned_result_does_not_linger_in_the_output_folder() {
    let office = Office::open();
    office.shared.admit(Runner::new("w")).build(&["--push"]);
    office.signing("w", "main").build(&["app/a", "--push", "--no-cache"]);
    let runner = office.shared.admit(Runner::bare("w"));
    runner.build(&[]).all("pulled");
    runner.build(&["lib", "--signers", &office.file("signers")]).all("cached");
    assert!(runner.path("hermetic-out/app/a").exists() && !runner.path("hermetic-out/app/b").exists());
}

#[apply(test!)]
fn a_key_in_the_checkout_is_no_source() {
    let office = Office::open();
    let runner = office.shared.admit(Runner::new("w")).with("HERMETIC_REMOTE_CACHE_KEY", "key");
    runner
        .write("hermetic.toml", "lock = 'shell.lock'\n[step.it]\nrun = 'test ! -e key'\noutputs = ['word']");
    runner.write("key", office.keys.read("main"));
    runner.build(&[]).all("built");
    runner.build(&["--push"]).all("pushed");
}
