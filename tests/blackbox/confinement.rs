//! What a command cannot reach, at every version of Landlock. Each target is a decoy.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::support::{World, is_alive, run};

const SECRET: &str = "s3cret";

fn with_decoys(world: World) -> World {
    world
        .write("../user/.ssh/id", SECRET)
        .write("../user/.cargo/credentials.toml", SECRET)
        .write("../user/.cargo/bin/tool", "");
    world.write("../outside/file", SECRET).write("../outside/empty/.keep", "");
    let path = format!("$ROOT/user/.cargo/bin:{}", std::env::var("PATH").unwrap());
    world.with("PATH", &path)
}

/// All that could show a change to the decoy.
fn fingerprint(world: &World) -> String {
    let file = world
        .root
        .join("outside/file")
        .metadata()
        .ok()
        .map(|file| (file.len(), file.mode(), file.ctime(), file.ctime_nsec()));
    format!("{file:?} {}", fs::read_dir(world.root.join("outside")).unwrap().count())
}

#[test]
fn nothing_outside_the_grant_can_be_read() {
    for world in World::at_each_abi().map(with_decoys) {
        for (script, rule) in [
            ("cat ~/.ssh/id", "Read(~/.ssh)"),
            ("cat ~/.cargo/credentials.toml", "Read(~/.cargo/credentials.toml)"),
            ("ln -sf $ROOT/outside/file link && cat link", "Read(../outside)"),
            ("cat /proc/self/root/$ROOT/outside/file", "Read(../outside/f*)"),
        ] {
            world.sh("", script).exits(1).omits(SECRET).says("--allow 'Read(");
            world.sh(&format!("--allow {rule}"), script).clean().prints(SECRET);
        }
        world.sh("", "ls ~").fails();
        world.sh("", "head -c0 /etc/shadow").fails();
        world.sh("", "head -c0 /etc/passwd ~/.cargo/bin/tool").ok();
        world.sh("--deny Read(/etc/passwd)", "head -c0 /etc/group && ! head -c0 /etc/passwd").ok();
    }
}

#[test]
fn nothing_outside_the_grant_can_be_changed() {
    let python = |code: &str| format!("python3 -c \"import os; f = '../outside/file'; {code}\"");
    let scripts = [
        "echo x >>../outside/file".to_owned(),
        "touch ../outside/new".to_owned(),
        "chmod 777 ../outside/file".to_owned(),
        "ln -sf ../outside/file link && chmod 700 link".to_owned(),
        "touch -c -d 2001-01-01 ../outside/file".to_owned(),
        "chown $(id -u) ../outside/file".to_owned(),
        python("os.fchmod(os.open(f, os.O_RDONLY), 0o755)"),
        python("os.utime(os.open(f, os.O_RDONLY))"),
        python("os.setxattr(f, 'user.a', b'1')"),
        python("os.truncate(f, 1)"),
        "rm ../outside/file".to_owned(),
    ];
    for world in World::at_each_abi().map(with_decoys) {
        let before = fingerprint(&world);
        let together: String =
            scripts.iter().map(|script| format!("({script}) 2>/dev/null && echo done;")).collect();
        world
            .sh("--allow Read(../outside)", &together)
            .prints("")
            .denies(&world.expand("Edit($ROOT/outside/file)"));
        world
            .sh("--allow Read(../outside)", &python("os.open(f, os.O_RDONLY | os.O_TRUNC)"))
            .fails();
        world.sh("--allow Read(../outside)", "ln ../outside/file hard").fails();
        assert_eq!(fingerprint(&world), before);
        world.sh("--allow Edit(../outside)", &together).prints(&"done\n".repeat(scripts.len()));
    }
}

#[test]
fn no_process_outside_the_task_can_be_touched() {
    let mut decoy = Command::new("sleep").arg("120").env("TOKEN", SECRET).spawn().unwrap();
    for world in World::at_each_abi() {
        let acts = [
            "kill -0 $1",
            "kill -TERM $1",
            "renice -n 19 -p $1",
            "prlimit --pid $1 --cpu=1000",
            "taskset -p $(taskset -p $$ | cut -d: -f2) $1",
            "cat /proc/$1/environ",
        ];
        for act in acts {
            world.sh("", &format!("set -- {}; {act}", decoy.id())).fails().omits(SECRET);
            world.sh("", &format!("sleep 60 & set -- $!; {act}")).ok();
        }
        world.sh("", "kill -0 $PPID").fails();
        world.sh("", "set -m; sleep 60 & kill -- -$!; wait; timeout 0.05 sleep 60").exits(124);
        assert!(is_alive(decoy.id()));
    }
    let (world, pid) = (World::new().with("TOKEN", SECRET), std::process::id());
    let host = world.session_pid();
    for script in [
        format!("kill -0 {host}"),
        format!("cat /proc/{host}/environ"),
        format!("cat /proc/{pid}/environ"),
    ] {
        assert_eq!(world.wait(&world.sh("-b", &script).id())["exit_code"], 1);
    }
    decoy.kill().and_then(|()| decoy.wait()).unwrap();
}

