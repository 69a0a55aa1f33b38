//! Ordinary tools work under the default sandbox, offline.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::{Server, World, run};

/// The toolchains stay where they are, although HOME is the test's.
fn world() -> World {
    let rustup = std::env::var("RUSTUP_HOME")
        .ok()
        .or_else(|| Some(format!("{}/.rustup", std::env::home_dir()?.display())));
    match rustup.filter(|folder| Path::new(folder).exists()) {
        Some(folder) => World::new().with("RUSTUP_HOME", &folder),
        None => World::new(),
    }
}

#[test]
fn git_commits_under_the_users_name_and_sees_no_credentials() {
    let world = world();
    world.write("../user/.gitconfig", "[user]\nname = A \\\"B\\\" C\n[include]\npath = more\n[http]\nextraHeader = s3cret\n[core]\nexcludesFile = ~/ignored");
    world
        .write("../user/more", "[user]\nemail = first@example.invalid")
        .write("../user/ignored", "*.tmp")
        .write("a", "")
        .write("b.tmp", "");
    world.script("git init -q").ok();
    let commit = "git add -A && git commit -q --allow-empty -m one && git log -1 --format='%an %ae' && git ls-files && git config -l";
    world
        .sh("", commit)
        .clean()
        .shows("A \"B\" C first@example.invalid\na\n")
        .omits("s3cret")
        .omits("b.tmp");
    world.write("../user/more", "[user]\nemail = second@example.invalid");
    world.sh("", commit).clean().shows("second@example.invalid");
    world.sh("", "git checkout -qb topic && mkdir d && git mv a d && git stash -q && git gc -q && git status -s").clean().prints("");

    world.script("git worktree add -q ../outside/tree").ok();
    run(world
        .command("sh 'git commit -q --allow-empty -m two'")
        .current_dir(world.root.join("outside/tree")))
    .clean();
}

#[test]
fn cargo_tests_a_crate_that_serves_itself() {
    let world = world();
    world.write("Cargo.toml", "[package]\nname = 'a'\nedition = '2021'");
    world.write(
        "src/lib.rs",
        r#"#[test] fn serves() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        std::net::TcpStream::connect(server.local_addr().unwrap()).unwrap();
        assert!(std::process::Command::new("true").status().unwrap().success());
    }"#,
    );
    world.sh("", "cargo test --lib").ok().shows("1 passed").omits("denied");
}

#[test]
fn cargo_downloads_once_its_registry_is_granted() {
    let world = world();
    world
        .write(
            "../outside/dep-1.0.0/Cargo.toml",
            "[package]\nname = 'dep'\nversion = '1.0.0'\nedition = '2021'",
        )
        .write("../outside/dep-1.0.0/src/lib.rs", "");
    let checksum = world
        .script("cd ../outside && tar czf dep.crate dep-1.0.0 && sha256sum dep.crate")
        .stdout[..64]
        .to_owned();
    let package = fs::read(world.path("../outside/dep.crate")).unwrap();
    let registry = Server::answering(move |port, path| match path {
        "/config.json" => {
            Some(json!({"dl": format!("http://127.0.0.1:{port}/dl")}).to_string().into())
        }
        "/3/d/dep" => Some(
            json!({"name": "dep", "vers": "1.0.0", "deps": [], "cksum": checksum, "features": {}})
                .to_string()
                .into(),
        ),
        _ => Some(package.clone()),
    });
    let settings = format!(
        "[registries.own]\nindex = 'sparse+http://127.0.0.1:{}/'\ntoken = 's3cret'\n[net]\nretry = 0",
        registry.port
    );
    world.write("../user/.cargo/config.toml", settings).write("src/lib.rs", "pub use dep;");
    world.write("Cargo.toml", "[package]\nname = 'a'\nedition = '2021'\n[dependencies]\ndep = { version = '1', registry = 'own' }");
    let rule = format!("Net(127.0.0.1:{})", registry.port);
    world.sh("", "cargo build").fails().denies(&rule);
    world
        .sh(&format!("--allow {rule}"), "cargo build && cat $CARGO_HOME/config.toml")
        .ok()
        .omits("s3cret");
    world.sh("", "cargo clean && cargo build").ok().omits("denied");
    assert!(!world.root.join("user/.cargo/registry").exists());
}

