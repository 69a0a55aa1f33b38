//! Grep and Glob.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::PathBuf;

use bghost_sdk::{Error, Result};
use globset::GlobBuilder;
use ignore::WalkBuilder;
use regex::RegexBuilder;

use super::files::numbered;
use super::{Arguments, OFFSET, Tool, Tools, page};

const FOLDER: [&str; 3] = ["path", "string", "Where to search. The default is the working folder"];

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "Grep",
        description: "Searches the lines of files, apart from those that .gitignore names. It gives path:line:text.",
        required: &[["pattern", "string", "A regular expression"]],
        optional: &[
            FOLDER,
            ["glob", "string", "Only the files that match, such as *.rs"],
            ["-i", "boolean", "Ignore letter case"],
            ["output_mode", "string", "content (the default), files_with_matches or count"],
            OFFSET,
        ],
        run: grep,
    },
    Tool {
        name: "Glob",
        description: "Lists files by name, apart from those that .gitignore names.",
        required: &[["pattern", "string", "Such as src/**/*.rs"]],
        optional: &[FOLDER, OFFSET],
        run: glob,
    },
];

/// The files below the arguments' `path` that `pattern` matches, in the order of their names.
fn files(
    tools: &Tools<'_>,
    arguments: &Arguments,
    pattern: &str,
) -> Result<impl Iterator<Item = PathBuf> + use<>> {
    let root = tools.locate(arguments.optional::<String>("path")?.unwrap_or(".".into()));
    // The walk passes over what it cannot read, which for its start would hide a denial.
    let opened = fs::metadata(&root).and_then(|found| {
        if found.is_dir() { fs::read_dir(&root).map(drop) } else { File::open(&root).map(drop) }
    });
    opened.map_err(|error| Error::from(error).about(root.display()))?;
    let matcher = GlobBuilder::new(pattern.trim_start_matches("./"))
        .literal_separator(true)
        .build()?
        .compile_matcher();
    let mut walk = WalkBuilder::new(&root);
    walk.hidden(false).parents(false).git_global(false).git_exclude(false).require_git(false);
    walk.sort_by_file_name(Ord::cmp).filter_entry(|entry| entry.file_name() != ".git");
    let cwd = tools.brief.cwd.clone();
    Ok(walk
        .build()
        .flatten()
        .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()))
        .filter_map(move |entry| {
            let path = entry.path().strip_prefix(".").unwrap_or(entry.path());
            let inside = entry.path().strip_prefix(&root).unwrap_or(path);
            let is_wanted =
                entry.depth() == 0 || matcher.is_match(inside) || matcher.is_match(cwd.join(path));
            is_wanted.then(|| path.to_owned())
        }))
}

fn glob(tools: &mut Tools<'_>, arguments: &Arguments) -> Result<String> {
    page(
        files(tools, arguments, &arguments.text("pattern")?)?
            .map(|path| Ok(path.display().to_string())),
        arguments,
    )
}

fn grep(tools: &mut Tools<'_>, arguments: &Arguments) -> Result<String> {
    let pattern = &RegexBuilder::new(&arguments.text("pattern")?)
        .case_insensitive(arguments.flag("-i")?)
        .build()?;
    let mode = arguments.optional::<String>("output_mode")?;
    let names = match arguments.optional::<String>("glob")? {
        Some(glob) if glob.contains('/') => glob,
        glob => format!("**/{}", glob.as_deref().unwrap_or("*")),
    };
    let search = |path: PathBuf| -> Box<dyn Iterator<Item = String>> {
        let lines = File::open(&path)
            .into_iter()
            .flat_map(|file| numbered(BufReader::with_capacity(64 << 10, file)));
        let mut found = lines.map_while(Result::ok).filter(|(_, text)| pattern.is_match(text));
        let path = path.display().to_string();
        match mode.as_deref() {
            Some("files_with_matches") => Box::new(found.next().map(|_| path).into_iter()),
            Some("count") => Box::new(
                Some(found.count()).filter(|n| *n > 0).map(|n| format!("{path}:{n}")).into_iter(),
            ),
            _ => Box::new(found.map(move |(number, text)| format!("{path}:{number}:{text:.500}"))),
        }
    };
    page(files(tools, arguments, &names)?.flat_map(search).map(Ok), arguments)
}
