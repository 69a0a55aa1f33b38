//! A plain WASI program, built as a component and as a module, that does the steps in its
//! arguments. The first that fails ends it with 1, unless `try` comes before that step.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{self, BufWriter, Write};
use std::time::{Duration, SystemTime};
use std::{env, net, process, thread};

fn main() {
    let mut words = env::args().skip(1);
    while let Some(mut step) = words.next() {
        let may_fail = step == "try";
        if may_fail {
            step = words.next().expect("a step after `try`");
        }
        if let Err(error) = take(&step, &mut || words.next().expect("an argument"))
            && !may_fail
        {
            eprintln!("{step}: {:?}, code {}", error.kind(), error.raw_os_error().unwrap_or(0));
            process::exit(1);
        }
    }
}

fn take(step: &str, word: &mut dyn FnMut() -> String) -> io::Result<()> {
    let number = |word: String| word.parse::<u64>().expect("a number");
    match step {
        "print" => println!("{}", word()),
        "warn" => eprintln!("{}", word()),
        "name" => println!("{}", env::args().next().unwrap_or_default()),
        "env" => env::vars().for_each(|(name, value)| println!("{name}={value}")),
        "cat" => _ = io::copy(&mut io::stdin(), &mut io::stdout())?,
        "line" => {
            println!("got {}", io::stdin().lines().next().transpose()?.unwrap_or("nothing".into()))
        }
        "seq" => {
            let mut out = BufWriter::new(io::stdout());
            (1..=number(word())).try_for_each(|n| writeln!(out, "{n}"))?;
        }
        "exit" => process::exit(number(word()) as i32),
        "sleep" => thread::sleep(Duration::from_millis(number(word()))),

        "read" => io::stdout().write_all(&fs::read(word())?)?,
        "write" => fs::write(word(), word())?,
        "append" => File::options().append(true).open(word())?.write_all(word().as_bytes())?,
        "resize" => File::options().write(true).open(word())?.set_len(number(word()))?,
        "touch" => {
            File::open(word())?.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(7))?
        }
        "sync" => File::open(word())?.sync_all()?,
        "stat" => println!("{}", fs::metadata(word())?.len()),
        "list" => {
            let names = fs::read_dir(word())?
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            names.sort();
            println!("{}", names.join(" "));
        }
        "mkdir" => fs::create_dir_all(word())?,
        "rm" => fs::remove_file(word())?,
        "rmdir" => fs::remove_dir(word())?,
        "rmtree" => fs::remove_dir_all(word())?,
        "rename" => fs::rename(word(), word())?,
        "link" => fs::hard_link(word(), word())?,
        #[allow(deprecated, reason = "its replacement is not stable for WASI")]
        "symlink" => fs::soft_link(word(), word())?,
        "readlink" => println!("{}", fs::read_link(word())?.display()),
        "realpath" => println!("{}", fs::canonicalize(word())?.display()),
        "connect" => _ = net::TcpStream::connect(word())?,
        "listen" => _ = net::TcpListener::bind(word())?,
        "ask" => {
            let mut server = net::TcpStream::connect(word())?;
            server.write_all(b"GET / HTTP/1.1\r\n\r\n")?;
            io::copy(&mut server, &mut io::stdout())?;
        }
        "serve" => {
            let listener = net::TcpListener::bind("127.0.0.1:0")?;
            println!("{}", listener.local_addr()?);
            listener.accept()?.0.write_all(b"served")?;
        }
        "ping" => {
            let (socket, mut answer) = (net::UdpSocket::bind("127.0.0.1:0")?, [0; 4]);
            socket.send_to(b"ping", word())?;
            socket.recv_from(&mut answer)?;
            io::stdout().write_all(&answer)?;
        }

        "panic" => give_up(),
        "recurse" => _ = recurse(0),
        "spin" => loop {
            black_box(());
        },
        "flood" => loop {
            writeln!(io::stdout(), "{}", "y".repeat(99)).ok();
        },
        "alloc" => (0..number(word()))
            .for_each(|_| std::mem::forget(black_box(Vec::<u8>::with_capacity(1 << 20)))),
        "hoard" => {
            let path = word();
            (0..number(word())).try_for_each(|_| File::open(&path).map(std::mem::forget))?;
        }
        "fill" => {
            let mut file = File::create(word())?;
            (0..number(word())).try_for_each(|_| file.write_all(&[b'x'; 1024]))?;
        }
        _ => panic!("unknown step {step}"),
    }
    Ok(())
}

#[inline(never)]
fn give_up() {
    panic!("the probe gives up");
}

fn recurse(depth: u64) -> u64 {
    if depth == u64::MAX { 0 } else { black_box(recurse(black_box(depth + 1))) + 1 }
}
