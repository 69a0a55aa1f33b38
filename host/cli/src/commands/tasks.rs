//! Commands about tasks that exist.

use std::collections::BTreeMap;
use std::io::{self, Write};

use bghost::Record;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::json;

use crate::args::Selection;
use crate::context::Context;
use crate::failure::{Failure, Result, STOPPED};
use crate::foreground::Signals;
use crate::rpc::Page;
use crate::session::Client;
use crate::show;

pub(super) async fn list(context: &Context, id: Option<String>) -> Result<u8> {
    if let Some(id) = id {
        let record: Record =
            Client::about(context, &id).await?.call("task/get", json!({ "id": id })).await?;
        show::report(context.json, &record, || show::details(&record))?;
        return Ok(0);
    }
    let records = match Client::resume(context).await? {
        Some(client) => client.list().await?,
        None => Vec::new(),
    };
    show::report(context.json, &records, || show::table(&records))?;
    Ok(0)
}

pub(super) async fn wait(context: &Context, ids: Vec<String>) -> Result<u8> {
    let client = &Client::about(context, &ids[0]).await?;
    let mut signals = Signals::new()?;
    let wait = async |(at, id)| (at, client.call::<Record>("task/wait", json!({ "id": id })).await);
    let mut waits: FuturesUnordered<_> = ids.iter().enumerate().map(wait).collect();
    let (mut ended, mut shown, mut code) = (BTreeMap::new(), 0, 0);
    let show = |record: &Record| show::ended(record, context.json);
    let failure = loop {
        tokio::select! {
            next = waits.next() => match next {
                Some((at, Ok(record))) => _ = ended.insert(at, record),
                Some((_, Err(failure))) => break failure,
                None => return Ok(code),
            },
            _ = signals.next() => break Failure::silent(STOPPED),
        }
        while let Some(record) = ended.remove(&shown) {
            show(&record)?;
            code = if code == 0 { record.exit_status() } else { code };
            shown += 1;
        }
    };
    // These were handed over, and will not be announced again.
    ended.values().try_for_each(show)?;
    Err(failure)
}

pub(super) async fn stop(context: &Context, which: Selection) -> Result<u8> {
    if !which.all {
        return for_each(context, "task/stop", &which.ids, show::outcome).await;
    }
    let Some(client) = Client::running(context).await? else { return Ok(0) };
    for record in client.call::<Vec<Record>>("task/stop_all", json!({})).await? {
        show::report(context.json, &record, || show::outcome(&record))?;
    }
    Ok(0)
}

pub(super) async fn remove(context: &Context, mut which: Selection) -> Result<u8> {
    if which.all
        && let Some(client) = Client::resume(context).await?
    {
        let ended = client.list().await?.into_iter().filter(Record::has_ended);
        which.ids = ended.map(|record| record.id.to_string()).collect();
    }
    for_each(context, "task/remove", &which.ids, |record| format!("{} removed", record.id)).await
}

/// Calls `method` on all the tasks at once. One that fails does not keep the others from it.
async fn for_each(
    context: &Context,
    method: &str,
    ids: &[String],
    describe: fn(&Record) -> String,
) -> Result<u8> {
    let Some(first) = ids.first() else { return Ok(0) };
    let client = Client::about(context, first).await?;
    let calls = ids.iter().map(|id| client.call::<Record>(method, json!({ "id": id })));
    let mut code = 0;
    for answer in futures::future::join_all(calls).await {
        match answer {
            Ok(record) => show::report(context.json, &record, || describe(&record))?,
            Err(failure) => code = failure.report(),
        }
    }
    Ok(code)
}

pub(super) async fn send(
    context: &Context,
    id: &str,
    text: Option<String>,
    eof: bool,
) -> Result<u8> {
    let client = Client::about(context, id).await?;
    let record: Record =
        client.call("task/send", json!({ "id": id, "text": text, "eof": eof })).await?;
    if context.json {
        show::report(true, &record, String::new)?;
    }
    Ok(0)
}

pub(super) async fn logs(context: &Context, id: &str, follow: bool) -> Result<u8> {
    let client = Client::about(context, id).await?;
    let mut stdout = io::stdout();
    let print = async |page: &Page| {
        if context.json {
            return show::report(true, page, String::new);
        }
        stdout.write_all(&page.data.0).and_then(|()| stdout.flush()).map_err(Into::into)
    };
    client.read_output(id, follow, context.json, print).await?;
    Ok(0)
}
