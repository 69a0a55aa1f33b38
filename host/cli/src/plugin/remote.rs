//! Where a plugin comes from, and OCI registries in the layout that the CNCF gives wasm artifacts.

use std::error::Error as StdError;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fmt, iter};

use bghost::policy::NetHost;
use bghost::{Error, PluginInfo, PluginKind};
use bytes::Bytes;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures::{Stream, StreamExt};
use oci_client::client::{ClientConfig, ClientProtocol, Config, ImageLayer};
use oci_client::manifest::{OCI_IMAGE_MEDIA_TYPE, OciImageManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use reqwest::Url;
use serde_json::json;

use crate::failure::{Failure, Result};
use crate::show;

const LAYER: &str = "application/wasm";
const CONFIG: &str = "application/vnd.wasm.config.v0+json";
/// How long a server may stay silent.
const PATIENCE: Duration = Duration::from_secs(60);
const USER_AGENT: &str = concat!("bghost/", env!("CARGO_PKG_VERSION"));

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
            Some(url)
                if url.scheme() == "http" && !is_loopback(url.host_str().unwrap_or_default()) =>
            {
                Err(Failure::usage(
                    "anyone on the way could change a plugin that comes by http://; use https://",
                ))
            }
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
            Self::Registry(reference) => pull(reference, folder, most).await,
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

fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || matches!(NetHost::new(host), NetHost::Address(address) if address.is_loopback())
}

fn reference(text: &str) -> Result<Reference> {
    let wrong = |error| Failure::usage(format!("`{text}` is not like REGISTRY/NAME:TAG: {error}"));
    text.trim_start_matches("oci://").parse().map_err(wrong)
}

/// An error with its causes, which is where these libraries say what happened.
fn explain(error: impl StdError) -> String {
    let causes =
        iter::successors(error.source(), |error| (*error).source()).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

#[allow(deprecated, reason = "the provider with post-quantum key exchange takes minutes to build")]
fn choose_cryptography() {
    tokio_rustls::rustls::crypto::ring::default_provider().install_default().ok();
}

async fn download(url: &Url, folder: &Path, most: u64) -> Result<PathBuf, String> {
    choose_cryptography();
    let client = reqwest::Client::builder()
        .user_agent(USER_AGENT)
        .connect_timeout(PATIENCE)
        .read_timeout(PATIENCE);
    let client =
        if is_loopback(url.host_str().unwrap_or_default()) { client.no_proxy() } else { client };
    let client = client.https_only(url.scheme() == "https").build().map_err(explain)?;
    let response =
        client.get(url.clone()).send().await.and_then(reqwest::Response::error_for_status);
    let response = response.map_err(|error| explain(error.without_url()))?;
    save(response.content_length(), response.bytes_stream(), &file_in(folder, url.path()), most)
        .await
}

/// A program without a manifest goes by its file's name.
fn file_in(folder: &Path, path: &str) -> PathBuf {
    folder
        .join(Path::new(path).file_stem().unwrap_or("plugin".as_ref()))
        .with_added_extension("wasm")
}

async fn save<E: StdError>(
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

/// A client for the reference's registry, with what `docker login` has stored for that.
fn connect(reference: &Reference) -> Result<(Client, RegistryAuth), String> {
    choose_cryptography();
    let registry = reference.resolve_registry();
    let mut config = ClientConfig {
        use_monolithic_push: true,
        connect_timeout: Some(PATIENCE),
        read_timeout: Some(PATIENCE * 10),
        user_agent: USER_AGENT,
        ..ClientConfig::default()
    };
    let host = Url::parse(&format!("http://{registry}"))
        .ok()
        .and_then(|url| Some(url.host_str()?.to_owned()));
    if host.as_deref().is_some_and(is_loopback) {
        config.protocol = ClientProtocol::Http;
        // Only naming a proxy turns off the machine's, and this one is never used.
        (config.http_proxy, config.no_proxy) = (Some(format!("http://{registry}")), host);
    }
    let server =
        if registry == "index.docker.io" { "https://index.docker.io/v1/" } else { registry };
    let auth = match docker_credential::get_credential(server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            RegistryAuth::Basic(user, password)
        }
        Ok(DockerCredential::IdentityToken(token)) => {
            RegistryAuth::Basic("00000000-0000-0000-0000-000000000000".into(), token)
        }
        Err(CredentialRetrievalError::CredentialDecodingError) => {
            return Err(format!("Docker's credentials for {registry} are damaged"));
        }
        Err(error) => {
            tracing::debug!(%error, "going on without credentials");
            RegistryAuth::Anonymous
        }
    };
    Ok((Client::try_from(config).map_err(explain)?, auth))
}

fn refusal(reference: &Reference) -> impl Fn(oci_client::errors::OciDistributionError) -> String {
    move |error| match explain(error) {
        text if ["401", "uthoriz", "uthenticat"].iter().any(|mark| text.contains(mark)) => {
            format!("{text}\n  fix: docker login {}", reference.registry())
        }
        text => text,
    }
}

async fn pull(reference: &Reference, folder: &Path, most: u64) -> Result<PathBuf, String> {
    let (client, auth) = connect(reference)?;
    let (manifest, _) =
        client.pull_image_manifest(reference, &auth).await.map_err(refusal(reference))?;
    let [layer] =
        &manifest.layers.iter().filter(|layer| layer.media_type == LAYER).collect::<Vec<_>>()[..]
    else {
        return Err(format!("it is not a wasm artifact, which has one layer of the type {LAYER}"));
    };
    let chunks = client.pull_blob_stream(reference, *layer).await.map_err(refusal(reference))?;
    save(layer.size.try_into().ok(), chunks, &file_in(folder, reference.repository()), most).await
}

/// Returns the reference with the digest that pins it.
pub(super) async fn push(file: &Path, plugin: &PluginInfo, target: &str) -> Result<String> {
    let (reference, bytes) = (reference(target)?, fs::read(file).map_err(Error::io("read", file))?);
    if !matches!(Source::parse(target, Path::new("/nonexistent"))?, Source::Registry(_)) {
        return Err(Failure::usage(format!(
            "`{target}` names no registry; write it like registry.example.com/team/name:1.0"
        )));
    }
    let is_module = plugin.kind == PluginKind::Module;
    let mut about = json!({
        "created": humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        "architecture": "wasm",
        "os": if is_module { "wasip1" } else { "wasip2" },
        "layerDigests": [plugin.digest],
    });
    if !is_module {
        about["component"] =
            json!({"imports": plugin.imports, "exports": plugin.exports, "target": null});
    }
    let title = ("org.opencontainers.image.title".to_owned(), format!("{}.wasm", plugin.name));
    let layers = [ImageLayer::new(bytes, LAYER.to_owned(), Some([title].into()))];
    let config = Config::new(about.to_string(), CONFIG.to_owned(), None);
    let mut manifest = OciImageManifest::build(&layers, &config, None);
    manifest.media_type = Some(OCI_IMAGE_MEDIA_TYPE.to_owned());
    let send = async {
        let (client, auth) = connect(&reference)?;
        client
            .push(&reference, &layers, config, &auth, Some(manifest))
            .await
            .map_err(refusal(&reference))?;
        client.fetch_manifest_digest(&reference, &auth).await.map_err(explain)
    };
    let digest = send.await.map_err(|problem: String| {
        Failure::new(format!("cannot push to {reference}: {problem}"))
    })?;
    Ok(format!("{reference}@{digest}"))
}
