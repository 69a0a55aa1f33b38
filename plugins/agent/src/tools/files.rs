//! Read, Edit and Write.

use std::collections::HashMap;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Component, Path, PathBuf};

use bghost_sdk::{Child, Error, Result};

use super::{Arguments, OFFSET, Tool, Tools, page};

/// The largest file that can be changed.
const MAX_EDITED: u64 = 16 << 20;
/// A longer line is handed over in pieces.
const MAX_LINE: u64 = 8_000;
const PATH: [&str; 3] = ["file_path", "string", "Absolute, or relative to the working folder"];

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "Read",
        description: "Reads a text file, with line numbers. The path task:ID reads the output of a task of yours.",
        required: &[PATH],
        optional: &[OFFSET, ["limit", "integer", "How many lines to read"]],
        run: read,
    },
    Tool {
        name: "Edit",
        description: "Replaces exact text in a file. Read the file first. It is refused if the file has changed since.",
        required: &[
            PATH,
            [
                "old_string",
                "string",
                "The text to replace, without line numbers. It must occur once",
            ],
            ["new_string", "string", "What takes its place"],
        ],
        optional: &[["replace_all", "boolean", "Replace every occurrence"]],
        run: edit,
    },
    Tool {
        name: "Write",
        description: "Writes a whole file, and makes its folder. A file that exists must have been read first.",
        required: &[PATH, ["content", "string", "All of the file's text"]],
        optional: &[],
        run: write,
    },
];

/// A hash of each file as the model last saw it.
#[derive(Default)]
pub(super) struct Seen(HashMap<PathBuf, u64>);

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

impl Tools<'_> {
    /// One name for the several ways to write a path.
    fn key(&self, path: &str) -> PathBuf {
        let mut key = PathBuf::new();
        for part in self.brief.cwd.join(path).components() {
            if part == Component::ParentDir { _ = key.pop() } else { key.push(part) }
        }
        key
    }

    /// `path` as the host cannot mistake it. WASI hands over `/etc/x` and `./etc/x` alike, and the
    /// host takes that for absolute only inside a grant.
    pub(super) fn locate(&self, path: impl AsRef<Path>) -> PathBuf {
        let (path, cwd) = (path.as_ref(), &self.brief.cwd);
        match (path.strip_prefix(cwd), path.strip_prefix("/")) {
            (Ok(inside), _) => Path::new(".").join(inside),
            (_, Ok(from_root)) => {
                cwd.components().skip(1).map(|_| Path::new("..")).chain([from_root]).collect()
            }
            _ => path.to_owned(),
        }
    }

    /// Replaces the file's text by what `change` makes of it, unless someone else has changed it
    /// since the model read it. `change` is also told whether the model has read it at all.
    fn rewrite(
        &mut self,
        path: &str,
        create: bool,
        change: impl FnOnce(String, bool) -> Result<String>,
    ) -> Result<()> {
        // Opened first, since that may wait for the user's answer.
        let mut file = File::options()
            .read(true)
            .write(true)
            .create(create)
            .truncate(false)
            .open(self.locate(path))?;
        let _turn = self.task.take_turn()?;
        if file.metadata()?.len() > MAX_EDITED {
            return Err(Error::invalid("it is larger than 16MiB; change it with a command"));
        }
        let (old, key) = (io::read_to_string(&file)?, self.key(path));
        let seen = self.seen.0.get(&key);
        if seen.is_some_and(|seen| *seen != hash(old.as_bytes())) && !(create && old.is_empty()) {
            return Err(Error::failed("it has changed since you read it; read it again"));
        }
        let was_read = seen.is_some();
        let new = change(old, was_read)?;
        file.rewind()?;
        file.write_all(new.as_bytes())?;
        file.set_len(new.len() as u64)?;
        // An edit of a file that it has not read does not show it the rest.
        if was_read || create {
            self.seen.0.insert(key, hash(new.as_bytes()));
        }
        Ok(())
    }
}

