//! The head of a request to the proxy, as it is read and as it is passed on.

use http::Uri;

use crate::policy::{Endpoint, NetHost};

/// Headers about the hop to this proxy, and `Host`, which must be what the gate saw.
const NOT_FORWARDED: [&str; 5] =
    ["connection", "host", "keep-alive", "proxy-authorization", "proxy-connection"];
const MAX_HEADERS: usize = 128;

/// A status, and the reason for it.
pub(super) type Refusal = (&'static str, &'static str);

pub(super) struct Request<'a> {
    pub(super) endpoint: Endpoint,
    pub(super) is_tunnel: bool,
    method: &'a str,
    uri: Uri,
    version: u8,
    headers: Vec<httparse::Header<'a>>,
}

impl<'a> Request<'a> {
    pub(super) fn parse(head: &'a [u8]) -> Result<Self, Refusal> {
        const WRONG: Refusal =
            ("400 Bad Request", "this proxy takes CONNECT host:port, or an http:// URL");
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(head) {
            Ok(status) if status.is_complete() => Self::of(&request).ok_or(WRONG),
            Err(httparse::Error::TooManyHeaders) => {
                Err(("431 Request Header Fields Too Large", "a request may have 128 headers"))
            }
            _ => Err(WRONG),
        }
    }

    fn of(request: &httparse::Request<'_, 'a>) -> Option<Self> {
        let (method, uri): (_, Uri) = (request.method?, request.path?.parse().ok()?);
        let is_tunnel = method == "CONNECT";
        let port = match uri.scheme_str() {
            None if is_tunnel => uri.port_u16()?,
            Some("http") if !is_tunnel => uri.port_u16().unwrap_or(80),
            _ => return None,
        };
        let authority = uri.authority().filter(|authority| {
            !authority.as_str().contains('@') && authority.host().len() < 256
        })?;
        let endpoint = Endpoint { host: NetHost::new(authority.host()), port: Some(port) };
        let (version, headers) = (request.version?, request.headers.to_vec());
        Some(Self { endpoint, is_tunnel, method, uri, version, headers })
    }

    /// The head for the server, or for the machine's proxy if that one's `credentials` are given.
    pub(super) fn forwarded(&self, credentials: Option<&str>) -> Vec<u8> {
        let Self { method, uri, version, .. } = self;
        let path = match credentials {
            Some(_) => uri.to_string(),
            None => uri.path_and_query().map_or("/".to_owned(), ToString::to_string),
        };
        let host = uri.authority().map_or("", |authority| authority.as_str());
        let mut head = format!(
            "{method} {path} HTTP/1.{version}\r\nHost: {host}\r\nConnection: close\r\n{}",
            credentials.unwrap_or_default()
        )
        .into_bytes();
        for header in &self.headers {
            if !NOT_FORWARDED.iter().any(|name| header.name.eq_ignore_ascii_case(name)) {
                head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
            }
        }
        head.extend(b"\r\n");
        head
    }

    /// `None` unless the head leaves no doubt about it.
    pub(super) fn body_length(&self) -> Option<u64> {
        let named =
            |name| self.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        match (named("transfer-encoding").next(), &named("content-length").collect::<Vec<_>>()[..])
        {
            (None, []) => Some(0),
            (None, [length]) => str::from_utf8(length.value)
                .ok()
                .filter(|digits| !digits.starts_with('+'))?
                .parse()
                .ok(),
            _ => None,
        }
    }
}
