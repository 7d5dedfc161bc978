//! Starting a toolchain before it is locked.

use super::Locker;
use crate::base::{Error, Result};
use crate::model::Lock;
use crate::sandbox::Exit;
use crate::toolchain::assemble;
use crate::toolchain::assemble::runner::{Ran, Sandbox};

/// The toolkit's headers know which host compilers it accepts, so it is asked and no table is kept.
const COMPILE_A_KERNEL: &str = r#"
nvcc=$(command -v nvcc || command -v "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc") || exit 0
echo '__global__ void kernel() {}' >empty.cu
"$nvcc" -c empty.cu -o empty.o
"#;

pub fn run(locker: &Locker<'_>, lock: &Lock) -> Result<()> {
    check_variables(locker, lock)?;
    let toolchain = assemble::prepare(locker.cx, lock, locker.runtime)?;
    let sandbox = Sandbox::fixed(locker.cx, locker.runtime, &toolchain);
    let _task = locker.cx.events.task(format!("checking {}", lock.name()), None);
    sandbox.script(":", &[])?.run()?.or(does_not_start)?;
    if let Some(check) = &lock.content().definition.check {
        let failed =
            |_: &Ran| Error::step("the toolchain's check failed").at(locker.document.place(check.span()));
        sandbox.script(check.get_ref(), &[])?.run()?.or(failed)?;
    }
    sandbox.script(COMPILE_A_KERNEL, &[])?.run()?.or(|ran| {
        if !ran.log.contains("unsupported GNU version") {
            return Error::step("the toolchain's nvcc cannot compile an empty kernel");
        }
        Error::step("the toolchain's nvcc rejects its gcc")
            .hint("ask for an older gcc, or for a newer CUDA")
            .hint("if the toolchain has a second, older g++, set NVCC_PREPEND_FLAGS = \"-ccbin=PATH\" under [env]")
    })?;
    Ok(())
}

/// Only the assembled toolchain knows which variables `[env]` may name.
fn check_variables(locker: &Locker<'_>, lock: &Lock) -> Result<()> {
    let mut bare = lock.content().clone();
    let own = std::mem::take(&mut bare.definition.env);
    let toolchain = assemble::prepare(locker.cx, &locker.lock(bare)?, locker.runtime)?;
    let known = Sandbox::fixed(locker.cx, locker.runtime, &toolchain).env;
    own.values().try_for_each(|value| {
        let expanded = assemble::expand(value.get_ref(), &known);
        expanded.map(drop).map_err(|error| error.at(locker.document.place(value.span())))
    })
}

pub fn does_not_start(ran: &Ran) -> Error {
    let error = Error::step("the toolchain's shell does not start");
    if ran.log.contains("GLIBC_") {
        error.hint(
            "its programs need a newer glibc: raise `sysroot_linux-64`, or lower `glibc` under [virtual]",
        )
    } else if ran.exit == Exit::Code(139) {
        error.hint("a glibc older than 2.14 needs a kernel booted with vsyscall=emulate")
    } else {
        error
    }
}
