//! The grammar of rules: `Kind` or `Kind(pattern)`.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::net::{NetPattern, parse_port};
use crate::path::PathPattern;
use crate::text::{is_name, wildcard};
use crate::{Effect, Error, Request};

/// A set of requests, such as `Read(./src)` or `Net(*.example.com:443)`.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Rule(Arc<Parsed>);

#[derive(Debug)]
struct Parsed {
    text: String,
    kind: Kind,
    pattern: Pattern,
}

/// What a rule or a request is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Running a command.
    Bash,
    /// Reading a path.
    Read,
    /// Changing a path. It includes reading it.
    Edit,
    /// Connecting out.
    Net,
    /// Accepting connections from other machines.
    Listen,
    /// Seeing a variable.
    Env,
    /// Using a secret.
    Secret,
    /// Starting a plugin.
    Plugin,
    /// Starting an agent.
    Agent,
    /// Leaving the native sandbox.
    Unsandboxed,
}

const KINDS: [(&str, Kind); 10] = [
    ("Bash", Kind::Bash),
    ("Read", Kind::Read),
    ("Edit", Kind::Edit),
    ("Net", Kind::Net),
    ("Listen", Kind::Listen),
    ("Env", Kind::Env),
    ("Secret", Kind::Secret),
    ("Plugin", Kind::Plugin),
    ("Agent", Kind::Agent),
    ("Unsandboxed", Kind::Unsandboxed),
];

#[derive(Debug)]
enum Pattern {
    All,
    Path(PathPattern),
    Net(NetPattern),
    Port(u16),
    /// Text in which `*` spans anything.
    Text(String),
    Digest(String),
}

impl Rule {
    /// What it is about.
    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    /// Its text.
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    /// Whether it names a kind and leaves the extent open, as `Read` does.
    pub fn is_bare(&self) -> bool {
        !self.0.text.contains('(')
    }

    pub(crate) fn path(&self) -> Option<&PathPattern> {
        match &self.0.pattern {
            Pattern::Path(path) => Some(path),
            _ => None,
        }
    }

    /// Whether it bears on requests of `kind` when it has `effect`. Editing includes reading, so
    /// allowing `Edit` allows `Read`, and restricting `Read` restricts `Edit`.
    pub(crate) fn applies_to(&self, kind: Kind, effect: Effect) -> bool {
        match (self.kind(), kind) {
            (Kind::Edit, Kind::Read) => effect == Effect::Allow,
            (Kind::Read, Kind::Edit) => effect != Effect::Allow,
            (mine, theirs) => mine == theirs,
        }
    }

    /// Whether its pattern covers a request of a kind that it applies to. A path pattern needs
    /// [`crate::Places`], so the grant matches those.
    pub(crate) fn covers(&self, request: &Request, effect: Effect) -> bool {
        match (&self.0.pattern, request) {
            (Pattern::All, _) => true,
            (Pattern::Net(pattern), Request::Net(endpoint)) => pattern.covers(endpoint),
            (Pattern::Port(mine), Request::Listen(port)) => mine == port,
            (Pattern::Digest(mine), Request::Plugin { digest, .. }) => **mine == **digest,
            (Pattern::Text(pattern), Request::Plugin { name, .. }) => {
                name.as_ref().is_some_and(|name| wildcard(pattern, name))
            }
            (Pattern::Text(pattern), Request::Bash(command)) => command.matches(pattern, effect),
            (
                Pattern::Text(pattern),
                Request::Env(name) | Request::Secret(name) | Request::Agent(name),
            ) => wildcard(pattern, name),
            _ => false,
        }
    }

    pub(crate) fn net_port(&self) -> Option<u16> {
        match &self.0.pattern {
            Pattern::Net(pattern) => pattern.0.port,
            _ => None,
        }
    }

    /// Whether it is a `Net` rule that names no particular host.
    pub fn is_net_wildcard(&self) -> bool {
        match &self.0.pattern {
            Pattern::Net(pattern) => pattern.is_wildcard(),
            _ => self.kind() == Kind::Net,
        }
    }
}