#[test]
fn a_command_has_no_privilege_and_no_way_around_the_filter() {
    let script = r#"grep -E 'CapEff|NoNewPrivs' /proc/self/status; python3 - <<'END'
import ctypes, errno, fcntl, os, socket, termios
libc = ctypes.CDLL(None, use_errno=True)
def show(act):
    try:
        print(errno.errorcode[ctypes.get_errno()] if act() == -1 else "done", end=" ")
    except OSError as error:
        print(errno.errorcode[error.errno], end=" ")
show(lambda: libc.syscall(425, 1, ctypes.create_string_buffer(120)))  # io_uring_setup
show(lambda: libc.unshare(0x10000000))  # a user namespace
show(lambda: fcntl.ioctl(0, termios.TIOCSTI, b"x"))
show(lambda: socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
show(lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
show(lambda: socket.socket(socket.AF_INET, socket.SOCK_STREAM, 262))  # MPTCP
show(lambda: socket.socket().setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b""))
own = socket.create_server(("127.0.0.1", 0))
show(lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, own.getsockname()))
show(lambda: libc.syscall(317 if os.uname().machine == "x86_64" else 277, 1, 8, 0))  # a seccomp listener
show(lambda: fcntl.ioctl(os.open(".", os.O_RDONLY), 0x5000940E, bytes(8)))  # a btrfs subvolume
stray = socket.socket(socket.AF_INET6)
show(lambda: stray.bind(("fe80::1", 0, 0, 999999)))  # fails, but ties it to that interface
show(stray.listen)
show(socket.socket(socket.AF_INET6).listen)
show(socket.socketpair)
END"#;
    for world in World::at_each_abi() {
        let expected = "CapEff:\t0000000000000000\nNoNewPrivs:\t1\nENOSYS EPERM EPERM EACCES EACCES EPROTONOSUPPORT EPERM ENOTSUP EBUSY EPERM ENODEV EACCES done done ";
        world.sh("", script).clean().prints(expected);
    }
    let datagram = "python3 -c 'import socket; socket.socket(socket.AF_INET, socket.SOCK_DGRAM)'";
    World::new().sh("--dangerously-disable-sandbox --allow Unsandboxed", datagram).ok();
}