/// The lines of `source` with their numbers, however long or odd they are.
pub(super) fn numbered(
    mut source: impl BufRead,
) -> impl Iterator<Item = io::Result<(usize, String)>> {
    let (mut number, mut line) = (1, Vec::new());
    std::iter::from_fn(move || {
        line.clear();
        match (&mut source).take(MAX_LINE).read_until(b'\n', &mut line) {
            Ok(0) => None,
            Ok(_) if line.contains(&0) => Some(Err(io::Error::other("it is not a text file"))),
            Ok(_) => {
                let text = String::from_utf8_lossy(&line).trim_end_matches(['\n', '\r']).to_owned();
                let next = number + usize::from(line.ends_with(b"\n"));
                Some(Ok((std::mem::replace(&mut number, next), text)))
            }
            Err(error) => Some(Err(error)),
        }
    })
}

fn read(tools: &mut Tools<'_>, arguments: &Arguments) -> Result<String> {
    let path = arguments.text("file_path")?;
    let mut open = || -> Result<Box<dyn Read>> {
        if let Some(id) = path.strip_prefix("task:") {
            return Ok(Box::new(Child::with_id(id).output_reader()));
        }
        let (mut file, mut bytes) = (File::open(tools.locate(&path))?, Vec::new());
        match file.metadata()? {
            found if found.is_dir() => return Err(Error::invalid("it is a folder; use Glob")),
            found if found.len() > MAX_EDITED => return Ok(Box::new(file)),
            _ => file.read_to_end(&mut bytes)?,
        };
        tools.seen.0.insert(tools.key(&path), hash(&bytes));
        Ok(Box::new(io::Cursor::new(bytes)))
    };
    let show = |line: io::Result<_>| Ok(line.map(|(number, text)| format!("{number}\t{text}"))?);
    let shown =
        open().and_then(|source| page(numbered(BufReader::new(source)).map(show), arguments));
    shown.map_err(|error| error.about(&path))
}

fn edit(tools: &mut Tools<'_>, arguments: &Arguments) -> Result<String> {
    let (path, all) = (arguments.text("file_path")?, arguments.flag("replace_all")?);
    let (mut old, mut new) = (arguments.text("old_string")?, arguments.text("new_string")?);
    let change = |text: String, _| {
        // Read shows no carriage returns, so the model writes none.
        if text.contains("\r\n")
            && !old.contains('\r')
            && !(old.contains('\n') && text.contains(&old))
        {
            [old, new] = [&old, &new].map(|text| text.replace("\r\n", "\n").replace('\n', "\r\n"));
        }
        match text.matches(&old).count() {
            _ if old.is_empty() => Err(Error::invalid("old_string is empty")),
            0 => Err(Error::invalid("old_string is not in it")),
            count @ 2.. if !all => Err(Error::invalid(format!(
                "old_string occurs {count} times; give more of it, or set replace_all"
            ))),
            _ => Ok(text.replace(&old, &new)),
        }
    };
    tools.rewrite(&path, false, change).map_err(|error| error.about(&path))?;
    Ok(format!("Changed {path}"))
}

fn write(tools: &mut Tools<'_>, arguments: &Arguments) -> Result<String> {
    let (path, content) = (arguments.text("file_path")?, arguments.text("content")?);
    let change = |old: String, was_read: bool| match was_read || old.is_empty() {
        true => Ok(content),
        false => Err(Error::failed("it exists and you have not read it; read it first")),
    };
    let place = tools.locate(&path);
    let folder = place.parent().filter(|folder| !folder.as_os_str().is_empty());
    let is_missing = |folder: &&Path| folder.try_exists().is_ok_and(|exists| !exists);
    let made = folder.filter(is_missing).map_or(Ok(()), fs::create_dir_all).map_err(Error::from);
    made.and_then(|()| tools.rewrite(&path, true, change)).map_err(|error| error.about(&path))?;
    Ok(format!("Wrote {path}"))
}
