//! What rules cover, and how layers combine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bghost_policy::{
    Effect, Grant, Layer, Mode, Places, Policy, Request, Rule, Verdict, normalize,
};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

fn places() -> Arc<Places> {
    let home = Some("/home/u".into());
    Arc::new(Places {
        workspace: "/w".into(),
        home,
        real_path: normalize,
        private: Arc::default(),
        read_only: Vec::new(),
    })
}

fn layer(effect: Effect, rule: &str) -> Layer {
    Layer::new("test").with(effect, [rule.parse().unwrap()])
}

fn verdict(policy: Policy, request: &str) -> Verdict {
    Grant::new(policy, places()).explain(request).unwrap().1.verdict
}

/// Allowing `rule` allows each of `covered`, and none of `others`.
#[track_caller]
fn check(rule: &str, covered: &[&str], others: &[&str]) {
    for request in covered.iter().chain(others) {
        let allowed =
            verdict(Policy::default().with(layer(Effect::Allow, rule)), request) == Verdict::Allow;
        assert_eq!(allowed, covered.contains(request), "{rule} and {request}");
    }
}

#[test]
fn paths() {
    check(
        "Read(./src)",
        &["Read(src)", "Read(/w/src/a/b)"],
        &["Read(src2)", "Read(.)", "Edit(src)"],
    );
    check("Edit(/srv/out/)", &["Edit(/srv/out/a)", "Read(/srv/out)"], &["Edit(/srv)"]);
    check("Read(../x)", &["Read(/x/a)"], &["Read(x)"]);
    check(
        "Read(~/notes/*.md)",
        &["Read(/home/u/notes/a.md)", "Read(~/notes/.b.md/c)"],
        &["Read(~/notes/a/b.md)"],
    );
    check(
        "Read(**/a/**/*.rs)",
        &["Read(a/x.rs)", "Read(b/a/c/d/x.rs)"],
        &["Read(b/x.rs)", "Read(/a/x.rs)"],
    );
    check("Read(src/**)", &["Read(src)", "Read(src/a)"], &["Read(a)"]);
    check("Read(app/[id]/x)", &["Read(app/[id]/x)", "Read(app/i/x)"], &["Read(app/id/x)"]);
    check("Read", &["Read(/etc/hosts)"], &["Edit(a)", "Read(/proc/1/environ)"]);
}

#[test]
fn hosts() {
    check(
        "Net(API.example.com)",
        &["Net(api.example.com:443)", "Net(api.example.com.:1)"],
        &["Net(example.com:443)"],
    );
    check(
        "Net(*.example.com:443)",
        &["Net(a.b.example.com:443)"],
        &["Net(example.com:443)", "Net(a.example.com:80)", "Net(aexample.com:443)"],
    );
    check(
        "Net(127.0.0.1:5432)",
        &["Net(127.0.0.1:5432)", "Net([::ffff:127.0.0.1]:5432)"],
        &["Net(127.0.0.1:5433)"],
    );
    check("Net(unix:/run/x.sock)", &["Net(unix:/run/x.sock)"], &["Net(unix:/run/y.sock)"]);
    check("Listen(8080)", &["Listen(8080)"], &["Listen(80)"]);
}

#[test]
fn a_wildcard_covers_no_private_address_unless_it_denies() {
    let private = [
        "localhost",
        "a.localhost",
        "127.0.0.1",
        "0.0.0.0",
        "10.1.2.3",
        "172.16.0.1",
        "192.168.0.1",
        "169.254.0.9",
        "100.64.0.1",
        "[::1]",
        "[fe80::1]",
        "[fd00::1]",
        "[::ffff:10.0.0.1]",
        "[64:ff9b::a00:1]",
        "[2002:7f00:1::]",
    ];
    for host in private {
        let request = format!("Net({host}:80)");
        for wildcard in ["Net(*)", "Net", "Net(*:80)"] {
            check(
                wildcard,
                &["Net(example.com:80)", "Net(203.0.113.9:80)", "Net([2001:db8::1]:80)"],
                &[&request],
            );
        }
        check(&request, &[&request], &[]);
        let denied = Policy::default()
            .with(layer(Effect::Allow, &request))
            .with(layer(Effect::Deny, "Net(*)"));
        assert_eq!(verdict(denied, &request), Verdict::Deny);
    }
}

#[test]
fn names() {
    let digest = format!("Plugin(sha256:{})", "a".repeat(64));
    check(
        "Env(CARGO_*)",
        &["Env(CARGO_HOME)"],
        &["Env(CARGO)", "Env(cargo_home)", "Secret(CARGO_HOME)"],
    );
    check("Plugin(*)", &["Plugin(lint)"], &[&digest]);
    check("Plugin", &[&digest], &[]);
    check(
        "Bash(cargo test *)",
        &["Bash(cargo test)", "Bash(cargo  test -p x)"],
        &["Bash(cargo tests)", "Bash(cargo test; rm x)"],
    );
    check("Bash(git log:*)", &["Bash(git log)", "Bash(git log -1)"], &["Bash(git logs)"]);
}

