//! Selects JSON lines by their fields, and picks some of the fields.

use std::borrow::Cow;
use std::cmp::Ordering::{Equal, Greater, Less};

use bghost_sdk::{Error, Events, Filter, Result};
use memchr::memmem::Finder;
use serde_json::{Deserializer, Value};

/// Longer ones first, so that `>=` is not taken for `>`.
const OPERATORS: [&str; 7] = ["!=", ">=", "<=", "=", ">", "<", "~"];

#[derive(Default)]
struct Json {
    conditions: Vec<Condition>,
    picked: Vec<String>,
    /// An object has come on a line of its own, or the user has been told that none does.
    knows_the_format: bool,
}

struct Condition {
    field: String,
    operator: &'static str,
    text: String,
    /// The last part of its field with a closing quote, if no line passes without that key.
    key_end: Option<Finder<'static>>,
}

/// A key with dots in it, as loggers write them, or else a path through objects and arrays.
fn field<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    let child = |key: &str| value.get(key).or_else(|| value.get(key.parse::<usize>().ok()?));
    let below = |(at, _)| field(child(&path[..at])?, &path[at + 1..]);
    child(path).or_else(|| path.match_indices('.').find_map(below))
}

impl Condition {
    fn holds(&self, line: &Value) -> bool {
        field(line, &self.field).map_or(self.operator == "!=", |value| self.accepts(value))
    }

    /// A quick look at each value whose key ends like the field, which spares parsing most lines.
    /// The line must hold no escape.
    fn may_hold(&self, line: &str) -> bool {
        let Some(key_end) = &self.key_end else { return true };
        key_end.find_iter(line.as_bytes()).any(|at| {
            let text = line[at + key_end.needle().len()..].trim_start().strip_prefix(':');
            let value = text.and_then(|text| Deserializer::from_str(text).into_iter().next());
            value.is_some_and(|value| value.is_ok_and(|value| self.accepts(&value)))
        })
    }

    fn accepts(&self, value: &Value) -> bool {
        let text = value.as_str().map_or_else(|| value.to_string().into(), Cow::from);
        // Long integers, such as IDs, do not survive as floats.
        let order = match (text.parse::<i128>(), self.text.parse::<i128>()) {
            (Ok(theirs), Ok(ours)) => Some(theirs.cmp(&ours)),
            _ => text
                .parse::<f64>()
                .ok()
                .zip(self.text.parse::<f64>().ok())
                .and_then(|(theirs, ours)| theirs.partial_cmp(&ours)),
        };
        let is_equal = text == self.text || (value.is_number() && order == Some(Equal));
        match self.operator {
            "=" => is_equal,
            "!=" => !is_equal,
            "~" => text.contains(&self.text),
            ">" => order == Some(Greater),
            "<" => order == Some(Less),
            ">=" => matches!(order, Some(Greater | Equal)),
            _ => matches!(order, Some(Less | Equal)),
        }
    }

    /// Text that every line for which it holds has in it, unless that is written with `\u`.
    fn literal(&self) -> Option<&str> {
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let words = self.text.split(|c| !is_word(c));
        let says_little =
            |word: &&str| word.chars().all(|c| c.is_ascii_digit() || matches!(c, 'e' | 'E'));
        let literal = words.filter(|word| !says_little(word)).max_by_key(|word| word.len());
        literal.filter(|_| matches!(self.operator, "=" | "~"))
    }
}

impl Json {
    fn names_an_item(&self) -> bool {
        let mut fields =
            self.conditions.iter().map(|condition| &condition.field).chain(&self.picked);
        fields.any(|field| field.starts_with(|c: char| c.is_ascii_digit()))
    }
}

impl Filter for Json {
    fn new(args: &[String]) -> Result<Self> {
        let mut json = Self::default();
        for arg in args {
            let (name, rest) =
                arg.split_at(arg.find(['!', '<', '>', '=', '~']).unwrap_or(arg.len()));
            let wrong = |problem| {
                Error::invalid(format!(
                    "`{arg}` {problem}; write it like level=error, ms>500 or msg"
                ))
            };
            let name = name.strip_prefix('.').unwrap_or(name);
            if name.is_empty() {
                return Err(wrong("names no field"));
            }
            if rest.is_empty() {
                json.picked.push(name.to_owned());
                continue;
            }
            let operator = OPERATORS.into_iter().find(|operator| rest.starts_with(operator));
            let operator = operator
                .filter(|_| !rest.starts_with("=="))
                .ok_or_else(|| wrong("has an unknown operator"))?;
            let text = rest[operator.len()..].to_owned();
            if operator.starts_with(['<', '>']) && text.parse::<f64>().is_err() {
                return Err(wrong("compares with something that is not a number"));
            }
            let last = name.rsplit('.').next().unwrap_or(name);
            let key_end = (operator != "!=" && !last.is_empty() && last.parse::<usize>().is_err())
                .then(|| Finder::new(&format!("{last}\"")).into_owned());
            json.conditions.push(Condition { field: name.to_owned(), operator, text, key_end });
        }
        Ok(json)
    }

    fn interest(&self) -> Option<String> {
        let longest =
            self.conditions.iter().filter_map(Condition::literal).max_by_key(|text| text.len());
        longest.map(|literal| format!(r"{literal}|\\u00[3-7]"))
    }

    fn line(&mut self, line: &str, events: &mut Events) {
        let is_plain = self.knows_the_format && memchr::memchr(b'\\', line.as_bytes()).is_none();
        if is_plain && !self.conditions.iter().all(|condition| condition.may_hold(line)) {
            return;
        }
        let value: Value = serde_json::from_str(line).unwrap_or_default();
        let is_document = || match &value {
            Value::Array(items) => {
                items.first().is_some_and(Value::is_object) && !self.names_an_item()
            }
            _ => line.trim_start().starts_with('"') && line.contains("\":"),
        };
        if !self.knows_the_format && is_document() {
            events.emit("json: the input is not one object a line; jq -c converts it, and jq -c '.[]' an array");
            self.knows_the_format = true;
        }
        self.knows_the_format |= value.is_object();
        if !value.is_object() && !value.is_array() {
            return;
        }
        if !self.conditions.iter().all(|condition| condition.holds(&value)) {
            return;
        }
        if self.picked.is_empty() {
            return events.emit(line);
        }
        let pair = |name: &String| {
            format!("{}:{}", Value::from(&**name), field(&value, name).unwrap_or(&Value::Null))
        };
        events.emit(&format!("{{{}}}", self.picked.iter().map(pair).collect::<Vec<_>>().join(",")));
    }
}

bghost_sdk::export_filter!(Json);
