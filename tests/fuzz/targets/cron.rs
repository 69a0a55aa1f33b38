//! An expression fires on whole minutes, and always later than the time before.
#![no_main]

#[path = "../../../host/runtime/src/schedule/expression.rs"]
mod expression;

use jiff::Timestamp;
use jiff::tz::TimeZone;

const ZONES: [&str; 4] = ["UTC", "America/New_York", "Australia/Lord_Howe", "Africa/Casablanca"];

libfuzzer_sys::fuzz_target!(|input: (u8, u32, &str)| {
    let (zone, seconds, text) = input;
    let Ok(expression) = expression::Expression::parse(text) else { return };
    let zone = TimeZone::get(ZONES[usize::from(zone) % ZONES.len()]).unwrap();
    let mut after = Timestamp::from_second(seconds.into()).unwrap();
    for _ in 0..3 {
        let Some(next) = expression.next(after, &zone) else { return };
        assert!(next > after && next.as_second() % 60 == 0, "{next} after {after}");
        after = next;
    }
});
