//! Lists the functions that a start runs, for the linker. It runs a copy of the release build in
//! which each function begins with a breakpoint.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use nix::sys::ptrace::{self, Event, Options};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use regex::Regex;
use xshell::{Shell, cmd};

const BREAKPOINT: u8 = 0xcc;
const STARTS: [&str; 3] = ["run hello.wasm", "sh true", "sh -b true"];

/// By address: a function's name, and its first byte.
type Functions<'a> = HashMap<u64, (&'a str, u8)>;

pub(crate) fn write(sh: &Shell) -> Result<()> {
    let (scratch, bghost) = (sh.create_temp_dir()?, sh.current_dir().join("target/release/bghost"));
    let (bytes, copy) = (fs::read(&bghost)?, scratch.path().join("bghost"));
    let (file, mut patched, mut functions) =
        (object::File::parse(&*bytes)?, bytes.clone(), Functions::new());
    for symbol in file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text) {
        let Some(section) = symbol.section_index() else { continue };
        let section = file.section_by_index(section)?;
        let at = (symbol.address() - section.address() + section.file_range().context("code")?.0)
            as usize;
        functions.insert(symbol.address(), (symbol.name()?, bytes[at]));
        patched[at] = BREAKPOINT;
    }
    sh.copy_file(&bghost, &copy)?;
    sh.write_file(&copy, patched)?;
    sh.copy_file("target/guests/hello.wasm", scratch.path())?;

    let mut names = Vec::new();
    {
        let _there =
            (sh.push_dir(scratch.path()), sh.push_env("BGHOST_HOME", scratch.path().join("home")));
        for start in STARTS {
            // The first time fills the caches and starts the session.
            let words = || start.split(' ');
            cmd!(sh, "{bghost}").args(words()).ignore_stdout().run()?;
            let waiting = cmd!(sh, "sh -c 'read _; exec \"$@\"' sh {copy}").args(words());
            names.extend(
                trace(waiting.into(), &copy, &functions).context("tracing, which needs root")?,
            );
        }
        cmd!(sh, "{bghost} session stop").run()?;
    }
    // Hashes differ from one machine and version to the next.
    let (hashes, mut seen) =
        (Regex::new(r"17h[0-9a-f]{16}E.*|Cs[0-9a-zA-Z]{8,12}_")?, HashSet::new());
    let patterns = names.iter().map(|name| format!("{}\n", hashes.replace_all(name, "*")));
    Ok(sh.write_file(
        "host/cli/start.order",
        patterns.filter(|it| seen.insert(it.clone())).collect::<String>(),
    )?)
}

/// The functions that `program` enters, in order. `waiting` runs it when its input ends.
fn trace<'a>(
    mut waiting: Command,
    program: &Path,
    functions: &Functions<'a>,
) -> Result<Vec<&'a str>> {
    #[allow(clippy::zombie_processes, reason = "the loop reaps it")]
    let mut child = waiting.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    let options =
        Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_TRACEEXEC;
    ptrace::seize(Pid::from_raw(child.id() as i32), options)?;
    drop(child.stdin.take());

    let (mut base, mut entered) = (0, Vec::new());
    while let Ok(status) = waitpid(None, Some(WaitPidFlag::__WALL)) {
        let (pid, signal) = match status {
            WaitStatus::Stopped(pid, Signal::SIGTRAP) => {
                let mut registers = ptrace::getregs(pid)?;
                registers.rip -= 1;
                let (name, first) = functions[&(registers.rip - base)];
                let word = ptrace::read(pid, registers.rip as _)?;
                ptrace::write(pid, registers.rip as _, word & !0xff | i64::from(first))?;
                ptrace::setregs(pid, registers)?;
                entered.push(name);
                (pid, None)
            }
            WaitStatus::Stopped(pid, signal) => (pid, Some(signal)),
            WaitStatus::PtraceEvent(pid, _, event) => {
                if event == Event::PTRACE_EVENT_EXEC as i32
                    && fs::read_link(format!("/proc/{pid}/exe"))? == program
                {
                    let maps = fs::read_to_string(format!("/proc/{pid}/maps"))?;
                    base = u64::from_str_radix(maps.split('-').next().unwrap_or_default(), 16)?;
                }
                (pid, None)
            }
            _ => continue,
        };
        // It may have been ended meanwhile.
        ptrace::cont(pid, signal).ok();
    }
    Ok(entered)
}
