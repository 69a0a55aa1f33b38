//! `plugin new`, `build` and `test`, outside the checkout and with each language's own toolchain.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::sync::Barrier;
use std::{env, fs};

use super::tool;
use crate::support::{Server, World, hang_up, repository, respond, run};

/// An author's machine.
pub(super) fn workshop() -> World {
    let folders = [tool("python/bin"), tool("node/node_modules/.bin")];
    let path =
        env::join_paths(folders.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap())))
            .unwrap();
    let mut world = World::new().with("PATH", path.to_str().unwrap());
    let home = env::home_dir().unwrap();
    for (name, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        world =
            world.with(name, &env::var(name).unwrap_or(home.join(default).display().to_string()));
    }
    // Shared, so that the SDK's dependencies are built once.
    world
        .with("CARGO_TARGET_DIR", repository().join("target/templates").to_str().unwrap())
        .with("CARGO_NET_OFFLINE", "true")
}

fn both_templates_work(language: &str) {
    let world = workshop();
    for kind in ["executor", "filter"] {
        world.run(&format!("plugin new --lang {language} --kind {kind} 'my {kind}'")).clean();
        let built = world.run(&format!("plugin build 'my {kind}'")).ok().stdout.clone();
        assert_eq!(
            Path::new(built.trim_end()),
            world.path(&format!("my {kind}/build/my-{kind}.wasm"))
        );
        world.run(&format!("plugin test 'my {kind}'")).ok().shows("2 passed, 0 failed");
        world.run(&format!("plugin add '{}'", built.trim_end())).ok();
        if language == "rust" {
            run(world.program("cargo").args([
                "test",
                "--manifest-path",
                &format!("my {kind}/Cargo.toml"),
            ]))
            .ok()
            .shows("1 passed");
        }
    }
    world.run("run my-executor Ada").clean().prints("Hello, Ada!\n");
    world
        .run_with_input("monitor --filter 'my-filter b' -", b"abc\nxyz\nb".into())
        .clean()
        .prints("abc\nb\n");
}

#[test]
fn the_rust_templates_work() {
    both_templates_work("rust");
}

#[test]
fn the_python_templates_work() {
    both_templates_work("python");
}

#[test]
fn the_javascript_templates_work() {
    both_templates_work("js");
}

/// Runs the cases of a project in the repository, on a copy.
fn passes(project: &str) -> World {
    let world = workshop();
    run(world.program("cp").arg("-RL").arg(repository().join(project)).arg("project")).ok();
    world.run("plugin test project").ok().shows(" 0 failed");
    world
}

#[test]
fn the_python_sdk_and_its_example_work() {
    passes("tests/guests/python/sdk");
    passes("plugins/examples/outliers");
}

/// The ways in which a site may answer `fetch`.
fn site() -> Server {
    let both = Barrier::new(2);
    Server::new(None, move |asked, client| {
        let moved = |status: &str, to: &str| format!("{status} Moved\r\nLocation: {to}");
        let begin = |client: &mut dyn Write| {
            client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
        };
        match &*asked.path {
            "/echo" => {
                let method = asked.head[0].split(' ').next().unwrap();
                let start = format!("{method} {} ", asked.header("authorization").unwrap_or("-"));
                respond(client, "200 OK", [start.as_bytes(), &asked.body].concat())
            }
            "/elsewhere" => {
                respond(client, &moved("307", &format!("http://localhost:{}/echo", asked.port)), "")
            }
            "/loop" => respond(client, &moved("302", "/loop"), ""),
            "/meet" => (both.wait(), respond(client, "200 OK", "met")).1,
            "/broken" => begin(client).and(hang_up()),
            "/drip" => begin(client),
            "/stall" => Ok(()),
            path => respond(client, &moved(&path[1..4], &path[4..]), ""),
        }
    })
}

#[test]
fn the_javascript_sdk_and_its_example_work() {
    let world = passes("tests/guests/js/sdk");
    world.write("few.toml", "limits.handles = 64");
    let site = site();
    let rules = format!("--allow Net(127.0.0.1:{0}) --allow Net(localhost:{0})", site.port);
    let part = format!("project/build/js-sdk.wasm web http://127.0.0.1:{}", site.port);
    world.run(&format!("run --policy few.toml {rules} {part}")).ok().shows("met met");
    assert!(site.requests.lock().iter().all(|head| !head.contains("chunked")));

    let release = br#"{"tag_name": "v1.2", "html_url": "https://example.com/v1.2"}"#;
    let server =
        Server::answering(|_, path| (path == "/repos/a/b/releases/latest").then(|| release.into()));
    let line = format!(
        "run --allow Net(127.0.0.1) project/build/releases.wasm a/b http://127.0.0.1:{}",
        server.port
    );
    passes("plugins/examples/releases").run(&line).clean().shows("v1.2");
}

#[test]
fn mistakes_are_named_and_leave_the_last_build_in_place() {
    let world = workshop();
    world.run("plugin build").exits(125).says("plugin new");
    for (language, fix) in
        [("rust", "rustup.rs"), ("python", "pip install componentize-py"), ("js", "Node.js")]
    {
        world.run(&format!("plugin new --lang {language} {language}")).ok();
        run(world.command(&format!("plugin build {language}")).env("PATH", "/nonexistent"))
            .exits(125)
            .says(fix);
    }
    world.run("plugin new rust").exits(125).says("not empty");
    world.write(
        "rust/plugin.test.toml",
        "[[case]]\nargs = ['a']\nresult = 'Bye'\n[[case]]\nargs = ['b']\ndenials = []",
    );
    world
        .run("plugin test rust")
        .exits(1)
        .shows(r#"expected "Bye", got "Hello, a!""#)
        .shows("1 passed, 1 failed");
    world
        .write("rust/plugin.test.toml", "[[case]]\nresutl = ''")
        .run("plugin test rust")
        .exits(125)
        .says("did you mean `result`?");
    world
        .write("rust/src/lib.rs", "fn broken(")
        .run("plugin build rust")
        .exits(1)
        .says("unclosed delimiter");
    world.write("rust/src/lib.rs", "").run("plugin build rust").exits(125).says("nothing to run");
    world
        .write("rust/plugin.toml", "nmae = 'x'")
        .run("plugin build rust")
        .exits(125)
        .says("plugin.toml:1");
    world.run("run rust/build/rust.wasm you").clean().prints("Hello, you!\n");
}

#[test]
fn a_watched_build_serves_new_tasks_while_old_ones_finish() {
    let world = workshop();
    world.run("plugin new live").ok();
    let source =
        world.read("live/src/lib.rs").unwrap().replace("task.arg(0)?", "task.receive()?.text");
    world.write("live/src/lib.rs", &source);
    let mut watcher = world
        .command("plugin build --watch live")
        .stderr(fs::File::create(world.path("log")).unwrap())
        .spawn()
        .unwrap();
    let mut builds = BufReader::new(watcher.stdout.take().unwrap()).lines().map(Result::unwrap);
    let file = builds.next().unwrap();
    let old = world.start(&file);
    world.write("live/src/lib.rs", source.replace("Hello", "Howdy"));
    assert!(
        builds
            .by_ref()
            .take(5)
            .any(|path| fs::read(path).unwrap().windows(5).any(|part| part == b"Howdy"))
    );
    for (id, greeting) in [(world.start(&file), "Howdy, you!"), (old, "Hello, you!")] {
        world.run(&format!("send {id} you")).ok();
        assert_eq!(world.wait(&id)["result"], greeting);
    }
    watcher.kill().unwrap();
    watcher.wait().unwrap();
}
