//! Runs a bash script in the sandbox, and ends as the script did.

use bghost_sdk::{Command, Error, Executor, Result, Task};

struct Shell;

impl Executor for Shell {
    fn run(task: &Task) -> Result<String> {
        let command = match task.args() {
            [script] => Command::script(script),
            [flag, script] if flag == "--pty" => Command::script(script).terminal(),
            _ => {
                return Err(Error::invalid(
                    "give the script as one argument: shell [--pty] SCRIPT",
                ));
            }
        };
        task.end_as(command.status()?);
        Ok(String::new())
    }
}

bghost_sdk::export_executor!(Shell);
