//! A command's network. Every server is one that the test started on loopback.

use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::support::{Server, Terminal, World};

/// Fetches through the task's proxy, even from loopback.
const PROXIED: &str = "curl -sS --noproxy ''";

fn python(code: &str) -> String {
    format!("python3 - <<'END'\nimport os, socket\n{code}\nEND")
}

#[test]
fn a_local_port_that_is_not_the_tasks_own_needs_a_rule() {
    for world in World::at_each_abi() {
        let server = Server::start();
        let (port, rule) = (server.port, format!("Net(127.0.0.1:{})", server.port));
        for host in ["127.0.0.1", "0.0.0.0", "[::ffff:127.0.0.1]"] {
            let fetch = format!("curl -sS --noproxy '*' http://{host}:{port}/");
            for flags in ["", "--allow Net(*)", "--allow Net(127.0.0.1:1)"] {
                world.sh(flags, &fetch).fails().denies(&rule);
            }
            assert_eq!(server.request_lines(), [""; 0]);
        }
        world
            .sh(&format!("--allow {rule}"), &format!("curl -sS http://127.0.0.1:{port}/"))
            .clean()
            .prints("hello");
        world
            .sh(
                &format!("--allow Net(localhost:{port})"),
                &format!("exec 3<>/dev/tcp/127.0.0.1/{port}"),
            )
            .clean();
    }
}

#[test]
fn a_task_reaches_its_own_listeners() {
    let script = python(
        r#"
def talk(family, address):
    server = socket.socket(family)
    server.bind(address)
    server.listen()
    client = socket.socket(family)
    client.connect(server.getsockname())
    accepted, _ = server.accept()
    client.sendall(b"ping")
    client.close()
    # The end of the stream must get through, although the broker has held this socket.
    print(accepted.recv(9).decode(), accepted.recv(9), end=" ")

finder = socket.socket()
finder.bind(("127.0.0.1", 0))
free = finder.getsockname()[1]
finder.close()
print(socket.socket().connect_ex(("127.0.0.1", free)), end=" ")
talk(socket.AF_INET, ("127.0.0.1", free))
talk(socket.AF_INET, ("", 0))
talk(socket.AF_UNIX, os.environ["TMPDIR"] + "/socket")
talk(socket.AF_UNIX, "\0own-%d" % os.getpid())
for _ in range(3000):
    socket.socket().close()"#,
    );
    for world in World::at_each_abi() {
        world.sh("", &script).clean().prints(&format!("111 {}", "ping b'' ".repeat(4)));
    }
}

#[test]
fn a_denial_for_another_tasks_port_names_that_task() {
    let world = World::new();
    let serve = "s = socket.create_server(('127.0.0.1', 0)); print(s.getsockname()[1], flush=True); s.accept()";
    let id = world.sh("-b", &python(serve)).id();
    world.until_printed(&id, "\n");
    let port = world.logs(&id).trim().to_owned();
    let visit = |flags: &str| {
        world
            .wait(&world.sh(&format!("-b {flags}"), &format!(": <>/dev/tcp/127.0.0.1/{port}")).id())
    };
    assert!(
        visit("")["denials"][0]["reason"]
            .as_str()
            .unwrap()
            .contains(&format!("task {id} listens there"))
    );
    assert_eq!(visit(&format!("--allow Net(127.0.0.1:{port})"))["status"], "completed");
}

#[test]
fn a_unix_socket_that_is_not_the_tasks_own_needs_a_rule() {
    for (at, world) in World::at_each_abi().enumerate() {
        let name = format!("decoy-{}-{at}", std::process::id());
        let listeners = [
            UnixListener::bind(world.path("decoy")),
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()),
        ]
        .map(Result::unwrap);
        listeners.iter().for_each(|listener| listener.set_nonblocking(true).unwrap());
        let connect = |address: &str| {
            python(&format!(
                "s = socket.socket(socket.AF_UNIX); s.connect('{address}'); s.send(b'x')"
            ))
        };
        for (listener, (address, shown)) in listeners.iter().zip([
            ("decoy".to_owned(), "$ROOT/work/decoy".to_owned()),
            (format!("\\0{name}"), format!("@{name}")),
        ]) {
            let rule = world.expand(&format!("Net(unix:{shown})"));
            world.sh("--allow Net(*)", &connect(&address)).exits(1).denies(&rule);
            assert!(listener.accept().is_err());
            world.sh(&format!("--allow {rule}"), &connect(&address)).clean();
            listener.accept().unwrap();
        }
        // It puts the decoy where its own socket was bound, and then listens.
        let trick = "s = socket.socket(socket.AF_UNIX); s.bind('own'); os.rename('decoy', 'own'); s.listen(); socket.socket(socket.AF_UNIX).connect('own')";
        world.sh("", &python(trick)).exits(1).says("PermissionError");
    }
}

