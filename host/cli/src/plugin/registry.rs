//! OCI registries, in the layout that the CNCF gives wasm artifacts.

use std::fs;
use std::path::{Path, PathBuf};

use bghost::{Error, PluginInfo, PluginKind};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::client::{ClientConfig, ClientProtocol, Config, ImageLayer};
use oci_client::manifest::{ImageIndexEntry, OCI_IMAGE_MEDIA_TYPE, OciImageManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use reqwest::Url;
use serde_json::json;

use super::remote::{
    PATIENCE, Source, USER_AGENT, explain, file_in, http_client, is_loopback, reference, save,
};
use crate::failure::{Failure, Result};
use crate::show;

const LAYER: &str = "application/wasm";
const CONFIG: &str = "application/vnd.wasm.config.v0+json";

/// A client for the reference's registry, with what `docker login` has stored for that.
async fn connect(
    reference: &Reference,
    to: RegistryOperation,
) -> Result<(Client, RegistryAuth), String> {
    let registry = reference.resolve_registry();
    let entrance = Url::parse(&format!("https://{registry}/v2/")).map_err(explain)?;
    let (http, host) = (http_client(&entrance)?, entrance.host_str().unwrap_or_default());
    let mut config = ClientConfig {
        use_monolithic_push: true,
        connect_timeout: Some(PATIENCE),
        read_timeout: Some(PATIENCE * 10),
        user_agent: USER_AGENT,
        platform_resolver: Some(Box::new(entry_for_wasm)),
        ..ClientConfig::default()
    };
    if is_loopback(host) {
        config.protocol = ClientProtocol::Http;
        // Only naming a proxy turns off the machine's, and this one is never used.
        (config.http_proxy, config.no_proxy) =
            (Some(format!("http://{registry}")), Some(host.into()));
    } else {
        // The library would send the password to whichever server the registry names.
        let answer = http.get(entrance.clone()).send().await.map_err(explain)?;
        let challenges = answer.headers().get_all("www-authenticate");
        if challenges.iter().any(|challenge| has_plain_realm(challenge.as_bytes())) {
            return Err("it wants a login through a server without TLS".to_owned());
        }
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
        Err(error @ CredentialRetrievalError::HelperCommunicationError) => {
            show::note(&format!("going on without Docker's credentials: {error}"));
            RegistryAuth::Anonymous
        }
        Err(error) => {
            tracing::debug!(%error, "going on without credentials");
            RegistryAuth::Anonymous
        }
    };
    let client = Client::try_from(config).map_err(explain)?;
    // Left to the first request, a token server's failure would pass for a wrong password.
    client.auth(reference, &auth, to).await.map_err(refusal(reference))?;
    Ok((client, auth))
}

fn has_plain_realm(challenge: &[u8]) -> bool {
    String::from_utf8_lossy(challenge)
        .to_lowercase()
        .replace(['"', ' '], "")
        .contains("realm=http:")
}

fn entry_for_wasm(entries: &[ImageIndexEntry]) -> Option<String> {
    let is_wasm = |entry: &&ImageIndexEntry| {
        entry.platform.as_ref().is_some_and(|platform| platform.architecture.to_string() == "wasm")
    };
    entries.iter().find(is_wasm).map(|entry| entry.digest.clone())
}

fn refusal(reference: &Reference) -> impl Fn(oci_client::errors::OciDistributionError) -> String {
    move |error| match explain(error) {
        text if ["401", "uthoriz", "uthenticat"].iter().any(|mark| text.contains(mark)) => {
            format!("{text}\n  fix: docker login {}", reference.registry())
        }
        text if text.contains("manifest unknown") => {
            "the registry has no such name, tag or digest".to_owned()
        }
        text => text,
    }
}

pub(super) async fn pull(
    reference: &Reference,
    folder: &Path,
    most: u64,
) -> Result<PathBuf, String> {
    let find = async {
        let (client, auth) = connect(reference, RegistryOperation::Pull).await?;
        let found = client.pull_image_manifest(reference, &auth).await;
        found.map(|(manifest, _)| (client, manifest)).map_err(refusal(reference))
    };
    // The library reads a manifest of any length.
    let late = |_| format!("it gave no manifest within {PATIENCE:?}");
    let (client, manifest) = tokio::time::timeout(PATIENCE, find).await.map_err(late)??;
    let [layer] =
        &manifest.layers.iter().filter(|layer| layer.media_type == LAYER).collect::<Vec<_>>()[..]
    else {
        return Err(format!("it is not a wasm artifact, which has one layer of the type {LAYER}"));
    };
    // By its digest alone, or the library would also try the addresses that the manifest lists.
    let chunks =
        client.pull_blob_stream(reference, &*layer.digest).await.map_err(refusal(reference))?;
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
        // Fixed, so that the same plugin always gets the same digest.
        "created": "1970-01-01T00:00:00Z",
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
        let (client, auth) = connect(&reference, RegistryOperation::Push).await?;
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

#[test]
fn a_login_without_tls_is_noticed() {
    assert!(has_plain_realm(br#"Bearer service="x",Realm = "HTTP://auth.example.com/token""#));
    assert!(!has_plain_realm(br#"Bearer realm="https://auth.example.com/token""#));
}
