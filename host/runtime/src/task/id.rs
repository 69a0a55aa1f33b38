//! Task IDs.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;

/// No `i`, `l`, `o` or `u`, which are misread.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

/// How many IDs there are.
const COUNT: u64 = 22 << 35;
/// It has no factor in common with [`COUNT`], so its steps reach every ID before any comes again. It
/// is near that count's golden section, which keeps the beginnings of recent IDs apart.
const STRIDE: u64 = 467_180_695_555;

/// The IDs of one host. Drawn at random, they would repeat within about a million tasks, and a client
/// may remember a task that the table has forgotten.
pub(crate) struct Ids(u64);

impl Ids {
    pub(crate) fn new() -> Self {
        Self(rand::random_range(0..COUNT))
    }

    pub(crate) fn next(&mut self) -> TaskId {
        self.0 = (self.0 + STRIDE) % COUNT;
        TaskId::numbered(self.0)
    }
}

/// The ID of a task: eight random letters and digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct TaskId([u8; 8]);

impl TaskId {
    pub(crate) fn random() -> Self {
        Self::numbered(rand::random_range(0..COUNT))
    }

    fn numbered(number: u64) -> Self {
        let mut id = std::array::from_fn(|at| ALPHABET[(number >> (5 * (7 - at))) as usize % 32]);
        // A letter comes first, so that YAML and spreadsheets never take an ID for a number.
        id[0] = ALPHABET[10 + (number >> 35) as usize];
        Self(id)
    }

    /// The least ID that could begin with `prefix`.
    pub(crate) fn floor(prefix: &str) -> Option<Self> {
        let mut id = [b'0'; 8];
        id.get_mut(..prefix.len())?.copy_from_slice(prefix.as_bytes());
        id.iter().all(|byte| ALPHABET.contains(byte)).then_some(Self(id))
    }

    /// Its text.
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("IDs are ASCII")
    }
}

impl FromStr for TaskId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let id = Self::floor(text).filter(|_| text.len() == 8);
        id.ok_or_else(|| Error::UnknownTask(format!("`{text}` is not a task's ID")))
    }
}

impl TryFrom<String> for TaskId {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl Serialize for TaskId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_host_gives_no_id_twice() {
        assert!(!STRIDE.is_multiple_of(2) && !STRIDE.is_multiple_of(11));
        let mut ids = Ids(COUNT - 1);
        let all: Vec<TaskId> = (0..100_000).map(|_| ids.next()).collect();
        assert_eq!(HashSet::<&TaskId>::from_iter(&all).len(), all.len());
        assert!(
            all.iter()
                .all(|id| id.0[0].is_ascii_lowercase() && TaskId::floor(id.as_str()) == Some(*id))
        );
        assert_eq!(HashSet::<&[u8]>::from_iter(all[..100].iter().map(|id| &id.0[..2])).len(), 100);
    }
}
