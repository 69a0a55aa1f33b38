//! `bghost events`.

use std::io::{self, Write};

use bghost::Notification;
use serde_json::{Value, json};

use crate::args::{EventsArgs, Format};
use crate::context::Context;
use crate::failure::Result;
use crate::rpc::QUEUE_PAGE;
use crate::session::Client;
use crate::show;

pub(super) async fn print(context: &Context, args: EventsArgs) -> Result<u8> {
    let mut wait = args.wait || args.follow;
    let client =
        if wait { Some(Client::start(context).await?) } else { Client::resume(context).await? };
    let Some(client) = client else { return Ok(0) };
    let format = args.format.unwrap_or(if context.json { Format::Json } else { Format::Text });
    loop {
        let page: Vec<Notification> = client.call("queue/read", json!({ "wait": wait })).await?;
        let Some(last) = page.last() else { return Ok(0) };
        let render = |notification| match format {
            Format::Text => show::notification(notification),
            Format::Json => json!(notification).to_string(),
            Format::Xml => show::xml(notification),
        };
        let text: String = page.iter().map(|notification| render(notification) + "\n").collect();
        // Acknowledged only once it is out, so that a reader that dies loses nothing.
        let mut stdout = io::stdout();
        stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())?;
        client.call::<Value>("queue/ack", json!({ "seq": last.seq })).await?;
        wait = args.follow;
        if !wait && page.len() < QUEUE_PAGE {
            return Ok(0);
        }
    }
}
