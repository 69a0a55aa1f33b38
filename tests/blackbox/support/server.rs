//! A small HTTP server on loopback, which also serves as a proxy that goes nowhere.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use parking_lot::Mutex;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

const MAX_CONNECTIONS: usize = 5_000;

pub(crate) struct Server {
    pub(crate) port: u16,
    /// The head of each request, and an empty one for a connection that sent none.
    pub(crate) requests: Arc<Mutex<Vec<String>>>,
    pub(crate) connections: Arc<AtomicUsize>,
}

/// A request, as it arrived.
pub(crate) struct Asked {
    pub(crate) port: u16,
    pub(crate) path: String,
    pub(crate) head: Vec<String>,
    pub(crate) body: Vec<u8>,
}

impl Asked {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        let fields = self.head.iter().filter_map(|line| line.split_once(": "));
        fields.filter(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value).next()
    }
}

/// Writes a whole answer. `status` may go on with header lines.
pub(crate) fn respond(
    client: &mut dyn Write,
    status: &str,
    body: impl AsRef<[u8]>,
) -> io::Result<()> {
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.as_ref().len());
    client.write_all(&[head.as_bytes(), body.as_ref()].concat())
}

/// For a handler that wants the connection closed.
pub(crate) fn hang_up() -> io::Result<()> {
    Err(io::ErrorKind::ConnectionAborted.into())
}

type Handler = dyn Fn(&Asked, &mut dyn Write) -> io::Result<()> + Send + Sync;

impl Server {
    /// It answers every request with `hello`.
    pub(crate) fn start() -> Self {
        Self::answering(|_, _| Some(b"hello".into()))
    }

    /// `answer` gets the port and a request's path, and gives the body or nothing for a 404.
    pub(crate) fn answering(
        answer: impl Fn(u16, &str) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        Self::new(None, move |asked, client| {
            let (status, body) = answer(asked.port, &asked.path)
                .map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
            respond(client, &format!("{status}\r\nConnection: close"), body).and(hang_up())
        })
    }

    /// `handle` writes each answer. The connection stays open until it fails.
    pub(crate) fn new(
        tls: Option<Arc<ServerConfig>>,
        handle: impl Fn(&Asked, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        rustix::net::listen(&listener, 1024).unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = Self { port, requests: Arc::default(), connections: Arc::default() };
        let (requests, connections, handle) =
            (server.requests.clone(), server.connections.clone(), Arc::new(handle));
        thread::spawn(move || {
            for client in listener.incoming().take(MAX_CONNECTIONS).flatten() {
                connections.fetch_add(1, Ordering::Relaxed);
                client.set_nodelay(true).ok();
                let (requests, handle, tls) = (requests.clone(), handle.clone(), tls.clone());
                thread::spawn(move || {
                    match tls.map(|config| ServerConnection::new(config).unwrap()) {
                        Some(session) => {
                            serve(StreamOwned::new(session, client), port, &requests, &*handle)
                        }
                        None => serve(client, port, &requests, &*handle),
                    }
                });
            }
        });
        server
    }

    pub(crate) fn request_lines(&self) -> Vec<String> {
        self.requests
            .lock()
            .iter()
            .map(|head| head.lines().next().unwrap_or_default().to_owned())
            .collect()
    }
}

fn serve(
    client: impl Read + Write,
    port: u16,
    requests: &Mutex<Vec<String>>,
    handle: &Handler,
) -> io::Result<()> {
    let (mut client, mut is_first) = (BufReader::new(client), true);
    loop {
        let head: Vec<String> = (&mut client)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        if is_first || !head.is_empty() {
            requests.lock().push(head.join("\n"));
        }
        match head.iter().take(1).flat_map(|line| line.split(' ')).collect::<Vec<_>>()[..] {
            // The tunnel leads to this server again.
            ["CONNECT", ..] => client.get_mut().write_all(b"HTTP/1.1 200 OK\r\n\r\n")?,
            [_, path, ..] => {
                let mut asked = Asked { port, path: path.to_owned(), head, body: Vec::new() };
                asked.body = read_body(&asked, &mut client)?;
                handle(&asked, client.get_mut())?;
                is_first = false;
            }
            _ => return Ok(()),
        }
    }
}

fn read_body(asked: &Asked, client: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    client
        .take(asked.header("content-length").map_or(0, |length| length.parse().unwrap()))
        .read_to_end(&mut body)?;
    while asked.header("transfer-encoding").is_some() {
        let mut line = String::new();
        client.read_line(&mut line)?;
        let size = u64::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
        client.take(size).read_to_end(&mut body)?;
        client.read_line(&mut line)?;
        if size == 0 {
            break;
        }
    }
    Ok(body)
}
