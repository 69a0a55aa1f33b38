//! What the end of a command's output says about it.

use std::path::Path;

use crate::policy::normalize;

/// What programs print when the kernel refuses them. The kernel does not tell the host.
const REFUSALS: [&str; 6] = [
    "permission denied",
    "operation not permitted",
    "read-only file system",
    "eacces",
    "eperm",
    "device or resource busy",
];

/// Whether the output ends with an unfinished line that asks for something.
pub(super) fn is_prompt(tail: &[u8]) -> bool {
    let line = tail.rsplit(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    line.trim_ascii_end().last().is_some_and(|last| {
        b":?>$#".contains(last) || (b"])".contains(last) && line.ends_with(b" "))
    })
}

/// How to find the rule that a failed command needs, if it seems to need one.
pub(super) fn after_failure(tail: &[u8], cwd: &Path, has_denials: bool) -> Option<String> {
    let text = String::from_utf8_lossy(tail);
    let line = text
        .lines()
        .rfind(|line| REFUSALS.iter().any(|refusal| line.to_lowercase().contains(refusal)))?;
    // The last path in the line, since the first is often the program's own.
    let words = line.split(|c: char| c.is_whitespace() || "'\"`‘’:,()".contains(c));
    let path = words.rev().find(|word| {
        (word.contains('/') || word.starts_with('.'))
            && word.len() > 1
            && !word.starts_with("//")
            && !word.contains('\\')
    });
    if has_denials && path.is_none() {
        return None;
    }
    let path = path.map_or("PATH".into(), |path| normalize(&cwd.join(path)).display().to_string());
    let scratch = if path.starts_with("/tmp/") && !Path::new(&path).starts_with(cwd) {
        "\n  The command has a folder of its own in $TMPDIR."
    } else {
        ""
    };
    Some(format!(
        "the sandbox may have refused a file, which the kernel does not report\n  \
         fix: --allow 'Read({path})' or --allow 'Edit({path})'; `bghost policy check` says if a rule or the mode forbids that{scratch}"
    ))
}
