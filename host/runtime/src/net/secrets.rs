//! Secrets: added to a request by the host, and masked if the answer repeats them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use memchr::memmem;

use super::Origin;
use crate::policy::{Places, Request, Secret, Verdict};
use crate::task::{Task, lookup};
use crate::{Error, Result};

const MAX_SECRET: u64 = 16 << 10;
/// Masking a shorter one, which is a placeholder for a server that wants none, would spoil answers.
const MIN_MASKED: usize = 8;

/// A secret's value, as the header that carries it.
#[derive(Clone)]
pub(crate) struct Credential {
    name: HeaderName,
    header: HeaderValue,
    value: Bytes,
}

impl Credential {
    /// Reads the secret `name` from its file, or from the caller's `variables`.
    pub(crate) fn read(
        name: &str,
        secret: &Secret,
        variables: &[(String, String)],
        places: &Places,
    ) -> Result<Self> {
        let fail = |problem: String| Error::Plugin(format!("the secret `{name}` {problem}"));
        let source = secret.file.as_deref().or(secret.env.as_deref()).unwrap_or_default();
        let text = match &secret.file {
            Some(file) => File::open(places.absolute(Path::new(file)).unwrap_or_default())
                .and_then(|file| io::read_to_string(file.take(MAX_SECRET + 1)))
                .map_err(|error| fail(format!("cannot be read from {file}: {error}")))?,
            None => lookup(variables, source).unwrap_or_default().to_owned(),
        };
        if text.len() as u64 > MAX_SECRET {
            return Err(fail(format!("is longer than 16KiB; check {source}")));
        }
        let value = text.trim_start_matches('\u{feff}').trim();
        if value.is_empty() {
            return Err(fail(format!("has no value; set {source}")));
        }
        let (header, form) = secret.header.split_once(':').unwrap_or_default();
        let unfit = || fail(format!("does not fit in its header; check that {source} is one line"));
        let name = header.trim().parse().map_err(|_| unfit())?;
        let mut header: HeaderValue =
            form.trim().replace("{}", value).parse().map_err(|_| unfit())?;
        header.set_sensitive(true);
        Ok(Self { name, header, value: Bytes::copy_from_slice(value.as_bytes()) })
    }

    /// The secrets that go with the task's request to `origin`: those bound to it that the task may
    /// use or ask about, or that its manifest names.
    pub(super) async fn for_request(task: &Task, origin: &Origin) -> Result<Vec<Self>> {
        let (grant, mut credentials) = (task.gate.grant(), Vec::new());
        for (name, secret) in grant.policy().secrets() {
            let request = Request::Secret(name.to_owned());
            let is_wanted = || {
                let decision = task.gate.decide(&request);
                decision.verdict == Verdict::Allow
                    || (decision.verdict == Verdict::Ask && decision.why.rule().is_some())
                    || grant.declares(&request)
            };
            if secret.is_bound_to(&origin.endpoint, origin.has_tls) && is_wanted() {
                task.gate.permit(&request).await?;
                credentials.push(Self::read(name, secret, &task.ambient, grant.places())?);
            }
        }
        Ok(credentials)
    }

    pub(super) fn add_to(&self, headers: &mut HeaderMap) {
        headers.insert(self.name.clone(), self.header.clone());
        // An echo could not be found in a compressed answer, or in slices of one.
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.remove(header::RANGE);
    }
}

/// Overwrites secrets in a stream, however it is cut into chunks.
pub(super) struct Mask {
    secrets: Vec<Bytes>,
    /// The end of the stream so far, where that could be the start of a secret.
    held: Vec<u8>,
}

impl Mask {
    pub(super) fn new(credentials: Vec<Credential>) -> Self {
        let values = credentials.into_iter().map(|credential| credential.value);
        Self {
            secrets: values.filter(|value| value.len() >= MIN_MASKED).collect(),
            held: Vec::new(),
        }
    }

    fn overwrite(&self, bytes: &mut [u8]) {
        for secret in &self.secrets {
            let found: Vec<usize> = memmem::find_iter(bytes, secret).collect();
            found.into_iter().for_each(|at| bytes[at..at + secret.len()].fill(b'*'));
        }
    }

    pub(super) fn headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut().filter(|_| !self.secrets.is_empty()) {
            let mut bytes = value.as_bytes().to_vec();
            self.overwrite(&mut bytes);
            *value = HeaderValue::from_bytes(&bytes).expect("stars are fit for a header");
        }
    }

    /// What can be passed on, now that `chunk` has come.
    pub(super) fn push(&mut self, chunk: Bytes) -> Bytes {
        if self.secrets.is_empty() {
            return chunk;
        }
        let mut bytes = std::mem::take(&mut self.held);
        bytes.extend(chunk);
        self.overwrite(&mut bytes);
        let begun =
            |secret: &Bytes| (1..secret.len()).rev().find(|n| bytes.ends_with(&secret[..*n]));
        let doubtful = self.secrets.iter().filter_map(begun).max().unwrap_or(0);
        self.held = bytes.split_off(bytes.len() - doubtful);
        bytes.into()
    }

    /// What is left at the end of the stream.
    pub(super) fn finish(&mut self) -> Bytes {
        std::mem::take(&mut self.held).into()
    }
}
