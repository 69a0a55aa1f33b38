//! HTTP from a plugin, WebSockets, and agents by the hundred.

use std::net::TcpListener;
use std::process::Stdio;
use std::sync::{Arc, Barrier};
use std::{fs, thread};

use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio_tungstenite::tungstenite;

use crate::measure::{
    Bench, compare, guest, in_turns, row, seconds, status_field, time, time_command,
};
use crate::model::{Api, Model, call, say};
use crate::server::{Server, respond};

pub(crate) fn http(bench: &Bench) {
    for (size, count, label) in [(100, 5000, "100 B"), (1 << 20, 200, "1 MiB")] {
        let body = vec![b'x'; size];
        let server = Server::new(None, move |_, client| respond(client, "200 OK", &body));
        let line = format!(
            "run --allow Net(127.0.0.1) {} fetches http://127.0.0.1:{}/ {count}",
            guest("worker"),
            server.port
        );
        let plugin = || {
            let output = bench.bghost(&line).stdout(Stdio::piped()).output().unwrap();
            String::from_utf8(output.stdout).unwrap().trim().parse().unwrap()
        };
        let native = || time(|| fetch_natively(server.port, count)) / f64::from(count);
        let work = format!("An HTTP request for {label} from a plugin, on a kept connection");
        compare(&work, in_turns(5, plugin, native), "hyper", "within 2×");
    }
}

fn fetch_natively(port: u16, count: u32) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let stream = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        for _ in 0..count {
            let request =
                hyper::Request::get("/").header("host", "127.0.0.1").body(Empty::<&[u8]>::new());
            sender.ready().await.unwrap();
            let body =
                sender.send_request(request.unwrap()).await.unwrap().into_body().collect().await;
            assert!(String::from_utf8(body.unwrap().to_bytes().into()).is_ok());
        }
    });
}

pub(crate) fn agents(bench: &Bench) {
    const AGENTS: usize = 200;
    // The model holds every agent's third request until all have made theirs and are measured.
    let gate = Arc::new(Barrier::new(AGENTS + 1));
    let held = gate.clone();
    let model = Model::new(Api::Anthropic, move |heard| match heard.turn {
        0 => call("Grep", json!({"pattern": "fn \\w+"})),
        1 => call("Read", json!({"file_path": "measure.rs"})),
        _ => {
            (0..2).filter(|_| heard.prompt == "Wait").for_each(|_| _ = held.wait());
            say("done")
        }
    });
    fs::write(bench.path("work/measure.rs"), include_str!("measure.rs")).unwrap();
    let (pid, mut rpc) = bench.session();
    let variables: serde_json::Map<_, _> =
        model.variables().map(|(name, value)| (name.into(), value.into())).into_iter().collect();
    let start = |prompt| json!({"plugin": "agent", "args": [prompt], "persistent": true, "caller": {"variables": variables}});
    let resident =
        || status_field(&fs::read_to_string(format!("/proc/{pid}/status")).unwrap(), "RssAnon");
    rpc.call("task/start", &start("Warm up"));
    rpc.notification();
    let before = resident();
    let mut each = 0.0;
    let took = time(|| {
        (0..AGENTS).for_each(|_| _ = rpc.call("task/start", &start("Wait")));
        gate.wait();
        each = (resident() - before) / AGENTS as f64;
        gate.wait();
        (0..AGENTS).for_each(|_| assert_eq!(rpc.notification()["result"], "done"));
    });
    let figures = format!("{each:.0} KiB each, {} in all", seconds(took));
    row("200 agents at once, three turns each", &figures, "", "", "under 2 MiB");
}

pub(crate) fn websocket(bench: &Bench) {
    const MESSAGES: usize = 200_000;
    let feed = |read: &dyn Fn(&str)| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("ws://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            let mut socket = tungstenite::accept(listener.accept().unwrap().0).unwrap();
            (0..MESSAGES)
                .for_each(|n| socket.write(format!("INFO message {n:90}").into()).unwrap());
            socket.close(None).and_then(|()| socket.read()).ok();
        });
        time(|| read(&url))
    };
    let ours = |url: &str| {
        time_command(&mut bench.bghost(&format!("monitor --foreground --match ERROR --ws {url}")));
    };
    let bare = |url: &str| {
        let mut socket = tungstenite::connect(url).unwrap().0;
        assert!(std::iter::from_fn(|| socket.read().ok()).count() >= MESSAGES);
    };
    let times = in_turns(5, || feed(&ours), || feed(&bare));
    compare("`--ws` with `--match`, 200,000 messages", times, "tungstenite, only reading", "");
}
