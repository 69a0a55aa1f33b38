//! A command's HTTP proxy, through which `Net` rules hold by name. It serves one request or one
//! tunnel on each connection.

use std::io;
use std::sync::Arc;

use http::Uri;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::net::{self, DialError, Head, Route};
use crate::policy::{Endpoint, NetHost};
use crate::task::Task;

/// Headers about the hop to this proxy, and `Host`, which must be what the gate saw.
const NOT_FORWARDED: [&str; 5] =
    ["connection", "host", "keep-alive", "proxy-authorization", "proxy-connection"];

pub(super) async fn serve(task: Arc<Task>, mut client: TcpStream) -> io::Result<()> {
    let Head { head, rest } = Head::read(&mut client).await?;
    let mut headers = [httparse::EMPTY_HEADER; 128];
    let mut request = httparse::Request::new(&mut headers);
    let is_whole = request.parse(&head).is_ok_and(|status| status.is_complete());
    let is_tunnel = request.method == Some("CONNECT");
    let Some((uri, endpoint)) =
        request.path.filter(|_| is_whole).and_then(|path| target(path, is_tunnel))
    else {
        return refuse(
            client,
            "400 Bad Request",
            "this proxy takes CONNECT host:port, or an http:// URL",
        )
        .await;
    };
    let connected = match Route::permit(&task, &endpoint).await {
        Ok(route) if is_tunnel => route.tunnel().await.map(|server| (server, None)),
        Ok(route) => route.for_http().await,
        Err(error) => Err(error),
    };
    let (mut server, upstream) = match connected {
        Ok(connected) => connected,
        Err(DialError::Denied(denial)) => {
            return refuse(client, "403 Forbidden", &denial.to_string()).await;
        }
        Err(DialError::Failed(error)) => {
            return refuse(client, "502 Bad Gateway", &format!("cannot reach {endpoint}: {error}"))
                .await;
        }
    };
    if is_tunnel {
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
    } else {
        let path = match upstream {
            Some(_) => uri.to_string(),
            None => uri.path_and_query().map_or("/", |path| path.as_str()).to_owned(),
        };
        let (method, version) = (request.method.unwrap_or_default(), request.version.unwrap_or(1));
        let host = uri.authority().map_or("", |authority| authority.as_str());
        let mut head = format!(
            "{method} {path} HTTP/1.{version}\r\nHost: {host}\r\nConnection: close\r\n{}",
            upstream.as_ref().map(net::credentials_line).unwrap_or_default()
        )
        .into_bytes();
        for header in request.headers.iter().filter(|header| {
            !NOT_FORWARDED.iter().any(|name| header.name.eq_ignore_ascii_case(name))
        }) {
            head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
        server.write_all(&[&head[..], b"\r\n"].concat()).await?;
        if upstream.is_some() {
            // The machine's proxy would take a second request for any host, so only this one's body passes.
            return match body_length(&request) {
                Some(length) => forward_one(client, server, rest, length).await,
                None => {
                    refuse(
                        client,
                        "411 Length Required",
                        "a body for the machine's proxy needs Content-Length",
                    )
                    .await
                }
            };
        }
    }
    server.write_all(&rest).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}

fn target(path: &str, is_tunnel: bool) -> Option<(Uri, Endpoint)> {
    let uri: Uri = path.parse().ok()?;
    let port = match uri.scheme_str() {
        None if is_tunnel => uri.port_u16()?,
        Some("http") if !is_tunnel => uri.port_u16().unwrap_or(80),
        _ => return None,
    };
    let authority = uri
        .authority()
        .filter(|authority| !authority.as_str().contains('@') && authority.host().len() < 256)?;
    let endpoint = Endpoint { host: NetHost::new(authority.host()), port: Some(port) };
    Some((uri, endpoint))
}

fn body_length(request: &httparse::Request<'_, '_>) -> Option<u64> {
    let named =
        |name| request.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
    match (named("transfer-encoding").next(), &named("content-length").collect::<Vec<_>>()[..]) {
        (None, []) => Some(0),
        (None, [length]) => str::from_utf8(length.value)
            .ok()
            .filter(|digits| !digits.starts_with('+'))?
            .parse()
            .ok(),
        _ => None,
    }
}

async fn forward_one(
    mut client: TcpStream,
    mut server: TcpStream,
    start: Vec<u8>,
    length: u64,
) -> io::Result<()> {
    use tokio::io::AsyncReadExt;
    let ((from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let mut body = start.chain(from_client).take(length);
    let send = async {
        (tokio::io::copy(&mut body, &mut to_server).await, std::future::pending::<()>().await).0
    };
    tokio::select! {
        sent = send => sent.map(drop),
        received = tokio::io::copy(&mut from_server, &mut to_client) => received.map(drop),
    }
}

async fn refuse(mut client: TcpStream, status: &str, why: &str) -> io::Result<()> {
    let body = format!("bghost: {why}\n");
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    client.write_all((head + &body).as_bytes()).await
}
