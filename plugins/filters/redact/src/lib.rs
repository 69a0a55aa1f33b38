//! Masks tokens and keys, by their shape or by the name that they follow.

use bghost_sdk::{Events, Filter, Result, no_arguments};

const MASK: &str = "[redacted]";
/// How well-known tokens begin. `eyJ` is a JSON web token.
const PREFIXES: [&str; 20] = [
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "sk-",
    "sk_live_",
    "sk_test_",
    "rk_live_",
    "xoxb-",
    "xoxp-",
    "xapp-",
    "AKIA",
    "ASIA",
    "AIza",
    "npm_",
    "hf_",
    "eyJ",
];
const MAX_KEY_LINES: usize = 120;
const LEAST_TOKEN: usize = 20;
/// How the name of a secret ends, in any case.
const NAMES: [&str; 11] = [
    "token",
    "secret",
    "password",
    "passwd",
    "apikey",
    "api_key",
    "api-key",
    "access_key",
    "secret_key",
    "private_key",
    "authorization",
];
const SCHEMES: [&str; 3] = ["Bearer ", "Basic ", "token "];

struct Redact {
    /// How many more lines that are not Base64 may belong to a private key.
    /// One that is cut off must not hide all that follows.
    lines_of_key: usize,
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

fn names_a_secret(word: &str) -> bool {
    let ends_with = |name: &&str| {
        word.len().checked_sub(name.len()).is_some_and(|at| word[at..].eq_ignore_ascii_case(name))
    };
    NAMES.iter().any(ends_with)
}

/// Splits what follows a secret's name into what leads to the value, and what follows the value.
fn around_value<'a>(name: &str, rest: &'a str) -> Option<(&'a str, &'a str)> {
    let sign = rest.trim_start_matches(['"', '\'', '\\', ' ']);
    let value = match sign.strip_prefix([':', '=']) {
        Some(value) => value.trim_start_matches([' ', '\\']),
        None if name.starts_with("--") || name == "Bearer" => rest.strip_prefix(' ')?,
        None => return None,
    };
    let quote = value.chars().next().filter(|c| matches!(c, '"' | '\''));
    let value = &value[usize::from(quote.is_some())..];
    let value = SCHEMES.iter().find_map(|scheme| value.strip_prefix(scheme)).unwrap_or(value);
    let mut escaped = false;
    let ends = |c: char| match quote {
        Some(quote) => !std::mem::replace(&mut escaped, c == '\\') && c == quote,
        None => c.is_whitespace() || matches!(c, '&' | '"'),
    };
    let length = value.find(ends).unwrap_or(value.len());
    (length > 0).then(|| (&rest[..rest.len() - value.len()], &value[length..]))
}

/// Likewise for the password in `://user:password@host`.
fn around_password(rest: &str) -> Option<(&str, &str)> {
    let authority = rest.strip_prefix("://")?.split(['/', ' ']).next()?;
    let user = &authority[..authority.rfind('@')?];
    Some((&rest[..3 + user.find(':')? + 1], &rest[3 + user.len()..]))
}

fn mask(mut rest: &str, out: &mut String) {
    while let Some(start) = rest.find(is_word) {
        *out += &rest[..start];
        let word;
        (word, rest) = rest[start..]
            .split_at(rest[start..].find(|c| !is_word(c)).unwrap_or(rest.len() - start));
        let is_token =
            word.len() >= LEAST_TOKEN && PREFIXES.iter().any(|start| word.starts_with(start));
        *out += if is_token { MASK } else { word };
        let named = (word == "Bearer" || names_a_secret(word)).then(|| around_value(word, rest));
        if let Some((before, after)) = named.flatten().or_else(|| around_password(rest)) {
            out.extend([before, MASK]);
            rest = after;
        }
    }
    *out += rest;
}

/// Whether it ends as a full line of a key does, perhaps after a log's prefix.
fn is_base64(line: &str) -> bool {
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    line.trim_end().bytes().rev().take_while(is_digit).count() >= 60
}

impl Filter for Redact {
    fn new(args: &[String]) -> Result<Self> {
        no_arguments(args).map(|()| Self { lines_of_key: 0 })
    }

    fn line(&mut self, line: &str, events: &mut Events) {
        let mut masked = String::with_capacity(line.len());
        let begins = line.find("-----BEGIN ").filter(|at| line[*at..].contains("PRIVATE KEY"));
        match begins {
            Some(at) => {
                mask(&line[..at], &mut masked);
                events.emit(&(masked + MASK));
            }
            None if self.lines_of_key > 0 => {}
            None => {
                mask(line, &mut masked);
                events.emit(&masked);
            }
        }
        self.lines_of_key = match begins {
            _ if line.contains("-----END ") => 0,
            Some(_) => MAX_KEY_LINES,
            None if is_base64(line) => self.lines_of_key,
            None => self.lines_of_key.saturating_sub(1),
        };
    }
}

bghost_sdk::export_filter!(Redact);
