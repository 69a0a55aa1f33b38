//! An executor that floods, hoards or blocks on the import that its first argument names, until the
//! host ends it. The second is the address of a server that accepts connections and does no more.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::mem::forget;
use std::net::TcpStream;
use std::time::Duration;

use bghost_sdk::bindings::bghost::plugin::{process, task, tasks};
use bghost_sdk::{Executor, Result, Task};
use wasip2::clocks::monotonic_clock::subscribe_duration;
use wasip2::http::types::{Fields, Method, OutgoingRequest, Scheme};
use wasip2::sockets::network::IpAddressFamily::Ipv4;
use wasip2::sockets::{instance_network, ip_name_lookup, tcp_create_socket, udp_create_socket};
use wasip2::{cli, filesystem, http, random};

struct Unruly;

impl Executor for Unruly {
    fn run(task: &Task) -> Result<String> {
        let (act, address, huge) = (task.arg(0)?, task.arg(1)?, "x".repeat(4 << 20));
        for round in 0u64.. {
            misbehave(act, address, &huge, round);
        }
        Ok(String::new())
    }
}

fn child(act: &str) -> String {
    tasks::start(tasks::Spec::new(None, &[act.to_owned(), String::new()])).unwrap_or_default()
}

fn command(script: &str) -> Option<process::Process> {
    let command = process::Command::new(script);
    command.set_stdin(process::Stdio::Piped);
    command.set_stdout(process::Stdio::Piped);
    process::spawn(command).ok()
}

fn request(address: &str) -> OutgoingRequest {
    let request = OutgoingRequest::new(Fields::new());
    request.set_method(&Method::Put).ok();
    request.set_scheme(Some(&Scheme::Http)).ok();
    request.set_authority(Some(address)).ok();
    request
}

fn misbehave(act: &str, address: &str, huge: &str, round: u64) {
    let (large, small) = (&huge[..1_000_000], &huge[..60_000]);
    match act {
        "task.emit" => task::emit(huge),
        "task.progress" => task::progress(round, None, huge),
        "task.set-partial-result" => _ = task::set_partial_result(large),
        "task.set-usage" => _ = task::set_usage(&round.to_string(), round),
        "task.save-checkpoint" => {
            _ = task::save_checkpoint(if round.is_multiple_of(2) { small } else { "" })
        }
        "task.checkpoints" => _ = (task::checkpoints(), task::id(), task::parent()),
        "task.turn" => forget(task::Turn::take()),
        "task.receive" => _ = (task::try_receive(), task::receive()),
        "task.subscribe" => forget((task::subscribe_mailbox(), tasks::subscribe_notifications())),
        "task.stop-requested" => _ = (task::stop_requested(), task::subscribe_stop()),

        "tasks.spec" => forget(tasks::Spec::new(None, &[large.to_owned()])),
        "tasks.start" => _ = child("tasks.start"),
        "tasks.wait" => _ = tasks::wait(&child("task.receive")),
        "tasks.stop" => _ = tasks::stop(&child("task.receive")),
        "tasks.send" => {
            let id = child("clocks.sleep");
            (0..300).for_each(|_| _ = tasks::send(&id, small));
        }
        "tasks.output" => {
            let id = child("cli.stdout");
            (0..u32::MAX).for_each(|_| _ = (tasks::output(&id, 0), tasks::get(&id)));
        }
        "tasks.next-notification" if round == 0 => _ = child("task.emit"),
        "tasks.next-notification" => _ = tasks::next_notification(),

        "process.command" => forget(process::Command::new(large)),
        "process.spawn" => forget(command("sleep 60")),
        "process.wait" => _ = command("yes").map(|process| process.wait()),
        "process.stdin" => {
            let Some(process) = command("sleep 60") else { return };
            forget(process.stdin().inspect(|input| _ = input.write(huge.as_bytes())));
        }

        "cli.stdout" => _ = io::stdout().write_all(huge.as_bytes()),
        "cli.stderr" => forget(cli::stderr::get_stderr().write(huge.as_bytes())),
        "cli.stdin" => _ = io::stdin().read(&mut [0]),
        "cli.environment" => forget((cli::environment::get_arguments(), cli::stdin::get_stdin())),
        "clocks.sleep" => std::thread::sleep(Duration::from_secs(600)),
        "clocks.subscribe" => forget(subscribe_duration(u64::MAX)),
        "io.poll" => _ = bghost_sdk::poll(&vec![&subscribe_duration(0); 1_000]),
        "random" => _ = random::random::get_random_bytes(1 << (round % 40)),

        "filesystem.preopens" => forget(filesystem::preopens::get_directories()),
        "filesystem.open" => forget((File::create("hoard"), fs::read_dir("."))),
        "filesystem.write" => _ = fs::write("flood", huge),
        "filesystem.seek" => {
            let Ok(mut file) =
                File::options().create(true).truncate(false).write(true).open("holes")
            else {
                return;
            };
            file.seek(io::SeekFrom::Start(round << 20)).and_then(|_| file.write(b"x")).ok();
        }
        "filesystem.denied" => _ = File::open(format!("/denied/{round}")),

        "sockets.tcp" => forget(tcp_create_socket::create_tcp_socket(Ipv4)),
        "sockets.udp" => forget(udp_create_socket::create_udp_socket(Ipv4)),
        "sockets.write" => {
            _ = TcpStream::connect(address).and_then(|mut it| io::copy(&mut io::repeat(0), &mut it))
        }
        "sockets.lookup" => forget(ip_name_lookup::resolve_addresses(
            &instance_network::instance_network(),
            "localhost",
        )),
        "http.fields" => forget(Fields::from_list(&[("name".to_owned(), small.into())])),
        "http.request" => {
            let request = request(huge);
            request.set_method(&Method::Other(huge.to_owned())).ok();
            forget(request);
        }
        "http.handle" => {
            let request = request(address);
            let body = request.body().expect("a body");
            let (stream, answer) = (body.write(), http::outgoing_handler::handle(request, None));
            // Until it stalls. Then all of it is dropped, and the next begins.
            while let Ok(stream) = &stream
                && bghost_sdk::poll(&[&stream.subscribe(), &subscribe_duration(50_000_000)]) == [0]
                && let Ok(room) = stream.check_write()
                && stream.write(&huge.as_bytes()[..room as usize]).is_ok()
            {}
            drop((stream, answer));
        }
        _ => panic!("unknown act {act}"),
    }
}

bghost_sdk::export_executor!(Unruly);
