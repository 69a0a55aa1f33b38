//! A command's HTTP proxy, through which `Net` rules hold by name. It serves one request or one
//! tunnel on each connection.

mod request;

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use self::request::Request;
use crate::net::{self, DialError, MAX_HEAD, Route};
use crate::task::Task;

pub(super) async fn serve(task: Arc<Task>, mut client: TcpStream) -> io::Result<()> {
    let (head, rest) = read_head(&mut client).await?;
    let request = match Request::parse(&head) {
        Ok(request) => request,
        Err((status, why)) => return refuse(client, status, why).await,
    };
    let endpoint = &request.endpoint;
    let connected = match Route::permit(&task, endpoint).await {
        Ok(route) if request.is_tunnel => route.tunnel().await.map(|server| (server, None)),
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
    if request.is_tunnel {
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
    } else if let Some(upstream) = upstream {
        // The machine's proxy would take a second request for any host, so only this one's body passes.
        let Some(length) = request.body_length() else {
            let why = "a body for the machine's proxy needs Content-Length";
            return refuse(client, "411 Length Required", why).await;
        };
        server.write_all(&request.forwarded(Some(&net::credentials_line(&upstream)))).await?;
        return forward_one(client, server, rest, length).await;
    } else {
        server.write_all(&request.forwarded(None)).await?;
    }
    server.write_all(&rest).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// The head, and what was read beyond it. One that is too long or is cut off comes back as it is,
/// and will not parse.
async fn read_head(client: &mut TcpStream) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let (mut head, mut searched) = (Vec::with_capacity(1024), 0);
    while head.len() < MAX_HEAD && client.read_buf(&mut head).await? > 0 {
        if let Some(at) = memchr::memmem::find(&head[searched..], b"\r\n\r\n") {
            let rest = head.split_off(searched + at + 4);
            return Ok((head, rest));
        }
        searched = head.len().saturating_sub(3);
    }
    Ok((head, Vec::new()))
}

async fn forward_one(
    mut client: TcpStream,
    mut server: TcpStream,
    start: Vec<u8>,
    length: u64,
) -> io::Result<()> {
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
