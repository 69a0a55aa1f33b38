//! The lines are clean, and the same however the bytes arrive.
#![no_main]

#[path = "../../../host/runtime/src/monitor/clean.rs"]
mod clean;
#[path = "../../../host/runtime/src/monitor/lines.rs"]
mod lines;

libfuzzer_sys::fuzz_target!(|input: (u8, bool, &[u8])| {
    let (size, keeps_returns, bytes) = input;
    let read = |size: usize| {
        let mut lines = lines::Lines::new(keeps_returns);
        let whole: String = bytes.chunks(size).flat_map(|piece| lines.split(piece)).collect();
        (lines.is_one_progress_bar(), whole + &lines.rest())
    };
    let in_pieces = read(usize::from(size) + 1);
    assert_eq!(in_pieces, read(usize::MAX));
    let is_kept = |c: char| matches!(c, '\n' | '\t') || (c == '\r' && keeps_returns);
    assert!(in_pieces.1.chars().all(|c| is_kept(c) || !c.is_control()));
});
