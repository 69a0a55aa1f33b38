//! `bghost serve`: JSON-RPC on stdio. The connection is the session.

use crate::args::RuleArgs;
use crate::context::Context;
use crate::failure::Result;
use crate::foreground::Signals;
use crate::hosting;
use crate::rpc::{self, FAREWELL, Peer, Service};

pub(super) async fn run(context: &Context, rules: RuleArgs) -> Result<u8> {
    let (host, mut signals) = (hosting::under_rules(context, rules)?.build()?, Signals::new()?);
    let (service, (reader, writer)) =
        (Service::new(host.clone()), rmcp::transport::io::stdio_pipes());
    let input_ended = async {
        service.stop_requested.notify_one();
        std::future::pending().await
    };
    let end = async {
        tokio::select! {
            () = service.stop_requested.notified() => {}
            _ = signals.next() => {}
        }
        host.shut_down().await;
        service.ending.send_replace(true);
        tokio::time::sleep(FAREWELL).await;
    };
    tokio::select! {
        () = rpc::serve(service.clone(), Peer::Program, reader, writer, input_ended) => {}
        () = end => {}
    }
    host.shut_down().await;
    Ok(0)
}
