//! Secrets reach their server, and nothing else.

use std::thread::sleep;
use std::time::Duration;

use crate::support::{Server, World, hang_up, respond};

const VALUE: &str = "t0ken-that-stays-in-the-host";

/// It repeats the header in its own head, and in a body that arrives in two pieces.
fn echo() -> Server {
    Server::new(None, |asked, client| {
        let header = asked.header("authorization").unwrap_or("none");
        let (start, end) = header.split_at(header.len() / 2);
        write!(client, "HTTP/1.1 200 OK\r\nEcho: {header}\r\n\r\ngot {start}")?;
        sleep(Duration::from_millis(30));
        write!(client, "{end}, t0k").and(hang_up())
    })
}

fn world_with(source: &str, port: u16) -> World {
    let world =
        World::new().with("TOKEN", VALUE).with("BGHOST_POLICY", "$ROOT/outside/policy.toml");
    let secret = format!(
        "[secrets.token]\n{source}\nhost = '127.0.0.1:{port}'\nheader = 'Authorization: Bearer {{}}'"
    );
    world.write(
        "../outside/policy.toml",
        format!("permissions.allow = ['Net(127.0.0.1)']\n{secret}"),
    );
    world
}

#[test]
fn a_secret_needs_its_rule_and_is_masked_when_it_comes_back() {
    let server = echo();
    let fetch = format!("@worker fetch http://127.0.0.1:{}/", server.port);
    for source in ["env = 'TOKEN'", "file = 'token.txt'"] {
        let world = world_with(source, server.port);
        world.write("token.txt", format!("\u{feff}{VALUE}\r\n"));
        world.run(&format!("run {fetch}")).exits(126).denies("Secret(token)");
        assert!(server.requests.lock().is_empty());

        let id = world.start(&format!("--allow Secret(token) {fetch}"));
        assert_eq!(world.wait(&id)["status"], "completed");
        assert!(
            server
                .requests
                .lock()
                .pop()
                .unwrap()
                .contains(&format!("authorization: Bearer {VALUE}"))
        );
        let stars = "*".repeat(VALUE.len());
        assert_eq!(world.logs(&id), format!("200 Bearer {stars}\ngot Bearer {stars}, t0k"));
        assert!(world.has_stored("Secret(token)") && !world.has_stored(VALUE));
    }
}

#[test]
fn a_secret_does_not_follow_a_redirect() {
    let far = echo();
    let target = format!("302 Found\r\nLocation: http://127.0.0.1:{}/", far.port);
    let near = Server::new(None, move |_, client| respond(client, &target, ""));
    let line = format!("run --allow Secret @worker fetch http://127.0.0.1:{}/", near.port);
    world_with("env = 'TOKEN'", near.port).run(&line).clean().shows("got none");
    assert!(near.requests.lock()[0].contains(VALUE) && !far.requests.lock()[0].contains(VALUE));
}

#[test]
fn no_rule_or_mode_opens_a_secrets_source() {
    let world = world_with("env = 'TOKEN'", 1).with("OTHER", "plain");
    world.run("run --mode bypass @probe env").clean().shows("OTHER=plain").omits(VALUE);
    world.sh("--allow Env(*)", "env").clean().shows("OTHER=plain").omits(VALUE);
    world.sh("--env TOKEN", "env").denies("Env(TOKEN)").omits(VALUE);
    world.sh(&format!("-b --env TOKEN={VALUE}"), "env").exits(2).says("holds a secret");
    assert!(!world.has_stored(VALUE));

    let world = world_with("file = 'keys/token.txt'", 1);
    world.write("keys/token.txt", VALUE).write("keys/other.txt", "plain");
    world
        .run("run --allow Read(.) @probe read keys/other.txt read keys/token.txt")
        .exits(1)
        .shows("plain")
        .omits(VALUE);
    world.sh("", "cat keys/*").shows("plain").omits(VALUE);
}

#[test]
fn a_secret_without_a_value_says_where_to_set_it() {
    let server = echo();
    let line = format!("run --allow Secret @worker fetch http://127.0.0.1:{}/", server.port);
    world_with("env = 'UNSET'", server.port).run(&line).exits(1).says("has no value; set UNSET");
    assert!(server.requests.lock().is_empty());
}
