//! The plugins that are part of bghost. They are ordinary users of the SDK.

pub(crate) const AGENT: &str = "agent";
pub(crate) const SHELL: &str = "shell";
pub(crate) const REDACT: &str = "redact";

pub(super) const FILTERS: [(&str, &[u8]); 5] = [
    ("changes", include_bytes!("../../builtin/changes.wasm")),
    ("context", include_bytes!("../../builtin/context.wasm")),
    ("json", include_bytes!("../../builtin/json.wasm")),
    ("quiet", include_bytes!("../../builtin/quiet.wasm")),
    (REDACT, include_bytes!("../../builtin/redact.wasm")),
];
const EXECUTORS: [(&str, &[u8]); 2] = [
    (AGENT, include_bytes!("../../builtin/agent.wasm")),
    (SHELL, include_bytes!("../../builtin/shell.wasm")),
];

pub(super) fn find(name: &str) -> Option<&'static [u8]> {
    EXECUTORS.iter().chain(&FILTERS).find(|(known, _)| *known == name).map(|(_, bytes)| *bytes)
}

pub(super) fn names<'a>() -> impl Iterator<Item = &'a str> {
    EXECUTORS.iter().chain(&FILTERS).map(|(name, _)| *name)
}
