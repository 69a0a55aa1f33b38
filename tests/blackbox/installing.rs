//! `plugin inspect`, `add`, `list` and `remove`.

use std::fs;

use crate::support::{Server, Terminal, World, guest, hang_up, repository, respond, run};

/// Writes the probe with a manifest that has these capabilities.
pub(crate) fn release(world: &World, file: &str, name: &str, capabilities: &[&str]) {
    let declared: String =
        capabilities.iter().map(|rule| format!("'{rule}' = 'it wants to'\n")).collect();
    let section =
        format!("\x0fbghost:manifest name = '{name}'\nversion = '1.0'\n[capabilities]\n{declared}");
    let size = [0, section.len() as u8 | 0x80, (section.len() >> 7) as u8];
    world.write(file, [&fs::read(guest("probe")).unwrap(), &size[..], section.as_bytes()].concat());
}

fn store(world: &World) -> Vec<(std::ffi::OsString, Vec<u8>)> {
    let files =
        fs::read_dir(world.root.join("bghost/config/plugins")).into_iter().flatten().flatten();
    let mut files: Vec<_> =
        files.map(|file| (file.file_name(), fs::read(file.path()).unwrap())).collect();
    files.sort();
    files
}

#[test]
fn inspect_and_help_show_the_manifest_without_compiling() {
    let world = World::with_own_cache();
    world
        .run("plugin inspect @poll")
        .clean()
        .shows("executor")
        .shows("bghost:plugin@0.1.0")
        .shows("Net: \"to fetch the URL");
    world.run("run @poll --help").clean().shows("Usage: poll URL [INTERVAL]");
    let about = world.run("plugin inspect --json @probe-p1").json();
    let digest = run(world.program("sha256sum").arg(guest("probe-p1"))).stdout;
    assert_eq!(
        [&about["kind"], &about["digest"]],
        ["module", &format!("sha256:{}", &digest[..64])]
    );
    assert!(!world.root.join("bghost/cache/v1/code").exists());
}

#[test]
fn an_added_plugin_runs_by_name_with_what_it_was_granted_and_no_more() {
    let world = World::new();
    world.write("a", "A").write("b", "B");
    release(&world, "x.wasm", "tool", &["Read(./a)", "Read"]);
    world.run("plugin add x.wasm").ok().says("Read(./a): \"it wants to\"").shows("nothing granted");
    world.run("run tool read a").denies("Read(./a)");
    world.run("plugin add --yes x.wasm").ok().shows("granted it Read(./a).");
    world.run("run x.wasm read a").denies("Read(./a)");
    fs::remove_file(world.path("x.wasm")).unwrap();
    world.run("run tool read a read b").prints("A").denies("Read(./b)");
    world.run("run --deny Plugin(tool) tool").exits(126);
    world
        .write("locked.toml", "locked = true")
        .run("run --policy locked.toml tool read a")
        .denies("Read(./a)");
    world.run("run tol").exits(125).says("did you mean tool?");
    world.run("plugin list").shows("tool  1.0").shows("Read(./a)");

    world.run("plugin remove tool").ok();
    world.run("run tool").exits(125);
    world.run("plugin remove tool").exits(125);
    assert!(store(&world).is_empty());
}

#[test]
fn an_update_that_asks_for_more_needs_consent() {
    let world = World::new();
    world.write("a", "A").write("b", "B");
    release(&world, "1.wasm", "tool", &["Read(./a)", "Env(CI)"]);
    release(&world, "2.wasm", "tool", &["Read(./a)"]);
    release(&world, "3.wasm", "tool", &["Read(./a)", "Read(./b)"]);
    Terminal::start(&world, "plugin add 1.wasm").expect("[y]es").press("y\n").expect("granted it");
    world.run("plugin add 2.wasm").ok();
    let before = store(&world);
    world.run("plugin add 3.wasm").exits(126).says("more than before: Read(./b)");
    world.run("plugin add --name tool @probe").exits(126).says("no manifest");
    Terminal::start(&world, "plugin add 3.wasm")
        .expect("[y]es")
        .press("\n")
        .expect("nothing is added");
    assert!(store(&world) == before && before.len() == 2);
    world.run("run tool read a read b").prints("A");
    world.run("plugin add --yes 3.wasm").ok();
    world.run("run tool read a read b").clean().prints("AB");
}

