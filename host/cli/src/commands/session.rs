//! `bghost session`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};

use bghost::{Error, JOURNAL_FILE};
use serde_json::{Value, json};

use crate::args::SessionCommand;
use crate::context::Context;
use crate::failure::Result;
use crate::rpc::SessionStatus;
use crate::session::{self, Client};
use crate::show;

pub(super) async fn run(context: &Context, command: SessionCommand) -> Result<u8> {
    match command {
        SessionCommand::Host => session::host(context).await?,
        SessionCommand::Start { jobs } => {
            let client = Client::start(context).await?;
            report(context, Some(client.call("session/status", json!({ "jobs": jobs })).await?))?;
        }
        SessionCommand::Status => match Client::running(context).await? {
            Some(client) => report(context, Some(client.call("session/status", json!({})).await?))?,
            None => report(context, None)?,
        },
        SessionCommand::Stop => {
            if let Some(client) = Client::of_any_version(context)? {
                client.call::<Value>("session/stop", json!({})).await?;
                client.closed().await;
                if !context.json {
                    return show::report(false, &Value::Null, || {
                        "The session has stopped.".to_owned()
                    })
                    .map(|()| 0);
                }
            }
            report(context, None)?;
        }
        SessionCommand::Logs => logs(context)?,
    }
    Ok(0)
}

fn report(context: &Context, status: Option<SessionStatus>) -> Result<()> {
    let folder = context.session_folder();
    let mut value = status.as_ref().map_or_else(|| json!({ "pid": null }), |status| json!(status));
    value["running"] = json!(status.is_some());
    value["socket"] = json!(folder.join(session::SOCKET_FILE).to_string_lossy());
    value["journal"] = json!(folder.join(JOURNAL_FILE).to_string_lossy());
    show::report(context.json, &value, || match &status {
        Some(SessionStatus { pid, jobs, unfinished, unread, .. }) => format!(
            "The session runs as process {pid}, with {jobs} slots.\n\
             Unfinished tasks: {unfinished}. Unread notifications: {unread}."
        ),
        None => "The session is not running.".to_owned(),
    })
}

fn logs(context: &Context) -> Result<()> {
    let folder = context.session_folder();
    let path = folder.join(JOURNAL_FILE);
    let journal = match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened.map_err(Error::io("read", &path))?,
    };
    let mut stdout = BufWriter::new(io::stdout().lock());
    for line in BufReader::new(journal).split(b'\n') {
        // A line that a crash tore is skipped, as it is in recovery.
        let Ok(entry) = serde_json::from_slice::<Value>(&line?) else { continue };
        writeln!(
            stdout,
            "{}",
            if context.json { entry.to_string() } else { show::journal_entry(&entry) }
        )?;
    }
    stdout.flush()?;
    let complaints = fs::read(folder.join(session::LOG_FILE)).unwrap_or_default();
    String::from_utf8_lossy(&complaints).lines().for_each(show::note);
    Ok(())
}
