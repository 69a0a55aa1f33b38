//! Text as a terminal would leave it. Each step runs only if one quick look finds work for it.

use std::borrow::Cow;

use anstream::adapter::strip_str;
use memchr::{memchr, memchr_iter, memrchr};

const ESC: u8 = 0x1b;

/// What [`survey`] finds.
const ESCAPES: u8 = 1;
const RETURNS: u8 = 2;
/// Any other control character, or perhaps a byte order mark.
const CONTROLS: u8 = 4;

/// Whole lines that are valid, and hold no escapes or control characters. Unless it `keeps_returns`
/// within a line, only what follows the last one is left.
pub(super) fn clean(bytes: &[u8], keeps_returns: bool) -> Cow<'_, str> {
    // The lossy conversion is many times slower even where it changes nothing.
    let mut text = simdutf8::basic::from_utf8(bytes)
        .map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from);
    let found = survey(text.as_bytes());
    if found & ESCAPES != 0 {
        text = without_escapes(&text).into();
    }
    if found & CONTROLS != 0 {
        text = without_controls(&text).into();
    }
    if found & RETURNS != 0 {
        text = without_returns(&text, keeps_returns).into();
    }
    text
}

/// Its loops never stop early, which lets them be vectorised.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn survey(bytes: &[u8]) -> u8 {
    let flag = |holds: bool, flag: u8| if holds { flag } else { 0 };
    // Most text gets no further than this look, which is twice as quick.
    let zero_if_doubtful = |byte: u8| {
        let blank = flag(byte.wrapping_sub(b'\t') < 2, 0xff);
        (byte | blank).saturating_sub(b' ' - 1).min(byte ^ 0x7f).min(byte ^ 0xc2).min(byte ^ 0xef)
    };
    if bytes.iter().fold(u8::MAX, |least, byte| least.min(zero_if_doubtful(*byte))) != 0 {
        return 0;
    }
    let look = |byte: u8, next: u8| {
        let is_handled = (byte == b'\t') | (byte == b'\n') | (byte == b'\r') | (byte == ESC);
        let is_control = ((byte < b' ') & !is_handled)
            | (byte == 0x7f)
            | ((byte == 0xc2) & (next < 0xa0))
            | ((byte == 0xef) & (next == 0xbb));
        flag(byte == ESC, ESCAPES) | flag(byte == b'\r', RETURNS) | flag(is_control, CONTROLS)
    };
    let last = look(bytes[bytes.len() - 1], 0);
    bytes.iter().zip(&bytes[1..]).fold(last, |found, (byte, next)| found | look(*byte, *next))
}

fn without_escapes(mut text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    while let Some(at) = memchr(ESC, text.as_bytes()) {
        plain += &text[..at];
        text = &text[at..];
        text = after_colour(text).unwrap_or_else(|| {
            // An escape that is left open ends with its line.
            let (line, rest) = text.split_at(memchr(b'\n', text.as_bytes()).unwrap_or(text.len()));
            plain.extend(strip_str(line));
            rest
        });
    }
    plain + text
}

/// Most escapes are colours, for which the library's parser is many times too slow.
fn after_colour(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("\x1b[")?;
    rest[rest.bytes().position(|byte| !matches!(byte, b'0'..=b';'))?..].strip_prefix(['m', 'K'])
}

fn without_controls(text: &str) -> String {
    let is_kept =
        |c: &char| matches!(c, '\t' | '\n' | '\r') || !(c.is_control() || *c == '\u{feff}');
    let mut plain = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        match survey(line.as_bytes()) & CONTROLS {
            0 => plain += line,
            _ => plain.extend(line.chars().filter(is_kept)),
        }
    }
    plain
}

fn without_returns(text: &str, keeps_returns: bool) -> String {
    let (mut plain, mut from) = (String::with_capacity(text.len()), 0);
    for at in memchr_iter(b'\r', text.as_bytes()) {
        if at < from {
            continue;
        }
        let end = at + text[at..].bytes().take_while(|byte| *byte == b'\r').count();
        let kept = match text.as_bytes().get(end) {
            None | Some(b'\n') => at,
            _ if keeps_returns => end,
            _ => memrchr(b'\n', &text.as_bytes()[from..at]).map_or(from, |at| from + at + 1),
        };
        plain += &text[from..kept];
        from = end;
    }
    plain + &text[from..]
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn line_by_line(bytes: &[u8], keeps_returns: bool) -> String {
        let clean_line = |line: &str| {
            let mut plain: String = strip_str(line).collect();
            plain.retain(|c| matches!(c, '\t' | '\r') || !(c.is_control() || c == '\u{feff}'));
            let plain = plain.trim_end_matches('\r');
            format!("{}\n", plain.rsplit(|c| c == '\r' && !keeps_returns).next().unwrap())
        };
        String::from_utf8_lossy(bytes).split_terminator('\n').map(clean_line).collect()
    }

    #[test]
    fn the_shortcuts_change_nothing() {
        let pieces = "\n \r \r\n \t a word 1 ; m K [ ] \\ P \x1b \x1b[ \x1b[1;32m \x1b]0; \x07 \0 \x18 \x7f \
                      \u{9c} \u{a0} ° é ， \u{fefc} \u{feff} just-enough-text-to-fill-a-whole-vector";
        let mut pieces: Vec<&[u8]> = pieces.split(' ').map(str::as_bytes).collect();
        pieces.extend([&b"\xc2"[..], b"\xef\xbb", b"\xff"]);
        let random = &mut StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let (length, keeps_returns) = (random.random_range(0..16), random.random());
            let mut bytes: Vec<u8> =
                (0..length).flat_map(|_| *pieces.choose(random).unwrap()).copied().collect();
            bytes.push(b'\n');
            let expected = line_by_line(&bytes, keeps_returns);
            assert_eq!(clean(&bytes, keeps_returns), expected, "{}", bytes.escape_ascii());
        }
    }
}
