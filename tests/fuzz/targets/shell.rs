//! Nothing that follows a denied command gets it allowed, and the analysis never panics.
#![no_main]

mod grant;

use std::sync::LazyLock;

use bghost_policy::{Grant, Policy, Verdict};

static GRANT: LazyLock<Grant> = LazyLock::new(|| {
    let text = "[permissions]\nallow = ['Bash']\ndeny = ['Bash(rm *)']";
    grant::under(Policy::parse("policy.toml", text).unwrap())
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    assert!(!GRANT.script_requests(text, false).is_empty());
    let parts = GRANT.script_requests(&format!("rm x\n{text}"), true);
    assert!(parts.iter().any(|part| GRANT.decide(part).verdict != Verdict::Allow));
});
