//! What a step does not inherit from its caller, and what the kernel refuses it.

use super::{build, seen, step, wrapped};
use crate::harness::skip;

#[apply(test!)]
fn the_callers_descriptors_signals_and_limits_stay_outside() {
    let project = step("ls /proc/self/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status; ulimit -s; umask");
    let plain = seen(&project, "");
    assert_eq!(plain, "0\n1\n2\n3\nSigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n8192\n0022\n");
    let caller = "trap '' HUP QUIT USR1; ulimit -S -s 4000; umask 077; exec \"$@\" 7</ 8<hermetic.toml";
    wrapped(&[], caller, &build(&project)).succeeds();
    assert_eq!(project.read("hermetic-out/it/seen"), plain);
}

/// It only asks whether a file could be written, and writes none.
#[apply(test!)]
fn nothing_of_the_machine_is_writable_or_exposed_in_proc_and_sys() {
    let project = step(
        "find /proc /sys -path '/proc/[0-9]*' -prune -o -type f -writable -exec test -f {} \\; -print
         cat /proc/kallsyms /proc/keys /proc/timer_list /proc/slabinfo 2>/dev/null || :
         cat /proc/1/environ 2>/dev/null || echo shielded
         ls -A /sys /dev | tr '\\n' ' '",
    );
    assert_eq!(
        seen(&project, ""),
        "shielded\n/dev: fd full null ptmx pts random shm stderr stdin stdout tty urandom zero  /sys: class devices "
    );
}

#[apply(test!)]
fn refused_calls_fail_so_that_programs_carry_on() {
    let project = step("./calls");
    project.write("calls.c", include_str!("calls.c")).sh("cc -static -pthread -o calls calls.c");
    assert_eq!(
        seen(&project, ""),
        "clone3: ENOSYS\nunknown: ENOSYS\nkeyctl: ENOSYS\nio_uring: ENOSYS\nuser namespace: EPERM\nthread: ran\n"
    );
}

#[apply(test!)]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_runs_under_the_same_filter() {
    let project = step("./old || echo $?");
    // It exits with the error number of `unshare(CLONE_NEWUSER)`.
    let code =
        "mov $310, %eax; mov $0x10000000, %ebx; int $0x80; neg %eax; mov %eax, %ebx; mov $1, %eax; int $0x80";
    project
        .write("old.s", format!(".globl _start\n_start: {code}\n"))
        .sh("cc -m32 -nostdlib -static -o old old.s");
    if std::process::Command::new(project.path("old")).status().is_err() {
        skip("this kernel runs no 32-bit programs");
    }
    assert_eq!(seen(&project, ""), "1\n");
}