#[test]
fn bypass_never_includes_unsandboxed() {
    let mut bypass = Layer::new("test");
    bypass.mode = Some(Mode::Bypass);
    assert_eq!(verdict(Policy::default().with(bypass.clone()), "Edit(/x)"), Verdict::Allow);
    assert_eq!(verdict(Policy::default().with(bypass), "Unsandboxed"), Verdict::Ask);
    check("Unsandboxed", &["Unsandboxed"], &[]);
}

#[test]
fn a_wrong_rule_says_how_to_mend_it() {
    for (rule, hint) in [
        ("Write(a)", "`Edit(a)`"),
        ("Read()", "covers nothing"),
        ("Read(a/[b)", "bad glob"),
        ("Read(*/../a)", "without `..`"),
        ("Read($HOME/a)", "not expanded"),
        ("Read(~root)", "full path"),
        ("Net(https://example.com/a)", "`Net(example.com)`"),
        ("Net(example.com:http)", "not a port"),
        ("Net(a.*.com)", "not a host"),
        ("Env(A=1)", "not a variable's name"),
        ("Plugin(./a.wasm)", "sha256"),
        ("Plugin(sha256:abc)", "64 hex digits"),
        ("Unsandboxed(x)", "bare"),
        ("Xyzzy", "use one of: Bash"),
    ] {
        let error = rule.parse::<Rule>().unwrap_err().to_string();
        assert!(error.contains(hint), "{rule}: {error}");
    }
}

const RULES: [&str; 9] = [
    "Read",
    "Edit",
    "Read(a)",
    "Edit(a)",
    "Edit(a/b)",
    "Read(**/b)",
    "Edit(/x)",
    "Env(*)",
    "Env(A)",
];
const REQUESTS: [&str; 7] =
    ["Read(a)", "Edit(a)", "Read(a/b)", "Edit(a/b)", "Edit(c)", "Read(/x)", "Env(A)"];

fn any_layer() -> impl Strategy<Value = Layer> {
    let effects = select(&[Effect::Allow, Effect::Ask, Effect::Deny][..]);
    let rules = prop::collection::vec((effects, select(&RULES[..])), 0..4);
    let mode = prop::option::of(select(
        &[Mode::Default, Mode::AcceptEdits, Mode::Plan, Mode::DontAsk, Mode::Bypass][..],
    ));
    (rules, mode, prop::bool::weighted(0.2)).prop_map(|(rules, mode, locked)| {
        let add = |layer: Layer, (effect, rule): (Effect, &str)| {
            layer.with(effect, [rule.parse().unwrap()])
        };
        Layer { mode, locked, ..rules.into_iter().fold(Layer::new("test"), add) }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_layer_that_may_only_narrow_never_widens(base in any_layer(), top in any_layer(), request in select(&REQUESTS[..])) {
        let base = Policy::default().with(base);
        prop_assert!(verdict(base.clone().with(top.narrowing()), request) <= verdict(base, request));
    }

    #[test]
    fn nothing_widens_a_locked_layer(locked in any_layer(), below in any_layer(), above in any_layer(), request in select(&REQUESTS[..])) {
        let locked = Layer { locked: true, ..locked };
        let all = Policy::default().with(below).with(locked.clone()).with(above);
        prop_assert!(verdict(all, request) <= verdict(Policy::default().with(locked), request));
    }

    #[test]
    fn the_rule_for_a_path_covers_that_path_alone(name in r"[a-c*?\[\]{}()\\!, ~$-]{1,6}", other in "[a-c]{1,3}") {
        let request = |name: &str| Request::Read(Path::new("/w").join(name));
        let rule = request(&name).rule(&places()).unwrap();
        let grant = Grant::new(Policy::default().with(Layer::new("test").with(Effect::Allow, [rule])), places());
        prop_assert_eq!(grant.decide(&request(&name)).verdict, Verdict::Allow);
        prop_assert_eq!(grant.decide(&request(&other)).verdict == Verdict::Allow, PathBuf::from(name) == Path::new(&other));
    }

    #[test]
    fn no_text_makes_a_parser_panic(text in r"(Read|Net|Bash|Plugin|Env|\PC{0,3})\(?\PC{0,12}\)?") {
        if let Ok(rule) = text.parse::<Rule>() {
            prop_assert_eq!(rule.as_str().parse::<Rule>().unwrap(), rule);
        }
        prop_assert!(Layer::parse("test", &(text + "\n= =")).is_err());
    }
}
