//! `plugin new`: a template, with the WIT and the language's SDK beside it.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use bghost::Error;
use bghost::policy::is_name;
use include_dir::{Dir, DirEntry, include_dir};

use crate::args::Language;
use crate::failure::{Failure, Result};

/// Links to the one copy of each. The SDKs are on no registry, so a project carries its own.
static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/scaffold");

/// Returns the plugin's name.
pub(super) fn create(language: Language, kind: &str, folder: &Path) -> Result<String> {
    let absolute = bghost::policy::normalize(&std::path::absolute(folder)?);
    let fit = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
    let name: String =
        absolute.file_name().unwrap_or_default().to_string_lossy().chars().map(fit).collect();
    let name = name.trim_matches(['-', '_']);
    if !is_name(name) {
        return Err(Failure::usage(
            "the folder names the plugin, so give it up to 64 letters, digits, - and _",
        ));
    }
    if fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| entry.file_name() != ".git")
    {
        return Err(Failure::new(format!("{} is not empty; name a new folder", folder.display())));
    }
    let language = match language {
        Language::Rust => "rust",
        Language::Python => "python",
        Language::Js => "js",
    };
    let write = || {
        for (from, to) in [
            (format!("templates/{language}/{kind}"), ""),
            (format!("sdk/{language}"), "bghost"),
            ("wit".into(), "wit"),
        ] {
            copy(FILES.get_dir(from).expect("each language has them"), &folder.join(to), name)?;
        }
        if language == "rust" { symlink("../wit", folder.join("bghost/wit")) } else { Ok(()) }
    };
    write().map_err(Error::io("make the project", folder))?;
    Ok(name.to_owned())
}

fn copy(from: &Dir<'_>, to: &Path, name: &str) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in from.entries() {
        // Under their own names, git and cargo would heed these inside bghost's repository.
        let target =
            to.join(match &*entry.path().file_name().unwrap_or_default().to_string_lossy() {
                "__pycache__" => continue,
                "gitignore" => ".gitignore",
                other => other.trim_end_matches(".in"),
            });
        match entry {
            DirEntry::Dir(folder) => copy(folder, &target, name)?,
            DirEntry::File(file) => {
                fs::write(target, fill(&String::from_utf8_lossy(file.contents()), name))?
            }
        }
    }
    Ok(())
}

/// Puts in the plugin's name, and what the Rust SDK takes from bghost's workspace.
fn fill(text: &str, name: &str) -> String {
    let blanks = [
        ("{{name}}", name),
        ("rust-version.workspace = true\n", ""),
        ("version.workspace = true", concat!("version = \"", env!("CARGO_PKG_VERSION"), "\"")),
        ("edition.workspace = true", "edition = \"2024\""),
        ("license.workspace = true", concat!("license = \"", env!("CARGO_PKG_LICENSE"), "\"")),
        ("[lints]\nworkspace = true\n\n", ""),
    ];
    blanks.iter().fold(text.to_owned(), |text, (blank, value)| text.replace(blank, value))
}
