use bghost_sdk::{Executor, Result, Task};

struct Greeter;

impl Executor for Greeter {
    fn run(task: &Task) -> Result<String> {
        Ok(format!("Hello, {}!", task.arg(0)?))
    }
}

bghost_sdk::export_executor!(Greeter);

#[test]
fn it_greets_its_argument() {
    let task = Task::new(["world"]);
    assert_eq!(Greeter::run(&task).unwrap(), "Hello, world!");
}
