//! Looking at plugins, and keeping them under a name.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use super::Host;
use crate::plugin::{Plugin, PluginStore};
use crate::policy::{Limit, Limits, Rule};
use crate::{Error, Installed, PluginInfo, Result, TaskSpec};

impl Host {
    /// What the plugin with this name, or in the file at this path from `cwd`, is.
    pub async fn inspect(&self, plugin: &str, cwd: &Path) -> Result<PluginInfo> {
        Ok(self.find_plugin(plugin, cwd).await?.0.info())
    }

    /// As [`Self::inspect`], and also compiles it and checks that it fits this host's WIT.
    pub async fn check(&self, plugin: &str, cwd: &Path) -> Result<PluginInfo> {
        let (plugin, limits) = self.find_plugin(plugin, cwd).await?;
        self.shared().plugins.code(&plugin, &limits).await?;
        Ok(plugin.info())
    }

    /// The size of the largest plugin that the policy lets it load.
    pub fn max_plugin_size(&self) -> Result<u64> {
        Ok(self.limits()?.get(Limit::PluginSize).unwrap_or(u64::MAX))
    }

    fn limits(&self) -> Result<Limits> {
        Ok(self.grant(&TaskSpec::default())?.policy().limits())
    }

    async fn find_plugin(&self, label: &str, cwd: &Path) -> Result<(Arc<Plugin>, Limits)> {
        let limits = self.limits()?;
        let most = limits.get(Limit::PluginSize).unwrap_or(u64::MAX);
        Ok((self.shared().plugins.find_any(label, cwd, most).await?, limits))
    }

    fn store(&self) -> Result<&PluginStore> {
        let homeless = || Error::State("a host without a home keeps no plugins".to_owned());
        self.shared().plugins.store.as_ref().ok_or_else(homeless)
    }

    /// The installed plugins, by name.
    pub fn installed(&self) -> Result<Vec<Installed>> {
        self.store()?.list()
    }

    /// The plugin that adding one called `name` would replace. It fails if none may have that name.
    pub fn installed_as(&self, name: &str) -> Result<Option<Installed>> {
        self.shared().plugins.check_free(name)?;
        self.store()?.get(name)
    }

    /// Compiles the plugin in `file`, which `seen` is about, and keeps it as `name`. From then on
    /// `allow` counts as rules for it. `source` says where it came from.
    pub async fn install(
        &self,
        file: &Path,
        seen: &PluginInfo,
        name: &str,
        source: &str,
        allow: Vec<Rule>,
    ) -> Result<Installed> {
        self.shared().plugins.check_free(name)?;
        let bytes = fs::read(file).map_err(Error::io("read", file))?;
        if crate::plugin::digest(&bytes) != seen.digest {
            return Err(Error::Plugin(format!(
                "{source} changed while it was being added; try again"
            )));
        }
        self.check(&file.to_string_lossy(), Path::new("")).await?;
        let manifest = seen.manifest.as_deref();
        let [version, description, usage] = manifest
            .map(|it| [&it.version, &it.description, &it.usage].map(String::clone))
            .unwrap_or_default();
        let installed = Installed {
            name: name.to_owned(),
            version,
            description,
            usage,
            kind: seen.kind,
            digest: seen.digest.to_string(),
            source: source.to_owned(),
            capabilities: manifest.map(|manifest| manifest.rules()),
            allow,
        };
        self.store()?.add(&installed, &bytes)?;
        Ok(installed)
    }

    /// Forgets an installed plugin, with what it was granted. Its tasks that run go on.
    pub fn uninstall(&self, name: &str) -> Result<()> {
        self.store()?.remove(name)
    }
}
