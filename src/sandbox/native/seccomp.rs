//! The system calls that a step is refused, and those that only seem to succeed.
//!
//! Calls that need a capability fail without help. The filter covers what no namespace contains.
//! It is assembled here because seccompiler's compiler kills 32-bit programs, which old toolchains have.

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long};
use seccompiler::sock_filter;

use crate::model::contract::{GID, UID};

#[cfg(target_arch = "x86_64")]
const ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCH: u32 = 0xc000_00b7;
const ARCH_I386: u32 = 0x4000_0003;

/// Calls newer than `mseal` have not been reviewed, and get ENOSYS as they would from an older kernel.
const LAST_KNOWN: u32 = 462;

/// An "error" of zero is success with nothing done.
const PRETEND: i32 = 0;

/// A call's numbers for this machine's programs and for i386 programs.
type Call = (&'static [c_long], &'static [c_long]);

/// A condition on the low 32 bits of an argument.
#[derive(Clone, Copy)]
enum When {
    /// Under `mask`, they equal `value`.
    Masked { argument: u32, mask: u32, value: u32 },
    /// They are neither the step's own id nor -1, which stands for no change.
    OtherId { argument: u32 },
}

/// A call, the condition on it if there is one, and the errno that it then gets.
type Rule = (Call, Option<When>, i32);

const fn masked(argument: u32, mask: u32, value: u32) -> Option<When> {
    Some(When::Masked { argument, mask, value })
}

const fn other_id(argument: u32) -> Option<When> {
    Some(When::OtherId { argument })
}

const _: () = assert!(UID == GID, "`When::OtherId` serves for both");

const NEW_USER: u32 = libc::CLONE_NEWUSER as u32;
const IOCTL: Call = (&[libc::SYS_ioctl], &[54]);

const ALWAYS: &[Rule] = &[
    // ENOSYS makes a C library fall back on `clone`, whose flags a filter can read; EPERM would not.
    ((&[libc::SYS_clone3], &[435]), None, libc::ENOSYS),
    ((&[libc::SYS_clone, libc::SYS_unshare], &[120, 310]), masked(0, NEW_USER, NEW_USER), libc::EPERM),
    ((&[libc::SYS_add_key, libc::SYS_request_key, libc::SYS_keyctl], &[286, 287, 288]), None, libc::ENOSYS),
    // An io_uring performs calls that no filter sees.
    ((&[libc::SYS_io_uring_setup], &[425]), None, libc::ENOSYS),
    (
        (&[libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_userfaultfd], &[357, 336, 374]),
        None,
        libc::ENOSYS,
    ),
    ((&[libc::SYS_syslog], &[103]), None, libc::EPERM),
    // These type into a terminal.
    (IOCTL, masked(1, !0, libc::TIOCSTI as u32), libc::EPERM),
    (IOCTL, masked(1, !0, libc::TIOCLINUX as u32), libc::EPERM),
    // A virtual machine's sockets to its host cross network namespaces.
    ((&[libc::SYS_socket], &[359]), masked(0, !0, libc::AF_VSOCK as u32), libc::EAFNOSUPPORT),
    // i386's `socketcall(SYS_SOCKET)` keeps the family where a filter cannot read it.
    ((&[], &[102]), masked(0, !0, 1), libc::ENOSYS),
    // No groups: the caller's cannot be shed without root, and would show as `nogroup`. A negative size
    // is left to the kernel to refuse.
    ((&[libc::SYS_getgroups], &[80, 205]), masked(0, 1 << 31, 0), PRETEND),
];

const MKNODAT: Call = (&[libc::SYS_mknodat], &[297]);
#[cfg(target_arch = "x86_64")]
const BY_PATH: [&[c_long]; 2] = [&[libc::SYS_chown, libc::SYS_lchown], &[libc::SYS_mknod]];
#[cfg(not(target_arch = "x86_64"))]
const BY_PATH: [&[c_long]; 2] = [&[], &[]];

const CHOWN: [Call; 2] = [(BY_PATH[0], &[198, 212]), (&[libc::SYS_fchown], &[207])];
const FCHOWNAT: Call = (&[libc::SYS_fchownat], &[298]);
/// The calls that take one, two and three ids.
const SET_IDS: [Call; 3] = [
    (&[libc::SYS_setuid, libc::SYS_setgid], &[213, 214]),
    (&[libc::SYS_setreuid, libc::SYS_setregid], &[203, 204]),
    (&[libc::SYS_setresuid, libc::SYS_setresgid], &[208, 210]),
];

