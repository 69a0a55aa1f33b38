//! An executor that only returns a result.

use bghost_sdk::{Executor, Result, Task};

struct Answer;

impl Executor for Answer {
    fn run(_: &Task) -> Result<String> {
        Ok("42".to_owned())
    }
}

bghost_sdk::export_executor!(Answer);
