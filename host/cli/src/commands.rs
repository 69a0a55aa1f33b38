//! Hands each command to its module, which returns the code to exit with.

mod doctor;
mod events;
mod help;
mod policy;
mod serve;
mod session;
mod start;
mod tasks;

use futures::FutureExt;

use crate::args::{Cli, Command};
use crate::context::Context;
use crate::failure::Result;
use crate::{batch, foreground, mcp, plugin, rpc, show, top};

pub(crate) async fn run(cli: Cli) -> Result<u8> {
    let context = &Context::new(cli.global)?;
    // Boxed, or each command would pay at its start for the stack that the largest needs.
    let start = |spec: Result<_>| async { start::run(context, spec?).await }.boxed_local();
    let work = match cli.command {
        Command::Run(args) => start(args.into_spec(context)),
        Command::Sh(args) => start(args.into_spec(context)),
        Command::Monitor(args) => start(args.into_spec(context)),
        Command::Agent(args) => start(args.into_spec(context)),
        Command::Cron(args) => start::cron(context, args).boxed_local(),
        Command::Serve { schema: true, .. } => {
            return show::report(false, &(), || format!("{:#}", rpc::schema())).map(|()| 0);
        }
        Command::Serve { rules, .. } => serve::run(context, rules).boxed_local(),
        Command::Mcp { channel, rules } => mcp::run(context, rules, channel).boxed_local(),
        Command::Batch(args) => batch::run(context, args).boxed_local(),
        Command::Top => top::run(context).boxed_local(),
        Command::Plugin(plugin) => plugin::run(context, plugin.command).boxed_local(),
        Command::Completions { shell } => return help::completions(shell),
        Command::Man { dir } => return help::man(&dir),
        Command::Doctor => doctor::run(context).boxed_local(),
        Command::Respawn { which, start, model } => {
            let mut changes = start.into_spec(context)?;
            changes.agent = model.into_settings().map(Box::new);
            start::respawn(context, which, changes).boxed_local()
        }
        Command::Tasks { id } => tasks::list(context, id).boxed_local(),
        Command::Wait { ids } => tasks::wait(context, ids).boxed_local(),
        Command::Stop(which) => tasks::stop(context, which).boxed_local(),
        Command::Logs { follow, ref id } => tasks::logs(context, id, follow).boxed_local(),
        Command::Attach { ref id } => foreground::attach(context, id).boxed_local(),
        Command::Send { eof, ref id, text } => tasks::send(context, id, text, eof).boxed_local(),
        Command::Rm(which) => tasks::remove(context, which).boxed_local(),
        Command::Events(args) => events::print(context, args).boxed_local(),
        Command::Session(session) => session::run(context, session.command).boxed_local(),
        Command::Policy(policy) => return policy::run(context, policy.command),
    };
    work.await
}
