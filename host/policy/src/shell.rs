//! What a shell script would run, for `Bash` rules.
//!
//! A script is allowed when each command in it is. The analysis accepts only what it understands,
//! and anything else adds a part that no pattern allows. Rules express intent; the sandbox is the
//! boundary.

mod builtins;
mod walk;
mod wrappers;

use crate::Effect;
use crate::text::wildcard;

/// The largest script that is analysed, in bytes.
const MAX_ANALYSED: usize = 32 << 10;
/// How much of a part's text stands in a denial or a question.
const MAX_SHOWN: usize = 2 << 10;

/// One part of a script, which a rule can cover.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Command {
    /// As it is written.
    text: String,
    clarity: Clarity,
    /// It is part of the script that the user typed.
    pub(crate) typed: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Clarity {
    /// One simple command.
    Plain(Forms),
    /// It may run something that the analysis cannot see, for the reason given.
    Opaque(&'static str),
    /// Not even the commands that it plainly holds are known, so every deny rule covers it.
    Unread(&'static str),
}

/// The spellings of a simple command that patterns are matched against.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
struct Forms {
    /// What it runs, without wrappers such as `timeout`.
    inner: Vec<String>,
    /// All of it. Such a form is allowed only by a pattern that holds `program`, or else
    /// `Bash(env *)` would allow everything.
    whole: Vec<String>,
    program: String,
    /// Further readings, which only restricting rules go by.
    suspected: Vec<String>,
}

impl Command {
    /// The parts of `script`.
    pub fn analyse(script: &str) -> Vec<Self> {
        if script.len() > MAX_ANALYSED {
            return vec![Self::unread(script, "it is longer than 32KiB")];
        }
        let parts = walk::parts(script);
        // A redirection alone can still empty a file.
        if parts.is_empty() {
            vec![Self::new(script, Clarity::Opaque("it holds no command"))]
        } else {
            parts
        }
    }

    /// All of `script` as one part, about which nothing is known. If that is allowed, so is the
    /// script, and it need not be analysed.
    pub fn whole(script: &str) -> Self {
        Self::unread(script, "it was not analysed")
    }

    /// Marks it as typed by the user, which allows it unless a rule or a lock says otherwise.
    pub fn typed(self, typed: bool) -> Self {
        Self { typed, ..self }
    }

    fn new(text: &str, clarity: Clarity) -> Self {
        Self { text: text.trim().to_owned(), clarity, typed: false }
    }

    fn unread(text: &str, reason: &'static str) -> Self {
        Self::new(text, Clarity::Unread(reason))
    }

    /// Its text, cut to a length that can be shown.
    pub fn text(&self) -> String {
        match self.text.len() > MAX_SHOWN {
            true => format!(
                "{}… and {} more bytes",
                &self.text[..self.text.floor_char_boundary(MAX_SHOWN)],
                self.text.len() - MAX_SHOWN
            ),
            false => self.text.clone(),
        }
    }

    /// Why no pattern can allow it, if none can.
    pub fn obscurity(&self) -> Option<&'static str> {
        match self.clarity {
            Clarity::Plain(_) => None,
            Clarity::Opaque(reason) | Clarity::Unread(reason) => Some(reason),
        }
    }

    pub(crate) fn matches(&self, pattern: &str, effect: Effect) -> bool {
        let forms = match &self.clarity {
            Clarity::Plain(forms) => forms,
            Clarity::Opaque(_) => return false,
            Clarity::Unread(_) => return effect != Effect::Allow,
        };
        let fits =
            |form: &String| match pattern.strip_suffix(" *").or_else(|| pattern.strip_suffix(":*"))
            {
                Some(head) => wildcard(head, form) || wildcard(&format!("{head} *"), form),
                None => wildcard(pattern, form),
            };
        match effect {
            Effect::Allow => {
                forms.inner.iter().any(fits)
                    || (pattern.contains(&forms.program) && forms.whole.iter().any(fits))
            }
            _ => forms.inner.iter().chain(&forms.whole).chain(&forms.suspected).any(fits),
        }
    }
}

/// One word of a command.
#[derive(Debug, Clone, Default)]
struct Word {
    /// As it is written.
    raw: String,
    /// Its value, with each expansion left as it is written.
    value: String,
    /// Its value depends on a variable, a command or the files that exist.
    varies: bool,
    /// It may become several words, or none.
    splits: bool,
}

impl Word {
    /// Its value, if that is fixed.
    fn fixed(&self) -> Option<&str> {
        (!self.varies).then_some(&*self.value)
    }

    /// Its value, quoted if it could be taken for several words.
    fn plain(&self) -> String {
        match self.fixed() {
            None => self.raw.clone(),
            Some(value) if value.is_empty() || value.contains(char::is_whitespace) => {
                crate::shell_quote(value)
            }
            Some(value) => value.to_owned(),
        }
    }

    /// The name of the program that it stands for.
    fn program(&self) -> &str {
        self.value.rsplit('/').next().unwrap_or_default()
    }
}

fn join(words: &[Word], spell: impl Fn(&Word) -> String) -> String {
    words.iter().map(spell).collect::<Vec<_>>().join(" ")
}
