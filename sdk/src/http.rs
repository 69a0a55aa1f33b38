//! A small HTTP client. The manifest must declare `Net`.
//!
//! The host does TLS, uses the machine's proxy, keeps connections for later requests, and adds
//! each secret that is bound to the server and that the manifest declares.
//!
//! ```no_run
//! let text = bghost_sdk::http::Request::get("https://example.com/").send()?.success()?.text()?;
//! # Ok::<(), bghost_sdk::Error>(())
//! ```

use std::io::{self, Read};
use std::time::Duration;

use wasip2::http::outgoing_handler;
use wasip2::http::types::{
    ErrorCode, Fields, IncomingBody, Method, OutgoingBody, OutgoingRequest, RequestOptions, Scheme,
    http_error_code,
};
use wasip2::io::streams::{InputStream, OutputStream, StreamError};

use crate::{Error, ErrorKind, Result};

const MAX_REDIRECTS: usize = 10;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// A request to send.
pub struct Request<'a> {
    method: String,
    url: String,
    headers: Vec<(String, Vec<u8>)>,
    body: Option<Box<dyn Read + 'a>>,
    timeout: Duration,
}

impl<'a> Request<'a> {
    /// A request with this method, such as `PUT`.
    pub fn new(method: &str, url: &str) -> Self {
        let (method, url) = (method.to_uppercase(), url.trim().to_owned());
        Self { method, url, headers: Vec::new(), body: None, timeout: DEFAULT_TIMEOUT }
    }

    /// A `GET`. It follows redirects, and each needs its own `Net` rule.
    pub fn get(url: &str) -> Self {
        Self::new("GET", url)
    }

    /// A `POST` of `body`.
    pub fn post(url: &str, body: &'a [u8]) -> Self {
        Self::new("POST", url).body(body)
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_lowercase(), value.into()));
        self
    }

    /// Sends `body`.
    pub fn body(self, body: &'a [u8]) -> Self {
        self.header("content-length", &body.len().to_string()).stream(body)
    }

    /// Sends what `body` gives, as it is read.
    pub fn stream(mut self, body: impl Read + 'a) -> Self {
        self.body = Some(Box::new(body));
        self
    }

    /// How long the server may stay silent, before its answer or within it. The default is a minute.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Sends it, and returns when the answer's head has come. Any status counts as an answer.
    pub fn send(mut self) -> Result<Response> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send_once()?;
            let is_redirect =
                matches!(response.status, 301..=303 | 307 | 308) && self.method == "GET";
            let Some(location) = response.header("location").filter(|_| is_redirect) else {
                return Ok(response);
            };
            let next = resolve(&self.url, location)?;
            if Url::parse(&next)?.origin() != Url::parse(&self.url)?.origin() {
                self.headers.retain(|(name, _)| !matches!(&**name, "authorization" | "cookie"));
            }
            self.url = next;
        }
        Err(Error::failed(format_args!(
            "{}: it redirects more than {MAX_REDIRECTS} times",
            self.url
        )))
    }

    fn send_once(&mut self) -> Result<Response> {
        let url = Url::parse(&self.url)?;
        let wrong = |part| Error::invalid(format_args!("{}: {part} is not valid", self.url));
        let request =
            OutgoingRequest::new(Fields::from_list(&self.headers).map_err(|_| wrong("a header"))?);
        let scheme = if url.scheme.len() == "http".len() { Scheme::Http } else { Scheme::Https };
        if self.method != "GET" {
            request
                .set_method(&Method::Other(self.method.clone()))
                .map_err(|()| wrong("the method"))?;
        }
        request.set_scheme(Some(&scheme)).map_err(|()| wrong("the scheme"))?;
        request.set_authority(Some(url.authority)).map_err(|()| wrong("the host"))?;
        request.set_path_with_query(Some(&url.target())).map_err(|()| wrong("the path"))?;
        let (options, nanos) = (RequestOptions::new(), self.timeout.as_nanos().try_into().ok());
        options.set_first_byte_timeout(nanos).and(options.set_between_bytes_timeout(nanos)).ok();

        let body = self.body.take().and_then(|source| Some((source, request.body().ok()?)));
        let failed = |code| describe(&code).about(url.authority);
        let answer = outgoing_handler::handle(request, Some(options)).map_err(failed)?;
        if let Some((mut source, body)) = body
            && copy(&mut source, &body.write().expect("it is taken once"))?
        {
            OutgoingBody::finish(body, None).map_err(failed)?;
        }
        answer.subscribe().block();
        let response =
            answer.get().and_then(|once| once.ok()).expect("it is ready").map_err(failed)?;
        let text =
            |(name, value): (String, Vec<u8>)| (name, String::from_utf8_lossy(&value).into_owned());
        let headers = response.headers().entries().into_iter().map(text).collect();
        let body = response.consume().expect("it is taken once");
        let stream = body.stream().expect("it is taken once");
        Ok(Response { status: response.status(), headers, stream, _body: body })
    }
}

/// Whether the other end took all of it. If not, the answer says why.
fn copy(source: &mut dyn Read, sink: &OutputStream) -> io::Result<bool> {
    let (has_room, mut buffer) = (sink.subscribe(), Vec::new());
    loop {
        let Ok(room) = sink.check_write() else { return Ok(false) };
        if room == 0 {
            has_room.block();
            continue;
        }
        buffer.resize(room.min(64 << 10) as usize, 0);
        match source.read(&mut buffer)? {
            0 => return Ok(true),
            count if sink.write(&buffer[..count]).is_err() => return Ok(false),
            _ => {}
        }
    }
}

