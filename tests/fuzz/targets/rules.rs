//! A rule reads back as itself, and a deny beats the same allow. A policy file never panics.
#![no_main]

mod grant;

use bghost_policy::{Effect, Layer, Policy, Rule, Verdict};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for name in ["policy.toml", "settings.json"] {
        match Policy::parse(name, text) {
            Ok(policy) => _ = grant::under(policy).explain("Read(./file)"),
            Err(error) => assert!(!error.to_string().is_empty()),
        }
    }
    let Ok(rule) = text.parse::<Rule>() else { return };
    assert_eq!(rule.to_string().parse::<Rule>().as_ref().ok(), Some(&rule));
    let both = Layer::new("fuzz").with(Effect::Allow, [rule.clone()]).with(Effect::Deny, [rule]);
    if let Ok((_, decision)) = grant::under(Policy::default().with(both)).explain(text) {
        assert_ne!(decision.verdict, Verdict::Allow);
    }
});
