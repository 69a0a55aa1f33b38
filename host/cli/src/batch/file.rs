//! Batch files. All of one is checked before anything runs.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bghost::TaskSpec;
use bghost::policy::{Error, Limit, Rule, Source};
use regex::Regex;
use serde::Deserialize;
use toml::Spanned;

use crate::context::Context;
use crate::failure::{Failure, Result};

const MAX_SIZE: u64 = 16 << 20;
const VERSION: u32 = 1;
const READY_WITHIN: Duration = Duration::from_secs(60);

/// A task or a service.
pub(super) struct Item {
    pub(super) name: String,
    pub(super) spec: TaskSpec,
    /// By position among the items.
    pub(super) needs: Vec<usize>,
    /// Set for a service.
    pub(super) readiness: Option<Readiness>,
}

pub(super) struct Readiness {
    pub(super) line: Regex,
    pub(super) patience: Duration,
}

/// Read first, since a newer format may have keys that this one would refuse.
#[derive(Deserialize)]
struct Versioned {
    version: Option<Spanned<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(rename = "version")]
    _version: Option<u32>,
    #[serde(default)]
    service: Vec<Entry>,
    #[serde(default)]
    task: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: Spanned<String>,
    sh: Option<String>,
    plugin: Option<String>,
    args: Option<Vec<String>>,
    #[serde(default)]
    needs: Vec<Spanned<String>>,
    ready: Option<Spanned<String>>,
    timeout: Option<Spanned<String>>,
    memory: Option<Spanned<String>>,
    max_output: Option<Spanned<String>>,
    lock: Option<String>,
    cwd: Option<PathBuf>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    deny: Vec<Rule>,
}

/// A mistake, and where it stands.
type Placed = (Range<usize>, Error);

/// The services, and then the tasks.
pub(super) fn read(path: &Path, context: &Context) -> Result<Vec<Item>> {
    let text = File::open(path).and_then(|file| io::read_to_string(file.take(MAX_SIZE + 1)));
    let (text, name) =
        (text.map_err(bghost::Error::io("read the batch file", path))?, path.to_string_lossy());
    if text.len() as u64 > MAX_SIZE {
        return Err(Failure::new(format!("{name} is larger than 16MiB; split it")));
    }
    // TOML keeps the carriage returns inside a script of several lines, and bash would trip on them.
    let text = text.replace("\r\n", "\n");
    let source = Source::new(&name, &text);
    let Versioned { version } = source.toml().map_err(Failure::new)?;
    if let Some(version) = version.filter(|version| *version.get_ref() != VERSION) {
        let error = Error::new(format!("this bghost reads format {VERSION}")).help("upgrade it");
        return Err(Failure::new(source.locate(version.span(), error)));
    }
    let written: Written = source.toml().map_err(Failure::new)?;
    if written.task.is_empty() {
        return Err(Failure::new(format!("{name} has no [[task]]")));
    }
    check(written, &context.cwd).map_err(|(span, error)| Failure::new(source.locate(span, error)))
}

fn check(written: Written, cwd: &Path) -> Result<Vec<Item>, Placed> {
    let services = written.service.len();
    let entries: Vec<Entry> = written.service.into_iter().chain(written.task).collect();
    let mut places = HashMap::new();
    for (at, Entry { name, .. }) in entries.iter().enumerate() {
        let text = name.get_ref();
        if text.trim().is_empty() || text.len() > 128 || text.contains(char::is_control) {
            return Err((name.span(), Error::new("a name is one line of up to 128 bytes")));
        } else if places.insert(text.as_str(), at).is_some() {
            return Err((
                name.span(),
                Error::new(format!("`{text}` is named twice")).help("rename one of them"),
            ));
        }
    }
    let place_of = |need: &Spanned<String>| {
        places.get(need.get_ref().as_str()).copied().ok_or_else(|| {
            let known: Vec<_> =
                entries.iter().map(|entry| entry.name.get_ref()).take(200).collect();
            (
                need.span(),
                Error::new(format!("nothing is called `{}`", need.get_ref()))
                    .suggest(need.get_ref(), &known),
            )
        })
    };
    let needs = entries.iter().map(|entry| entry.needs.iter().map(place_of).collect());
    let needs: Vec<Vec<usize>> = needs.collect::<Result<_, _>>()?;
    if let Some(cycle) = find_cycle(&needs) {
        let names: Vec<_> = cycle
            .iter()
            .chain(&cycle[..1])
            .map(|at| entries[*at].name.get_ref().as_str())
            .collect();
        let error =
            Error::new(format!("these need each other in a cycle: {:.500}", names.join(" -> ")));
        return Err((entries[cycle[0]].needs[0].span(), error.help("remove one of those needs")));
    }
    entries
        .into_iter()
        .zip(needs)
        .enumerate()
        .map(|(at, (entry, needs))| entry.into_item(needs, at < services, cwd))
        .collect()
}

