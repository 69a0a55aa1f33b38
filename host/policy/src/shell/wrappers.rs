//! Programs that run the command in their arguments.

use super::{Forms, Word, join};

/// Each wrapper that allow rules look through, with its options that stand alone and those that
/// take a value. With any other option it is an ordinary program.
const TRANSPARENT: [(&str, &[&str], &[&str]); 9] = [
    ("command", &[], &[]),
    ("env", &[], &["-u"]),
    ("exec", &[], &[]),
    ("nice", &[], &["-n", "--adjustment"]),
    ("nohup", &[], &[]),
    ("setsid", &["-f", "-w", "--fork", "--wait"], &[]),
    ("stdbuf", &["-i0", "-o0", "-oL", "-e0", "-eL"], &["-i", "-o", "-e"]),
    ("time", &["-p"], &[]),
    (
        "timeout",
        &["--foreground", "--preserve-status", "-v"],
        &["-k", "-s", "--kill-after", "--signal"],
    ),
];
/// These may run any tail of their arguments, which restricting rules are matched against.
const OTHERS: [&str; 14] = [
    "!", "builtin", "busybox", "chrt", "coproc", "doas", "find", "flock", "ionice", "strace",
    "sudo", "taskset", "watch", "xargs",
];
const MAX_TAILS: usize = 24;

/// Variables that change how a program reports, and not what it runs.
const HARMLESS: [&str; 12] = [
    "CI",
    "CLICOLOR",
    "COLUMNS",
    "FORCE_COLOR",
    "LANG",
    "LC_ALL",
    "NO_COLOR",
    "NODE_ENV",
    "PYTHONUNBUFFERED",
    "RUST_BACKTRACE",
    "RUST_LOG",
    "TZ",
];

pub(super) fn is_harmless(assignment: &Word) -> bool {
    // A locale or a zone may be given as a path.
    let setting = assignment.fixed().and_then(|text| text.split_once('='));
    setting.is_some_and(|(name, value)| {
        HARMLESS.contains(&name) && !value.starts_with(['/', '.', ':'])
    })
}

/// The command that `words` run once the transparent wrappers are taken off.
pub(super) fn innermost(mut words: &[Word]) -> &[Word] {
    while let Some(inner) = unwrap(words) {
        words = inner;
    }
    words
}

fn unwrap(words: &[Word]) -> Option<&[Word]> {
    let (name, mut rest) = words.split_first()?;
    let (name, flags, valued) =
        TRANSPARENT.iter().find(|(known, ..)| name.fixed() == Some(known))?;
    let mut operands = usize::from(*name == "timeout");
    loop {
        let word = rest.first()?.fixed()?;
        let taken = match word.split_once('=') {
            _ if flags.contains(&word) => 1,
            _ if valued.contains(&word) => rest.get(1)?.fixed().map(|_| 2)?,
            Some((option, _)) if valued.contains(&option) => 1,
            Some(_) if *name == "env" && is_harmless(&rest[0]) => 1,
            Some(_) => return None,
            None if word.starts_with('-') => return None,
            None if operands == 0 => return Some(rest),
            None => {
                operands -= 1;
                return Some(&rest[1..]).filter(|inner| operands == 0 && !inner.is_empty());
            }
        };
        rest = &rest[taken..];
    }
}

/// Whether `word` names a wrapper, by any path.
pub(super) fn is_wrapper(word: &Word) -> bool {
    TRANSPARENT.iter().any(|(name, ..)| *name == word.program()) || OTHERS.contains(&word.program())
}

/// Whether `word` names a wrapper that does nothing but run another command.
pub(super) fn is_transparent(word: &Word) -> bool {
    TRANSPARENT.iter().any(|(name, ..)| *name == word.program())
}

pub(super) fn forms(assignments: &[Word], words: &[Word]) -> Forms {
    let spellings =
        |words: &[Word]| vec![join(words, Word::plain), join(words, |word| word.raw.clone())];
    let inner = innermost(words);
    // With the program's path and all quotes left out.
    let bare = |words: &[Word]| {
        let arguments = words.iter().skip(1).map(|word| &*word.value);
        words.iter().take(1).map(Word::program).chain(arguments).collect::<Vec<_>>().join(" ")
    };
    let tails = if inner.first().is_some_and(is_wrapper) { inner.len().min(MAX_TAILS) } else { 1 };
    let mut forms = Forms {
        inner: spellings(inner),
        whole: spellings(&[assignments, words].concat()),
        program: inner.first().map(|word| word.value.clone()).unwrap_or_default(),
        suspected: (0..tails).map(|at| bare(&inner[at..])).chain([bare(words)]).collect(),
    };
    if let Some(assignment) = assignments.iter().find(|assignment| !is_harmless(assignment)) {
        // Only a pattern that names the variable allows setting it.
        forms.program = assignment.value.split_inclusive('=').next().unwrap_or_default().to_owned();
        forms.suspected.append(&mut forms.inner);
    }
    forms
}
