//! Starting the session's process, once however many commands race to.

use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::{env, io};

use bghost::{Error, Home};

use super::{LOG_FILE, READY, connect, open_private};
use crate::context::Context;
use crate::failure::{Failure, Result};

/// The only variables that the session keeps from whoever happens to start it.
const KEPT_VARIABLES: [&str; 8] = [
    "HOME",
    "TMPDIR",
    "XDG_CONFIG_HOME",
    "XDG_CACHE_HOME",
    "XDG_STATE_HOME",
    "BGHOST_LANDLOCK_ABI",
    "BGHOST_LOG",
    "RUST_BACKTRACE",
];
const MAX_LOG: u64 = 1 << 20;

pub(super) fn launch(context: &Context) -> Result<UnixStream> {
    let folder = context.session_folder();
    Home::make_private(&folder)?;
    let turn = open_private(&folder.join("start.lock"))?;
    turn.lock()?;
    if let Ok(socket) = connect(&folder) {
        return Ok(socket);
    }

    let log = open_private(&folder.join(LOG_FILE))?;
    if log.metadata()?.len() > MAX_LOG {
        log.set_len(0)?;
    }
    let mut command = Command::new(env::current_exe()?);
    command.args(["session", "host", "--workspace"]).arg(&context.workspace);
    command.args(context.session_name.iter().map(|name| format!("--session={name}")));
    command
        .env_clear()
        .envs(KEPT_VARIABLES.iter().filter_map(|name| Some((name, env::var_os(name)?))));
    if let Some(root) = env::var_os("BGHOST_HOME").filter(|root| !root.is_empty()) {
        command.env("BGHOST_HOME", context.cwd.join(root));
    }
    // A pipe that the session inherited would stay open, and its reader waiting, for hours.
    close_fds::set_fds_cloexec_threadsafe(3, &[]);
    command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log);
    let failed = |problem: &dyn std::fmt::Display| {
        Failure::new(format!("cannot start the session: {problem}"))
    };
    let mut host = command.spawn().map_err(|error| failed(&error))?;

    match &*host.stdout.take().map(io::read_to_string).transpose()?.unwrap_or_default() {
        READY => Ok(connect(&folder).map_err(Error::io("reach the session in", &folder))?),
        "" => Err(failed(&format_args!("{}; `bghost session logs` may say why", host.wait()?))),
        problem => Err(failed(&problem)),
    }
}
