//! `plugin build`: the language's own toolchain, then the manifest, then the check against the WIT.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use bghost::policy::Manifest;
use bghost::{Error, Host, PluginInfo};
use serde_json::Value;
use wasm_encoder::{CustomSection, Section};

use crate::args::Language;
use crate::failure::{Failure, Result};

const TARGET: &str = "wasm32-wasip2";
/// Folders that hold no sources.
const PRODUCTS: [&str; 4] = ["build", "target", "node_modules", "__pycache__"];

pub(super) struct Project {
    pub(super) folder: PathBuf,
    language: Language,
    name: String,
    manifest: String,
}

impl Project {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        let (given, path) = (folder.display(), folder.join("plugin.toml"));
        if !path.exists() {
            return Err(Failure::new(format!(
                "{given} has no plugin.toml; `bghost plugin new DIR` makes a project"
            )));
        }
        let manifest = fs::read_to_string(&path).map_err(Error::io("read", &path))?;
        let name = Manifest::parse(&path.to_string_lossy(), &manifest).map_err(Failure::new)?.name;
        let marks = [
            ("Cargo.toml", Language::Rust),
            ("app.py", Language::Python),
            ("app.js", Language::Js),
        ];
        let unknown =
            || Failure::new(format!("{given} has no Cargo.toml, app.py or app.js to build"));
        let (_, language) =
            marks.into_iter().find(|(file, _)| folder.join(file).exists()).ok_or_else(unknown)?;
        Ok(Self { folder: fs::canonicalize(folder)?, language, name, manifest })
    }

    pub(super) fn output(&self) -> PathBuf {
        self.folder.join(format!("build/{}.wasm", self.name))
    }

    /// Whether a build could give anything new. Only cargo knows that for itself, and the others
    /// take seconds and never give the same bytes twice.
    pub(super) fn is_stale(&self) -> bool {
        let changed = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        let built = changed(&self.output());
        matches!(self.language, Language::Rust)
            || sources(&self.folder).iter().any(|path| path.is_file() && changed(path) >= built)
    }

    /// The new file takes the old one's place in one step, and only if it fits the host.
    pub(super) async fn build(&self, host: &Host) -> Result<PluginInfo> {
        let (output, folder) = (self.output(), self.folder.join("build"));
        let scratch = fs::create_dir_all(&folder)
            .and_then(|()| tempfile::tempdir_in(&folder))
            .map_err(Error::io("write to", &folder))?;
        let raw = scratch.path().join("raw.wasm");
        let raw = match self.language {
            Language::Rust => self.cargo()?,
            Language::Python => self.componentize_py(&raw).map(|()| raw)?,
            Language::Js => self
                .run(
                    Command::new("node").arg("bghost/build.js").arg(&raw),
                    "install Node.js 20 or later",
                )
                .map(|_| raw)?,
        };
        let mut bytes = fs::read(&raw).map_err(Error::io("read", &raw))?;
        CustomSection { name: Manifest::SECTION.into(), data: self.manifest.as_bytes().into() }
            .append_to(&mut bytes);
        let fresh = scratch.path().join(output.file_name().unwrap_or_default());
        fs::write(&fresh, &bytes)
            .and_then(|()| fs::set_permissions(&fresh, Permissions::from_mode(0o644)))
            .map_err(Error::io("write", &fresh))?;
        let label = fresh.file_name().unwrap_or_default().to_string_lossy();
        let plugin = host.check(&label, scratch.path()).await?;
        fs::rename(&fresh, &output).map_err(Error::io("write", &output))?;
        Ok(plugin)
    }

    fn cargo(&self) -> Result<PathBuf> {
        let install = "install Rust, from https://rustup.rs";
        let library = self.run(
            Command::new("rustc").args(["--print", "target-libdir", "--target", TARGET]),
            install,
        )?;
        if !Path::new(library.trim()).is_dir() {
            return Err(Failure::new(format!(
                "Rust's {TARGET} target is not installed\n  fix: rustup target add {TARGET}"
            )));
        }
        let mut cargo = Command::new("cargo");
        cargo.args([
            "build",
            "--release",
            "--target",
            TARGET,
            "--message-format",
            "json-render-diagnostics",
        ]);
        let messages = self.run(&mut cargo, install)?;
        let files = messages
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter_map(|mut message| {
                serde_json::from_value::<Vec<PathBuf>>(message["filenames"].take()).ok()
            });
        let wasm = files.flatten().rfind(|file| file.extension().is_some_and(|it| it == "wasm"));
        wasm.ok_or_else(|| Failure::new("cargo built no .wasm file\n  fix: set crate-type = [\"cdylib\"] under [lib] in Cargo.toml"))
    }

    fn componentize_py(&self, raw: &Path) -> Result<()> {
        let path = self.folder.join("pyproject.toml");
        let text = fs::read_to_string(&path).map_err(Error::io("read", &path))?;
        let settings: toml::Value =
            bghost::policy::Source::new("pyproject.toml", &text).toml().map_err(Failure::new)?;
        let kind = ["tool", "bghost", "kind"]
            .into_iter()
            .try_fold(&settings, |table, key| table.get(key))
            .and_then(toml::Value::as_str);
        let missing = || {
            Failure::new(
                "pyproject.toml needs kind = \"executor\" or \"filter\" under [tool.bghost]",
            )
        };
        let world = format!(
            "bghost:python/{}",
            kind.filter(|kind| ["executor", "filter"].contains(kind)).ok_or_else(missing)?
        );
        let in_project = self.folder.join(".venv/bin/componentize-py");
        let mut command = Command::new(if in_project.exists() {
            &in_project
        } else {
            Path::new("componentize-py")
        });
        command.args(["-q", "-d", "wit", "-d", "bghost/wit", "-w", &world, "componentize"]);
        // The second path finds an SDK that is a symbolic link.
        command.args(["-p", ".", "-p", "bghost/..", "bghost._entry", "-o"]).arg(raw);
        self.run(command.env("PYTHONDONTWRITEBYTECODE", "1"), "pip install componentize-py==0.25.1")
            .map(drop)
    }

    /// Returns the stdout of Rust's tools. That of others goes to stderr, so that ours holds only the path.
    fn run(&self, command: &mut Command, install: &str) -> Result<String> {
        let program = command.get_program().to_string_lossy().into_owned();
        let is_read = ["rustc", "cargo"].contains(&&*program);
        command.current_dir(&self.folder).stdin(Stdio::null()).stderr(Stdio::inherit());
        let ran =
            command.stdout(if is_read { Stdio::piped() } else { io::stderr().into() }).output();
        match ran {
            Ok(ran) if ran.status.success() => {
                Ok(String::from_utf8_lossy(&ran.stdout).into_owned())
            }
            Ok(ran) => Err(Failure {
                code: 1,
                message: format!("the build failed: {program} ended with {}", ran.status),
            }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(Failure::new(format!("{program} is not installed\n  fix: {install}")))
            }
            Err(error) => Err(Failure::new(format!("cannot run {program}: {error}"))),
        }
    }
}

/// The project's folders and files, apart from hidden ones and what builds make.
pub(super) fn sources(folder: &Path) -> Vec<PathBuf> {
    const MOST: usize = 100_000;
    let (mut found, mut next) = (vec![folder.to_owned()], 0);
    while next < found.len() && found.len() < MOST {
        let entries = fs::read_dir(&found[next]).into_iter().flatten().flatten();
        found.extend(
            entries
                .filter(|entry| is_source(&entry.file_name().to_string_lossy()))
                .map(|entry| entry.path()),
        );
        next += 1;
    }
    found
}

pub(super) fn is_source(name: &str) -> bool {
    !name.starts_with('.')
        && !name.ends_with('~')
        && !PRODUCTS.contains(&name)
        && name != super::cases::FILE
}