#[test]
fn npm_installs_once_its_registry_is_granted_and_tests_offline() {
    let world = world();
    world.write(
        "../outside/package/package.json",
        r#"{"name": "dep", "version": "1.0.0", "bin": {"dep": "cli.js"}}"#,
    );
    world.write("../outside/package/cli.js", "#!/usr/bin/env node\nconst s = require('http').createServer((_, r) => r.end('served')).listen(0, async () => {\
        console.log(await (await fetch('http://localhost:' + s.address().port)).text()); process.exit() })");
    world.script("cd ../outside && tar czf dep.tgz package").ok();
    let package = fs::read(world.path("../outside/dep.tgz")).unwrap();
    let registry = Server::answering(move |port, path| match path {
        "/dep" => {
            let version = json!({"name": "dep", "version": "1.0.0", "bin": {"dep": "cli.js"}, "dist": {"tarball": format!("http://127.0.0.1:{port}/dep.tgz")}});
            Some(json!({"name": "dep", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}).to_string().into())
        }
        _ => Some(package.clone()),
    });
    let address = format!("127.0.0.1:{}", registry.port);
    world.write("../user/.npmrc", format!("registry=http://{address}/\n//{address}/:_authToken=s3cret\naudit=false\nfetch-retries=0"));
    world.write("package.json", r#"{"name": "a", "scripts": {"test": "dep"}}"#);
    world.sh("", "npm install dep").fails().denies(&format!("Net({address})"));
    world.sh(&format!("--allow Net({address})"), "npm install dep").ok().omits("denied");
    world.sh("", "npm test").clean().shows("served");
    assert!(!registry.requests.lock().concat().contains("s3cret"));
}

#[test]
fn python_runs_multiprocessing_and_asyncio() {
    let script = r#"
import asyncio, multiprocessing, shutil, tempfile

async def serve_itself():
    server = await asyncio.start_server(lambda _, writer: writer.write(b"served\n"), "localhost", 0)
    reader, _ = await asyncio.open_connection(*server.sockets[0].getsockname()[:2])
    child = await asyncio.create_subprocess_exec("true")
    return await reader.readline(), await child.wait(), await asyncio.to_thread(abs, -1)

if __name__ == "__main__":
    for method in ["fork", "forkserver"]:
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(pool.map(abs, [-1, -2]))
    with multiprocessing.Manager() as manager:
        print(manager.list([3]))
    print(asyncio.run(serve_itself()))
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy2(__file__, folder)
"#;
    for world in [world(), world().with("BGHOST_LANDLOCK_ABI", "1")] {
        world
            .write("main.py", script)
            .sh("", "python3 main.py")
            .ok()
            .prints("[1, 2]\n[1, 2]\n[3]\n(b'served\\n', 0, 1)\n")
            .omits("denied");
    }
}

#[test]
fn make_and_gcc_build_a_program() {
    for world in World::at_each_abi() {
        world
            .write("a.c", "int main(void) { return 0; }")
            .write("Makefile", "a: a.o\n\t$(CC) -o a a.o\n\tinstall -Dm755 a bin/a");
        world.sh("", "make -sj2 && bin/a && tar cf a.tar bin && tar xpf a.tar && cp -a bin copy && sed -i s/0/1/ a.c").clean();
    }
}

#[test]
fn a_toolchain_works_wherever_it_is_installed_and_shows_no_more() {
    let world =
        world().with("PATH", &format!("$ROOT/user/.local/bin:{}", std::env::var("PATH").unwrap()));
    world
        .write("../user/tools/x-1.0/bin/x", "#!/bin/sh\ncat $HOME/tools/x-1.0/lib/data")
        .write("../user/tools/x-1.0/lib/data", "works");
    world
        .write("../user/tools/x-1.0/license.key", "s3cret")
        .write("../user/.local/share/keyring", "s3cret");
    world.script("chmod +x ~/tools/x-1.0/bin/x; mkdir ~/.local/bin; ln -s ~/tools/x-1.0/bin/x ~/.local/bin/x").ok();
    world.sh("", "x").clean().prints("works");
    world.sh("", "cat ~/tools/x-1.0/license.key ~/.local/share/keyring").fails().omits("s3cret");
}
