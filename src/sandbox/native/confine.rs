//! The last stage: dropping the capabilities, limits and keyring that a step would inherit, and filtering
//! its system calls.

use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit};
use rustix::thread::{
    CapabilitySet, CapabilitySets, remove_capability_from_bounding_set, set_capabilities, set_no_new_privs,
};

use super::failure::{Failure, OrDenied};
use super::plan::Plan;
use super::seccomp;

/// What package managers need of root. They apply only to files that the caller owns.
const DRAFT_CAPABILITIES: CapabilitySet = CapabilitySet::DAC_OVERRIDE
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::SYS_CHROOT);

const SOFT_LIMITS: [(Resource, u64); 3] =
    [(Resource::Core, 0), (Resource::Stack, 8 << 20), (Resource::Nofile, 65_536)];

/// It applies to the calling thread, which is the one that must start the step.
pub fn apply(plan: &Plan) -> Result<(), Failure> {
    for (resource, wanted) in SOFT_LIMITS {
        let maximum = getrlimit(resource).maximum;
        let current = Some(maximum.map_or(wanted, |maximum| maximum.min(wanted)));
        setrlimit(resource, Rlimit { current, maximum }).or_denied("set resource limits")?;
    }
    leave_keyring();
    // The step shares init's uid. This keeps it from tracing init or opening init's descriptors.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).or_denied("shield the sandbox's init")?;
    drop_capabilities(if plan.draft { DRAFT_CAPABILITIES } else { CapabilitySet::empty() })
        .or_denied("drop capabilities")?;
    set_no_new_privs(true).or_denied("set no_new_privs")?;
    seccompiler::apply_filter(&seccomp::filter(plan.draft))
        .map_err(std::io::Error::other)
        .or_denied("install a seccomp filter")
}

/// Where this fails, for a full quota or an outer filter, the step's filter still refuses every key call.
fn leave_keyring() {
    // SAFETY: a null name asks for a new, anonymous keyring; no memory is read.
    unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, std::ptr::null::<u8>()) };
}

fn drop_capabilities(keep: CapabilitySet) -> Result<(), Errno> {
    for capability in (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
        if !keep.contains(capability) {
            match remove_capability_from_bounding_set(capability) {
                // Past the last one that this kernel has.
                Err(Errno::INVAL) => break,
                dropped => dropped?,
            }
        }
    }
    set_capabilities(
        None,
        CapabilitySets { effective: keep, permitted: keep, inheritable: CapabilitySet::empty() },
    )
}
