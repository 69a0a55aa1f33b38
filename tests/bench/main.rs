//! Times bghost beside its peers, in one run on one machine. `cargo xtask bench [NAME…]` runs it.

mod commands;
mod measure;
#[path = "../blackbox/support/model.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod model;
mod monitors;
mod network;
mod run;
#[path = "../blackbox/support/server.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod server;
mod tasks;
mod ways_in;

use std::env;

use crate::measure::Bench;

type Group = fn(&Bench);

/// Short times come first, since deleting the later groups' files keeps the kernel busy.
const GROUPS: &[(&str, Group)] = &[
    ("start", run::start),
    ("task", tasks::one),
    ("stop", tasks::stop),
    ("latency", monitors::latency),
    ("schedule", tasks::schedule),
    ("http", network::http),
    ("installed", ways_in::installed),
    ("ways", ways_in::commands),
    ("sh", commands::one),
    ("queues", commands::queues),
    ("tree", commands::stop),
    ("monitor", monitors::throughput),
    ("ws", network::websocket),
    ("agents", network::agents),
    ("live", tasks::live),
    ("io", run::io),
    ("tools", commands::tools),
    ("queue", tasks::queue),
];

fn main() {
    let wanted: Vec<String> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let names: Vec<_> = GROUPS.iter().map(|(name, _)| *name).collect();
    assert!(wanted.iter().all(|name| names.contains(&&**name)), "the groups are {names:?}");
    println!("| Work | bghost | Compared with | Ratio | Target |\n|---|---|---|---|---|");
    for (_, group) in
        GROUPS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|w| w == name))
    {
        group(&Bench::new());
    }
}