#[test]
fn a_stored_plugin_whose_bytes_have_changed_is_refused() {
    let world = World::new();
    world.run("plugin add @hello").ok();
    world.run("run hello").clean();
    let file = store(&world)
        .into_iter()
        .find(|(name, _)| name.to_string_lossy().ends_with(".wasm"))
        .unwrap()
        .0;
    fs::copy(guest("probe"), world.root.join("bghost/config/plugins").join(file)).unwrap();
    world.run("run hello").exits(125).says("is not the one that was added");
    world.run("plugin add @hello").ok();
    world.run("run hello").clean();
}

#[test]
fn a_bad_source_or_name_is_refused_and_the_store_stays_as_it_was() {
    let world = World::new();
    let server = Server::new(Some(world.tls()), |asked, client| {
        let bytes = fs::read(guest("hello")).unwrap();
        match &*asked.path {
            "/moved.wasm" => respond(
                client,
                &format!("302 Found\r\nLocation: http://localhost:{}/", asked.port),
                "",
            ),
            "/cut.wasm" => write!(client, "HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n")
                .and(client.write_all(&bytes[..99]))
                .and(hang_up()),
            "/huge.wasm" => write!(client, "HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n"),
            "/page.wasm" => respond(client, "200 OK", "<html>"),
            "/none.wasm" => respond(client, "404 Not Found", ""),
            _ => respond(client, "200 OK", bytes),
        }
    });
    let url = format!("https://localhost:{}", server.port);
    world.run(&format!("plugin add {url}/hello.wasm")).exits(125).says("ertificate");
    let world = world.with("SSL_CERT_FILE", "$ROOT/work/cert");
    let digest =
        world.run("plugin inspect --json @hello").json()["digest"].as_str().unwrap().to_owned();
    world.run(&format!("plugin add --digest {digest} {url}/hello.wasm?token=s3cret")).ok();
    assert_eq!(world.run("plugin list --json").json()[0]["source"], format!("{url}/hello.wasm"));

    let before = store(&world);
    release(&world, "path.wasm", "../evil", &[]);
    release(&world, "shadow.wasm", "Shell", &[]);
    release(&world, "wrong.wasm", "hello", &["Raed"]);
    world.wat("unfit.wasm", r#"(module (import "env" "f" (func)) (func (export "_start")))"#);
    for (line, words) in [
        (format!("--name hello --digest {digest} @probe"), "nothing is added"),
        (format!("--name hello {url}/cut.wasm"), "cut off"),
        (format!("{url}/huge.wasm"), "larger than 256MiB"),
        (format!("{url}/page.wasm"), "/page.wasm is a text file"),
        (format!("{url}/none.wasm"), "404"),
        (format!("{url}/moved.wasm"), "scheme"),
        ("http://far.invalid/x.wasm".into(), "use https://"),
        ("--name a/b @hello".into(), "cannot name a plugin"),
        ("path.wasm".into(), "cannot name a plugin"),
        ("shadow.wasm".into(), "built-in"),
        ("wrong.wasm".into(), "did you mean `Read`?"),
        ("--name hello unfit.wasm".into(), "does not fit"),
        ("missing.wasm".into(), "does not exist"),
    ] {
        world.run(&format!("plugin add {line}")).fails().says(words);
    }
    world.run("plugin remove ../policy").exits(125);
    assert!(store(&world) == before);
    let requests = server.request_lines().len();
    world.run("run hello").clean();
    assert_eq!(server.request_lines().len(), requests);
}

/// These files are never rebuilt. They stand for what users have built and stored.
#[test]
fn plugins_that_were_built_for_0_1_0_and_stored_in_format_1_run() {
    let world = World::new();
    fs::create_dir(world.root.join("bghost/config")).unwrap();
    let folders =
        [repository().join("tests/formats/plugins-1"), world.root.join("bghost/config/plugins")];
    run(world.program("cp").arg("-R").args(folders)).ok();
    world.write("notes", "kept ");
    let steps = "read notes echo hi save x usage n 1 spawn 'result child' wait emit done";
    world
        .run(&format!("run worker {steps}"))
        .clean()
        .shows("kept \"hi\\n\"")
        .shows("child\ndone\n");
    world
        .run_with_input("monitor --filter slow -", b"query 1200ms\nquery 3ms\n".into())
        .clean()
        .prints("query 1200ms\n");
}