/// An answer. Its body is read from it as it arrives, and one that is cut off gives an error.
#[derive(Debug)]
pub struct Response {
    status: u16,
    headers: Vec<(String, String)>,
    // Dropped before the body that it belongs to.
    stream: InputStream,
    _body: IncomingBody,
}

impl Response {
    /// Its status, such as 200.
    pub fn status(&self) -> u16 {
        self.status
    }

    /// The first header of this name.
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.as_str())
    }

    /// Itself, or an error unless its status is from 200 to 299.
    pub fn success(self) -> Result<Self> {
        match self.status {
            200..300 => Ok(self),
            status => Err(Error::failed(format_args!("the server answered {status}"))),
        }
    }

    /// All of its body, as text.
    pub fn text(mut self) -> Result<String> {
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes)?;
        Ok(String::from_utf8(bytes)?)
    }

    /// Up to `most` bytes, and none at the end.
    fn next_piece(&self, most: usize) -> io::Result<Vec<u8>> {
        loop {
            return match self.stream.blocking_read(most as u64) {
                Ok(bytes) if bytes.is_empty() && most > 0 => continue,
                Ok(bytes) => Ok(bytes),
                Err(StreamError::Closed) => Ok(Vec::new()),
                Err(StreamError::LastOperationFailed(error)) => {
                    let code = http_error_code(&error).unwrap_or(ErrorCode::ConnectionTerminated);
                    Err(io::Error::other(describe(&code).to_string()))
                }
            };
        }
    }
}

impl Read for Response {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.next_piece(buffer.len())?.as_slice().read(buffer)
    }

    /// The default would zero its buffer, and begin with tiny reads.
    fn read_to_end(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        let (before, length) = (bytes.len(), self.header("content-length").map(str::parse));
        bytes.reserve(length.and_then(Result::ok).unwrap_or(0usize).min(16 << 20));
        while let piece @ [_, ..] = &*self.next_piece(1 << 20)? {
            bytes.extend_from_slice(piece);
        }
        Ok(bytes.len() - before)
    }
}

fn describe(code: &ErrorCode) -> Error {
    Error::failed(match code {
        ErrorCode::HttpRequestDenied => {
            return Error::new(ErrorKind::Denied, "the request is denied");
        }
        ErrorCode::HttpRequestUriInvalid => return Error::invalid("the URL is not valid"),
        ErrorCode::ConnectionRefused => "the connection was refused",
        ErrorCode::ConnectionTerminated => "the connection was cut off",
        ErrorCode::ConnectionTimeout | ErrorCode::ConnectionReadTimeout => {
            "the server did not answer in time"
        }
        ErrorCode::TlsProtocolError => "TLS failed",
        ErrorCode::HttpProtocolError => "the answer is not HTTP, or has over 100 headers",
        ErrorCode::InternalError(Some(text)) => text,
        other => return Error::failed(format_args!("{other:?}")),
    })
}

struct Url<'a> {
    scheme: &'a str,
    authority: &'a str,
    /// The path and the query.
    rest: &'a str,
}

impl<'a> Url<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let is_http = |(scheme, _): &(&str, &str)| {
            ["http", "https"].iter().any(|it| scheme.eq_ignore_ascii_case(it))
        };
        let wrong = || {
            Error::invalid(format_args!(
                "`{text}` is not a URL; write it like https://example.com/"
            ))
        };
        let (scheme, rest) = text.split_once("://").filter(is_http).ok_or_else(wrong)?;
        let rest = rest.split('#').next().unwrap_or_default();
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        Ok(Self { scheme, authority, rest })
    }

    fn origin(&self) -> String {
        format!("{}://{}", self.scheme, self.authority)
    }

    /// With what a request line cannot hold written as `%XX`.
    fn target(&self) -> String {
        let mut target = String::from(if self.rest.starts_with('/') { "" } else { "/" });
        for byte in self.rest.bytes() {
            match byte.is_ascii_graphic() && !b"\"<>`".contains(&byte) {
                true => target.push(byte.into()),
                false => target += &format!("%{byte:02X}"),
            }
        }
        target
    }
}

/// Where `location` leads from `base`.
fn resolve(base: &str, location: &str) -> Result<String> {
    let base = Url::parse(base)?;
    let path = base.rest.split('?').next().unwrap_or_default();
    Ok(match location {
        _ if Url::parse(location).is_ok() => location.to_owned(),
        _ if location.starts_with("//") => format!("{}:{location}", base.scheme),
        _ if location.starts_with('/') => base.origin() + location,
        _ if location.starts_with('?') => base.origin() + path + location,
        _ => format!("{}{}/{location}", base.origin(), path.rsplit_once('/').unwrap_or_default().0),
    })
}

#[test]
fn a_location_is_taken_from_where_the_request_went() {
    for (location, expected) in [
        ("http://b.test/x", "http://b.test/x"),
        ("//b.test/x", "https://b.test/x"),
        ("/x", "https://a.test/x"),
        ("x", "https://a.test/one/x"),
        ("?page=2", "https://a.test/one/two?page=2"),
    ] {
        assert_eq!(resolve("https://a.test/one/two?page=1#top", location).unwrap(), expected);
    }
}
