//! Assembles a seccomp filter. The libraries for this give one filter a single action, and none of
//! them the one that notifies a broker.

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET,
    BPF_W, c_long, sock_filter,
};

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

/// Offsets in `seccomp_data`. Both architectures are little-endian, so an argument's low half is
/// first, and that is all that the kernel reads of an `int`.
const NUMBER: u32 = 0;
const ARCHITECTURE_FIELD: u32 = 4;
const ARGUMENTS: u32 = 16;

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Allow,
    Fail(i32),
    Notify,
}

/// A test of the low half of one argument, which is given by its position.
#[derive(Clone, Copy)]
pub(crate) enum Test {
    Always,
    Is(u32, u32),
    HasAny(u32, u32),
    /// The bits of a mask have this value.
    Masked(u32, u32, u32),
}

/// For one call: the action of the first test that holds. If none does, the call is allowed.
pub(crate) type Rule = (c_long, Vec<(Test, Action)>);

fn op(code: u32, k: u32) -> sock_filter {
    jump(code, k, 0, 0)
}

fn jump(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

fn load(offset: u32) -> sock_filter {
    op(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn finish(action: Action) -> sock_filter {
    op(
        BPF_RET | BPF_K,
        match action {
            Action::Allow => libc::SECCOMP_RET_ALLOW,
            Action::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
            Action::Notify => libc::SECCOMP_RET_USER_NOTIF,
        },
    )
}

/// Calls of another architecture's table, and those numbered `unknown` and up, do not exist.
pub(crate) fn assemble(mut rules: Vec<Rule>, unknown: u32) -> Vec<sock_filter> {
    rules.sort_by_key(|(number, _)| *number);
    let mut program = vec![
        load(ARCHITECTURE_FIELD),
        jump(BPF_JMP | BPF_JEQ | BPF_K, ARCHITECTURE, 0, 2),
        load(NUMBER),
        jump(BPF_JMP | BPF_JGE | BPF_K, unknown, 0, 1),
        finish(Action::Fail(libc::ENOSYS)),
    ];
    program.extend(search(&rules));
    program
}

/// A binary search. When a filter is installed, the kernel runs it once for every call's number.
fn search(rules: &[Rule]) -> Vec<sock_filter> {
    if rules.len() <= 6 {
        let cases = rules.iter().flat_map(|(number, tests)| {
            let body = body(tests);
            [jump(BPF_JMP | BPF_JEQ | BPF_K, *number as u32, 0, body.len() as u8)]
                .into_iter()
                .chain(body)
        });
        return cases.chain([finish(Action::Allow)]).collect();
    }
    let (low, high) = rules.split_at(rules.len() / 2);
    let below = search(low);
    let branch = [
        jump(BPF_JMP | BPF_JGE | BPF_K, high[0].0 as u32, 0, 1),
        op(BPF_JMP | BPF_JA, below.len() as u32),
    ];
    branch.into_iter().chain(below).chain(search(high)).collect()
}

fn body(tests: &[(Test, Action)]) -> Vec<sock_filter> {
    let mut body = Vec::new();
    let argument = |position| load(ARGUMENTS + 8 * position);
    let unless = |code, k| jump(BPF_JMP | code | BPF_K, k, 0, 1);
    for (test, action) in tests {
        match *test {
            Test::Always => return [body, vec![finish(*action)]].concat(),
            Test::Is(position, value) => body.extend([argument(position), unless(BPF_JEQ, value)]),
            Test::HasAny(position, bits) => {
                body.extend([argument(position), unless(BPF_JSET, bits)])
            }
            Test::Masked(position, mask, value) => body.extend([
                argument(position),
                op(BPF_ALU | BPF_AND | BPF_K, mask),
                unless(BPF_JEQ, value),
            ]),
        }
        body.push(finish(*action));
    }
    body.push(finish(Action::Allow));
    body
}
