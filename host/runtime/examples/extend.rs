//! Adds an executor in native code, an interface for plugins, and someone who answers questions.

use std::pin::Pin;
use std::sync::Arc;

use bghost::policy::Manifest;
use bghost::{Answer, Asker, Caller, Host, Question, TaskContext, TaskSpec};

const MANIFEST: &str = r#"
name = "measure"
version = "1.0.0"

[capabilities]
"Read" = "to measure the file that you name"
"#;

async fn measure(task: TaskContext) -> Result<String, bghost::BoxError> {
    let path = task.cwd().join(task.args().first().ok_or("name a file")?);
    task.permit(&format!("Read({})", path.display())).await?;
    Ok(format!("{} bytes", path.metadata()?.len()))
}

/// An editor would show a dialog.
struct Agreeable;

impl Asker for Agreeable {
    fn ask(&self, question: Question) -> Pin<Box<dyn Future<Output = Answer> + Send + '_>> {
        println!("{} asks for {}: yes", question.plugin, question.request);
        Box::pin(async { Answer::AllowOnce })
    }
}

#[tokio::main]
async fn main() -> Result<(), bghost::Error> {
    let host = Host::builder()
        .executor(Manifest::parse("my manifest", MANIFEST)?, measure)
        // For plugins that import `interface buffers { current: func() -> string; }`.
        .interface("my:editor", |linker| {
            linker.instance("my:editor/buffers")?.func_wrap("current", |_, ()| Ok(("Cargo.toml",)))
        })
        .build()?;

    let mut caller = Caller::default();
    caller.asker = Some(Arc::new(Agreeable));
    let started = host.start_as(TaskSpec::plugin("measure").args(["."]), caller).await?;
    println!("{}", started.leave_foreground().await.result.as_ref().expect("it was allowed"));
    Ok(())
}
