//! A WebSocket as a source, with one line for each message.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use http::Uri;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;

use super::lines::clean;
use super::source;
use crate::net::{self, DialError};
use crate::policy::{Endpoint, NetHost};
use crate::task::{Ending, Task};
use crate::{Cause, Error, Result};

const MAX_MESSAGE: usize = 1 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);

trait Transport: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Transport for T {}

pub(crate) struct Address {
    url: Uri,
    pub(super) endpoint: Endpoint,
    is_secure: bool,
}

impl Address {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let parse = || {
            let (scheme, rest) = text.trim().split_once("://")?;
            let url: Uri = format!("{}://{rest}", scheme.to_ascii_lowercase()).parse().ok()?;
            let is_secure =
                ["ws", "wss"].iter().position(|known| url.scheme_str() == Some(known))? == 1;
            let authority =
                url.authority().filter(|it| !it.as_str().contains('@') && !it.host().is_empty())?;
            let port = match authority.as_str() == authority.host() {
                true => {
                    if is_secure {
                        443
                    } else {
                        80
                    }
                }
                false => authority.port_u16()?,
            };
            let endpoint = Endpoint { host: NetHost::new(authority.host()), port: Some(port) };
            Some(Self { url, endpoint, is_secure })
        };
        parse().ok_or_else(|| {
            Error::Invalid(format!("`{text:.200}` is not a WebSocket's URL; write it like wss://example.com/events, with no user"))
        })
    }

    fn failed(&self, problem: impl Display) -> Ending {
        Ending::failure(Cause::Error, format!("the WebSocket at {}: {problem}", self.endpoint))
    }

    pub(super) async fn listen(self, task: &Task) -> Result<(), Ending> {
        let stream = net::dial(task, &self.endpoint).await.map_err(|error| match error {
            DialError::Denied(denial) => Ending::failure(Cause::Denied, denial),
            DialError::Failed(error) => self.failed(error),
        })?;
        let handshake = async {
            let transport: Box<dyn Transport> = match self.is_secure {
                true => {
                    let host =
                        self.url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
                    let name = ServerName::try_from(host).map_err(|error| self.failed(error))?;
                    Box::new(
                        connector(task)
                            .connect(name, stream)
                            .await
                            .map_err(|error| self.failed(error))?,
                    )
                }
                false => Box::new(stream),
            };
            let config = WebSocketConfig::default()
                .read_buffer_size(16 << 10)
                .max_message_size(Some(MAX_MESSAGE))
                .max_frame_size(Some(MAX_MESSAGE));
            let opened =
                tokio_tungstenite::client_async_with_config(&self.url, transport, Some(config))
                    .await;
            opened.map_err(|error| self.failed(error))
        };
        let (mut socket, _) = timeout(HANDSHAKE_TIMEOUT, handshake)
            .await
            .map_err(|_| self.failed("it did not answer"))??;
        while let Some(message) = socket.next().await {
            match message.map_err(|error| self.failed(error))? {
                message @ (Message::Text(_) | Message::Binary(_)) => {
                    pass_on(task, &message.into_data()).await?
                }
                Message::Close(Some(frame)) => {
                    let said = format!("it closed with {} {}", frame.code, frame.reason);
                    return Err(match frame.code {
                        CloseCode::Normal => Ending {
                            result: Some(said.trim_end().to_owned())
                                .filter(|_| !frame.reason.is_empty()),
                            ..Ending::exit(0)
                        },
                        _ => self.failed(said.trim_end()),
                    });
                }
                Message::Close(None) => break,
                _ => {}
            }
        }
        Ok(())
    }
}

async fn pass_on(task: &Task, message: &[u8]) -> Result<(), Ending> {
    let message = [message.strip_suffix(b"\n").unwrap_or(message), b"\n"].concat();
    let line = clean(&message, false).trim_end_matches('\n').replace('\n', "\r") + "\n";
    source::pass_on(task, task.streams.keep(&message)?, line.into()).await;
    Ok(())
}

/// Trusts what the caller's variables name, or else the system's roots.
#[allow(deprecated, reason = "the provider with post-quantum key exchange takes minutes to build")]
fn connector(task: &Task) -> TlsConnector {
    let named = |name| {
        task.ambient.iter().find(|(known, _)| known == name).map(|(_, path)| Path::new(path))
    };
    let found = match (named("SSL_CERT_FILE"), named("SSL_CERT_DIR")) {
        (None, None) => rustls_native_certs::load_native_certs(),
        (file, folder) => rustls_native_certs::load_certs_from_paths(file, folder),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    let builder = ClientConfig::builder_with_provider(ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().expect("ring has them");
    Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into()
}
