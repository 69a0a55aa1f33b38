//! The limits in `docs/limits.md`, each tried just under, at, just over and at ten times its value.

mod agents;
mod inputs;
mod plugins;
mod protocol;
mod streams;

use crate::support::Outcome;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const EMPTY: &str = r#"(module (func (export "_start")))"#;

/// The sizes to try. Each is printed, so that a failure shows which it was.
fn around(limit: usize) -> impl Iterator<Item = usize> {
    [limit - 1, limit, limit + 1, limit * 10].into_iter().inspect(|size| println!("trying {size}"))
}

/// `attempt` succeeds up to `limit`. Past it, it exits with `code` and says `message`.
#[track_caller]
fn check(limit: usize, code: i32, message: &str, attempt: impl Fn(usize) -> Outcome) {
    for size in around(limit) {
        let outcome = attempt(size);
        if size <= limit {
            outcome.ok();
        } else {
            outcome.exits(code).says(message);
        }
    }
}

/// All is `kept` up to `limit`, and no more past it.
#[track_caller]
fn check_cut(limit: usize, mut kept: impl FnMut(usize) -> usize) {
    for size in around(limit) {
        assert_eq!(kept(size), size.min(limit));
    }
}

fn text(length: usize) -> String {
    "x".repeat(length)
}

/// TOML or a script, with a comment that makes it `length` bytes long.
fn padded(start: &str, length: usize) -> String {
    format!("{start}\n{}", "#".repeat(length - start.len() - 1))
}