#[test]
fn a_name_is_reached_through_the_tasks_proxy() {
    let (world, server) = (World::new(), Server::start());
    let (url, rule) = (
        format!("http://app.localhost:{}/a?b", server.port),
        format!("Net(app.localhost:{})", server.port),
    );
    for tunnel in ["", "-p"] {
        let fetch = format!("{PROXIED} -f {tunnel} {url}");
        for flags in ["", "--allow Net(other.localhost)", "--allow Net(*.localhost)"] {
            world.sh(flags, &fetch).fails().says("403").denies(&rule);
        }
        world
            .sh(&format!("--allow {rule} --deny Net(127.0.0.1)  --deny Net([::1])"), &fetch)
            .fails()
            .says("it is the address of app.localhost");
        assert_eq!(server.request_lines(), [""; 0]);
        world.sh(&format!("--allow {rule}"), &fetch).clean().prints("hello");
        assert_eq!(server.request_lines(), ["GET /a?b HTTP/1.1"]);
        server.requests.lock().clear();
    }
    let garbage =
        "exec 3<>/dev/tcp/127.66.0.1/3128; printf 'nonsense\\r\\n\\r\\n' >&3; head -1 <&3";
    world.sh("", garbage).clean().shows("400");
}

/// The names here resolve nowhere: only the machine's proxy, which is the test's, ever sees them.
#[test]
fn the_tasks_proxy_is_chained_to_the_machines() {
    let upstream = Server::start();
    let address = format!("http://user:s3cret@127.0.0.1:{}", upstream.port);
    let world = World::new().with("http_proxy", &address).with("HTTPS_PROXY", &address);
    let direct = python(
        "s = socket.create_connection(('db.invalid', 5432)); s.sendall(b'GET /raw HTTP/1.0\\r\\n\\r\\n'); print(s.makefile().read()[-5:], end='')",
    );
    for (script, request, seen) in [
        (
            "curl -sSf http://app.invalid/x",
            "Net(app.invalid:80)",
            "GET http://app.invalid/x HTTP/1.1",
        ),
        (
            "curl -sSfp http://app.invalid:81/x",
            "Net(app.invalid:81)",
            "CONNECT app.invalid:81 HTTP/1.1",
        ),
        // This one knows nothing of proxies, and looks the name up.
        (&direct, "Net(db.invalid:5432)", "CONNECT db.invalid:5432 HTTP/1.1"),
    ] {
        world.sh("", script).fails().denies(request);
        assert_eq!(upstream.request_lines(), [""; 0]);
        for rule in [request, "Net(*.invalid)", "Net(*)"] {
            world.sh(&format!("--allow {rule}"), script).clean().prints("hello");
            assert_eq!(upstream.request_lines()[0], seen);
            assert!(
                upstream
                    .requests
                    .lock()
                    .drain(..)
                    .next()
                    .unwrap()
                    .contains("Proxy-Authorization: Basic dXNlcjpzM2NyZXQ=")
            );
        }
    }
}

#[test]
fn only_a_listen_rule_unties_a_server_from_loopback() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    // It binds and never listens, so nothing is served beyond loopback even for a moment.
    let script = python(&format!("
s = socket.socket()
s.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
s.bind(('', {port}))
print(s.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16), s.getsockname()[1], s.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR), s.get_inheritable())"));
    let world = World::new();
    world.sh("--allow Listen(1)", &script).clean().prints(&format!("b'lo\\x00' {port} 1 False\n"));
    world.sh(&format!("--deny Listen({port})"), &script).ok().shows("lo").denies("Listen(");
    world
        .sh(&format!("--allow Listen({port})"), &script)
        .clean()
        .prints(&format!("b'' {port} 1 False\n"));
}

#[test]
fn a_connection_is_a_question_in_the_foreground() {
    let (world, server) = (World::new(), Server::start());
    for (key, code) in [("n", 7), ("o", 0)] {
        let mut terminal =
            Terminal::start(&world, &format!("sh 'curl -s http://127.0.0.1:{}/'", server.port));
        terminal
            .expect(&format!("shell asks for Net(127.0.0.1:{})", server.port))
            .expect("[n]o: ")
            .press(key);
        assert_eq!(terminal.exits(code).contains("hello"), code == 0);
    }
}
