//! POSIX cron, over the `cron` crate. That crate wants seconds, counts Sunday as 1, needs both day
//! fields to match, and mishandles clock changes. So it only ever sees a clock without a zone.

use std::collections::BTreeSet;

use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

const MAX_LENGTH: usize = 1024;
const NAMED: [(&str, &str); 7] = [
    ("@hourly", "0 * * * *"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@weekly", "0 0 * * 0"),
    ("@monthly", "0 0 1 * *"),
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
];
/// Each field's name, and what it takes.
const FIELDS: [(&str, &str); 5] = [
    ("minute", "0-59"),
    ("hour", "0-23"),
    ("day of the month", "1-31"),
    ("month", "1-12 or jan-dec"),
    ("day of the week", "0-7 or sun-sat"),
];
const WEEKDAYS: [&str; 7] =
    ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];

pub(super) struct Expression {
    /// It fires whenever one of these does.
    alternatives: Vec<cron::Schedule>,
    /// It names times of day, which come once whatever the clock does. Otherwise it names a rhythm,
    /// which goes on through a clock change.
    fixed: bool,
}

impl Expression {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("a cron expression may be {MAX_LENGTH} bytes long at most"));
        }
        let named = NAMED.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        let fields: Vec<&str> = named.map_or(text, |named| named.1).split_whitespace().collect();
        let Ok(mut fields) = <[&str; 5]>::try_from(fields) else {
            return Err(format!(
                "`{text}` is not a cron expression; it has five fields in one pair of quotes \
                 (minute, hour, day, month, weekday), or is one of {}",
                NAMED.map(|named| named.0).join(", ")
            ));
        };
        let wrong = |at: usize, field: &str| {
            let (name, range) = FIELDS[at];
            format!(
                "`{field}` is wrong as the {name}, which takes {range}, lists, ranges and steps"
            )
        };
        let weekdays = weekdays(fields[4]).ok_or_else(|| wrong(4, fields[4]))?;
        let either_day = fields[2] != "*" && fields[4] != "*";
        fields[4] = &weekdays;
        let compile = |wanted: &dyn Fn(usize) -> bool| {
            let chosen: [&str; 5] =
                std::array::from_fn(|at| if wanted(at) { fields[at] } else { "*" });
            format!("0 {}", chosen.join(" ")).parse::<cron::Schedule>().ok()
        };
        if let Some(at) =
            (0..4).find(|at| !is_one_field(fields[*at]) || compile(&|other| other == *at).is_none())
        {
            return Err(wrong(at, fields[at]));
        }
        let alternatives = match either_day {
            true => [compile(&|at| at != 2), compile(&|at| at != 4)],
            false => [compile(&|_| true), None],
        };
        Ok(Self {
            alternatives: alternatives.into_iter().flatten().collect(),
            fixed: !fields[..2].iter().any(|field| field.contains('*')),
        })
    }

    /// The first time after `after` at which it fires in `zone`.
    pub(super) fn next(&self, mut after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let (mut offset, mut changes) = (zone.to_offset(after), zone.following(after).peekable());
        loop {
            let time = self.next_at_offset(after, offset)?;
            let reading = offset.to_datetime(time);
            if let Some(change) = changes.next_if(|change| change.timestamp() <= time) {
                let at = change.timestamp();
                if self.fixed && reading < change.offset().to_datetime(at) {
                    // The clock jumps over it.
                    return Some(at);
                }
                (after, offset) = (at - SignedDuration::from_secs(1), change.offset());
            } else if self.fixed && zone.to_ambiguous_timestamp(reading).earlier().ok()? < time {
                // The clock shows it for the second time.
                after = time;
            } else {
                return Some(time);
            }
        }
    }

    fn next_at_offset(&self, after: Timestamp, offset: Offset) -> Option<Timestamp> {
        let shift = i64::from(offset.seconds());
        let reading = chrono::DateTime::from_timestamp(after.as_second() + shift, 0)?;
        let next = self.alternatives.iter().filter_map(|one| one.after(&reading).next()).min()?;
        Timestamp::from_second(next.timestamp() - shift).ok()
    }
}

/// The crate needs no space between fields, so it would read `8*` as two and shift the others.
fn is_one_field(field: &str) -> bool {
    let is_value = |text: &str| {
        text.bytes().all(|byte| byte.is_ascii_digit())
            || text.bytes().all(|byte| byte.is_ascii_alphabetic())
    };
    field.split(',').all(|item| {
        let (range, step) = item.split_once('/').unwrap_or((item, ""));
        is_value(step) && (range == "*" || range.split('-').all(is_value))
    })
}

/// The field as a list in the crate's numbers. Here Sunday is 0 and also 7.
fn weekdays(field: &str) -> Option<String> {
    let day = |text: &str| {
        let is_named =
            |day: &&str| [*day, &day[..3]].iter().any(|name| name.eq_ignore_ascii_case(text));
        text.parse().ok().filter(|day| *day <= 7).or_else(|| WEEKDAYS.iter().position(is_named))
    };
    let mut days = BTreeSet::new();
    for item in field.split(',') {
        let (range, step) = item.split_once('/').map_or((item, None), |(r, step)| (r, Some(step)));
        let (first, last) = match range.split_once('-') {
            _ if range == "*" => (0, 6),
            Some((first, last)) => match (day(first)?, day(last)?) {
                (first @ 1.., 0) => (first, 7),
                ends => ends,
            },
            None => (day(range)?, if step.is_some() { 7 } else { day(range)? }),
        };
        let step = step
            .map_or(Some(1), |step| step.parse().ok())
            .filter(|step| *step > 0 && first <= last)?;
        days.extend((first..=last).step_by(step).map(|day| day % 7 + 1));
    }
    Some(days.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
}
