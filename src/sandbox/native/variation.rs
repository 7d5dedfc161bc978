//! Acting like another machine: cores, process ids, addresses and the kernel's release.

use std::{fs, io, thread};

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::base::{IoContext, Result};
use crate::sandbox::Variation;

/// More digits than usual, and below the smallest `pid_max` in use.
const SHIFTED_PID: u32 = 12_345;

/// It changes the calling thread, which must be the one that starts the step.
pub fn apply(variation: &Variation) -> Result<()> {
    if variation.one_core {
        let mut only = CpuSet::new();
        only.set(sched_getcpu());
        sched_setaffinity(None, &only).cannot("keep to", "one core")?;
    }
    // Only kernels built for checkpoint and restore have the file. On others, threads use up the ids.
    if variation.shift_pids && fs::write("/proc/sys/kernel/ns_last_pid", SHIFTED_PID.to_string()).is_err() {
        (0..SHIFTED_PID).for_each(|_| thread::scope(|scope| drop(scope.spawn(|| {}))));
    }
    let flag = |wanted, flag| if wanted { flag } else { 0 };
    // Also when nothing varies, so that a caller's `setarch` does not reach the step.
    set_personality(
        flag(variation.fixed_addresses, libc::ADDR_NO_RANDOMIZE)
            | flag(variation.other_kernel, libc::UNAME26),
    )
    .cannot("set", "the step's personality")
}

/// The variations that would make a difference on this machine.
pub fn honoured(sorted_folders: bool) -> Variation {
    // A personality belongs to one thread, and an outer container's filter may refuse it.
    let allowed = |flag| thread::spawn(move || set_personality(flag).is_ok()).join().unwrap_or(false);
    let randomised =
        fs::read_to_string("/proc/sys/kernel/randomize_va_space").is_ok_and(|level| level.trim() != "0");
    Variation {
        one_core: sched_getaffinity(None).is_ok_and(|cores| cores.count() > 1),
        shift_pids: true,
        reverse_folders: sorted_folders,
        fixed_addresses: randomised && allowed(libc::ADDR_NO_RANDOMIZE),
        other_kernel: allowed(libc::UNAME26),
    }
}

fn set_personality(flags: libc::c_int) -> io::Result<()> {
    const QUERY: libc::c_ulong = 0xffff_ffff;
    // SAFETY: the call takes a number and touches no memory. The query never fails where it exists.
    let failed = unsafe { libc::personality(QUERY).max(0) != flags && libc::personality(flags as _) < 0 };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}
