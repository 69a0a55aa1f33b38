//! What every command starts from: where it runs, and which session it means.

use std::path::PathBuf;
use std::{env, fs};

use bghost::{Error, Home, Host, HostBuilder, workspace_of};

use crate::args::Global;
use crate::failure::{Failure, Result};
use crate::show;

pub(crate) struct Context {
    pub(crate) home: Home,
    pub(crate) cwd: PathBuf,
    pub(crate) workspace: PathBuf,
    pub(crate) session_name: Option<String>,
    pub(crate) json: bool,
}

impl Context {
    pub(crate) fn new(global: Global) -> Result<Self> {
        let cwd = env::current_dir()
            .map_err(|error| Failure::new(format!("cannot find the current folder: {error}")))?;
        let workspace = match &global.workspace {
            // The final dot makes anything but a folder an error.
            Some(given) => {
                fs::canonicalize(given.join(".")).map_err(Error::io("use the workspace", given))?
            }
            None => workspace_of(&cwd).to_owned(),
        };
        let session_name = global.session.filter(|name| !name.is_empty());
        Ok(Self { home: Home::from_env(), cwd, workspace, session_name, json: global.json })
    }

    pub(crate) fn session_folder(&self) -> PathBuf {
        self.home.session(self.session_name.as_deref(), &self.workspace)
    }

    /// A host in this process, with no session behind it.
    pub(crate) fn host(&self) -> Result<Host> {
        Ok(self.builder()?.on_compile(show::compiling).build()?)
    }

    pub(crate) fn builder(&self) -> Result<HostBuilder> {
        let builder = Host::builder().home(self.home.clone()).workspace(&self.workspace);
        let Ok(abi) = env::var("BGHOST_LANDLOCK_ABI") else { return Ok(builder) };
        let wrong = |_| {
            Failure::usage(format!("BGHOST_LANDLOCK_ABI is `{abi}`; it takes a version, such as 3"))
        };
        Ok(builder.landlock_abi(abi.parse().map_err(wrong)?))
    }
}