/// Splits `Kind(argument)`.
pub(crate) fn split(text: &str) -> Result<(Kind, Option<&str>), Error> {
    let text = text.trim();
    let (name, argument) = match text.split_once('(') {
        None => (text, None),
        Some((name, rest)) => match rest.strip_suffix(')') {
            Some(argument) => (name.trim_end(), Some(argument.trim())),
            None => {
                return Err(Error::new(format!("`{text}` does not end with its `)`"))
                    .help(format!("did you mean `{name}({})`?", rest.replace(')', ""))));
            }
        },
    };
    let Some((_, kind)) = KINDS.iter().find(|(known, _)| *known == name) else {
        let error = Error::new(format!("unknown rule `{text}`"));
        let meant = match name.to_ascii_lowercase().as_str() {
            "write" => Some("Edit"),
            "shell" | "exec" | "run" => Some("Bash"),
            "http" | "fetch" | "webfetch" => Some("Net"),
            _ => crate::closest(name, KINDS.map(|kind| kind.0)),
        };
        return Err(match meant {
            Some(meant) => error.help(format!("did you mean `{meant}{}`?", &text[name.len()..])),
            None => error.suggest(name, &KINDS.map(|kind| kind.0)),
        });
    };
    // As one pattern they would match nothing, and a deny would do nothing in silence.
    let begins_rule = |rest: &str| {
        let rest = rest.trim_start_matches([',', ';', ' ']);
        KINDS.iter().any(|(name, _)| rest.strip_prefix(name).is_some_and(|it| it.starts_with('(')))
    };
    if argument.is_some_and(|argument| argument.split(')').skip(1).any(begins_rule)) {
        return Err(Error::new(format!("`{text}` holds more than one rule"))
            .help("give each its own flag, or its own string in a list"));
    }
    if argument == Some("") {
        return Err(Error::new(format!("`{text}` covers nothing"))
            .help(format!("fill in the parentheses, or write `{name}` to cover everything")));
    }
    Ok((*kind, argument))
}

impl Pattern {
    fn parse(kind: Kind, argument: &str) -> Result<Self, Error> {
        Ok(match kind {
            Kind::Read | Kind::Edit => Pattern::Path(PathPattern::parse(argument)?),
            Kind::Net => Pattern::Net(NetPattern::parse(argument)?),
            Kind::Unsandboxed => {
                return Err(Error::new("`Unsandboxed` takes no pattern").help("write it bare"));
            }
            _ if argument == "*" && kind != Kind::Plugin => Pattern::All,
            Kind::Listen => Pattern::Port(parse_port(argument)?),
            Kind::Bash => Pattern::Text(argument.split_whitespace().collect::<Vec<_>>().join(" ")),
            Kind::Env if argument.contains(['=', ' ', ',', '$']) => {
                return Err(Error::new(format!("`{argument}` is not a variable's name"))
                    .help("write one name to a rule, like Env(CI) or Env(CARGO_*)"));
            }
            Kind::Env => Pattern::Text(argument.to_owned()),
            Kind::Plugin if argument.starts_with("sha256:") => Pattern::Digest(digest(argument)?),
            Kind::Plugin | Kind::Agent | Kind::Secret if is_name(&argument.replace('*', "x")) => {
                Pattern::Text(argument.to_owned())
            }
            Kind::Plugin => {
                return Err(Error::new(format!("`{argument}` is not a plugin's name"))
                    .help("a .wasm file goes by its digest: Plugin(sha256:…), from sha256sum"));
            }
            Kind::Agent | Kind::Secret => {
                return Err(Error::new(format!("`{argument}` is not a name"))
                    .help("a name has letters, digits, - and _"));
            }
        })
    }
}

pub(crate) fn digest(text: &str) -> Result<String, Error> {
    let hex = text.strip_prefix("sha256:").unwrap_or_default();
    if hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(text.to_ascii_lowercase());
    }
    Err(Error::new(format!("`{text}` is not a digest")).help("it needs all 64 hex digits"))
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (kind, argument) = split(text)?;
        let (text, pattern) = match argument {
            Some(argument) => (format!("{kind}({argument})"), Pattern::parse(kind, argument)?),
            None => (kind.to_string(), Pattern::All),
        };
        Ok(Self(Arc::new(Parsed { text, kind, pattern })))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(KINDS[*self as usize].0)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.0.text == other.0.text
    }
}

impl Eq for Rule {}

impl std::hash::Hash for Rule {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.text.hash(state);
    }
}

impl TryFrom<String> for Rule {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> String {
        rule.to_string()
    }
}