impl Entry {
    fn into_item(self, needs: Vec<usize>, is_service: bool, cwd: &Path) -> Result<Item, Placed> {
        let wrong = |problem: &str| {
            (self.name.span(), Error::new(format!("`{}` {problem}", self.name.get_ref())))
        };
        let mut spec = match (self.sh, self.plugin, self.args) {
            // On a terminal a program prints its line at once, where in a pipe it would hold it back.
            (Some(script), None, None) if is_service => {
                TaskSpec::plugin("shell").args(["--pty".to_owned(), script])
            }
            (Some(script), None, None) => TaskSpec::shell(script),
            (None, Some(plugin), args) => TaskSpec::plugin(plugin).args(args.unwrap_or_default()),
            _ => return Err(wrong("needs either `sh`, or `plugin` with its `args`")),
        };
        let limit = |limit: Limit, text: Option<Spanned<String>>| {
            text.map(|text| limit.parse(text.get_ref()).map_err(|error| (text.span(), error)))
                .transpose()
        };
        let mut timeout_ms = limit(Limit::Timeout, self.timeout)?;
        let readiness = match (self.ready, is_service) {
            (None, false) => None,
            (Some(_), false) => return Err(wrong("has `ready`, which is for a [[service]]")),
            (None, true) => {
                return Err(wrong("needs `ready`: a regular expression for the line that says so"));
            }
            (Some(pattern), true) => Some(Readiness {
                line: Regex::new(pattern.get_ref())
                    .map_err(|error| (pattern.span(), Error::new(error.to_string())))?,
                patience: timeout_ms.take().map_or(READY_WITHIN, Duration::from_millis),
            }),
        };
        (spec.timeout_ms, spec.memory) = (timeout_ms, limit(Limit::Memory, self.memory)?);
        (spec.max_output, spec.persistent) =
            (limit(Limit::MaxOutput, self.max_output)?, is_service);
        (spec.lock, spec.env, spec.deny) = (self.lock, self.env, self.deny);
        spec.cwd = Some(self.cwd.map_or_else(|| cwd.to_owned(), |folder| cwd.join(folder)));
        let name = self.name.into_inner();
        Ok(Item { spec: spec.name(&name).background(), name, needs, readiness })
    }
}

/// Items that need each other, in that order. It does not recurse, so a chain may be of any length.
fn find_cycle(needs: &[Vec<usize>]) -> Option<Vec<usize>> {
    let (mut is_seen, mut is_on_path) = (vec![false; needs.len()], vec![false; needs.len()]);
    for start in 0..needs.len() {
        let mut path = Vec::new();
        let mut next = Some(start);
        loop {
            match next {
                Some(at) if is_on_path[at] => {
                    return Some(
                        path.into_iter()
                            .map(|(item, _)| item)
                            .skip_while(|item| *item != at)
                            .collect(),
                    );
                }
                Some(at) if !is_seen[at] => {
                    (is_seen[at], is_on_path[at]) = (true, true);
                    path.push((at, needs[at].iter()));
                }
                Some(_) => {}
                None => is_on_path[path.pop()?.0] = false,
            }
            let Some((_, rest)) = path.last_mut() else { break };
            next = rest.next().copied();
        }
    }
    None
}
