//! `hermetic shell` on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::step;
use crate::conformance::eventually;
use crate::fixture::Project;

struct Session {
    hermetic: Child,
    master: File,
    slave: File,
    screen: Arc<Mutex<Vec<u8>>>,
}

impl Session {
    fn open(project: &Project) -> Self {
        let master =
            File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap());
        unlockpt(&master).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave =
            File::from(rustix::fs::open(ptsname(&master, []).unwrap(), flags, Mode::empty()).unwrap());
        resize(&master, 31, 97);
        let stream = || slave.try_clone().unwrap();
        let mut command = project.command(&["shell", "--runtime", "native"]);
        let hermetic = command.stdin(stream()).stdout(stream()).stderr(stream()).spawn().unwrap();
        let screen = Arc::new(Mutex::new(Vec::new()));
        let (mut output, shown) = (master.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..count]);
            }
        });
        let mut session = Self { hermetic, master, slave, screen };
        eventually("the terminal is raw", || {
            assert_eq!(session.hermetic.try_wait().unwrap(), None, "{}", session.shown());
            !session.is_cooked()
        });
        session
    }

    fn is_cooked(&self) -> bool {
        tcgetattr(&self.slave)
            .unwrap()
            .local_modes
            .contains(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG)
    }

    fn shown(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned()
    }

    /// `answer` must not be part of `keys`, which the terminal echoes.
    fn ask(&mut self, keys: &str, answer: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
        eventually(&format!("the shell shows {answer:?}"), || self.shown().contains(answer));
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.hermetic), signal).unwrap();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        drop(self.hermetic.kill());
    }
}

fn resize(terminal: &File, rows: u16, columns: u16) {
    tcsetwinsize(terminal, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

#[apply(test!)]
fn a_shell_has_its_own_terminal_with_size_and_job_control() {
    let project = step(":");
    let mut session = Session::open(&project);
    session.ask("echo $(tty) $(stty size) >/dev/tty\n", "/dev/pts/0 31 97");
    resize(&session.master, 40, 120);
    session.signal(Signal::WINCH);
    session.ask("while stty size | grep -q 31; do sleep 0.05; done; stty size\n", "40 120");

    session.ask("sh -c 'echo job$((1+1)); exec sleep 900'\n", "job2");
    session.ask("\x1a", "Stopped");
    session.ask(
        "sh -c 'trap \"echo got$((2+1)); exit\" INT; echo job$((2+2)); while :; do sleep 0.1; done'\n",
        "job4",
    );
    session.ask("\x03", "got3");
    session.ask("kill -9 %1; wait %1; echo gone$((2+3))\n", "gone5");
    session.ask("exit 7\n", "");
    assert_eq!(session.hermetic.wait().unwrap().code(), Some(7));
    assert!(session.is_cooked());
}

#[apply(test!)]
fn the_terminal_is_restored_when_hermetic_is_told_to_stop() {
    let project = step(":");
    let mut session = Session::open(&project);
    session.signal(Signal::TERM);
    assert_eq!(session.hermetic.wait().unwrap().code(), Some(143));
    assert!(session.is_cooked());
}
