//! Monitors that read a WebSocket.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use tokio_rustls::rustls::{ServerConnection, StreamOwned};
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::{self, Message};

use crate::monitors::lines;
use crate::support::{World, run};

/// Serves one connection on loopback, and returns the port.
fn serve(connection: impl FnOnce(TcpStream) + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || connection(listener.accept().unwrap().0));
    port
}

fn speak(stream: impl Read + Write, code: u16) {
    let Ok(mut socket) = tungstenite::accept(stream) else { return };
    socket.send(Message::Ping("there?".into())).unwrap();
    assert!(socket.read().unwrap().is_pong());
    for text in ["one", "{\n  \"level\": \"error\"\n}"] {
        socket.send(text.into()).unwrap();
    }
    socket.close(Some(CloseFrame { code: code.into(), reason: "bye".into() })).unwrap();
    socket.read().ok();
}

#[test]
fn each_message_is_one_event_and_the_close_is_the_end() {
    let world = World::new();
    let port = serve(|stream| speak(stream, 1000));
    let ended =
        world.wait(&world.run(&format!("monitor --ws ws://127.0.0.1:{port}/feed?key=1")).id());
    assert_eq!([&ended["status"], &ended["name"]], ["completed", &format!("127.0.0.1:{port}")]);
    assert_eq!(lines(&world.events()), ["one", "{\n  \"level\": \"error\"\n}"]);

    let port = serve(|stream| speak(stream, 1011));
    let line = format!("monitor --foreground --filter 'json level' --ws ws://127.0.0.1:{port}");
    world.run(&line).exits(1).prints("{\"level\":\"error\"}\n").says("closed with 1011 bye");
}

#[test]
fn a_refusal_ends_it_with_its_reason_and_a_rule_before_it_starts() {
    let world = World::new();
    let port = serve(|mut stream| {
        assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
        stream.write_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n").unwrap();
    });
    world.run(&format!("monitor --deny Net(127.0.0.1) --ws ws://127.0.0.1:{port}")).exits(126);
    world.run(&format!("monitor --foreground --ws ws://127.0.0.1:{port}")).exits(1).says("403");
}

#[test]
fn tls_needs_a_certificate_that_the_caller_trusts() {
    let world = World::new();
    let config = world.tls();
    let monitor = || {
        let session = ServerConnection::new(config.clone()).unwrap();
        let port = serve(|stream| speak(StreamOwned::new(session, stream), 1000));
        world.command(&format!("monitor --foreground --match one --ws wss://localhost:{port}"))
    };
    run(&mut monitor()).exits(1).says("certificate");
    run(monitor().env("SSL_CERT_FILE", world.path("cert"))).ok().shows("one\n");
}
