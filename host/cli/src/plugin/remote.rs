//! Where a plugin comes from, and downloading it.

use std::error::Error as StdError;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, iter};

use bghost::policy::NetHost;
use bytes::Bytes;
use futures::{Stream, StreamExt};
use oci_client::Reference;
use reqwest::Url;
use reqwest::redirect::Policy;

use super::registry;
use crate::failure::{Failure, Result};
use crate::show;

const MAX_REDIRECTS: usize = 10;
/// How long a server may stay silent.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);
pub(super) const USER_AGENT: &str = concat!("bghost/", env!("CARGO_PKG_VERSION"));

pub(super) enum Source {
    File(PathBuf),
    Url(Url),
    Registry(Reference),
}

impl Source {
    pub(super) fn parse(text: &str, cwd: &Path) -> Result<Self> {
        let path = cwd.join(text);
        // As Docker has it, a first part with a dot or a port is a registry.
        let first = text.split_once('/').map_or("", |(first, _)| first);
        let has_registry =
            first == "localhost" || (first.contains(['.', ':']) && !first.starts_with('.'));
        match Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme())) {
            Some(url) if !is_safe(&url) => Err(Failure::usage(
                "anyone on the way could change a plugin that comes by http://; use https://",
            )),
            Some(url) => Ok(Self::Url(url)),
            None if has_registry && !path.exists() && !text.ends_with(".wasm") => {
                reference(text).map(Self::Registry)
            }
            None => Ok(Self::File(bghost::policy::normalize(&path))),
        }
    }

    /// Whether the same people control both.
    pub(super) fn has_publisher_of(&self, other: &Self) -> bool {
        // On a shared host, the first part of the path names the account.
        let account = |url: &Url| {
            url.path().trim_start_matches('/').split_once('/').map(|(first, _)| first.to_owned())
        };
        match (self, other) {
            (Self::File(_), Self::File(_)) => true,
            (Self::Url(a), Self::Url(b)) => a.origin() == b.origin() && account(a) == account(b),
            (Self::Registry(a), Self::Registry(b)) => {
                (a.registry(), a.repository()) == (b.registry(), b.repository())
            }
            _ => false,
        }
    }

    /// The plugin's file. A download of up to `most` bytes goes to `folder`.
    pub(super) async fn fetch(&self, folder: &Path, most: u64) -> Result<PathBuf> {
        let fetched = match self {
            Self::File(path) => return Ok(path.clone()),
            Self::Url(url) => download(url, folder, most).await,
            Self::Registry(reference) => registry::pull(reference, folder, most).await,
        };
        fetched.map_err(|problem| Failure::new(format!("cannot fetch {self}: {problem}")))
    }
}

/// Without a URL's user and query, which may hold a token.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Url(url) => write!(f, "{}{}", url.origin().ascii_serialization(), url.path()),
            Self::Registry(reference) => reference.fmt(f),
        }
    }
}

pub(super) fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || matches!(NetHost::new(host), NetHost::Address(address) if address.is_loopback())
}

pub(super) fn reference(text: &str) -> Result<Reference> {
    let wrong = |error| {
        Failure::usage(format!(
            "`{text}` is not like registry/name:tag, in lower case and with no https://: {error}"
        ))
    };
    text.trim_start_matches("oci://").parse().map_err(wrong)
}

/// An error with its causes, which is where these libraries say what happened.
pub(super) fn explain(error: impl StdError) -> String {
    let causes =
        iter::successors(error.source(), |error| (*error).source()).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

/// Whether nobody on the way can change what comes from `url`.
fn is_safe(url: &Url) -> bool {
    url.scheme() == "https" || is_loopback(url.host_str().unwrap_or_default())
}

#[allow(deprecated, reason = "the provider with post-quantum key exchange takes minutes to build")]
pub(super) fn http_client(url: &Url) -> Result<reqwest::Client, String> {
    tokio_rustls::rustls::crypto::ring::default_provider().install_default().ok();
    let redirects = Policy::custom(|hop| match is_safe(hop.url()) {
        true if hop.previous().len() <= MAX_REDIRECTS => hop.follow(),
        true => hop.error("there are too many redirects"),
        false => hop.error("it redirects to http://"),
    });
    let client = reqwest::Client::builder()
        .user_agent(USER_AGENT)
        .redirect(redirects)
        .connect_timeout(PATIENCE)
        .read_timeout(PATIENCE);
    let client =
        if is_loopback(url.host_str().unwrap_or_default()) { client.no_proxy() } else { client };
    client.https_only(url.scheme() == "https").build().map_err(explain)
}

async fn download(url: &Url, folder: &Path, most: u64) -> Result<PathBuf, String> {
    let client = http_client(url)?;
    let response =
        client.get(url.clone()).send().await.and_then(reqwest::Response::error_for_status);
    let response = response.map_err(|error| explain(error.without_url()))?;
    save(response.content_length(), response.bytes_stream(), &file_in(folder, url.path()), most)
        .await
}

/// A program without a manifest goes by its file's name.
pub(super) fn file_in(folder: &Path, path: &str) -> PathBuf {
    folder
        .join(Path::new(path).file_stem().unwrap_or("plugin".as_ref()))
        .with_added_extension("wasm")
}

pub(super) async fn save<E: StdError>(
    size: Option<u64>,
    chunks: impl Stream<Item = Result<Bytes, E>>,
    path: &Path,
    most: u64,
) -> Result<PathBuf, String> {
    let (mut chunks, mut file, bar) =
        (std::pin::pin!(chunks), File::create(path).map_err(explain)?, show::transfer(size));
    while size.unwrap_or(0).max(bar.position()) <= most {
        let Some(chunk) = chunks.next().await else { return Ok(path.to_owned()) };
        let chunk = chunk
            .map_err(|error| format!("the download is cut off or damaged ({})", explain(error)))?;
        file.write_all(&chunk).map_err(explain)?;
        bar.inc(chunk.len() as u64);
    }
    Err(format!(
        "it is larger than {}; plugin_size under [limits] sets this",
        bghost::policy::units::format_size(most)
    ))
}
