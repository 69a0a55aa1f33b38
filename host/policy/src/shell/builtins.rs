//! The builtins through which bash runs text as code.

use super::Word;

/// Each runs an argument as code, or changes what a later word means.
const EVALUATING: [&str; 24] = [
    "!",
    "alias",
    "bind",
    "builtin",
    "compgen",
    "complete",
    "coproc",
    "declare",
    "enable",
    "eval",
    "fc",
    "getopts",
    "hash",
    "history",
    "jobs",
    "let",
    "local",
    "mapfile",
    "readarray",
    "readonly",
    "shopt",
    "time",
    "trap",
    "typeset",
];
/// Words that are syntax to bash at the start of a command. If the grammar took one for a
/// program's name, the two have read the script differently.
const RESERVED: [&str; 20] = [
    "[[", "]]", "{", "}", "case", "do", "done", "elif", "else", "esac", "fi", "for", "function",
    "if", "in", "select", "then", "until", "while", "",
];
const SAFE_SET_OPTIONS: [&str; 6] = ["--", "errexit", "noglob", "nounset", "pipefail", "xtrace"];

/// Whether a script may set this variable without a rule. By convention no program reads one with
/// a lower-case name.
pub(super) fn is_private(name: &str) -> bool {
    is_variable(name)
        && !name.contains(|c: char| c.is_ascii_uppercase())
        && !name.ends_with("_proxy")
        && !name.starts_with("npm_")
        && !matches!(name, "auto_resume" | "histchars")
}

pub(super) fn is_variable(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Whether bash evaluates what is assigned to this variable, as arithmetic or as a prompt.
pub(super) fn is_evaluated(name: &str) -> bool {
    name.starts_with("BASH")
        || matches!(
            name,
            "PS4" | "RANDOM" | "SRANDOM" | "OPTIND" | "HISTCMD" | "SECONDS" | "LINENO"
        )
}

/// Whether the command in `words` may run something that does not show in them. An array index
/// is arithmetic, and arithmetic runs command substitutions, so any builtin that takes the name
/// of a variable can.
pub(super) fn hides_commands(words: &[Word]) -> bool {
    let Some((name, arguments)) = words.split_first() else { return false };
    let all =
        |accept: fn(&str) -> bool| arguments.iter().all(|word| word.fixed().is_some_and(accept));
    match name.fixed() {
        None => true,
        Some("read") => !all(|word| word == "-r" || is_private(word)),
        Some("unset") => !all(|word| matches!(word, "-v" | "-f") || is_variable(word)),
        Some("wait") => arguments.iter().any(|word| {
            word.raw.trim_matches('"') != "$!" && !word.fixed().is_some_and(is_variable)
        }),
        Some("set") => !all(|word| {
            let flags = word.strip_prefix(['-', '+']);
            SAFE_SET_OPTIONS.contains(&word)
                || flags.is_some_and(|flags| flags.chars().all(|flag| "efoux".contains(flag)))
        }),
        Some("export") => arguments.iter().any(|word| {
            let name = word.raw.split('=').next().unwrap_or_default();
            !is_variable(name) || is_evaluated(name) || word.splits
        }),
        Some("printf") => arguments
            .first()
            .is_some_and(|word| word.fixed().is_none_or(|format| format.starts_with("-v"))),
        Some("test" | "[") => {
            let may_be = |word: &Word, test: fn(&str) -> bool| word.fixed().is_none_or(test);
            arguments.iter().any(|word| word.splits)
                || arguments.windows(2).any(|pair| {
                    may_be(&pair[0], |flag| flag == "-v")
                        && may_be(&pair[1], |name| name.contains('['))
                })
        }
        // What they run was not found, so it may be one of the above.
        Some("command") => !matches!(arguments.first().and_then(Word::fixed), Some("-v" | "-V")),
        Some("exec") => !arguments.is_empty(),
        Some(name) => EVALUATING.contains(&name) || RESERVED.contains(&name),
    }
}

/// The script that `words` hand to a shell, for restricting rules to look into.
pub(super) fn nested_script(words: &[Word]) -> Option<String> {
    let (name, arguments) = words.split_first()?;
    match name.program() {
        "eval" => Some(super::join(arguments, |word| word.value.clone())),
        "trap" => Some(arguments.first()?.value.clone()),
        "bash" | "sh" | "dash" | "zsh" => {
            let flag = arguments
                .iter()
                .position(|word| word.value.starts_with('-') && word.value.ends_with('c'))?;
            Some(arguments.get(flag + 1)?.value.clone())
        }
        _ => None,
    }
}
