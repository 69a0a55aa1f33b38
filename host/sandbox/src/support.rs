//! What this machine can enforce.

use std::{fs, ptr};

use serde::Serialize;

use crate::check;

/// The newest Landlock ABI whose additions the sandbox uses.
const NEWEST_ABI: u8 = 9;

/// What the kernel offers.
#[derive(Debug, Clone)]
pub struct Support {
    /// The version of Landlock in use, or why there is none.
    landlock: Result<u8, String>,
    seccomp: Result<(), String>,
}

/// One protection, and how it stands on this machine.
#[derive(Debug, Clone, Serialize)]
pub struct Protection {
    /// What it is called.
    pub name: &'static str,
    /// How well it holds.
    pub status: Level,
    /// Why.
    pub reason: String,
}

/// How well a protection holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// As the manual describes it.
    Enforced,
    /// With a gap or a cost that the reason names.
    Weaker,
    /// Not at all.
    Missing,
}

impl Support {
    /// Asks the kernel. Landlock is used at no version above `most`.
    pub fn probe(most: Option<u8>) -> Self {
        const VERSION: u32 = 1;
        let notify = libc::SECCOMP_RET_USER_NOTIF;
        // SAFETY: the first reads no memory with this flag, and the second reads one `u32`.
        let (landlock, seccomp) = unsafe {
            let landlock = check(libc::syscall(
                libc::SYS_landlock_create_ruleset,
                ptr::null::<u8>(),
                0,
                VERSION,
            ));
            (
                landlock,
                check(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_GET_ACTION_AVAIL, 0, &notify)),
            )
        };
        let landlock = match landlock
            .map(|abi| (abi.min(NEWEST_ABI.into()) as u8).min(most.unwrap_or(u8::MAX)))
        {
            Ok(0) => Err("Landlock is turned off by BGHOST_LANDLOCK_ABI=0".to_owned()),
            Ok(abi) => Ok(abi),
            Err(rustix::io::Errno::OPNOTSUPP) => {
                Err("Landlock is not enabled; add it to the kernel's `lsm=` list".to_owned())
            }
            Err(_) => Err(
                "Landlock is missing; it needs Linux 5.13, and a container must allow its calls"
                    .to_owned(),
            ),
        };
        Self {
            landlock,
            seccomp: seccomp
                .map(drop)
                .map_err(|_| "seccomp cannot notify a broker here".to_owned()),
        }
    }

    /// The version of Landlock to use, or why commands cannot be confined.
    pub fn abi(&self) -> Result<u8, String> {
        self.seccomp.clone().and(self.landlock.clone())
    }

    /// Each protection for commands. `trial` is how a command fared: whether it got a mount
    /// namespace, or why it did not start.
    pub fn protections(&self, trial: &Result<bool, String>) -> Vec<Protection> {
        use Level::{Enforced, Missing, Weaker};
        let working = self.abi().and_then(|abi| Ok((abi, trial.clone()?)));
        let (abi, mounts) = working.clone().unwrap_or_default();
        let with_mounts = |enforced: &str, weaker: &str| match mounts {
            true => (Enforced, enforced.to_owned()),
            false => (Weaker, format!("no mount namespace, so {weaker}")),
        };
        let brokered_below = |least, what: &str| match abi >= least {
            true => (Enforced, format!("Landlock keeps {what} inside the task")),
            false => (Enforced, format!("the broker keeps {what} inside the task")),
        };
        let confining = [
            (
                "files",
                match abi {
                    1 => (
                        Weaker,
                        "Landlock ABI 1 moves no file between folders, which rustc and npm need"
                            .to_owned(),
                    ),
                    _ => (Enforced, format!("Landlock ABI {abi}")),
                },
            ),
            (
                "system calls",
                (Enforced, "seccomp, with a broker for sockets and file modes".to_owned()),
            ),
            (
                "network",
                match fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").as_deref() {
                    Ok("2\n" | "3\n") => (
                        Weaker,
                        "ptrace_scope is above 1, so the broker cannot read an address or a path, and \
                         every connection and chmod fails".to_owned(),
                    ),
                    _ => (
                        Enforced,
                        "sockets are tied to loopback, and the broker makes each connection".to_owned(),
                    ),
                },
            ),
            ("signals", brokered_below(6, "signals")),
            (
                "deny inside allow",
                with_mounts(
                    "a mount covers each denied path",
                    "nothing can be created beside a denied path",
                ),
            ),
            (
                "git hooks, policies",
                with_mounts(
                    "they are mounted read-only",
                    "a change is found only at the task's end",
                ),
            ),
            (
                "shared memory",
                with_mounts(
                    "each command has its own /dev/shm",
                    "/dev/shm is shared with other programs",
                ),
            ),
        ];
        let refused = |reason: &String| (Missing, format!("{reason}; commands are refused"));
        let confining =
            confining.map(|(name, held)| (name, working.as_ref().map_or_else(refused, |_| held)));
        let always = [
            ("cleanup", (Enforced, "a supervisor kills all that a command leaves".to_owned())),
            ("whole-tree limits", tree_limits()),
        ];
        confining
            .into_iter()
            .chain(always)
            .map(|(name, (status, reason))| Protection { name, status, reason })
            .collect()
    }
}

/// bghost makes no cgroup, so a tree of processes is bounded only by one that bghost runs in.
fn tree_limits() -> (Level, String) {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/");
    let is_set = |file: &&str| {
        let mut above = std::path::Path::new(group).ancestors();
        above.any(|group| {
            fs::read_to_string(format!("/sys/fs/cgroup{}/{file}", group.display()))
                .is_ok_and(|limit| limit.trim() != "max")
        })
    };
    match ["memory.max", "pids.max"]
        .iter()
        .copied()
        .filter(is_set)
        .collect::<Vec<_>>()
        .join(" and ")
    {
        none if none.is_empty() => (
            Level::Missing,
            "no cgroup bounds a command's total memory, processes or disk".to_owned(),
        ),
        set => {
            (Level::Weaker, format!("the cgroup around bghost sets {set}, for all tasks together"))
        }
    }
}
