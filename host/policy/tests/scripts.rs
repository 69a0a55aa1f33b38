//! The analysis of scripts: by example, and against bash itself.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{env, fs};

use bghost_policy::{Effect, Grant, Layer, Places, Policy, Verdict, normalize};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

fn allows(allow: &[&str], deny: &[&str], script: &str, typed: bool) -> bool {
    let rules = |patterns: &[&str]| {
        patterns
            .iter()
            .map(|pattern| format!("Bash({pattern})").parse().unwrap())
            .collect::<Vec<_>>()
    };
    let policy = Policy::default()
        .with(Layer::new("test").with(Effect::Allow, rules(allow)).with(Effect::Deny, rules(deny)));
    let places = Places {
        workspace: "/w".into(),
        home: None,
        real_path: normalize,
        private: Arc::default(),
        read_only: Vec::new(),
    };
    let grant = Grant::new(policy, places.into());
    grant
        .script_requests(script, typed)
        .iter()
        .all(|request| grant.decide(request).verdict == Verdict::Allow)
}

const ALLOWED: [&str; 12] = [
    "git status",
    "cargo test *",
    "echo *",
    "cat *",
    "cd *",
    "[ *",
    "set *",
    "export *",
    "printf *",
    "read *",
    "FOO=1 make",
    "timeout 9 ls",
];

#[test]
fn everyday_scripts_are_understood() {
    for script in [
        "git status",
        "git  'status' # look",
        "cargo test -p a -- --nocapture 2>&1 | cat -n >out.log",
        "cd src && cargo test \\\n  --lib || echo failed; echo \"$HOME ${x:-none} $(git status)\"",
        "timeout 5m nice -n 5 env RUST_LOG=debug cargo test",
        "CI=1 cargo test",
        "FOO=1 make",
        "timeout 9 ls",
        "set -euo pipefail\nfor f in *.rs; do\n  if [ -f \"$f\" ]; then cat \"$f\"; fi\ndone",
        "x=$(git status); while read -r line; do printf '%s\\n' \"$line\"; done <file",
        "cat <<'END'\n$(anything) `at all`\nEND",
        "case $x in a) echo a ;; *) { echo b; (echo c); } ;; esac",
        "export A=1; cat <(echo a) <<<b",
        &["echo a"; 500].join(" && "),
    ] {
        assert!(allows(&ALLOWED, &[], script, false), "{script}");
    }
}

#[test]
fn what_hides_or_changes_a_command_matches_no_pattern() {
    for script in [
        "git status; curl x",
        "git status & curl x",
        "git status\ncurl x",
        "git status $(curl x)",
        "echo \"`curl x`\"",
        "echo <(curl x)",
        "git status --short",
        "git status >out --short",
        "'git status'",
        "./git status",
        "cargo testx",
        "LD_PRELOAD=x git status",
        "env LD_PRELOAD=x git status",
        "PATH=.; git status",
        "for PATH in .; do git status; done",
        "FOO=2 make",
        "$x status",
        "git statu\\\ns",
        "echo $((x))",
        "echo ${x:y}",
        "echo ${x@P}",
        "echo ${a[x]}",
        "[ -v 'a[$(curl x)]' ]",
        "printf -v 'a[$(curl x)]' 1",
        "read 'a[$(curl x)]'",
        "export RANDOM=$x",
        "set -k",
        "cat <<END\n`curl x`\nEND",
        "echo >&'$(curl x)'",
        "echo 'open",
        "echo a\rcurl x",
        ">file",
        "",
        "timeout 9 curl",
    ] {
        assert!(!allows(&ALLOWED, &[], script, false), "{script}");
        assert!(allows(&["*"], &[], script, false));
    }
    assert!(!allows(&["env *", "timeout *", "eval *"], &[], "env curl x", false));
}

#[test]
fn a_deny_rule_sees_through_paths_quotes_and_wrappers() {
    for script in [
        "rm x",
        "rm",
        "/bin/rm x",
        "\\rm x",
        "r\"m\" x",
        "a; b | rm x",
        "X=1 rm x",
        "timeout -s KILL 5 rm x",
        "env -i rm x",
        "sudo -u a rm x",
        "xargs rm",
        "find . -exec rm {} +",
        "bash -c 'a; rm x'",
        "eval rm x",
        "echo $((1 + $(rm x)))",
        "f() { rm x; }",
        "if (",
        &"x".repeat(40_000),
    ] {
        assert!(!allows(&[], &["rm *"], script, true), "{script:.50}");
        assert!(allows(&[], &[], script, true));
    }
    for script in [
        "echo rm x",
        "git rm x",
        "timeout 5 git rm x",
        "rmdir x",
        "echo $((1 + 1))",
        "cat <<'E'\nrm x\nE",
    ] {
        assert!(allows(&[], &["rm *"], script, true), "{script}");
    }
}

