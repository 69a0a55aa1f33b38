//! The `[secrets.NAME]` tables of a policy.

use serde::{Deserialize, Serialize};

use crate::Error;

/// Where a secret's value comes from, and the one host and header that may carry it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Secret {
    /// The variable that holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<String>,
    /// The file that holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The host that it is sent to.
    pub host: String,
    /// The header that carries it, with `{}` for the value.
    pub header: String,
}

impl Secret {
    pub(crate) fn check(&self, name: &str) -> Result<(), Error> {
        let error = |problem: &str| Error::new(format!("the secret `{name}` {problem}"));
        if !crate::text::is_name(name) {
            return Err(error("has a bad name").help("a name has letters, digits, - and _"));
        }
        if self.env.is_some() == self.file.is_some() {
            return Err(error("needs one source").help("give it either `env` or `file`"));
        }
        if crate::net::NetPattern::parse(&self.host)?.is_wildcard() {
            return Err(error("has a wildcard for its host").help("name one host"));
        }
        if !self.header.split_once(':').is_some_and(|(_, value)| value.contains("{}")) {
            return Err(error("has a header with no place for its value")
                .help(r#"write it like "Authorization: Bearer {}""#));
        }
        Ok(())
    }
}
