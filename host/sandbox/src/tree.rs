//! The processes below this one. It is a subreaper, so none can leave: an orphan becomes its child.

use std::collections::HashMap;
use std::fs;

use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};

fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

/// Asking `waitid` is far quicker than reading each process's parent from `/proc`.
pub(crate) fn children() -> impl Iterator<Item = Pid> {
    let any_kind = WaitIdOptions::from_bits_retain(libc::__WALL as u32);
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT | any_kind;
    all().filter(move |pid| process::waitid(WaitId::Pid(*pid), peek).is_ok())
}

/// Kills the children that `chosen` accepts. Returns whether there were any.
///
/// Only a child's ID is sure not to have been reused. Its group is killed too, since that takes in
/// at once whatever is forking. A command starts in a session of its own, so the group holds
/// nothing but its processes.
pub(crate) fn kill_children(chosen: impl Fn(Pid) -> bool) -> bool {
    let (own_session, mut any) = (process::getsid(None), false);
    for child in children().filter(|child| chosen(*child)) {
        let group = process::getpgid(Some(child)).ok().filter(|group| !group.is_init());
        if let Some(group) = group.filter(|_| process::getsid(Some(child)) != own_session) {
            process::kill_process_group(group, Signal::KILL).ok();
        }
        process::kill_process(child, Signal::KILL).ok();
        any = true;
    }
    any
}

struct Stat {
    name: String,
    is_zombie: bool,
    parent: Option<Pid>,
}

fn stat(pid: Pid) -> Option<Stat> {
    let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
    let mut fields = rest.split(' ');
    Some(Stat {
        name: name.to_owned(),
        is_zombie: fields.next()? == "Z",
        parent: Pid::from_raw(fields.next()?.parse().ok()?),
    })
}

pub(crate) fn living_name(pid: Pid) -> Option<String> {
    stat(pid).filter(|stat| !stat.is_zombie).map(|stat| stat.name)
}

pub(crate) fn descendants() -> Vec<Pid> {
    let mut children = HashMap::<Pid, Vec<Pid>>::new();
    // A command's processes are never in this one's session, which spares reading most others.
    let own_session = process::getsid(None);
    for pid in
        all().filter(|pid| in_user_session(*pid) && process::getsid(Some(*pid)) != own_session)
    {
        stat(pid)
            .and_then(|stat| stat.parent)
            .inspect(|parent| children.entry(*parent).or_default().push(pid));
    }
    let (mut found, mut next) = (children.remove(&process::getpid()).unwrap_or_default(), 0);
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// Kernel threads are in session 0.
fn in_user_session(pid: Pid) -> bool {
    // SAFETY: it takes no pointer.
    unsafe { libc::getsid(pid.as_raw_pid()) > 0 }
}

/// Whether the process or thread `pid` is below this one.
pub(crate) fn is_descendant(pid: Pid) -> bool {
    let mut ancestors =
        std::iter::successors(stat(pid), |stat| self::stat(stat.parent?)).take(4096);
    ancestors.any(|stat| stat.parent == Some(process::getpid()))
}

pub(crate) fn terminate(pid: Pid) {
    process::kill_process(pid, Signal::TERM).ok();
    // One that is suspended would not act on it.
    process::kill_process(pid, Signal::CONT).ok();
}
