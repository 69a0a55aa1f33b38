//! The `[secrets.NAME]` tables of a policy.

use serde::{Deserialize, Serialize};

use crate::net::NetPattern;
use crate::{Endpoint, Error};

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
    /// Whether it may go to `endpoint`. Without TLS that must stay on this machine or its private
    /// network, or have a port that `host` names.
    pub fn is_bound_to(&self, endpoint: &Endpoint, has_tls: bool) -> bool {
        NetPattern::parse(&self.host).is_ok_and(|bound| {
            let is_meant =
                !endpoint.host.is_public() || bound.0.port.is_some_and(|port| port != 443);
            bound.covers(endpoint) && (has_tls || is_meant)
        })
    }

    pub(crate) fn check(&self, name: &str) -> Result<(), Error> {
        let error = |problem: &str| Error::new(format!("the secret `{name}` {problem}"));
        if !crate::text::is_name(name) {
            return Err(error("has a bad name").help("a name has letters, digits, - and _"));
        }
        if self.env.is_some() == self.file.is_some() {
            return Err(error("needs one source").help("give it either `env` or `file`"));
        }
        if NetPattern::parse(&self.host)?.is_wildcard() {
            return Err(error("has a wildcard for its host").help("name one host"));
        }
        if !self.header.split_once(':').is_some_and(|(_, value)| value.contains("{}")) {
            return Err(error("has a header with no place for its value")
                .help(r#"write it like "Authorization: Bearer {}""#));
        }
        Ok(())
    }
}
