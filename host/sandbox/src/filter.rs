//! Which system calls are closed, and which go to the broker.

use libc::*;

use crate::bpf::Action::{Allow, Fail, Notify};
use crate::bpf::Test::{Always, HasAny, Is, Masked};
use crate::bpf::{self, Rule};
use crate::broker::metadata;

/// The first call that is newer than this filter. Such a call could do anything, so it is absent.
/// This also closes x32's table, and `setxattrat` and its kin, for which libc falls back.
pub(crate) const UNKNOWN: u32 = 463;

/// These seem absent, so that programs fall back to calls that a filter can see into.
const ABSENT: [c_long; 10] = [
    SYS_io_uring_setup,
    SYS_io_uring_enter,
    SYS_io_uring_register,
    SYS_clone3,
    // Objects that the whole machine shares, and Landlock does not see.
    SYS_shmget,
    SYS_msgget,
    SYS_semget,
    SYS_mq_open,
    SYS_mq_unlink,
    SYS_pidfd_getfd,
];
const FORBIDDEN: [c_long; 28] = [
    SYS_shmat,
    SYS_shmctl,
    SYS_msgsnd,
    SYS_msgrcv,
    SYS_msgctl,
    SYS_semop,
    SYS_semtimedop,
    SYS_semctl,
    SYS_add_key,
    SYS_keyctl,
    SYS_request_key,
    SYS_bpf,
    SYS_perf_event_open,
    SYS_userfaultfd,
    SYS_fanotify_init,
    SYS_syslog,
    SYS_open_by_handle_at,
    SYS_setns,
    SYS_mount,
    SYS_umount2,
    SYS_pivot_root,
    SYS_chroot,
    SYS_open_tree,
    SYS_move_mount,
    SYS_fsopen,
    SYS_fsmount,
    SYS_fspick,
    SYS_mount_setattr,
];
const NAMESPACES: c_int = CLONE_NEWUSER
    | CLONE_NEWNS
    | CLONE_NEWNET
    | CLONE_NEWPID
    | CLONE_NEWIPC
    | CLONE_NEWUTS
    | CLONE_NEWCGROUP;

const FORBIDDEN_IOCTLS: [u32; 11] = [
    // Typing into a terminal.
    TIOCSTI as u32,
    TIOCLINUX as u32,
    // Changing a file through a descriptor that only reads: flags in both widths, extended flags,
    // version, verity, encryption, FAT's attributes.
    0x4008_6602,
    0x4004_6602,
    0x401c_5820,
    0x4008_7602,
    0x4080_6685,
    0x800c_6613,
    0x4004_7211,
    // FIOSETOWN and SIOCSPGRP, which aim a socket's signals.
    0x8901,
    0x8902,
];
/// The family of requests with which btrfs makes subvolumes and snapshots, unseen by Landlock.
const BTRFS: u32 = 0x9400;
const F_SETOWN_EX: u32 = 15;

/// The calls whose first argument is a process that they change.
pub(crate) const ADJUSTING: [c_long; 5] = [
    SYS_prlimit64,
    SYS_sched_setaffinity,
    SYS_sched_setscheduler,
    SYS_sched_setparam,
    SYS_sched_setattr,
];
pub(crate) const SIGNALLING: [c_long; 5] =
    [SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo];

pub(crate) fn build(abi: u8) -> Vec<sock_filter> {
    bpf::assemble(&rules(abi), UNKNOWN)
}

pub(crate) fn rules(abi: u8) -> Vec<Rule> {
    let mut rules: Vec<Rule> = Vec::new();
    let mut add = |calls: &[c_long], tests: &[_]| {
        rules.extend(calls.iter().map(|call| (*call, tests.to_vec())))
    };
    add(&ABSENT, &[(Always, Fail(ENOSYS))]);
    add(&FORBIDDEN, &[(Always, Fail(EPERM))]);
    add(&[SYS_clone, SYS_unshare], &[(HasAny(0, NAMESPACES as u32), Fail(EPERM))]);
    let forbidden = FORBIDDEN_IOCTLS.map(|request| (Is(1, request), Fail(EPERM)));
    let cloning = [FICLONE, FICLONERANGE].map(|request| (Is(1, request as u32), Allow));
    add(
        &[SYS_ioctl],
        &[&forbidden[..], &cloning, &[(Masked(1, 0xff00, BTRFS), Fail(EPERM))]].concat(),
    );
    // The kernel refuses a second broker only while the first lives.
    add(&[SYS_seccomp], &[(HasAny(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as u32), Fail(EBUSY))]);

    add(&[SYS_socket, SYS_connect, SYS_bind, SYS_listen], &[(Always, Notify)]);
    // TCP Fast Open connects without `connect`.
    add(&[SYS_sendto, SYS_sendmmsg], &[(HasAny(3, MSG_FASTOPEN as u32), Fail(EOPNOTSUPP))]);
    add(&[SYS_sendmsg], &[(HasAny(2, MSG_FASTOPEN as u32), Fail(EOPNOTSUPP))]);
    // A datagram socket can send to any address, which Landlock checks only from ABI 9.
    let kind = |kind: c_int| (Masked(1, 0xf, kind as u32), Allow);
    let other_family = (HasAny(0, !(AF_UNIX as u32)), Fail(EAFNOSUPPORT));
    let datagrams = (Always, if abi >= 9 { Allow } else { Fail(EACCES) });
    add(&[SYS_socketpair], &[other_family, kind(SOCK_STREAM), kind(SOCK_SEQPACKET), datagrams]);

    add(metadata::CALLS, &[(Always, Notify)]);
    add(&ADJUSTING, &[(Is(0, 0), Allow), (Always, Notify)]);
    add(&[SYS_setpriority, SYS_ioprio_set], &[(Always, Notify)]);

    if abi < 6 {
        add(&SIGNALLING, &[(Always, Notify)]);
        add(&[SYS_fcntl], &[(Is(1, F_SETOWN as u32), Notify), (Is(1, F_SETOWN_EX), Fail(EPERM))]);
        add(&[SYS_pidfd_open, SYS_pidfd_send_signal], &[(Always, Fail(ENOSYS))]);
    }
    if abi < 5 {
        let unseen = |flags| {
            let opening = |mask, value| (Masked(flags, mask as u32, value as u32), Fail(EACCES));
            // The access mode 3 needs no right, and gives a device's ioctls. Before ABI 3, opening
            // to read and to truncate passes for reading.
            let both = [opening(O_ACCMODE, O_ACCMODE), opening(O_ACCMODE | O_TRUNC, O_TRUNC)];
            both[..if abi < 3 { 2 } else { 1 }].to_vec()
        };
        add(&[SYS_openat], &unseen(2));
        #[cfg(target_arch = "x86_64")]
        add(&[SYS_open], &unseen(1));
        add(&[SYS_openat2], &[(Always, Fail(ENOSYS))]);
    }
    if abi < 3 {
        add(&[SYS_truncate], &[(Always, Notify)]);
    }
    rules
}
