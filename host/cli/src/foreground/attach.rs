//! `bghost attach`: watching a task that is in the background, and steering it.

use std::future;

use bghost::{Record, Stream};
use serde_json::{Value, json};

use super::Signals;
use super::stdio::{Screen, Stdin, write_failure};
use super::terminal::{CTRL_B, Terminal};
use crate::context::Context;
use crate::failure::{Result, STOPPED};
use crate::rpc::{Base64, Page};
use crate::session::Client;
use crate::show;

pub(crate) async fn attach(context: &Context, id: &str) -> Result<u8> {
    let client = &Client::about(context, id).await?;
    let record: Record = client.call("task/get", json!({ "id": id })).await?;
    let (id, mut signals, terminal) = (record.id.as_str(), Signals::new()?, Terminal::take());
    if terminal.is_some() && !record.has_ended() {
        show::note(&format!(
            "attached to {}; Ctrl+B leaves it running, Ctrl+C stops it",
            record.name
        ));
    }
    let keys =
        terminal.as_ref().filter(|_| record.pty).inspect(|terminal| terminal.pass_keys()).is_some();
    let screen = Screen::new();
    let print = async |page: &Page| match context.json {
        true => show::report(true, page, String::new),
        false => screen.show(Stream::Stdout, &page.data.0).await.map_err(write_failure),
    };
    let watch = async {
        client.read_output(id, true, context.json, print).await?;
        client.call::<Record>("task/wait", json!({ "id": id })).await
    };
    // Only a person's Ctrl+C stops the task. A script that kills its watcher does not mean to.
    let interrupt = async {
        while signals.next().await && terminal.is_some() {
            client.call::<Value>("task/stop", json!({ "id": id })).await.ok();
        }
    };
    tokio::select! {
        record = watch => {
            let record = record?;
            show::foreground_end(&record, context.json).map(|()| record.exit_status())
        }
        () = send_lines(client, id, terminal.is_some(), keys) => {
            show::note(&format!("{} goes on in the background", record.name));
            Ok(0)
        }
        () = interrupt => Ok(STOPPED),
    }
}

/// Sends each line as `bghost send` would, or else the `keys` as they come. Returns on Ctrl+B.
async fn send_lines(client: &Client, id: &str, on_terminal: bool, keys: bool) {
    let send = async |params: Value| {
        if let Err(failure) = client.call::<Value>("task/send", params).await {
            failure.report();
        }
    };
    let (mut stdin, mut pending, mut sent_any) = (Stdin::new(), Vec::new(), false);
    loop {
        let bytes = stdin.read().await;
        if on_terminal && bytes.contains(&CTRL_B) {
            return;
        }
        if keys && !bytes.is_empty() {
            send(json!({ "id": id, "data": Base64(bytes.into()) })).await;
            continue;
        }
        pending.extend(&bytes);
        let complete = if bytes.is_empty() {
            pending.len()
        } else {
            pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1)
        };
        for text in String::from_utf8_lossy(&pending[..complete]).lines() {
            send(json!({ "id": id, "text": text })).await;
            sent_any = true;
        }
        pending.drain(..complete);
        if bytes.is_empty() {
            break;
        }
    }
    // `attach </dev/null` only watches.
    if on_terminal || sent_any {
        client.call::<Value>("task/send", json!({ "id": id, "eof": true })).await.ok();
    }
    while on_terminal && Terminal::is_available() {
        if stdin.read().await.contains(&CTRL_B) {
            return;
        }
    }
    future::pending().await
}