/// Pieces that are joined at random. `ok` is allowed and `bad` is not; both are decoys.
const PIECES: &[&str] = &[
    "ok",
    "ok",
    "ok ",
    "ok ",
    "ok a",
    "bad",
    "bad",
    " bad",
    "bad ",
    " ",
    " ",
    "\n",
    "\n",
    ";",
    "; ",
    "&&",
    "||",
    "|",
    "&",
    "\\",
    "\\\n",
    "#",
    " #",
    "'",
    "\"",
    "`",
    "$(",
    "(",
    ")",
    "{ ",
    "; }",
    "{",
    "}",
    "${x",
    "${x:-",
    "$x",
    "\"$x\"",
    "$",
    "$'",
    "<(",
    ">",
    "<",
    ">&",
    "2>&1",
    ">f",
    "<<<",
    "<<E\n",
    "<<'E'\n",
    "\nE\n",
    "E",
    "=",
    "x=",
    "y=",
    "$(bad)",
    "`bad`",
    "'$(bad)'",
    "x='a[$(bad)]';",
    "x=bad;",
    "$((",
    "))",
    "[ ",
    " ]",
    "[[ ",
    " ]]",
    "-v ",
    "-eq ",
    "! ",
    "!",
    "*",
    "~",
    ",",
    "\t",
    "-",
    "if ok; then ",
    "; fi",
    "for y in a; do ",
    "; done",
    "case a in a) ",
    ";; esac",
    "f() ",
    "function ",
    "echo ",
    "test ",
    "printf ",
    "read ",
    "export ",
    "unset ",
    "set ",
    "wait ",
    "cd ",
    "eval ",
    "command ",
    "exec ",
    "time ",
    "env ",
    "nice ",
    "timeout 9 ",
];
const BUILTINS: [&str; 15] = [
    "ok", "echo", "test", "[", "[[", "printf", "read", "export", "unset", "set", "wait", "cd",
    "eval", "command", "env",
];

/// Whatever bash ran, the analysis saw or refused. `BGHOST_TEST_CASES` asks for a longer run.
#[test]
fn bash_runs_nothing_that_the_analysis_missed() {
    let folder = tempfile::tempdir().unwrap();
    let (programs, calls) = (folder.path().join("bin"), folder.path().join("calls"));
    fs::create_dir(&programs).unwrap();
    for decoy in ["ok", "bad"] {
        fs::write(programs.join(decoy), format!("#!/bin/sh\necho {decoy} >>{}\n", calls.display()))
            .unwrap();
        fs::set_permissions(programs.join(decoy), fs::Permissions::from_mode(0o755)).unwrap();
    }
    for wrapper in ["env", "nice", "timeout"] {
        std::os::unix::fs::symlink(format!("/usr/bin/{wrapper}"), programs.join(wrapper)).unwrap();
    }
    let patterns = BUILTINS.map(|name| format!("{name} *"));
    let patterns: Vec<&str> = patterns.iter().map(String::as_str).collect();
    let cases = env::var("BGHOST_TEST_CASES").map_or(20_000, |cases| cases.parse().unwrap());
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    };
    let (scripts, accepted) = (
        (select(&PIECES[..5]), prop::collection::vec(select(PIECES), 1..9)),
        std::cell::Cell::new(0),
    );
    let outcome =
        TestRunner::new(config).run(&(any::<bool>(), scripts), |(lead, (first, pieces))| {
            let script = format!("{}{}", if lead { first } else { "" }, pieces.concat());
            if script.contains("bad") && allows(&patterns, &[], &script, false) {
                accepted.update(|count| count + 1);
                fs::write(&calls, "").unwrap();
                let scratch = tempfile::tempdir_in(folder.path()).unwrap();
                let mut bash = Command::new("/usr/bin/timeout");
                bash.args(["5", "/bin/bash", "--norc", "-c", r#"eval "$SCRIPT""#])
                    .current_dir(scratch.path());
                // Collecting the output also waits for what the script left in the background.
                bash.env_clear()
                    .env("SCRIPT", &script)
                    .env("PATH", &programs)
                    .env("HOME", scratch.path())
                    .stdin(Stdio::null())
                    .output()
                    .unwrap();
                prop_assert!(!fs::read_to_string(&calls).unwrap().contains("bad"), "{:?}", script);
            }
            Ok(())
        });
    outcome.unwrap();
    assert!(accepted.get() > 100, "only {} scripts put it to the test", accepted.get());
}
