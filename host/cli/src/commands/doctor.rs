//! `bghost doctor`.

use anstyle::AnsiColor;
use bghost::Level;

use crate::context::Context;
use crate::failure::Result;
use crate::show::{self, line};

pub(super) async fn run(context: &Context) -> Result<u8> {
    let protections = context.host()?.protections().await;
    let rows = protections.iter().map(|protection| {
        let (status, color) = match protection.status {
            Level::Enforced => ("enforced", AnsiColor::Green),
            Level::Weaker => ("weaker", AnsiColor::Yellow),
            Level::Missing => ("missing", AnsiColor::Red),
        };
        let style = color.on_default();
        format!("{:<20} {style}{status:<8}{style:#}  {}", protection.name, line(&protection.reason))
    });
    show::report(context.json, &protections, || rows.collect::<Vec<_>>().join("\n"))?;
    Ok(0)
}
