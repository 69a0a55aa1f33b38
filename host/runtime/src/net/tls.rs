//! TLS for the connections that the host makes.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::Origin;
use crate::policy::NetHost;
use crate::task::Task;

/// The sets of roots that stay loaded.
const MAX_CACHED: usize = 4;

pub(crate) trait Transport: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Transport for T {}

/// `SSL_CERT_FILE` and `SSL_CERT_DIR`, each with the time of its last change.
type Roots = [Option<(String, Option<SystemTime>)>; 2];

/// The roots of trust that a host has loaded. Reading the system's takes milliseconds.
#[derive(Default)]
pub(crate) struct Tls(Mutex<Vec<(Roots, TlsConnector)>>);

impl Tls {
    /// `stream`, inside TLS if `origin` has that.
    pub(crate) async fn wrap(
        task: &Task,
        origin: &Origin,
        stream: TcpStream,
    ) -> io::Result<Box<dyn Transport>> {
        let name = match &origin.endpoint.host {
            _ if !origin.has_tls => return Ok(Box::new(stream)),
            NetHost::Address(address) => ServerName::from(*address),
            NetHost::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
            NetHost::Unix(_) => return Err(io::ErrorKind::InvalidInput.into()),
        };
        Ok(Box::new(task.host.tls.connector(task).connect(name, stream).await?))
    }

    /// Trusts what the caller's variables name, or else the system's roots.
    fn connector(&self, task: &Task) -> TlsConnector {
        let roots: Roots = ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(|name| {
            let path = task.setting(name)?;
            Some((
                path.to_owned(),
                Path::new(path).metadata().and_then(|file| file.modified()).ok(),
            ))
        });
        let mut cached = self.0.lock();
        if let Some((_, connector)) = cached.iter().find(|(known, _)| *known == roots) {
            return connector.clone();
        }
        let connector = load(&roots);
        cached.truncate(MAX_CACHED - 1);
        cached.insert(0, (roots, connector.clone()));
        connector
    }
}

#[allow(deprecated, reason = "the provider with post-quantum key exchange takes minutes to build")]
fn load(roots: &Roots) -> TlsConnector {
    let found = match roots.each_ref().map(|root| root.as_ref().map(|(path, _)| Path::new(path))) {
        [None, None] => rustls_native_certs::load_native_certs(),
        [file, folder] => rustls_native_certs::load_certs_from_paths(file, folder),
    };
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(found.certs);
    let builder = ClientConfig::builder_with_provider(ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().expect("ring has them");
    Arc::new(builder.with_root_certificates(store).with_no_client_auth()).into()
}
