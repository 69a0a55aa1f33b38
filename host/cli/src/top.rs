//! `bghost top`: the live panel. It is a client of the session, and acknowledges nothing.

mod draw;
mod panel;

use std::collections::BTreeMap;
use std::future;
use std::io::{self, IsTerminal};
use std::time::Duration;

use bghost::{Notification, Record, TaskId};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use self::panel::{Action, Panel};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::foreground::{self, Signals};
use crate::rpc::Page;
use crate::session::{Client, decode};

/// The screen is drawn at most this often.
const FRAME: Duration = Duration::from_millis(30);
/// How much of the end of an output is fetched.
const BACKLOG: u64 = 64 << 10;

pub(crate) async fn run(context: &Context) -> Result<u8> {
    if context.json || !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return Err(Failure::usage(
            "top needs a terminal\n  fix: `bghost tasks --json` prints the same table",
        ));
    }
    let mut panel = Panel::default();
    loop {
        // A connection of its own for each spell, since nobody reads it while a task is attached.
        let client = Client::start(context).await?;
        let mut screen = ratatui::try_init()?;
        let attach = show(&client, &mut panel, &mut screen).await;
        ratatui::restore();
        drop((screen, client));
        let Some(id) = attach? else { return Ok(0) };
        panel.status =
            foreground::attach(context, id.as_str()).await.err().map(|failure| failure.message);
    }
}

/// Shows the panel until the user leaves it. Returns the task to attach to, if they want that.
async fn show(
    client: &Client,
    panel: &mut Panel,
    screen: &mut ratatui::DefaultTerminal,
) -> Result<Option<TaskId>> {
    client.call::<Value>("initialize", json!({"changes": true, "notifications": false})).await?;
    let read_queue =
        || client.call::<Vec<Notification>>("queue/read", json!({"wait": true})).boxed_local();
    let read_key = || tokio::task::spawn_blocking(event::read);
    let (mut list, mut is_listed, mut signals) =
        (client.list().boxed_local(), false, Signals::new()?);
    let (mut news, mut key, mut orders) = (read_queue(), read_key(), FuturesUnordered::new());
    let (mut shown, mut output): (_, LocalBoxFuture<'_, Result<Page>>) =
        (None, future::pending().boxed_local());
    let (mut drawn, mut is_stale) = (Instant::now() - FRAME, true);
    loop {
        if shown != panel.selected().map(|record| record.id) {
            shown = panel.selected().map(|record| record.id);
            output = fetch(client, panel.selected(), None);
            panel.clear_output();
        }
        tokio::select! {
            biased;
            pressed = &mut key => {
                let action = match pressed.map_err(Failure::new)?? {
                    Event::Key(pressed) if pressed.kind != KeyEventKind::Release => panel.press(pressed),
                    _ => None,
                };
                match action {
                    Some(Action::Quit) => return Ok(None),
                    Some(Action::Attach(id)) => return Ok(Some(id)),
                    Some(Action::Call(method, id)) => orders.push(client.call::<Record>(method, order(method, id))),
                    None => {}
                }
                key = read_key();
            }
            _ = signals.next() => return Ok(None),
            () = sleep_until(drawn + FRAME), if is_stale => {
                screen.draw(|frame| draw::draw(frame, panel))?;
                (drawn, is_stale) = (Instant::now(), false);
                continue;
            }
            // Only the ages move by themselves.
            () = sleep_until(drawn + Duration::from_secs(1)), if panel.has_running() => {}
            records = &mut list, if !is_listed => {
                is_listed = true;
                panel.fill(records?);
            }
            message = client.incoming() => match message {
                Some(message) if message.method.as_deref() == Some("task/changed") => {
                    panel.update(decode(message.params)?);
                    if is_listed && panel.selected().is_none() {
                        panel.step(0);
                    }
                }
                Some(_) => {}
                None => return Err(Failure::new("the session has ended")),
            },
            Some(done) = orders.next() => panel.status = done.err().map(|failure| failure.message),
            page = &mut news => match page? {
                page if page.is_empty() => return Err(Failure::new("the session has ended")),
                page => {
                    page.into_iter().for_each(|notification| panel.hear(notification));
                    news = read_queue();
                }
            },
            page = &mut output => {
                let page = page.ok().inspect(|page| panel.add_output(&page.data.0));
                output = fetch(client, panel.selected().filter(|_| page.as_ref().is_some_and(|it| !it.eof)), page.map(|it| it.offset));
            }
        }
        is_stale = true;
    }
}

fn order(method: &str, id: TaskId) -> Value {
    match method {
        "task/respawn" => {
            json!({"id": id, "caller": {"variables": BTreeMap::from_iter(bghost::own_variables())}})
        }
        _ => json!({"id": id}),
    }
}

/// The next page of a task's output. It skips ahead when the task writes faster than anyone reads.
fn fetch<'a>(
    client: &'a Client,
    task: Option<&Record>,
    offset: Option<u64>,
) -> LocalBoxFuture<'a, Result<Page>> {
    let Some(task) = task else { return future::pending().boxed_local() };
    let size = task
        .output_file
        .as_ref()
        .and_then(|path| path.metadata().ok())
        .map_or(0, |file| file.len());
    let params = json!({"id": task.id, "offset": offset.unwrap_or(0).max(size.saturating_sub(BACKLOG)), "follow": true, "text": false});
    let pause = tokio::time::sleep(if offset.is_some() { FRAME } else { Duration::ZERO });
    pause.then(move |()| client.call("task/output", params)).boxed_local()
}
