//! What this machine can enforce, found by trying.

use std::sync::atomic::Ordering;

use super::Host;
use crate::{Caller, Level, Protection, TaskSpec, Terminals};

impl Host {
    /// The sandboxes that the kernel lets this host use, by name. Unlike [`Self::protections`], it
    /// tries nothing.
    pub fn enforced(&self) -> Vec<String> {
        let native = self
            .shared()
            .natives
            .support()
            .abi()
            .map(|abi| [format!("landlock-{abi}"), "seccomp".to_owned()]);
        ["wasm".to_owned()].into_iter().chain(native.into_iter().flatten()).collect()
    }

    /// Each protection, and how it stands on this machine. It runs a command to find out.
    pub async fn protections(&self) -> Vec<Protection> {
        let trial = self.try_a_command().await;
        let reason = "WebAssembly isolation and the gate need nothing from the kernel".to_owned();
        let plugins = Protection { name: "plugins", status: Level::Enforced, reason };
        [plugins].into_iter().chain(self.shared().natives.support().protections(&trial)).collect()
    }

    /// Whether a command gets a mount namespace, or why it does not start. It runs in a host of its
    /// own, where no policy stands in its way and no task is left behind.
    async fn try_a_command(&self) -> Result<bool, String> {
        let abi = self.shared().natives.support().abi()?;
        let run = async {
            let host = Host::builder().workspace("/").landlock_abi(abi).build()?;
            let caller = Caller { console: Some(Terminals::default()), ..Caller::user() };
            let record =
                host.start_as(TaskSpec::shell("true"), caller).await?.leave_foreground().await;
            Ok::<_, crate::Error>((
                record,
                !host.shared().natives.lacks_mounts.load(Ordering::Relaxed),
            ))
        };
        match run.await.map_err(|error| error.to_string())? {
            (record, mounts) if record.exit_code == Some(0) => Ok(mounts),
            (record, _) => Err(record
                .error
                .clone()
                .unwrap_or_else(|| "`true` fails in the sandbox".to_owned())),
        }
    }
}
