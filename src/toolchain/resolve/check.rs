//! Checking that a toolchain works before its lock is written: its shell, its own `check`, and nvcc.

use super::resolver::Resolver;
use crate::base::{Error, Result};
use crate::model::Lock;
use crate::sandbox::Exit;
use crate::toolchain::assemble;
use crate::toolchain::assemble::runner::Output;

/// The toolkit's headers know which host compilers it accepts, so it is asked and no table is kept.
const COMPILE_A_KERNEL: &str = r#"
nvcc=$(command -v nvcc || command -v "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc") || exit 0
echo '__global__ void kernel() {}' >empty.cu
"$nvcc" -c empty.cu -o empty.o
"#;

pub fn run(resolver: &Resolver<'_>, lock: &Lock) -> Result<()> {
    variables(resolver, lock)?;
    let runner = resolver.runner(assemble::prepare(resolver.cx, lock, resolver.runtime)?);
    let _task = resolver.cx.events.task(format!("checking {}", lock.name()), None);
    runner.script(":")?.run()?.success_or(does_not_start)?;
    if let Some(check) = &lock.content().definition.check {
        let failed = |_: &Output| Error::step("the toolchain's check failed").at(resolver.place(check));
        runner.script(check.get_ref())?.run()?.success_or(failed)?;
    }
    runner.script(COMPILE_A_KERNEL)?.run()?.success_or(|output| {
        if !output.log.contains("unsupported GNU version") {
            return Error::step("the toolchain's nvcc cannot compile an empty kernel");
        }
        Error::step("the toolchain's nvcc rejects its gcc")
            .hint("ask for an older gcc, or for a newer CUDA")
            .hint("if the toolchain has a second, older g++, set NVCC_PREPEND_FLAGS = \"-ccbin=PATH\" under [env]")
    })?;
    Ok(())
}

/// Only the assembled toolchain knows which variables `[env]` may name.
pub fn variables(resolver: &Resolver<'_>, lock: &Lock) -> Result<()> {
    let known = resolver.runner(resolver.prepare_without_env(lock.content())?).env;
    lock.content().definition.env.values().try_for_each(|value| {
        let expanded = assemble::expand(value.get_ref(), &known);
        expanded.map(drop).map_err(|error| error.at(resolver.place(value)))
    })
}

/// The error for a shell that fails before it runs anything.
pub fn does_not_start(output: &Output) -> Error {
    let error = Error::step("the toolchain's shell does not start");
    if output.log.contains("GLIBC_") {
        error.hint(
            "its programs need a newer glibc: raise `sysroot_linux-64`, or lower `glibc` under [virtual]",
        )
    } else if output.exit == Exit::Code(139) {
        error.hint("a glibc older than 2.14 needs a kernel booted with vsyscall=emulate")
    } else {
        error
    }
}
