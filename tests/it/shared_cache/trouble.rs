//! A cache that is down, silent or slow costs one warning, and a mistake in asking for one is an error.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use super::runner::Runner;
use super::servers::Shared;

fn impatient(runner: Runner) -> Runner {
    runner.with("HERMETIC_REMOTE_CACHE_TIMEOUT", "1")
}

fn frozen_then_down(mut server: Shared) {
    server.freeze();
    impatient(server.admit(Runner::new("w"))).build(&["--push"]).all("built").warns("silent or too slow");
    let _port = server.stop();
    server.admit(Runner::new("w")).build(&["--push"]).all("built").warns("going on without the shared cache");
    server
        .admit(Runner::bare("w"))
        .hermetic(&["cache", "evict", "lib", "--shared"])
        .exits(4)
        .says("cannot evict");
}

#[apply(test!)]
fn nginx_frozen_then_down() {
    frozen_then_down(Shared::nginx());
}

#[apply(test!)]
fn minio_frozen_then_down() {
    frozen_then_down(Shared::minio());
}

#[apply(test!)]
fn a_grpc_server_that_is_silent_or_down() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let runner = impatient(Runner::new("w")).using(&format!("grpc://{}", silent.local_addr().unwrap()));
    runner.build(&["--push"]).all("built").warns("silent or too slow");
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let runner = Runner::new("w").using(&format!("grpc://{}", closed.local_addr().unwrap()));
    runner.build(&["--push"]).all("built").warns("going on without the shared cache");
}

#[apply(test!)]
fn a_folder_that_is_absent_or_hangs() {
    let runner = Runner::new("w");
    let folder = runner.outside("mount");
    let runner = runner.using(&format!("file://{}", folder.display()));
    let key = runner.build(&[]).all("built").warns("No such file").key("lib");
    assert!(!folder.exists());
    runner.sh(&format!("rm -r ../cache/v1/results; mkdir -p ../mount/ac; mkfifo ../mount/ac/{key}"));
    impatient(runner).build(&[]).all("built").warns("silent or too slow");
}

#[apply(test!)]
fn a_server_that_never_stops_dripping() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || -> std::io::Result<()> {
        let (mut stream, _) = listener.accept()?;
        stream.read_exact(&mut [0; 4])?;
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")?;
        loop {
            stream.write_all(b"x")?;
            std::thread::sleep(Duration::from_millis(50));
        }
    });
    impatient(Runner::new("w")).using(&url).build(&[]).all("built").warns("silent or too slow");
}

#[apply(test!)]
fn a_damaged_local_file_is_not_pushed() {
    let shared = Shared::folder();
    let runner = shared.admit(Runner::new("sound"));
    let key = runner.build(&["lib"]).key("lib");
    let hash = super::runner::sha256("sound");
    runner.sh(&format!("printf SOUND >../cache/v1/blobs/{}/{hash}", &hash[..2]));
    runner.build(&["lib", "--push"]).warns("was damaged");
    for name in [shared.entry(&key), shared.blob("sound")] {
        assert!(!shared.path("data/cache").join(name).exists());
    }
    runner.build(&["lib", "--push"]).all("pushed").quietly();
    assert_eq!(shared.get(&shared.blob("sound")), b"sound");
}

#[apply(test!)]
fn many_damaged_local_files_are_pulled_again_in_one_go() {
    let shared = Shared::folder();
    let runner = shared.admit(Runner::new("w"));
    let step = "run = 'for n in $(seq 100); do echo sound $n >$n.txt; done'\noutputs = ['*.txt']";
    runner.write("hermetic.toml", format!("lock = 'shell.lock'\n[step.it]\n{step}"));
    runner.build(&["--push"]).all("pushed");
    let receipt = runner.receipt();

    runner.sh("rm -r hermetic-out; grep -rl '^sound' ../cache/v1/blobs | xargs sed -i s/^sound/SOUND/");
    let built = runner.build(&[]).all("pulled");
    assert_eq!(built.stderr.matches("was damaged").count(), 1, "{}", built.stderr);
    assert_eq!(runner.receipt(), receipt);
}

#[apply(test!)]
fn a_cache_inside_the_checkout_is_no_source() {
    let runner = Runner::new("w");
    runner.write("hermetic.toml", "lock = 'shell.lock'\n[step.it]\nrun = 'ls -R >seen'\noutputs = ['seen']");
    let url = format!("file://{}/my é cache", runner.dir.display());
    let runner = runner.using(&url);
    runner.build(&["--push"]).all("pushed");
    runner.sh("test -d 'my é cache/ac'; rm -r ../cache/v1/results");
    runner.build(&["--offline"]).all("pulled");
}

#[apply(test!)]
fn a_mistake_is_refused_before_anything_runs() {
    let runner = Runner::bare("w");
    let server = crate::image::server::Server::start(|_| unreachable!());
    let http = format!("http://{}", server.host);
    for (args, cause) in [
        (&["--push"][..], "--push needs a shared cache"),
        (&["--push", "--offline", "--remote-cache", &http], "--offline forbids pushing"),
        (&["--remote-cache", "/srv/cache"], "file:///FOLDER"),
        (&["--remote-cache", "file://srv/cache"], "absolute"),
        (&["--remote-cache", &http.replace("http", "ftp")], "no known scheme"),
        (&["--remote-cache", &format!("s3://bucket?endpoint={http}&regoin=x")], "region=NAME"),
        (&["--signers", "absent"], "absent"),
    ] {
        runner.hermetic(&[&["build"], args].concat()).exits(2).says(cause);
    }
    assert!(server.requests("").is_empty());
}
