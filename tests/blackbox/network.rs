//! HTTP and sockets for plugins.

use std::io::{BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use parking_lot::Mutex;

use crate::support::{PATIENCE, Server, World, eventually, finish, hang_up, respond, run};

#[test]
fn http_needs_a_rule_for_the_host_and_the_port() {
    let (world, server) = (World::new(), Server::start());
    let (port, url) = (server.port, format!("http://localhost:{}/a b", server.port));
    for rule in ["Net(*)", "Net(localhost:1)", "Net(example.com)"] {
        let line = format!("run --allow {rule} @worker fetch '{url}'");
        world.run(&line).exits(126).denies(&format!("Net(localhost:{port})"));
    }
    assert_eq!(server.connections.load(Ordering::Relaxed), 0);
    world
        .run(&format!("run --allow Net(localhost:{port}) @worker fetch '{url}'"))
        .clean()
        .prints("200 \nhello");
    assert_eq!(server.request_lines(), ["GET /a%20b HTTP/1.1"]);
    let line = format!(
        "run --allow Net(localhost) --deny Net(127.0.0.1) --deny Net([::1]) @worker fetch '{url}'"
    );
    world.run(&line).exits(126).says("it is the address of localhost");
    world
        .run(&format!("run --allow Net(127.0.0.1) @js http://127.0.0.1:{port}/"))
        .clean()
        .shows("hello");
}

#[test]
fn each_hop_of_a_redirect_needs_its_own_rule() {
    let (world, far) = (World::new(), Server::start());
    let target = format!("302 Found\r\nLocation: http://127.0.0.1:{}/", far.port);
    let near = Server::new(None, move |_, client| respond(client, &target, ""));
    let fetch =
        format!("--allow Net(127.0.0.1:{0}) @worker fetch http://127.0.0.1:{0}/", near.port);
    world.run(&format!("run {fetch}")).exits(126).denies(&format!("Net(127.0.0.1:{})", far.port));
    assert!(far.request_lines().is_empty());
    world.run(&format!("run --allow Net(127.0.0.1:{}) {fetch}", far.port)).clean().shows("hello");
}

#[test]
fn tls_needs_a_certificate_that_the_caller_trusts_and_connections_are_kept() {
    let world = World::new();
    let server = Server::new(Some(world.tls()), |_, client| respond(client, "200 OK", "hello"));
    // Fewer than its requests, so that none may leave a handle behind.
    world.write("few.toml", "limits.handles = 32");
    let fetch = |host| {
        world.command(&format!(
            "run --policy few.toml --allow Net(localhost) @worker fetches https://{host}:{}/ 50",
            server.port
        ))
    };
    run(&mut fetch("localhost")).exits(1).says("certificate").says("SSL_CERT_FILE");
    run(fetch("127.0.0.1").env("SSL_CERT_FILE", world.path("cert"))).exits(1).says("not valid for");
    run(fetch("localhost").env("SSL_CERT_FILE", world.path("cert"))).clean();
    assert!(server.connections.load(Ordering::Relaxed) < 10);
}

#[test]
fn the_machines_proxy_is_used_after_the_gate() {
    let proxy = Server::start();
    let world = World::new().with("http_proxy", &format!("http://me:pw@127.0.0.1:{}", proxy.port));
    world.run("run @worker fetch http://far.invalid/x").exits(126);
    world
        .run("run --allow Net(far.invalid) @worker fetch http://far.invalid/x")
        .clean()
        .shows("hello");
    assert_eq!(proxy.request_lines(), ["GET http://far.invalid/x HTTP/1.1"]);
    assert!(proxy.requests.lock()[0].contains("proxy-authorization: Basic bWU6cHc="));
}

#[test]
fn bodies_are_streamed_both_ways_and_a_cut_is_an_error() {
    let server = Server::new(None, |asked, client| match &*asked.path {
        "/up" => respond(client, "200 OK", asked.body.len().to_string()),
        "/down" => respond(client, "200 OK", vec![b'd'; 20 << 20]),
        _ => write!(client, "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf").and(hang_up()),
    });
    let (world, url) = (World::new(), format!("http://127.0.0.1:{}", server.port));
    let small = "run --allow Net(127.0.0.1) --memory 4MiB @worker";
    world.run(&format!("{small} upload {url}/up 20000000")).clean().prints("20000000");
    assert_eq!(world.run(&format!("{small} fetch {url}/down")).clean().bytes.len(), 5 + (20 << 20));
    world.run(&format!("{small} fetch {url}/cut")).exits(1).says("cut off");
}

#[test]
fn a_stop_ends_a_guest_that_waits_on_a_stalled_server_and_closes_its_connection() {
    let (world, listener) = (World::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    for guest in [format!("@worker fetch http://{address}/"), format!("@probe ask {address}")] {
        let id = world.start(&format!("--allow Net(127.0.0.1) {guest}"));
        let mut client = listener.accept().unwrap().0;
        client.set_read_timeout(Some(PATIENCE / 4)).unwrap();
        client.read_exact(&mut [0; 3]).unwrap();
        assert_eq!(world.run(&format!("stop --json {id}")).json()["status"], "stopped");
        client.read_to_end(&mut Vec::new()).unwrap();
    }
}

#[test]
fn a_socket_connects_by_the_name_or_the_address_that_a_rule_names() {
    let (world, server) = (World::new(), Server::start());
    let port = server.port;
    let ask = |rule: &str, host| world.run(&format!("run --allow {rule} @probe ask {host}:{port}"));
    ask(&format!("Net(localhost:{port})"), "localhost").clean().shows("hello");
    ask(&format!("Net(127.0.0.1:{port})"), "127.0.0.1").clean().shows("hello");
    ask("Net(db.localhost)", "db.localhost").clean().shows("hello");
    ask("Net(db.localhost:1)", "db.localhost")
        .exits(1)
        .denies(&format!("Net(db.localhost:{port})"));
    ask("Net(db.localhost)", "127.0.0.1").exits(1).denies("Net(127.0.0.1:");
    ask("Net(*)", "127.0.0.1").exits(1).denies("Net(127.0.0.1:");
    ask("Net(db.localhost)", "other.localhost").exits(1).denies("Net(other.localhost)");
    assert_eq!(server.request_lines().len(), 3);
}

#[test]
fn udp_and_listening_need_their_rules() {
    let (world, peer) = (World::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let address = peer.local_addr().unwrap();
    thread::spawn(move || peer.send_to(b"pong", peer.recv_from(&mut [0; 4]).unwrap().1));
    world.run(&format!("run @probe ping {address}")).exits(1).denies(&format!("Net({address})"));
    world.run(&format!("run --allow Net({address}) @probe ping {address}")).clean().prints("pong");

    world.run("run --allow Net @probe serve").exits(1).denies("Listen(");
    let mut child = world.command("run --allow Listen @probe serve").spawn().unwrap();
    let address = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(std::io::read_to_string(TcpStream::connect(address).unwrap()).unwrap(), "served");
    finish(child, "serve").clean();
}

#[test]
fn the_poll_example_reports_each_change() {
    let (rounds, (done, is_done)) = (AtomicUsize::new(0), mpsc::channel());
    let done = Mutex::new(done);
    let server = Server::answering(move |_, _| match rounds.fetch_add(1, Ordering::Relaxed) {
        0..3 => Some(b"old".into()),
        3..6 => Some(b"new\nnews".into()),
        6..9 => None,
        _ => done.lock().send(()).ok().and(None),
    });
    let world = World::new();
    let poll = format!("@poll http://127.0.0.1:{}/ 10ms", server.port);
    assert_eq!(world.wait(&world.run(&format!("run {poll}")).id())["cause"], "denied");
    let id = world.run(&format!("run --allow Net(127.0.0.1) {poll}")).id();
    eventually("ten rounds", || is_done.try_recv().ok());
    world.run(&format!("stop {id}")).ok();
    assert_eq!(crate::monitors::lines(&world.events()), ["changed: 200 new news", "changed: 404 "]);
}
