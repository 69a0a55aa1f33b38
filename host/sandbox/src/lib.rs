//! Runs native commands under Landlock and seccomp, with no root and no namespaces.
//!
//! ```text
//! host ──fork, once──▶ spawner ──fork, when none is free──▶ supervisor ──▶ command ──▶ …
//!   ▲                                                           │
//!   └─────────────── lifeline: orders, questions, the end ──────┘
//! ```
//!
//! The host turns a grant into a [`Plan`] and hands it to one of its [`Supervisors`]. That confines
//! the command, brokers the calls that Landlock cannot express, and kills whatever is left when
//! the command exits, when it is told to, or when the host dies.

#![allow(unsafe_code, reason = "this crate is where the system calls are")]

mod alarm;
mod arguments;
mod bpf;
mod broker;
mod filter;
mod identity;
mod launch;
mod layout;
mod lifeline;
mod links;
mod message;
mod mounts;
mod names;
mod notify;
mod plan;
mod ruleset;
mod sandbox;
mod spawner;
mod supervisor;
mod supervisors;
mod support;
mod system;
mod tree;

pub use alarm::Alarm;
pub use arguments::hide_arguments;
pub use broker::listeners::on as listeners_on;
pub use identity::Identity;
pub use layout::{Layout, Listings, Snapshot, Surroundings, Watch, is_ambient};
pub use lifeline::Lifeline;
pub use links::{open_without_links, real_path};
pub use plan::{Confinement, Exit, Files, Need, Order, Plan, Reply, Report};
pub use supervisors::Supervisors;
pub use support::{Level, Protection, Support};

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// Where a command finds its proxy. Nothing listens there: the broker leads each connection to the
/// host, so no other process can use it.
pub const PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 66, 0, 1)), 3128);

/// Gives freed memory back to the kernel. After a burst, glibc would keep it for good.
pub fn release_free_memory() {
    // SAFETY: it touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The result of a libc call that returns -1 on failure.
fn check<T: TryInto<u32>>(result: T) -> rustix::io::Result<u32> {
    let errno = || std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO);
    result.try_into().map_err(|_| rustix::io::Errno::from_raw_os_error(errno()))
}
