//! Finding one field in JSON text, without building what lies around it.

use std::borrow::Cow;
use std::fmt;

use serde::Deserializer as _;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

/// A key with dots in it, as loggers write them, or else a path through objects and arrays.
pub(crate) fn field(json: &str, path: &str) -> Option<Value> {
    let search = Search { path, exact: None, below: None };
    Deserializer::from_str(json).deserialize_any(search).ok()?
}

struct Search<'a> {
    path: &'a str,
    exact: Option<Value>,
    below: Option<Value>,
}

impl Search<'_> {
    fn consider(&mut self, key: &str, value: &RawValue) {
        let Some(rest) = self.path.strip_prefix(key) else { return };
        if rest.is_empty() {
            self.exact = serde_json::from_str(value.get()).ok();
        } else if let Some(rest) = rest.strip_prefix('.') {
            self.below = field(value.get(), rest).or(self.below.take());
        }
    }
}

impl<'de> Visitor<'de> for Search<'_> {
    type Value = Option<Value>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self::Value, A::Error> {
        while let Some((key, value)) = entries.next_entry::<&RawValue, &RawValue>()? {
            let quoted = key.get();
            let key: Cow<'_, str> = match quoted.contains('\\') {
                true => serde_json::from_str(quoted).unwrap_or_default(),
                false => quoted[1..quoted.len() - 1].into(),
            };
            self.consider(&key, value);
        }
        Ok(self.exact.or(self.below))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut index = 0usize;
        while let Some(item) = items.next_element()? {
            self.consider(&index.to_string(), item);
            index += 1;
        }
        Ok(self.exact.or(self.below))
    }
}
