//! The plugins that are part of bghost. They are ordinary users of the SDK.

pub(crate) const SHELL: &str = "shell";

const BUILT_IN: [(&str, &[u8]); 1] = [(SHELL, include_bytes!("../../builtin/shell.wasm"))];

pub(super) fn find(name: &str) -> Option<&'static [u8]> {
    BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, bytes)| *bytes)
}
