//! The list of running jobs, as a terminal shows it.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::fixture::{BINARY, Project, run};
use crate::harness::need;

/// A tmux of its own, 40 columns by 12 rows, with a shell in the project.
struct Terminal(Project);

impl Terminal {
    fn tmux(&self, args: &[&str]) -> Command {
        let mut command = Command::new("tmux");
        command
            .args(["-f", "/dev/null", "-S"])
            .arg(self.0.outside("tmux"))
            .args(args)
            .current_dir(&self.0.dir);
        let settings = self.0.command(&[]);
        for (name, value) in settings.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }

    /// All that it has shown and not erased, once `holds` is true of that.
    fn wait(&self, holds: impl Fn(&str) -> bool) -> String {
        let start = Instant::now();
        loop {
            let screen = run(&mut self.tmux(&["capture-pane", "-p", "-J", "-S", "-"])).succeeds().stdout;
            if holds(&screen) {
                return screen;
            }
            assert!(start.elapsed() < Duration::from_secs(300), "{screen}");
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        drop(self.tmux(&["kill-server"]).output());
    }
}

#[apply(test!)]
fn more_jobs_than_fit_are_counted_and_ctrl_c_leaves_only_their_logs() {
    need(&["tmux"]);
    let terminal = Terminal(Project::new(
        r#"lock = "shell.lock"
           [step.a-name-that-is-too-long-for-one-line]
           matrix = { n = ["1", "2", "3", "4", "5", "6", "7", "8"] }
           outputs = ["made"]
           run = 'printf "5%%\r100%%\n"; sleep 600'"#,
    ));
    run(&mut terminal.tmux(&["new-session", "-d", "-x", "40", "-y", "12", "sh"])).succeeds();
    let build = format!("sh -c 'trap : INT; printf typed; \"{BINARY}\" build -j8; echo ended with $?'");
    run(&mut terminal.tmux(&["send-keys", &build, "Enter"])).succeeds();
    terminal.wait(|screen| {
        let count = |text| screen.matches(text).count();
        (count("| 100%"), count("building"), count("and 3 more")) == (8, 5, 1)
    });
    run(&mut terminal.tmux(&["send-keys", "C-c"])).succeeds();
    let screen = terminal.wait(|screen| screen.contains("ended with 130"));
    assert_eq!(screen.matches("| 100%").count(), 8, "{screen}");
    assert!(["building", "more", "5%"].iter().all(|text| !screen.contains(text)), "{screen}");
}
