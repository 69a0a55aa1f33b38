//! What a text file is, going by its name.

use std::path::Path;

pub(crate) const BINARY: &str = "Binary";
pub(crate) const LOG: &str = "Logs";

/// Each kind, with its extensions and whole names in lower case.
const KINDS: [(&str, &str); 26] = [
    (LOG, "log jsonl ndjson out err syslog messages"),
    ("C", "c h"),
    ("C#", "cs"),
    ("C++", "cc cpp cxx hh hpp"),
    ("CSS", "css less scss"),
    ("CSV", "csv tsv"),
    ("Go", "go"),
    ("HTML", "htm html"),
    ("Java", "java"),
    ("JavaScript", "cjs js jsx mjs"),
    ("JSON", "json"),
    ("Kotlin", "kt kts"),
    ("Lock files", "lock"),
    ("Make", "makefile mk"),
    ("Markdown", "markdown md"),
    ("PHP", "php"),
    ("Python", "py pyi"),
    ("Ruby", "rb"),
    ("Rust", "rs"),
    ("Shell", "bash sh zsh"),
    ("SQL", "sql"),
    ("Swift", "swift"),
    ("TOML", "toml"),
    ("TypeScript", "ts tsx"),
    ("WebAssembly text", "wat wit"),
    ("YAML", "yaml yml"),
];

pub(crate) fn of(path: &Path) -> &'static str {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    // A rotated log has a number or a date after its name.
    let unrotated = name.trim_end_matches(|c: char| c.is_ascii_digit() || "-._".contains(c));
    let last = unrotated.rsplit('.').next().unwrap_or_default();
    let known = KINDS.iter().find(|(_, endings)| endings.split(' ').any(|ending| ending == last));
    match known {
        Some((kind, _)) if *kind == LOG || unrotated == name => kind,
        _ => "Other text",
    }
}
