//! What a `.wasm` file is, found without compiling it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use wasmparser::{Element, ElementItems, ElementKind, Encoding, Parser, Payload};

use super::PluginKind;
use crate::policy::Manifest;
use crate::policy::units::format_size;
use crate::{Error, Result};
use bghost_sandbox::Identity;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Summary {
    pub(super) digest: Arc<str>,
    pub(super) kind: PluginKind,
    pub(super) manifest: Option<String>,
    pub(super) size: u64,
    pub(super) code_size: u64,
    pub(super) imports: Vec<String>,
    pub(super) exports: Vec<String>,
}

impl Summary {
    /// An embedder's executor has no file.
    pub(super) fn of_native() -> Self {
        let (digest, manifest, size, code_size, imports, exports) = Default::default();
        Self { digest, kind: PluginKind::Executor, manifest, size, code_size, imports, exports }
    }
}

fn refuse<T>(label: &str, problem: impl std::fmt::Display) -> Result<T> {
    Err(Error::Plugin(format!("{label} {problem}")))
}

/// The identity of the file at `path`, if it could be a plugin of at most `most` bytes.
pub(super) fn identify(label: &str, path: &Path, most: u64) -> Result<Identity> {
    let metadata = match fs::metadata(path) {
        Ok(metadata) => metadata,
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            return refuse(label, format_args!("cannot be read: {error}"));
        }
        Err(_) if path.with_added_extension("wasm").is_file() => {
            return refuse(label, format_args!("does not exist; did you mean {label}.wasm?"));
        }
        Err(_) => return refuse(label, "does not exist; name a .wasm file"),
    };
    match metadata.len() {
        _ if metadata.is_dir() => refuse(label, "is a folder; name the .wasm file that it builds"),
        _ if !metadata.is_file() => refuse(label, "is not a regular file; save the plugin to one"),
        0 => refuse(label, "is empty; build or download it again"),
        size if size > most => refuse(
            label,
            format_args!(
                "is larger than {}; plugin_size under [limits] sets this",
                format_size(most)
            ),
        ),
        _ => Ok(Identity::of(&metadata)),
    }
}

/// The file's bytes, and its identity once they were read. It should hold `size` of them.
pub(super) fn read(label: &str, path: &Path, size: u64) -> Result<(Vec<u8>, Identity)> {
    let read = || {
        // Not blocking, in case a FIFO has taken the file's place.
        let file =
            File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?;
        let mut bytes = Vec::with_capacity(size as usize + 1);
        (&file).take(size + 1).read_to_end(&mut bytes)?;
        io::Result::Ok((bytes, Identity::of(&file.metadata()?)))
    };
    read().or_else(|error| refuse(label, format_args!("cannot be read: {error}")))
}

pub(crate) fn digest(bytes: &[u8]) -> Arc<str> {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes))).into()
}

/// Each instance of a module gets its own copy of these, which `memory` does not count.
const MAX_ENTRIES: usize = 32_768;

pub(super) fn summarize(label: &str, bytes: &[u8]) -> Result<Summary> {
    if !b"\0asm".starts_with(&bytes[..bytes.len().min(4)]) {
        return refuse(label, describe_other(bytes));
    }
    let outline = match Outline::of(bytes) {
        Ok(outline) => outline,
        Err(error) => {
            let problem = error.message().lines().next().unwrap_or_default();
            return refuse(
                label,
                format_args!("is cut off or damaged ({problem}); build or download it again"),
            );
        }
    };
    if outline.heaviest_module > MAX_ENTRIES {
        return refuse(
            label,
            format_args!(
                "has a module with more than {MAX_ENTRIES} globals, imports and passive elements"
            ),
        );
    }
    let exports = |prefix: &str| outline.exports.iter().any(|name| name.starts_with(prefix));
    let kind = match outline.is_component {
        true if exports("bghost:plugin/run") => PluginKind::Executor,
        true if exports("wasi:cli/run") => PluginKind::Command,
        true if exports("bghost:plugin/filter") => PluginKind::Filter,
        true if exports("wasi:http/") => {
            return refuse(label, "is an HTTP handler, not an executor or a command");
        }
        true => {
            return refuse(
                label,
                "has nothing to run: it exports neither bghost:plugin/run nor wasi:cli/run",
            );
        }
        false if outline.exports.contains(&"_start") => PluginKind::Module,
        false if exports("bghost:plugin/") => {
            return refuse(
                label,
                "is a module, and an executor must be a component; build it for wasm32-wasip2",
            );
        }
        false => {
            return refuse(
                label,
                "has nothing to run: it exports no `_start`, so it is a library or is cut off",
            );
        }
    };
    // A component that was composed from plugins can state its own manifest above theirs.
    let top = outline.manifests.iter().map(|(depth, _)| *depth).min();
    let mut manifests = outline.manifests.iter().filter(|(depth, _)| Some(*depth) == top);
    let manifest = match (manifests.next(), manifests.next()) {
        (None, _) => None,
        (Some(_), Some(_)) => return refuse(label, "holds more than one manifest"),
        (Some((_, text)), None) if text.len() > Manifest::MAX_SIZE => {
            return refuse(label, "has a manifest that is larger than 64KiB");
        }
        (Some((_, text)), None) => match str::from_utf8(text) {
            Ok(text) => Some(text.to_owned()),
            Err(_) => return refuse(label, "has a manifest that is not UTF-8"),
        },
    };
    Ok(Summary {
        digest: digest(bytes),
        kind,
        manifest,
        size: bytes.len() as u64,
        code_size: outline.code_size,
        imports: interfaces(&outline.imports),
        exports: interfaces(&outline.exports),
    })
}

