//! Hands each command to its module, which returns the code to exit with.

mod doctor;
mod events;
mod help;
mod policy;
mod serve;
mod session;
mod start;
mod tasks;

pub(crate) use self::start::variables;
use crate::args::{Cli, Command};
use crate::context::Context;
use crate::failure::Result;
use crate::{batch, foreground, mcp, plugin, rpc, show, top};

pub(crate) async fn run(cli: Cli) -> Result<u8> {
    let context = &Context::new(cli.global)?;
    match cli.command {
        Command::Run(args) => start::run(context, args.into_spec(context)?).await,
        Command::Sh(args) => start::run(context, args.into_spec(context)?).await,
        Command::Monitor(args) => start::run(context, args.into_spec(context)?).await,
        Command::Agent(args) => start::run(context, args.into_spec(context)?).await,
        Command::Cron(args) => start::cron(context, args).await,
        Command::Serve { schema: true, .. } => {
            show::report(false, &(), || format!("{:#}", rpc::schema())).map(|()| 0)
        }
        Command::Serve { rules, .. } => serve::run(context, rules).await,
        Command::Mcp { channel, rules } => mcp::run(context, rules, channel).await,
        Command::Batch(args) => batch::run(context, args).await,
        Command::Top => top::run(context).await,
        Command::Plugin(command) => plugin::run(context, command).await,
        Command::Completions { shell } => help::completions(shell),
        Command::Man { dir } => help::man(&dir),
        Command::Doctor => doctor::run(context).await,
        Command::Respawn { which, start, model } => {
            let mut changes = start.into_spec(context)?;
            changes.agent = model.into_settings().map(Box::new);
            start::respawn(context, which, changes).await
        }
        Command::Tasks { id } => tasks::list(context, id).await,
        Command::Wait { ids } => tasks::wait(context, ids).await,
        Command::Stop(which) => tasks::stop(context, which).await,
        Command::Logs { follow, id } => tasks::logs(context, &id, follow).await,
        Command::Attach { id } => foreground::attach(context, &id).await,
        Command::Send { eof, id, text } => tasks::send(context, &id, text, eof).await,
        Command::Rm(which) => tasks::remove(context, which).await,
        Command::Events(args) => events::print(context, args).await,
        Command::Session(command) => session::run(context, command).await,
        Command::Policy(command) => policy::run(context, command),
    }
}
