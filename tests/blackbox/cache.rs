//! The cache of compiled code never changes what runs.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::PathBuf;

use crate::support::{Terminal, World, finish};

fn exits_with(code: u8) -> String {
    format!(
        r#"(module (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
        (memory (export "memory") 1) (func (export "_start") (call $exit (i32.const {code}))))"#
    )
}

fn entries(world: &World, folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(world.root.join("bghost/cache/v1").join(folder)).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn code(world: &World) -> PathBuf {
    let mut code = entries(world, "code");
    code.retain(|path| path.extension().is_none());
    assert_eq!(code.len(), 1);
    code.remove(0)
}

fn hello(world: &World) {
    world.run("run @hello").clean().prints("Hello, world!\n");
}

#[test]
fn a_second_run_reuses_the_code_which_is_private() {
    let world = World::with_own_cache();
    hello(&world);
    let first = code(&world).metadata().unwrap();
    fs::copy(crate::support::guest("hello"), world.path("copy.wasm")).unwrap();
    world.run("run copy.wasm").clean();
    assert_eq!(world.wait(&world.start("@hello"))["status"], "completed");
    assert_eq!(code(&world).metadata().unwrap().ino(), first.ino());
    assert_eq!(
        (first.mode() & 0o777, code(&world).parent().unwrap().metadata().unwrap().mode() & 0o777),
        (0o600, 0o700)
    );
}

#[test]
fn a_plugin_that_is_rebuilt_at_once_to_the_same_size_runs_anew() {
    let world = World::with_own_cache();
    world.wat("p.wasm", &exits_with(1));
    let modified = world.path("p.wasm").metadata().unwrap().modified().unwrap();
    for code in 2..12 {
        world.wat("p.wasm", &exits_with(code));
        File::open(world.path("p.wasm")).unwrap().set_modified(modified).unwrap();
        world.run("run p.wasm").exits(code.into());
        assert_eq!(world.wait(&world.start("p.wasm"))["exit_code"], code);
    }
}

#[test]
fn it_runs_when_the_cache_is_damaged() {
    let world = World::with_own_cache();
    let damages: [fn(File, u64); 3] = [
        |file, size| file.set_len(size / 2).unwrap(),
        |file, _| file.set_len(0).unwrap(),
        // In the code file this hits machine code, and leaves the headers sound.
        |file, size| file.write_all_at(&vec![0xcc; size as usize / 4], size / 20).unwrap(),
    ];
    hello(&world);
    for damage in damages {
        for targets in
            [vec![code(&world)], vec![code(&world).with_extension("sum")], entries(&world, "files")]
        {
            for path in targets {
                damage(
                    File::options().write(true).open(&path).unwrap(),
                    path.metadata().unwrap().len(),
                );
            }
            hello(&world);
        }
    }
}

#[test]
fn code_that_another_user_could_have_written_is_not_used() {
    let world = World::with_own_cache();
    hello(&world);
    fs::set_permissions(code(&world), Permissions::from_mode(0o666)).unwrap();
    hello(&world);
    assert_eq!(code(&world).metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn it_runs_when_the_cache_cannot_be_written() {
    let world = World::with_own_cache();
    world.write("../bghost/cache", "a file is in the way");
    hello(&world);
    assert_eq!(world.wait(&world.start("@hello"))["status"], "completed");
}

#[test]
fn it_runs_when_many_fill_the_cache_at_once() {
    let world = World::with_own_cache();
    let runs: Vec<_> = (0..6).map(|_| world.command("run @hello").spawn().unwrap()).collect();
    for child in runs {
        finish(child, "a racing run").clean().prints("Hello, world!\n");
    }
    hello(&world);
    assert_eq!(entries(&world, "code").len(), 2);
}

#[test]
fn a_long_compilation_shows_a_bar_on_a_terminal_and_can_be_interrupted() {
    let world = World::with_own_cache();
    let mut terminal = Terminal::start(&world, "run @python");
    terminal.expect("Compiling python [").press("\x03");
    terminal.exits(143);
}