/// A module's names are those of functions, and say nothing about versions.
fn interfaces(names: &[&str]) -> Vec<String> {
    names
        .iter()
        .filter(|name| name.contains(':') && name.len() < 256)
        .take(256)
        .map(|name| (*name).to_owned())
        .collect()
}

fn describe_other(bytes: &[u8]) -> &'static str {
    let head = &bytes[..bytes.len().min(512)];
    let is_text = head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
    match head.trim_ascii_start() {
        [b'(', ..] | [b';', b';', ..] if is_text => {
            "is WebAssembly text; assemble it with `wasm-tools parse`"
        }
        text if text.starts_with(b"version https://git-lfs") => {
            "is a Git LFS pointer; run `git lfs pull`"
        }
        [0x7f, b'E', b'L', b'F', ..] => {
            "is a native program, not WebAssembly; build it for wasm32-wasip2"
        }
        _ if is_text => "is a text file, not WebAssembly; name a .wasm file",
        _ => "is not WebAssembly; name a .wasm file",
    }
}

#[derive(Default)]
struct Outline<'a> {
    is_component: bool,
    /// Of the outermost module or component.
    exports: Vec<&'a str>,
    /// Of the outermost component.
    imports: Vec<&'a str>,
    /// Each with how deeply it is nested.
    manifests: Vec<(usize, &'a [u8])>,
    code_size: u64,
    /// The most entries that one module has, as [`MAX_ENTRIES`] counts them.
    heaviest_module: usize,
}

impl<'a> Outline<'a> {
    fn of(bytes: &'a [u8]) -> wasmparser::Result<Self> {
        let (mut outline, mut depth, mut entries) = (Self::default(), 0, 0);
        for payload in Parser::new(0).parse_all(bytes) {
            match payload? {
                Payload::Version { encoding, .. } => {
                    depth += 1;
                    outline.is_component |= encoding == Encoding::Component;
                }
                Payload::End(_) => {
                    depth -= 1;
                    outline.heaviest_module = outline.heaviest_module.max(entries);
                    entries = 0;
                }
                Payload::GlobalSection(globals) => entries += globals.count() as usize,
                Payload::ImportSection(imports) => {
                    entries += imports.into_imports().take(MAX_ENTRIES + 1).count();
                }
                Payload::ElementSection(segments) => {
                    for segment in segments {
                        entries += match segment? {
                            Element { kind: ElementKind::Passive, items, .. } => match items {
                                ElementItems::Functions(items) => items.count() as usize,
                                ElementItems::Expressions(_, items) => items.count() as usize,
                            },
                            _ => 0,
                        };
                    }
                }
                Payload::CodeSectionStart { size, .. } => outline.code_size += u64::from(size),
                Payload::CustomSection(section) if section.name() == Manifest::SECTION => {
                    outline.manifests.push((depth, section.data()));
                }
                Payload::ExportSection(exports) if depth == 1 => {
                    for export in exports {
                        outline.exports.push(export?.name);
                    }
                }
                Payload::ComponentImportSection(imports) if depth == 1 => {
                    for import in imports {
                        outline.imports.push(import?.name.name);
                    }
                }
                Payload::ComponentExportSection(exports) if depth == 1 => {
                    for export in exports {
                        outline.exports.push(export?.name.name);
                    }
                }
                _ => {}
            }
        }
        Ok(outline)
    }
}
