//! Child tasks.

use std::time::Duration;

use crate::bindings::bghost::plugin::tasks;
use crate::{Error, Info, Result};

/// A child task to start. The manifest must declare `Plugin`.
#[derive(Debug)]
pub struct Spawn(tasks::Spec);

impl Spawn {
    /// A run of the plugin with this name, or in this `.wasm` file.
    pub fn plugin(plugin: &str, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(Some(plugin), args)
    }

    /// Another run of this plugin.
    pub fn this_plugin(args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(None, args)
    }

    fn new(plugin: Option<&str>, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(tasks::Spec::new(plugin, &args.into_iter().map(Into::into).collect::<Vec<_>>()))
    }

    /// Labels the task. The default is the plugin's name.
    pub fn name(self, name: &str) -> Self {
        self.0.set_name(name);
        self
    }

    /// Stops the task after this long. By default only the parent's timeout holds.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.0.set_timeout(timeout.as_millis().try_into().unwrap_or(u64::MAX));
        self
    }

    /// Runs the task only while no other task with this lock runs.
    pub fn lock(self, name: &str) -> Self {
        self.0.set_lock(name);
        self
    }

    /// Takes from the task what `rule` covers. By default it may do all that its parent may.
    pub fn deny(self, rule: &str) -> Result<Self> {
        self.0.deny(rule).map_err(Error::from_host)?;
        Ok(self)
    }

    /// Starts the task in the background.
    pub fn start(self) -> Result<Child> {
        tasks::start(self.0).map(Child).map_err(Error::from_host)
    }
}

/// A descendant of this task. Dropping it leaves the task running.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Child(String);

impl Child {
    /// The descendant with this ID.
    pub fn with_id(id: impl Into<String>) -> Self {
        Self(id.into())
    }

    /// Its ID.
    pub fn id(&self) -> &str {
        &self.0
    }

    /// Its record.
    pub fn info(&self) -> Result<Info> {
        tasks::get(&self.0).map_err(Error::from_host)
    }

    /// Waits for it to end.
    pub fn wait(&self) -> Result<Info> {
        tasks::wait(&self.0).map_err(Error::from_host)
    }

    /// Stops it and all below it.
    pub fn stop(&self) -> Result<Info> {
        tasks::stop(&self.0).map_err(Error::from_host)
    }

    /// Puts a message in its mailbox.
    pub fn send(&self, text: &str) -> Result<()> {
        tasks::send(&self.0, text).map_err(Error::from_host)
    }

    /// All of its output so far.
    pub fn output(&self) -> Result<Vec<u8>> {
        let (mut all, mut offset) = (Vec::new(), 0);
        loop {
            let (part, next) = tasks::output(&self.0, offset).map_err(Error::from_host)?;
            if part.is_empty() {
                return Ok(all);
            }
            all.extend(part);
            offset = next;
        }
    }
}
