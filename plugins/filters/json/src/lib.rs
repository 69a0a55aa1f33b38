//! Selects JSON lines by their fields, and picks some of the fields.

mod field;

use std::borrow::Cow;
use std::cmp::Ordering::{Equal, Greater, Less};

use bghost_sdk::{Error, Events, Filter, Result};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::field::field;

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
}

impl Condition {
    fn holds(&self, line: &str) -> bool {
        let Some(value) = field(line, &self.field) else { return self.operator == "!=" };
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
    fn check_format(&mut self, line: &str, events: &mut Events) {
        let value: Value = serde_json::from_str(line).unwrap_or_default();
        let is_document = match &value {
            Value::Array(items) => {
                items.first().is_some_and(Value::is_object) && !self.names_an_item()
            }
            _ => line.trim_start().starts_with('"') && line.contains("\":"),
        };
        if is_document {
            events.emit("json: the input is not one object a line; jq -c converts it, and jq -c '.[]' an array");
        }
        self.knows_the_format = is_document || value.is_object();
    }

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
            json.conditions.push(Condition { field: name.to_owned(), operator, text });
        }
        Ok(json)
    }

    fn interest(&self) -> Option<String> {
        let longest =
            self.conditions.iter().filter_map(Condition::literal).max_by_key(|text| text.len());
        longest.map(|literal| format!(r"{literal}|\\u00[3-7]"))
    }

    fn line(&mut self, line: &str, events: &mut Events) {
        if !self.knows_the_format {
            self.check_format(line, events);
        }
        let is_selected = line.trim_start().starts_with(['{', '['])
            && self.conditions.iter().all(|condition| condition.holds(line))
            && serde_json::from_str::<IgnoredAny>(line).is_ok();
        if !is_selected {
            return;
        }
        if self.picked.is_empty() {
            return events.emit(line);
        }
        let pair = |name: &String| {
            format!("{}:{}", Value::from(&**name), field(line, name).unwrap_or_default())
        };
        events.emit(&format!("{{{}}}", self.picked.iter().map(pair).collect::<Vec<_>>().join(",")));
    }
}

bghost_sdk::export_filter!(Json);
