//! The HTTP client behind `wasi:http`. Each task has its own, with its own connections.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method, Request, Response, Uri, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use wasmtime_wasi::runtime::AbortOnDropJoinHandle;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody};

use super::secrets::Mask;
use super::{Credential, DialError, Origin, Route, Tls};
use crate::task::Task;

/// The connections that a task keeps for later requests.
const MAX_KEPT: usize = 8;

pub(crate) struct Client {
    task: Arc<Task>,
    kept: Mutex<Vec<Link>>,
}

struct Link {
    origin: Origin,
    sender: SendRequest<WasiBody>,
    /// Set if the requests go to the machine's proxy in the clear.
    proxy: Option<Intercept>,
    driver: Driver,
}

/// Serves a connection until neither its link nor a response is left. By itself it would wait for
/// ever on a server that does not read.
type Driver = Arc<AbortOnDropJoinHandle<()>>;

impl Client {
    pub(crate) fn new(task: &Arc<Task>) -> Self {
        Self { task: task.clone(), kept: Mutex::default() }
    }

    /// Sends one request. It follows no redirect, so each hop of one comes through the gate.
    pub(crate) async fn send(
        &self,
        mut request: Request<WasiBody>,
        options: RequestOptions,
    ) -> Result<Response<WasiBody>, Error> {
        let (task, url) = (&*self.task, request.uri().clone());
        let origin = Origin::of(&url, ["http", "https"]).ok_or(Error::HttpRequestUriInvalid)?;
        if [Method::CONNECT, Method::TRACE].contains(request.method()) {
            return Err(Error::HttpRequestMethodInvalid);
        }
        let provider = task.agent.as_ref().map(|agent| &agent.provider);
        let (route, credentials) = match provider.filter(|it| it.serves(request.method(), &url)) {
            Some(provider) => (Route::to_model(task, &origin.endpoint), vec![provider.key.clone()]),
            None => {
                let route = Route::permit(task, &origin.endpoint).await?;
                (route, Credential::for_request(task, &origin).await.map_err(|e| self.refusal(e))?)
            }
        };
        credentials.iter().for_each(|credential| credential.add_to(request.headers_mut()));

        let mut kept = self.take_kept(&origin);
        let (response, driver) = loop {
            let is_fresh = kept.is_none();
            let mut link = match kept.take() {
                Some(link) => link,
                None => {
                    let opening = Box::pin(self.open(&route, &origin));
                    within(options.connect_timeout, opening)
                        .await
                        .ok_or(Error::ConnectionTimeout)??
                }
            };
            link.address(&mut request, &url);
            let answer = within(options.first_byte_timeout, link.sender.try_send_request(request));
            match answer.await.ok_or(Error::ConnectionReadTimeout)? {
                Ok(response) => {
                    let driver = link.driver.clone();
                    self.keep(link);
                    break (response, driver);
                }
                // The server closed a kept connection before anything was written to it.
                Err(mut error) => match error.take_message().filter(|_| !is_fresh) {
                    Some(unsent) => request = unsent,
                    None => return Err(broken(error.into_error())),
                },
            }
        };
        let (mut head, body) = response.into_parts();
        let mask = Mask::new(credentials);
        mask.headers(&mut head.headers);
        Ok(Response::from_parts(head, relay((body, driver), mask, options.between_bytes_timeout)))
    }

    fn refusal(&self, error: crate::Error) -> Error {
        if let crate::Error::Denied(_) = error {
            return Error::HttpRequestDenied;
        }
        self.task.notice_once(error.to_string());
        Error::InternalError(Some(error.to_string()))
    }

    fn take_kept(&self, origin: &Origin) -> Option<Link> {
        let mut kept = self.kept.lock();
        kept.retain(|link| !link.sender.is_closed());
        let at = kept.iter().position(|link| link.origin == *origin && link.sender.is_ready())?;
        Some(kept.remove(at))
    }

    fn keep(&self, link: Link) {
        let mut kept = self.kept.lock();
        kept.truncate(MAX_KEPT - 1);
        kept.insert(0, link);
    }

    async fn open(&self, route: &Route<'_>, origin: &Origin) -> Result<Link, Error> {
        let (stream, proxy) = match origin.has_tls {
            true => (route.tunnel().await?, None),
            false => route.for_http().await?,
        };
        let transport = Tls::wrap(&self.task, origin, stream).await.map_err(|error| {
            self.task.notice_once(format!(
                "TLS with {} failed: {error}; SSL_CERT_FILE names the roots to trust",
                origin.endpoint
            ));
            Error::TlsProtocolError
        })?;
        let (sender, connection) =
            http1::handshake(TokioIo::new(transport)).await.map_err(broken)?;
        let driver = Arc::new(tokio::spawn(async { _ = connection.await }).into());
        Ok(Link { origin: origin.clone(), sender, proxy, driver })
    }
}

impl Link {
    /// Writes the request's target as the other end wants it.
    fn address(&self, request: &mut Request<WasiBody>, url: &Uri) {
        let path = || url.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        *request.uri_mut() = if self.proxy.is_some() { url.clone() } else { path() };
        let credentials: Option<&HeaderValue> = self.proxy.as_ref().and_then(Intercept::basic_auth);
        request
            .headers_mut()
            .extend(credentials.map(|it| (header::PROXY_AUTHORIZATION, it.clone())));
    }
}

/// The body, with its secrets masked.
fn relay(body: (Incoming, Driver), mask: Mask, patience: Option<Duration>) -> WasiBody {
    let next = move |(body, mut mask): (Option<(Incoming, Driver)>, Mask)| async move {
        let Some(mut body) = body else { return Ok(None) };
        let frame = within(patience, body.0.frame()).await.ok_or(Error::ConnectionReadTimeout)?;
        Ok::<_, Error>(Some(match frame.transpose().map_err(broken)?.map(Frame::into_data) {
            Some(Ok(chunk)) => (Frame::data(mask.push(chunk)), (Some(body), mask)),
            // Trailers end a body, and are left out.
            None | Some(Err(_)) => (Frame::data(mask.finish()), (None, mask)),
        }))
    };
    let frames = futures::stream::try_unfold((Some(body), mask), next);
    let has_bytes = |frame: &Frame<bytes::Bytes>| {
        std::future::ready(frame.data_ref().is_some_and(|bytes| !bytes.is_empty()))
    };
    StreamBody::new(futures::TryStreamExt::try_filter(frames, has_bytes)).boxed_unsync()
}

async fn within<T>(time: Option<Duration>, work: impl Future<Output = T>) -> Option<T> {
    match time {
        Some(time) => tokio::time::timeout(time, work).await.ok(),
        None => Some(work.await),
    }
}

fn broken(error: hyper::Error) -> Error {
    if error.is_parse() { Error::HttpProtocolError } else { Error::ConnectionTerminated }
}

impl From<DialError> for Error {
    fn from(error: DialError) -> Self {
        match error {
            DialError::Denied(_) => Self::HttpRequestDenied,
            DialError::Failed(error) => match error.kind() {
                std::io::ErrorKind::ConnectionRefused => Self::ConnectionRefused,
                std::io::ErrorKind::TimedOut => Self::ConnectionTimeout,
                _ => Self::InternalError(Some(error.to_string())),
            },
        }
    }
}