/// With one user mapped, the kernel calls any other id invalid. A plain user's EPERM is what fakeroot,
/// `cp -p` and many tests expect.
const STEP: &[Rule] = &[
    (CHOWN[0], other_id(1), libc::EPERM),
    (CHOWN[0], other_id(2), libc::EPERM),
    (CHOWN[1], other_id(1), libc::EPERM),
    (CHOWN[1], other_id(2), libc::EPERM),
    (FCHOWNAT, other_id(2), libc::EPERM),
    (FCHOWNAT, other_id(3), libc::EPERM),
    (SET_IDS[0], other_id(0), libc::EPERM),
    (SET_IDS[1], other_id(0), libc::EPERM),
    (SET_IDS[1], other_id(1), libc::EPERM),
    (SET_IDS[2], other_id(0), libc::EPERM),
    (SET_IDS[2], other_id(1), libc::EPERM),
    (SET_IDS[2], other_id(2), libc::EPERM),
];

/// dpkg and tar give up on either error.
const DRAFT: &[Rule] = &[
    ((BY_PATH[0], &[16, 182, 198, 212]), None, PRETEND),
    ((&[libc::SYS_fchown, libc::SYS_fchownat], &[95, 207, 298]), None, PRETEND),
    (
        (&[libc::SYS_setuid, libc::SYS_setreuid, libc::SYS_setresuid], &[23, 70, 164, 203, 208, 213]),
        None,
        PRETEND,
    ),
    (
        (&[libc::SYS_setgid, libc::SYS_setregid, libc::SYS_setresgid], &[46, 71, 170, 204, 210, 214]),
        None,
        PRETEND,
    ),
    ((&[libc::SYS_setgroups], &[81, 206]), None, PRETEND),
    ((BY_PATH[1], &[14]), masked(1, libc::S_IFMT, libc::S_IFCHR), PRETEND),
    ((BY_PATH[1], &[14]), masked(1, libc::S_IFMT, libc::S_IFBLK), PRETEND),
    (MKNODAT, masked(2, libc::S_IFMT, libc::S_IFCHR), PRETEND),
    (MKNODAT, masked(2, libc::S_IFMT, libc::S_IFBLK), PRETEND),
];

// Offsets in the kernel's `seccomp_data`.
const NUMBER_AT: u32 = 0;
const ARCH_AT: u32 = 4;
const ARGUMENTS_AT: u32 = 16;

pub fn filter(draft: bool) -> Vec<sock_filter> {
    let rules = || ALWAYS.iter().chain(if draft { DRAFT } else { STEP });
    let mut program = vec![load(ARCH_AT)];
    program.extend(if_equal(ARCH, section(rules().map(|&((own, _), when, errno)| (own, when, errno)))));
    program
        .extend(if_equal(ARCH_I386, section(rules().map(|&((_, i386), when, errno)| (i386, when, errno)))));
    program.push(fail(libc::ENOSYS));
    program
}

/// The rules of one architecture. Every path through it returns.
fn section(rules: impl Iterator<Item = (&'static [c_long], Option<When>, i32)>) -> Vec<sock_filter> {
    let mut program = vec![
        load(NUMBER_AT),
        sock_filter { jf: 1, ..op(BPF_JMP | BPF_JGT | BPF_K, LAST_KNOWN) },
        fail(libc::ENOSYS),
    ];
    for (numbers, when, errno) in rules {
        let (argument, test) = match when {
            None => (None, Vec::new()),
            Some(When::Masked { argument, mask, value }) => {
                let test = sock_filter { jf: 1, ..op(BPF_JMP | BPF_JEQ | BPF_K, value) };
                (Some(argument), vec![op(BPF_ALU | BPF_AND | BPF_K, mask), test])
            }
            Some(When::OtherId { argument }) => {
                let skip = |jt, id| sock_filter { jt, ..op(BPF_JMP | BPF_JEQ | BPF_K, id) };
                (Some(argument), vec![skip(2, UID), skip(1, !0)])
            }
        };
        let verdict = argument.map_or(vec![fail(errno)], |argument| {
            [vec![load(ARGUMENTS_AT + 8 * argument)], test, vec![fail(errno), load(NUMBER_AT)]].concat()
        });
        program.extend(numbers.iter().flat_map(|&number| if_equal(number as u32, verdict.clone())));
    }
    program.push(op(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW));
    program
}

fn if_equal(value: u32, then: Vec<sock_filter>) -> Vec<sock_filter> {
    let skip = u8::try_from(then.len()).expect("the rules above fit in one jump");
    [vec![sock_filter { jf: skip, ..op(BPF_JMP | BPF_JEQ | BPF_K, value) }], then].concat()
}

fn load(offset: u32) -> sock_filter {
    op(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn fail(errno: i32) -> sock_filter {
    op(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | errno.unsigned_abs())
}

fn op(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}
