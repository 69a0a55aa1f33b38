//! An executor that does the steps in its arguments. A step that starts a child takes the child's
//! steps as one argument, split at the first of `,`, `;` and space that it holds.

use std::io::{Read, Write};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use bghost_sdk::http::Request;
use bghost_sdk::{Child, Command, Error, Executor, News, Result, Spawn, Stdio, Task};

#[derive(Default)]
struct Worker {
    result: String,
    children: Vec<Child>,
    /// Settings for the next child.
    settings: Vec<(String, String)>,
}

impl Executor for Worker {
    fn run(task: &Task) -> Result<String> {
        let (mut worker, mut words) = (Worker::default(), task.args().iter().cloned());
        while let Some(step) = words.next() {
            let mut word = || words.next().expect("an argument");
            match &*step {
                "try" => {
                    _ = worker
                        .take(task, &word(), &mut word)
                        .inspect_err(|e| println!("{:?}: {e}", e.kind()))
                }
                _ => worker.take(task, &step, &mut word)?,
            }
        }
        Ok(worker.result)
    }
}

impl Worker {
    fn take(&mut self, task: &Task, step: &str, word: &mut dyn FnMut() -> String) -> Result<()> {
        match step {
            "result" => self.result = word(),
            "large" => self.result = "x".repeat(word().parse()?),
            "code" => task.set_exit_code(word().parse()?),
            "fail" => return Err(Error::failed(word())),
            "print" => print!("{}", word()),
            "read" => print!("{}", fs::read_to_string(word())?),
            "write" => fs::write(word(), word())?,
            "env" => env::vars().for_each(|(name, value)| println!("{name}={value}")),
            "sleep" => thread::sleep(Duration::from_millis(word().parse()?)),
            "spin" => loop {
                std::hint::black_box(());
            },

            "emit" => task.emit(&word()),
            "emits" => (1..=word().parse::<u32>()?).for_each(|n| task.emit(&n.to_string())),
            "progress" => task.progress(word().parse()?, word().parse().ok(), &word()),
            "partial" => task.set_partial_result(&word())?,
            "receive" => println!("{}", task.receive()?.text),
            "poll" => {
                let ready = bghost_sdk::poll(&[
                    &task.on_message(),
                    &task.on_notification(),
                    &task.on_stop(),
                ]);
                println!("ready {ready:?} {:?}", task.try_receive().map(|message| message.text));
            }
            "heed" => _ = task.stop_requested(),
            "nap" => _ = task.sleep(Duration::from_secs(600)),
            "tell" => task.send(&word(), &word())?,
            "tell-parent" => task.send(&task.parent().unwrap_or_default(), &word())?,
            "tell-sibling" => task.send(&task.receive()?.text, &word())?,

            "exec" => println!("{:?}", Command::script(&word()).status()?),
            "echo" => {
                let output = Command::new(["echo", &word()]).output()?;
                println!("{:?} {:?}", String::from_utf8(output.stdout)?, output.status);
            }
            "pipe" => {
                let process =
                    Command::script("cat").stdin(Stdio::Piped).stdout(Stdio::Piped).spawn()?;
                let (mut input, mut answer) = (process.stdin().expect("a pipe"), String::new());
                input.write_all(word().as_bytes())?;
                input.flush()?;
                drop(input);
                process.stdout().expect("a pipe").read_to_string(&mut answer)?;
                println!("{answer} {:?}", process.wait()?);
            }
            "leave" => std::mem::forget(Command::script(&word()).spawn()?),
            "kill" => {
                let process = Command::script("sleep 999").spawn()?;
                process.kill();
                println!("{:?}", process.wait()?);
            }

            "fetch" => {
                let mut response = Request::get(&word()).send()?;
                println!("{} {}", response.status(), response.header("echo").unwrap_or_default());
                std::io::copy(&mut response, &mut std::io::stdout())?;
            }
            "fetches" => {
                let (url, count, start) = (word(), word().parse()?, Instant::now());
                (0..count)
                    .try_for_each(|_| Request::get(&url).send()?.success()?.text().map(drop))?;
                println!("{}", (start.elapsed() / count).as_secs_f64());
            }
            "upload" => {
                let (request, size) = (Request::new("PUT", &word()), word().parse()?);
                print!("{}", request.stream(std::io::repeat(b'u').take(size)).send()?.text()?);
            }
            "usage" => task.set_usage(&word(), word().parse()?)?,
            "save" => task.save_checkpoint(&word())?,
            "saved" => println!("{:?}", task.checkpoints()?),

            "hire" => self.start(Spawn::agent("explore", None, &word()))?,
            "with" => self.settings.push((word(), word())),
            "spawn" => self.start(Spawn::this_plugin(steps(&word())))?,
            "spawn-file" => self.start(Spawn::plugin(&word(), steps(&word())))?,
            "spawn-shell" => self.start(Spawn::plugin("shell", [word()]))?,
            "descend" => self.start(Spawn::this_plugin(["descend", "wait"]))?,
            "adopt" => self.children.push(Child::with_id(word())),
            "introduce" => self.last().send(self.children[0].id())?,
            "send" => self.last().send(&word())?,
            "get" => println!("{:?}", self.last().info()?.status),
            "wait" => {
                let info = self.last().wait()?;
                println!(
                    "{:?} {:?} {}",
                    info.status,
                    info.cause,
                    info.result.or(info.error).unwrap_or_default()
                );
            }
            "stop" => println!("{:?}", self.last().stop()?.cause),
            "output" => print!("{}", String::from_utf8(self.last().output()?)?),
            "news" => {
                while let Some(notification) = task.next_notification()? {
                    match notification.news {
                        News::Finished(end) => {
                            println!("finished {}", end.info.result.unwrap_or_default())
                        }
                        News::Event(event) => println!("event {}", event.lines.join(" ")),
                        News::Notice(text) => println!("notice {text}"),
                        News::Fired(fired) => println!("fired {:?}", fired.prompt),
                    }
                }
            }
            _ => return Err(Error::invalid(format!("unknown step {step}"))),
        }
        Ok(())
    }

    fn start(&mut self, mut spawn: Spawn) -> Result<()> {
        for (setting, value) in self.settings.drain(..) {
            spawn = match &*setting {
                "name" => spawn.name(&value),
                "persistent" => spawn.persistent(),
                "lock" => spawn.lock(&value),
                "timeout" => spawn.timeout(Duration::from_millis(value.parse()?)),
                _ => spawn.deny(&value)?,
            };
        }
        self.children.push(spawn.start()?);
        Ok(())
    }

    fn last(&self) -> &Child {
        self.children.last().expect("a child")
    }
}

fn steps(text: &str) -> Vec<&str> {
    text.split(
        [',', ';', ' '].into_iter().find(|separator| text.contains(*separator)).unwrap_or(' '),
    )
    .collect()
}

bghost_sdk::export_executor!(Worker);
