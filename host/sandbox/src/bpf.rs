//! Assembles a seccomp filter. The libraries for this give one filter a single action, and none of
//! them the one that notifies a broker.

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W,
    c_long, sock_filter,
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

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Action {
    Allow,
    Fail(i32),
    Notify,
}

/// A test of the low half of one argument, which is given by its position.
#[derive(Clone, Copy, PartialEq)]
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

fn jump(code: u32, k: u32, if_true: usize, if_false: usize) -> sock_filter {
    let [jt, jf] = [if_true, if_false].map(|skip| skip.try_into().expect("the filter is short"));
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
///
/// The kernel compiles the filter for every command, so it is kept short: neighbouring calls with
/// the same tests are one range, and each list of tests is there once.
pub(crate) fn assemble(rules: &[Rule], unknown: u32) -> Vec<sock_filter> {
    let absent = [(Test::Always, Action::Fail(libc::ENOSYS))];
    let mut by_number = vec![&[][..]; unknown as usize];
    rules.iter().for_each(|(number, tests)| by_number[*number as usize] = tests);
    by_number.push(&absent);

    let (mut bodies, mut known) = (body(&absent), vec![(&absent[..], 0)]);
    let mut ranges: Vec<Range> = Vec::new();
    for (first, tests) in (0..).zip(by_number) {
        let at = known.iter().find(|(same, _)| *same == tests).map(|(_, at)| *at);
        let body = at.unwrap_or_else(|| {
            known.push((tests, bodies.len()));
            bodies.extend(body(tests));
            known[known.len() - 1].1
        });
        if ranges.last().is_none_or(|last| last.body != body) {
            ranges.push(Range { first, body });
        }
    }
    let mut program = vec![
        load(ARCHITECTURE_FIELD),
        jump(BPF_JMP | BPF_JEQ | BPF_K, ARCHITECTURE, 0, ranges.len()),
        load(NUMBER),
    ];
    search(&ranges, 0, &mut program);
    [program, bodies].concat()
}

/// The calls from `first` up to the next range's.
struct Range {
    first: u32,
    /// Where their tests begin, counted from the end of the search.
    body: usize,
}

/// Adds a binary search, which takes one instruction fewer than there are `ranges`. `after` more
/// lie between it and the bodies.
fn search(ranges: &[Range], after: usize, program: &mut Vec<sock_filter>) {
    let (low @ [_, ..], high) = ranges.split_at(ranges.len() / 2) else { return };
    let to = |half: &[Range], start| match half {
        [only] => ranges.len() - 2 + after + only.body,
        _ => start,
    };
    program.push(jump(
        BPF_JMP | BPF_JGE | BPF_K,
        high[0].first,
        to(high, low.len() - 1),
        to(low, 0),
    ));
    search(low, after + high.len() - 1, program);
    search(high, after, program);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter;

    /// Follows the search, and returns the program from where that leads.
    fn find(program: &[sock_filter], architecture: u32, number: u32) -> &[sock_filter] {
        let mut at = 2 + usize::from(if program[1].k == architecture { 1 } else { program[1].jf });
        while u32::from(program[at].code) == BPF_JMP | BPF_JGE | BPF_K {
            let step = program[at];
            at += 1 + usize::from(if number >= step.k { step.jt } else { step.jf });
        }
        &program[at..]
    }

    fn begins(program: &[sock_filter], start: &[sock_filter]) -> bool {
        let fields = |it: &sock_filter| (it.code, it.jt, it.jf, it.k);
        program.iter().take(start.len()).map(fields).eq(start.iter().map(fields))
    }

    #[test]
    fn every_call_is_led_to_its_own_tests() {
        let absent = [(Test::Always, Action::Fail(libc::ENOSYS))];
        for abi in 1..=9 {
            let (rules, program) = (filter::rules(abi), filter::build(abi));
            for number in (0..1024).chain([0x4000_0000, u32::MAX]) {
                let mut own = rules.iter().filter(|(call, _)| *call == c_long::from(number));
                let tests = own.next().map_or(&[][..], |(_, tests)| tests);
                assert!(own.next().is_none(), "call {number} has two rules");
                let expected = body(if number < filter::UNKNOWN { tests } else { &absent });
                assert!(begins(find(&program, ARCHITECTURE, number), &expected), "{number}");
                assert!(begins(find(&program, 0x4000_0003, number), &body(&absent)));
            }
        }
    }
}
