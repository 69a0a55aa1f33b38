//! From the supervisor to the command, without copying an address space.

use std::ffi::{CString, c_char, c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;

use rustix::io::Errno;
use rustix::process::{self, Pid, Resource, Rlimit, WaitOptions};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::sandbox::Restrictions;
use crate::{Plan, check};

const STACK: usize = 64 << 10;
/// The host raises its own limit, and a very high one makes some programs slow to start.
const MAX_DESCRIPTORS: u64 = 65_536;

/// Shared with the child, which runs while its parent is suspended.
struct Launch<'a> {
    plan: &'a Plan,
    program: CString,
    arguments: Vec<*const c_char>,
    variables: Vec<*const c_char>,
    restrictions: Option<Restrictions<'a>>,
    listener: Option<c_int>,
    failure: Option<(&'static str, Errno)>,
}

/// Starts the command, under a Landlock ruleset and a seccomp filter if they are given. Returns its
/// ID and the filter's listener.
pub(crate) fn launch(
    plan: &Plan,
    restrictions: Option<Restrictions<'_>>,
) -> io::Result<(Pid, Option<OwnedFd>)> {
    let arguments = plan
        .arguments
        .iter()
        .map(|argument| CString::new(&**argument))
        .collect::<Result<Vec<_>, _>>()?;
    let variables = plan
        .variables
        .iter()
        .map(|(name, value)| CString::new(format!("{name}={value}")))
        .collect::<Result<Vec<_>, _>>()?;
    let pointers =
        |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
    let mut launch = Launch {
        plan,
        program: CString::new(plan.program.as_os_str().as_encoded_bytes())?,
        arguments: pointers(&arguments),
        variables: pointers(&variables),
        restrictions,
        listener: None,
        failure: None,
    };
    let mut stack = Vec::<u128>::with_capacity(STACK / size_of::<u128>());
    // The table of descriptors is shared until `execve`, which is how the listener gets here.
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES | libc::SIGCHLD;
    // SAFETY: this process has one thread, and is suspended until the child has called `execve` or
    // exited, so `launch` and the stack are the child's alone until then.
    let pid = check(unsafe {
        libc::clone(
            child,
            stack.as_mut_ptr().add(stack.capacity()).cast(),
            flags,
            (&raw mut launch).cast(),
        )
    })?;
    let pid = Pid::from_raw(pid as i32).ok_or(Errno::SRCH)?;
    // SAFETY: the child opened it in the shared table, and nothing else owns it.
    let listener = launch.listener.map(|listener| unsafe { OwnedFd::from_raw_fd(listener) });
    let Some((step, errno)) = launch.failure else { return Ok((pid, listener)) };
    process::waitpid(Some(pid), WaitOptions::empty()).ok();
    Err(io::Error::other(match errno {
        Errno::BUSY => {
            "seccomp has a listener already, so this is inside another sandbox like it".to_owned()
        }
        _ => format!("cannot {step} {}: {}", plan.program.display(), io::Error::from(errno)),
    }))
}

extern "C" fn child(launch: *mut c_void) -> c_int {
    // SAFETY: `launch` passed this, and is suspended.
    let launch: &mut Launch<'_> = unsafe { &mut *launch.cast() };
    launch.failure = Some(match Launch::confine(launch) {
        Err(errno) => ("confine", errno),
        // SAFETY: both lists end with a null pointer, and their strings outlive the call.
        Ok(()) => (
            "run",
            check(unsafe {
                libc::execve(
                    launch.program.as_ptr(),
                    launch.arguments.as_ptr(),
                    launch.variables.as_ptr(),
                )
            })
            .err()
            .unwrap_or(Errno::IO),
        ),
    });
    127
}

impl Launch<'_> {
    fn confine(&mut self) -> rustix::io::Result<()> {
        process::setsid()?;
        if self.plan.terminal {
            process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        let descriptors = process::getrlimit(Resource::Nofile);
        let current = descriptors.current.map(|current| current.min(MAX_DESCRIPTORS));
        process::setrlimit(Resource::Nofile, Rlimit { current, ..descriptors })?;
        if let Some(bytes) = self.plan.memory {
            let bytes =
                Some(bytes.min(process::getrlimit(Resource::Data).maximum.unwrap_or(u64::MAX)));
            process::setrlimit(Resource::Data, Rlimit { current: bytes, maximum: bytes })?;
        }
        // SAFETY: the set is initialised before it is read, and the filter outlives the call.
        unsafe {
            let mut signals = MaybeUninit::uninit();
            libc::sigemptyset(signals.as_mut_ptr());
            libc::sigprocmask(libc::SIG_SETMASK, signals.as_ptr(), ptr::null_mut());
            let Some(Restrictions { ruleset, filter }) = &self.restrictions else { return Ok(()) };
            let none = CapabilitySet::empty();
            thread::set_capabilities(
                None,
                CapabilitySets { effective: none, permitted: none, inheritable: none },
            )?;
            thread::set_no_new_privs(true)?;
            check(libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0))?;

            let program =
                libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
            let install = |flags: libc::c_ulong| {
                check(libc::syscall(
                    libc::SYS_seccomp,
                    libc::SECCOMP_SET_MODE_FILTER,
                    flags,
                    &program,
                ))
            };
            // Without SPEC_ALLOW, older kernels slow the whole command down for having a filter.
            let flags =
                libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
            // From Linux 5.19 a signal need not interrupt a call that the broker has begun.
            let listener = install(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
                .or_else(|_| install(flags))?;
            self.listener = Some(listener as c_int);
        }
        Ok(())
    }
}