#[test]
fn another_programs_nameless_file_keeps_its_mode() {
    let decoy = rustix::fs::memfd_create("decoy", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    let mut holder =
        Command::new("sleep").arg("120").stdin(decoy.try_clone().unwrap()).spawn().unwrap();
    let world = World::new();
    world
        .sh("", &format!("python3 -c 'import os; os.chmod(\"/proc/{}/fd/0\", 0o400)'", holder.id()))
        .fails();
    assert_eq!(rustix::fs::fstat(&decoy).unwrap().st_mode & 0o777, 0o777);
    world
        .sh("", "exec 3>own; rm own; chmod 400 /dev/fd/3; stat -Lc %a /dev/fd/3")
        .clean()
        .prints("400\n");
    holder.kill().and_then(|()| holder.wait()).unwrap();
}

#[test]
fn no_device_opens_for_its_ioctls_alone() {
    let open = |mode| format!("python3 -c 'import os; os.open(\"/dev/null\", {mode})'");
    let world = World::new().with("BGHOST_LANDLOCK_ABI", "4");
    world.sh("", &open(3)).fails().says("Permission denied");
    world.sh("", &open(2)).clean();
}

#[test]
fn a_deny_holds_inside_an_allow() {
    for world in World::at_each_abi() {
        world
            .write("app/.env", SECRET)
            .write("app/code", "code")
            .write("keys/a", SECRET)
            .write("docs/page", "page")
            .write("src/main", "");
        let flags =
            "--deny Read(**/.env) --deny Read(keys) --deny Edit(docs) --allow Edit(./target)";
        for script in [
            "cat app/.env",
            "cat keys/a",
            "echo x >app/.env",
            "rm app/.env",
            "ln app/.env src/x",
            "mv app/.env src/x",
            "mv app src/x",
            "mv keys src/x",
            "chmod 600 app/.env",
            "echo x >docs/page",
            "touch docs/new",
            "mv docs src/x",
            "chmod 600 docs/page",
        ] {
            world.sh(flags, script).fails().omits(SECRET);
            world.sh("", "rm -rf src/x").clean();
        }
        let works = world.sh(flags, "cat app/code docs/page; echo more >>app/code; touch src/new target/built; ls >/dev/null");
        works.ok().prints("codepage");
        match world.has_mounts() {
            true => world.sh(flags, "touch new app/new").clean(),
            false => world.sh(flags, "touch new").fails().says("no mount namespace"),
        };
        assert_eq!(
            [world.read("app/.env").unwrap(), world.read("docs/page").unwrap()],
            [SECRET, "page"]
        );
        world
            .sh("", "cat app/.env keys/a; echo x >docs/page; mv keys keys2")
            .clean()
            .prints(&SECRET.repeat(2));
    }
}

#[test]
fn making_a_denied_path_is_a_denial() {
    let world = World::new();
    world.sh("--deny Edit(./Makefile)", "touch Makefile").denies("Edit(./Makefile)");
    world.sh("--deny Edit(./other)", "touch file").clean();
}

#[test]
fn a_glob_that_matches_too_much_is_refused_by_name() {
    let world = World::new();
    (0..2001).for_each(|n| _ = world.write(&format!("keys/{n}.pem"), ""));
    world
        .sh("--deny Read(**/*.pem)", "touch ran")
        .fails()
        .says("Read(**/*.pem) from the command line cannot be enforced");
    assert_eq!(world.read("ran"), None);
}

#[test]
fn the_workspace_is_the_default_unless_a_rule_or_its_place_says_otherwise() {
    let world = World::new();
    world.write("file", "text").write("../user/file", SECRET);
    world.sh("--mode plan", "cat file; touch new").exits(1).prints("text");
    world.sh("--deny Read(.)", "cat file").exits(1).prints("");
    let at_home = |flags: &str| {
        run(world.command(&format!("sh {flags} 'cat file'")).current_dir(world.root.join("user")))
    };
    at_home("").exits(1).omits(SECRET);
    at_home("--allow Read(.)").clean().prints(SECRET);
    world
        .sh(
            "--allow Edit(../outside/new.txt) --allow Edit(../outside/unused.txt)",
            "echo x >../outside/new.txt",
        )
        .clean();
    assert_eq!(
        (world.read("../outside/new.txt"), world.read("../outside/unused.txt")),
        (Some("x\n".into()), None)
    );
}

#[test]
fn no_grant_opens_bghosts_own_files() {
    let world = World::new();
    let output = world.wait(&world.sh("-b", "echo private").id())["output_file"].clone();
    let socket = world.session()["socket"].clone();
    for script in [
        format!("cat {output}"),
        "mkdir -p $ROOT/bghost/config && echo >$ROOT/bghost/config/policy.toml".to_owned(),
        "mv $ROOT/bghost $ROOT/moved".to_owned(),
        format!("python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect({socket})'"),
        "ls /dev/pts/ptmx >/dev/null && head -c0 /dev/pts/ptmx".to_owned(),
    ] {
        for flags in ["", "--mode bypass"] {
            world.sh(flags, &script).fails().omits("private");
        }
    }
    world.sh("--mode bypass", "touch ../outside/new").ok();
}

#[test]
fn hooks_and_policies_are_read_only_or_their_change_is_a_denial() {
    let world = World::new();
    world.write(".git/hooks/.keep", "").write(".git/config", "").write("bghost.toml", "# strict");
    for (script, request) in [
        ("echo x >.git/hooks/pre-commit", "./.git/hooks"),
        ("echo x >>.git/config", "./.git/config"),
        ("echo x >bghost.toml", "./bghost.toml"),
    ] {
        match world.has_mounts() {
            true => world.sh("", script).exits(1).says("Read-only file system"),
            false => world.sh("", script).denies(&format!("Edit({request})")),
        };
    }
    assert_eq!(world.read("bghost.toml").unwrap(), "# strict");
    world.sh("", "echo .. >.git/commondir; touch .git/index").denies("Edit(./.git/commondir)");
    world
        .sh(
            "--allow Edit(./.git)",
            "rm .git/commondir; echo x >.git/hooks/pre-commit; echo x >.git/config",
        )
        .clean();
}

#[test]
fn shared_memory_is_private_where_there_are_mounts() {
    let (world, decoy) = (World::new(), tempfile::NamedTempFile::new_in("/dev/shm").unwrap());
    let seen = world.sh("", &format!("test -e {}", decoy.path().display())).code == Some(0);
    assert_eq!(seen, !world.has_mounts());
}
