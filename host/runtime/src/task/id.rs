//! Task IDs.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;

/// No `i`, `l`, `o` or `u`, which are misread.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

/// The ID of a task: eight random letters and digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct TaskId([u8; 8]);

impl TaskId {
    pub(crate) fn random() -> Self {
        let mut id = rand::random::<[u8; 8]>().map(|byte| ALPHABET[usize::from(byte) % 32]);
        // A letter comes first, so that YAML and spreadsheets never take an ID for a number.
        id[0] = ALPHABET[rand::random_range(10..32)];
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
