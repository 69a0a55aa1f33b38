//! A small HTTP server on loopback, which also serves as a proxy that goes nowhere.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

const MAX_CONNECTIONS: usize = 200;

pub(crate) struct Server {
    pub(crate) port: u16,
    /// The head of each request, and an empty one for a connection that sent none.
    pub(crate) requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// It answers every request with `hello`.
    pub(crate) fn start() -> Self {
        Self::answering(|_, _| Some(b"hello".into()))
    }

    /// `answer` gets the port and a request's path, and gives the body or nothing for a 404.
    pub(crate) fn answering(
        answer: impl Fn(u16, &str) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let (port, requests, answer) = (server.port, server.requests.clone(), Arc::new(answer));
        thread::spawn(move || {
            for client in listener.incoming().take(MAX_CONNECTIONS).flatten() {
                let (requests, answer) = (requests.clone(), answer.clone());
                thread::spawn(move || serve(client, &requests, &|path| answer(port, path)));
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
    client: TcpStream,
    requests: &Mutex<Vec<String>>,
    answer: &dyn Fn(&str) -> Option<Vec<u8>>,
) {
    let mut client = BufReader::new(client);
    let head: Vec<String> =
        (&mut client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    requests.lock().push(head.join("\n"));
    let words: Vec<&str> = head.iter().take(1).flat_map(|line| line.split(' ')).collect();
    match words[..] {
        // The tunnel leads to this server again.
        ["CONNECT", ..] => {
            client.get_mut().write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok();
            serve(client.into_inner(), requests, answer);
        }
        [_, path, ..] => {
            let (status, body) =
                answer(path).map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
            let head = format!(
                "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            client.get_mut().write_all(&[head.as_bytes(), &body].concat()).ok();
        }
        _ => {}
    }
}
