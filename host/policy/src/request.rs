//! What a task asks to do.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::net::{NetPattern, parse_port};
use crate::{Command, Endpoint, Error, Kind, Places, Rule, rule};

/// One thing that a task asks to do.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Request {
    /// Run one part of a script.
    Bash(Command),
    /// Read an absolute path that holds no symbolic link before its last part.
    Read(PathBuf),
    /// Change such a path.
    Edit(PathBuf),
    /// Connect to an endpoint.
    Net(Endpoint),
    /// Accept connections from other machines on a port.
    Listen(u16),
    /// See a variable.
    Env(String),
    /// Use a secret.
    Secret(String),
    /// Start a plugin.
    Plugin {
        /// Its name, if it is built in or installed. A loose file has none.
        name: Option<String>,
        /// `sha256:` and the hash of its bytes.
        digest: Arc<str>,
    },
    /// Start an agent.
    Agent(String),
    /// Leave the native sandbox.
    Unsandboxed,
}

impl Request {
    /// Parses a request that is written like the rule that covers exactly it.
    pub fn parse(text: &str, places: &Places) -> Result<Self, Error> {
        let (kind, argument) = rule::split(text)?;
        if kind == Kind::Unsandboxed {
            return Ok(Request::Unsandboxed);
        }
        let Some(argument) = argument else {
            return Err(Error::new(format!("`{kind}` alone is a rule, not a request"))
                .help("name one thing, like Read(./notes.txt) or Net(example.com:443)"));
        };
        let path = || match places.absolute(Path::new(argument)) {
            Some(path) => Ok((places.real_path)(&path)),
            None => Err(Error::new("`~` has no meaning here").help("set HOME")),
        };
        Ok(match kind {
            Kind::Bash => Request::Bash(Command::whole(argument)),
            Kind::Read => Request::Read(path()?),
            Kind::Edit => Request::Edit(path()?),
            Kind::Net => Request::Net(NetPattern::parse(argument)?.0),
            Kind::Listen => Request::Listen(parse_port(argument)?),
            Kind::Env => Request::Env(argument.to_owned()),
            Kind::Secret => Request::Secret(argument.to_owned()),
            Kind::Agent => Request::Agent(argument.to_owned()),
            Kind::Plugin if argument.starts_with("sha256:") => {
                Request::Plugin { name: None, digest: rule::digest(argument)?.into() }
            }
            Kind::Plugin => {
                text.parse::<Rule>()?;
                Request::Plugin { name: Some(argument.to_owned()), digest: "".into() }
            }
            Kind::Unsandboxed => Request::Unsandboxed,
        })
    }

    /// What it is about.
    pub fn kind(&self) -> Kind {
        match self {
            Request::Bash(_) => Kind::Bash,
            Request::Read(_) => Kind::Read,
            Request::Edit(_) => Kind::Edit,
            Request::Net(_) => Kind::Net,
            Request::Listen(_) => Kind::Listen,
            Request::Env(_) => Kind::Env,
            Request::Secret(_) => Kind::Secret,
            Request::Plugin { .. } => Kind::Plugin,
            Request::Agent(_) => Kind::Agent,
            Request::Unsandboxed => Kind::Unsandboxed,
        }
    }

    /// The path that it reads or changes.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Request::Read(path) | Request::Edit(path) => Some(path),
            _ => None,
        }
    }

    /// The narrowest rule that covers it.
    pub fn rule(&self, places: &Places) -> Result<Rule, Error> {
        let text = self.spell(places);
        if matches!(self, Request::Bash(command) if command.obscurity().is_some())
            || (self.path().is_none() && text.contains('*'))
        {
            return Err(Error::new(format!("no rule covers just {text}")));
        }
        text.parse()
    }

    /// The text of the narrowest rule that covers it.
    pub fn spell(&self, places: &Places) -> String {
        let argument = match self {
            Request::Read(path) | Request::Edit(path) => places.spell(path),
            Request::Bash(command) => command.text(),
            Request::Net(endpoint) => endpoint.to_string(),
            Request::Listen(port) => port.to_string(),
            Request::Plugin { name: None, digest } => digest.to_string(),
            Request::Plugin { name: Some(text), .. }
            | Request::Env(text)
            | Request::Secret(text)
            | Request::Agent(text) => text.clone(),
            Request::Unsandboxed => return self.kind().to_string(),
        };
        format!("{}({argument})", self.kind())
    }
}
