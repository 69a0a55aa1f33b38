//! A manifest that is accepted has a safe name and a reason for each capability.
#![no_main]

use bghost_policy::{Manifest, is_name};

libfuzzer_sys::fuzz_target!(|text: &str| {
    match Manifest::parse("plugin.toml", text) {
        Ok(manifest) => {
            assert!(is_name(&manifest.name));
            assert!(manifest.capabilities.iter().all(|(_, reason)| !reason.trim().is_empty()));
        }
        Err(error) => assert!(error.to_string().contains("plugin.toml")),
    }
});
