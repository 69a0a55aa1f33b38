//! `bghost plugin`: for authors, and for those who install plugins.

mod add;
mod build;
mod cases;
mod registry;
mod remote;
mod scaffold;
mod watch;

use std::path::Path;

use serde_json::json;

use self::build::Project;
use crate::args::PluginCommand;
use crate::context::Context;
use crate::failure::Result;
use crate::show;

pub(crate) async fn run(context: &Context, command: PluginCommand) -> Result<u8> {
    let json = context.json;
    match command {
        PluginCommand::New { lang, kind, dir } => {
            let name = scaffold::create(lang, &kind, &dir)?;
            let folder =
                shlex::try_quote(&dir.to_string_lossy()).map(String::from).unwrap_or_default();
            show::report(json, &json!({"name": name, "dir": dir}), || {
                format!(
                    "Made the {kind} {name}. Next:\n  cd {}\n  bghost plugin test",
                    show::line(&folder)
                )
            })?;
        }
        PluginCommand::Build { watch: true, dir } => return watch::run(context, &dir).await,
        PluginCommand::Build { dir, .. } => build_and_report(context, &dir).await?,
        PluginCommand::Test { case, dir } => {
            return cases::run(context, &dir, case.as_deref()).await;
        }
        PluginCommand::Inspect { plugin } => {
            let plugin = context.host()?.inspect(&plugin, &context.cwd).await?;
            show::report(json, &show::plugin_json(&plugin), || show::plugin_details(&plugin))?;
        }
        PluginCommand::Add(args) => add::run(context, args).await?,
        PluginCommand::List => {
            let plugins = context.host()?.installed()?;
            show::report(json, &plugins, || show::plugin_table(&plugins))?;
        }
        PluginCommand::Remove { name } => {
            context.host()?.uninstall(&name)?;
            show::report(json, &json!({"removed": name}), || format!("Removed {name}."))?;
        }
        PluginCommand::Push { file, reference } => {
            let file = context.cwd.join(file);
            let plugin = context.host()?.check(&file.to_string_lossy(), &context.cwd).await?;
            let pinned = registry::push(&file, &plugin, &reference).await?;
            show::report(json, &json!({"reference": pinned, "digest": plugin.digest}), || pinned)?;
        }
    }
    Ok(0)
}

async fn build_and_report(context: &Context, folder: &Path) -> Result<()> {
    let project = Project::open(folder)?;
    let plugin = project.build(&context.host()?).await?;
    let mut fields = show::plugin_json(&plugin);
    fields["path"] = json!(project.output());
    show::report(context.json, &fields, || project.output().display().to_string())
}
