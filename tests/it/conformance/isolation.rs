//! A step reads nothing of the host, reaches nothing on it, and changes nothing but its outputs.

use std::io::ErrorKind::WouldBlock;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use super::{REPORT, Runner, on_every_runtime, probe};
use crate::fixture::{Project, run};
use crate::harness::need;

on_every_runtime!(
    host_files_and_variables_are_out_of_reach,
    listeners_are_reached_only_on_request,
    nothing_can_be_altered
);

fn host_files_and_variables_are_out_of_reach(runner: &Runner) {
    need(&["git"]);
    // The brackets keep `grep` from finding its own arguments.
    let project = probe(
        r#"while read -r path; do
            for top in '' /proc/1/root /proc/self/root /src/.. /proc/self/cwd/../..; do refused test -e "$top$path"; done
        done < host-paths
        refused cat by-link
        refused test -e ignored
        cat /proc/[0-9]*/environ 2>/dev/null | tr '\0' '\n' | grep -c -e from.the.host -e ^container= || true
        cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' '\n' | grep -cx -e '--runtim[e]' || true
        find /run -type f -size +0 2>/dev/null | wc -l"#,
        "",
    );
    project.write("../secret", "").write(".gitignore", "ignored\n").write("ignored", "");
    let paths = [project.outside("secret"), project.dir.clone(), project.cache.clone()];
    project.write("host-paths", paths.map(|path| format!("{}\n", path.display())).concat());
    project.sh("git init -q; ln -s ignored by-link");
    run(runner.command(&project, &["build"]).env("TOKEN", "from.the.host")).succeeds();
    assert_eq!(project.read(REPORT), "0\n0\n0\n");
}

/// The step with a network shows that the other's attempts would have been noticed.
fn listeners_are_reached_only_on_request(runner: &Runner) {
    let project =
        Project::new("lock = 'shell.lock'\n[step.closed]\nrun = ':'\n[step.open]\nrun = ':'\nnetwork = true");
    project.write("reach.c", include_str!("reach.c")).sh("cc -static -o reach reach.c");
    let socket = project.outside("socket").display().to_string();
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let _unix = [SocketAddr::from_abstract_name(&socket), SocketAddr::from_pathname(&socket)]
        .map(|address| UnixListener::bind_addr(&address.unwrap()).unwrap());
    let [tcp_port, udp_port] =
        [tcp.local_addr(), udp.local_addr()].map(|bound| bound.unwrap().port().to_string());
    let reached = |step| {
        runner
            .hermetic(&project, &["shell", step, "--", "./reach", &tcp_port, &udp_port, &socket, &socket])
            .succeeds()
            .stdout
    };

    udp.set_nonblocking(true).unwrap();
    assert_eq!(reached("closed"), "tcp=0 abstract=0 path=0\n");
    assert_eq!(udp.recv(&mut [0]).unwrap_err().kind(), WouldBlock);
    assert_eq!(reached("open"), "tcp=1 abstract=1 path=0\n");
    assert_eq!(udp.recv(&mut [0]).unwrap(), 1);
}

/// Both jobs have one copy of the source and of what they need, and those come from the store.
fn nothing_can_be_altered(runner: &Runner) {
    let project = probe(
        r#"for folder in / /etc /opt/base/bin /home /run /.hermetic /in /in/first; do refused touch $folder/new; done
        for file in /opt/base/bin/bash /etc/passwd /etc/hosts /in/first/made; do
            test -f $file
            refused chmod 777 $file
            refused tee -a $file
            refused rm -f $file
            refused ln $file linked
        done
        cat /in/first/made kept; ls
        echo changed >> kept; chmod 777 kept; rm gone; touch new /tmp/left; ls /tmp"#,
        "needs = ['first']\nmatrix.turn = [1, 2]\n\
         [step.first]\nrun = 'echo made > made; echo first >> kept'\noutputs = ['made']",
    );
    project.write("kept", "kept\n").write("gone", "");
    let checkout = || project.sh("ls -l --full-time kept gone; cat kept; test ! -e new").stdout;
    let before = checkout();
    runner.hermetic(&project, &["build", "-j1"]).succeeds();
    // This one takes the copies and the blobs that the first left.
    runner
        .hermetic(&project, &["shell", "probe/1", "--", "cat", "/in/first/made", "kept"])
        .succeeds()
        .prints("made\nkept\n");
    for turn in [1, 2] {
        assert_eq!(
            project.read(&format!("hermetic-out/probe/{turn}/report")),
            "made\nkept\ngone\nkept\nleft\n"
        );
    }
    assert_eq!(checkout(), before);
}
