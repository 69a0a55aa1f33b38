//! What the user writes: names, policies, scripts, schedules and batches.

use std::fs::File;

use super::{EMPTY, KIB, MIB, check, padded, text};
use crate::support::World;

#[test]
fn names() {
    let world = World::new();
    world.wat("empty.wasm", EMPTY);
    for flag in ["--name", "--lock"] {
        check(256, 125, "may be 256 bytes long", |length| {
            world.run(&format!("run {flag} {} empty.wasm", text(length)))
        });
    }
    check(64, 2, "up to 64 letters", |length| {
        world.run(&format!("tasks --session {}", text(length)))
    });
}

#[test]
fn a_policys_size_and_the_parts_of_a_glob() {
    let world = World::new();
    world.wat("empty.wasm", EMPTY);
    check(MIB, 125, "larger than 1MiB", |size| {
        world.write("edge.toml", padded("", size)).run("run --policy edge.toml empty.wasm")
    });
    check(63, 2, "63 parts at most", |parts| {
        world.run(&format!("run --allow Read(.{}) empty.wasm", "/*".repeat(parts)))
    });
}

#[test]
fn the_matches_of_a_commands_glob() {
    check(2_000, 1, "matches over 2000 paths", |count| {
        let world = World::new();
        for at in 0..count {
            File::create(world.path(&format!("../outside/{at}.txt"))).unwrap();
        }
        world.sh("--allow Read(../outside/*.txt)", "true")
    });
}

#[test]
fn a_script_too_long_or_deep_to_analyse_passes_no_rule() {
    let world = World::new();
    world.write("locked.toml", "locked = true\npermissions.allow = ['Bash(true)']");
    for flags in ["--policy locked.toml", "--allow Bash --deny Bash(id)"] {
        // Ten times as much would be refused as a script, before any rule is looked at.
        check(32 * KIB, 126, "longer than 32KiB", |size| {
            world.sh(flags, &padded("true", size.min(120 * KIB)))
        });
    }
    // The script and its command take the other four levels.
    check(60, 126, "nests too deeply", |depth| {
        world.sh("--policy locked.toml", &("( ".repeat(depth) + "true" + &" )".repeat(depth)))
    });
    check(4, 126, "nests too deeply", |depth| {
        world.sh("--allow Bash --deny Bash(id)", &("eval ".repeat(depth) + "true"))
    });
}

#[test]
fn schedules() {
    let world = World::new();
    check(KIB, 2, "1024 bytes long at most", |length| {
        world.run(&format!("cron --preview 1 '{:length$}'", "0 9 * * *"))
    });
    check(10_000, 2, "1..=10000", |count| world.run(&format!("cron --preview {count} --every 1h")));
    let every = |millis: u32| world.run(&format!("cron --preview 1 --every {millis}ms"));
    for millis in [101, 100] {
        every(millis).clean();
    }
    for millis in [99, 10] {
        every(millis).exits(2).says("every 100ms at most");
    }
}

#[test]
fn batches() {
    let world = World::new();
    check(16 * MIB, 125, "larger than 16MiB", |size| {
        // Past the limit the rest is a hole, which takes no disk.
        world.write("ci.toml", padded("[[task]]\nname = 'a'\nsh = 'true'", size.min(16 * MIB)));
        let file = File::options().write(true).open(world.path("ci.toml")).unwrap();
        file.set_len(size as u64).unwrap();
        world.run("batch --allow Bash ci.toml")
    });
    check(128, 125, "up to 128 bytes", |length| {
        world.write("ci.toml", format!("[[task]]\nname = '{}'\nsh = 'true'", text(length)));
        world.run("batch --allow Bash ci.toml")
    });
}
