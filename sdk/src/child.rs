//! Child tasks.

use std::io::{self, Cursor, Read};
use std::time::Duration;

use crate::bindings::bghost::plugin::tasks;
use crate::{Error, Info, Monitor, Result, Schedule};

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

    /// A run of the built-in agent as the named definition, with `model` in place of its own.
    pub fn agent(definition: &str, model: Option<&str>, prompt: &str) -> Self {
        let spawn = Self::plugin("agent", [prompt]);
        spawn.0.set_agent(definition, model);
        spawn
    }

    /// A schedule whose fires send this task `prompt`.
    pub fn reminder(cron: &str, once: bool, prompt: &str) -> Self {
        let schedule = Schedule { cron: cron.to_owned(), once, prompt: Some(prompt.to_owned()) };
        Self::new(None, None::<String>).on(&schedule)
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

    /// Runs the task without a slot, and a monitor without a timeout.
    pub fn persistent(self) -> Self {
        self.0.set_persistent();
        self
    }

    /// Turns the task's output into events.
    pub fn monitored(self, monitor: &Monitor) -> Self {
        self.0.set_monitor(monitor);
        self
    }

    /// Runs the task at set times, and not now.
    pub fn on(self, schedule: &Schedule) -> Self {
        self.0.set_schedule(schedule);
        self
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
        let (mut all, mut reader) = (Vec::new(), self.output_reader());
        while reader.turn_page()? {
            all.extend(reader.page.get_ref());
        }
        Ok(all)
    }

    /// Its output so far, for when that may be large.
    pub fn output_reader(&self) -> ChildOutput {
        ChildOutput { id: self.0.clone(), offset: 0, page: Cursor::default() }
    }
}

/// A descendant's output, from its start.
#[derive(Debug)]
pub struct ChildOutput {
    id: String,
    offset: u64,
    page: Cursor<Vec<u8>>,
}

impl ChildOutput {
    /// Whether there was another page.
    fn turn_page(&mut self) -> Result<bool> {
        let (page, next) = tasks::output(&self.id, self.offset).map_err(Error::from_host)?;
        (self.page, self.offset) = (Cursor::new(page), next);
        Ok(!self.page.get_ref().is_empty())
    }
}

impl Read for ChildOutput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.page.position() == self.page.get_ref().len() as u64 {
            self.turn_page().map_err(|error| io::Error::other(error.to_string()))?;
        }
        self.page.read(buffer)
    }
}
