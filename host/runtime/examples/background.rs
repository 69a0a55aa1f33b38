//! Runs two commands in the background, hears of the end of one, and stops the other.

use bghost::policy::Policy;
use bghost::{Host, News, Status, TaskSpec};

#[tokio::main]
async fn main() -> Result<(), bghost::Error> {
    let policy =
        Policy::parse("my policy", r#"permissions.allow = ["Bash(echo *)", "Bash(sleep *)"]"#)?;
    let host = Host::builder().policy(policy).build()?;
    let mut queue = host.notifications();
    let server = host.start(TaskSpec::shell("sleep 600").background()).await?;
    host.start(TaskSpec::shell("echo built").name("build").background()).await?;

    while let Some(notification) = queue.next().await {
        if let News::Finished { record, tail } = &notification.news {
            println!("{} {}: {tail}", record.name, record.status);
            assert_eq!(record.status, Status::Completed);
            break;
        }
    }
    println!("the server is {}", host.stop(server).await?.status);
    Ok(())
}
