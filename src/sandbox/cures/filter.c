/* Which system calls of a compiler its tracer is shown. A call that is not listed here is, so a new one is never missed. */

#include <asm/unistd.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>

#include "compiles.h"

/* They reach no file but one that was opened in the tracer's sight, and tell nothing that shapes a compiler's output. */
static const uint16_t HARMLESS[] = {
    __NR_write, __NR_close, __NR_fstat, __NR_lseek, __NR_mprotect, __NR_munmap, __NR_brk, __NR_mremap, __NR_madvise,
    __NR_msync, __NR_rt_sigaction, __NR_rt_sigprocmask, __NR_rt_sigreturn, __NR_rt_sigsuspend, __NR_sigaltstack,
    __NR_ioctl, __NR_fcntl, __NR_flock, __NR_pwrite64, __NR_writev, __NR_ftruncate, __NR_fallocate, __NR_fadvise64,
    __NR_fsync, __NR_fdatasync, __NR_fchmod, __NR_fchown, __NR_fstatfs, __NR_statfs, __NR_getcwd, __NR_fchdir,
    __NR_pipe, __NR_pipe2, __NR_dup, __NR_dup2, __NR_dup3, __NR_poll, __NR_ppoll, __NR_select, __NR_pselect6,
    __NR_clone, __NR_fork, __NR_vfork, __NR_exit, __NR_exit_group, __NR_wait4, __NR_waitid, __NR_kill, __NR_tgkill,
    __NR_futex, __NR_set_tid_address, __NR_set_robust_list, __NR_sched_yield, __NR_sched_getaffinity,
    __NR_nanosleep, __NR_clock_nanosleep, __NR_alarm, __NR_setitimer, __NR_restart_syscall, __NR_arch_prctl,
    __NR_prctl, __NR_personality, __NR_umask, __NR_getrlimit, __NR_setrlimit, __NR_prlimit64, __NR_getrusage,
    __NR_sysinfo, __NR_times, __NR_uname, __NR_time, __NR_gettimeofday, __NR_clock_gettime, __NR_clock_getres,
    __NR_getrandom, __NR_getpid, __NR_gettid, __NR_getpgrp, __NR_getpgid, __NR_getuid, __NR_geteuid, __NR_getgid,
    __NR_getegid, __NR_getgroups, __NR_getcpu, __NR_socket, __NR_getpeername, __NR_membarrier,
    __NR_sched_getparam, __NR_sched_getscheduler, __NR_sched_get_priority_max, __NR_sched_get_priority_min,
    __NR_getpriority, __NR_setpriority, __NR_getresuid, __NR_getresgid, __NR_mincore, __NR_rt_sigtimedwait,
    __NR_rt_sigpending, __NR_pause,
    /* rseq, clone3 and close_range, which older headers lack. */
    334, 435, 436,
};

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IF(value, skipped) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, skipped)
#define IF_ANY(bits, skipped) BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, bits, 0, skipped)
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define SHOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE)
#define SHOW_FOR_STDIN(number) IF(number, 4), LOAD(args[0]), IF(0, 1), SHOW, ALLOW
#define HIDE_OWN(number) IF(number, 4), LOAD(args[0]), IF(OWN_CALL, 1), ALLOW, SHOW

enum { EXECUTABLE = 4, EMPTY_PATH = 0x1000, WORKING_FOLDER = -100, NO_NEW_PRIVILEGES = 38, SET_SECCOMP = 22 };

static const struct sock_filter BY_ARGUMENT[] = {
    LOAD(arch), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0), SHOW, LOAD(nr),
    SHOW_FOR_STDIN(__NR_read), SHOW_FOR_STDIN(__NR_pread64), SHOW_FOR_STDIN(__NR_readv),
    IF(__NR_mmap, 4), LOAD(args[2]), IF_ANY(EXECUTABLE, 1), SHOW, ALLOW,
    /* This is how glibc 2.33 and later call `fstat`. */
    IF(__NR_newfstatat, 7), LOAD(args[0]), IF((uint32_t)WORKING_FOLDER, 1), SHOW, LOAD(args[3]), IF_ANY(EMPTY_PATH, 1), ALLOW, SHOW,
    HIDE_OWN(__NR_readlinkat), HIDE_OWN(__NR_openat),
    IF(__NR_getppid, 4), LOAD(args[0]), IF(OWN_CALL, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | WE_ARE_TRACED), ALLOW,
};

int install_filter(void) {
    enum { FIRST = sizeof BY_ARGUMENT / sizeof *BY_ARGUMENT, COUNT = sizeof HARMLESS / sizeof *HARMLESS };
    struct sock_filter rules[FIRST + COUNT + 2];
    for (int i = 0; i < FIRST; i++) rules[i] = BY_ARGUMENT[i];
    for (int i = 0; i < COUNT; i++)
        rules[FIRST + i] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, HARMLESS[i], COUNT - i, 0);
    rules[FIRST + COUNT] = (struct sock_filter)SHOW;
    rules[FIRST + COUNT + 1] = (struct sock_filter)ALLOW;
    struct sock_fprog program = {FIRST + COUNT + 2, rules};
    call6(__NR_prctl, NO_NEW_PRIVILEGES, 1, 0, 0, 0, 0);
    return call6(__NR_prctl, SET_SECCOMP, SECCOMP_MODE_FILTER, (long)&program, 0, 0, 0) == 0;
}
