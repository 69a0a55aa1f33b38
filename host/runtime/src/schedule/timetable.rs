//! The instants at which a schedule fires.

use jiff::civil::{DateTime, Time};
use jiff::tz::{self, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::Schedule;
use super::expression::Expression;
use crate::policy::closest;
use crate::{Error, Result};

const LEAST_PERIOD_MS: u64 = 100;
/// An expression's missed times are counted one by one, up to this many.
const MAX_COUNTED: u64 = 10_000;
/// A clock that goes back by less than this repeats no fire. One that goes back further was wrong.
const CORRECTION: SignedDuration = SignedDuration::from_hours(3);

pub(crate) struct Timetable {
    pub(crate) first: Timestamp,
    times: Times,
    zone: TimeZone,
    once: bool,
}

enum Times {
    Cron(Expression),
    Every(SignedDuration),
    At(Timestamp),
}

impl Timetable {
    pub(crate) fn new(schedule: &Schedule, now: Timestamp) -> Result<Self> {
        let zone = schedule.tz.as_deref().map_or_else(|| Ok(TimeZone::system()), find_zone)?;
        let times = match (&schedule.cron, schedule.every_ms, &schedule.at) {
            (Some(text), None, None) => Expression::parse(text).map(Times::Cron),
            (None, Some(..LEAST_PERIOD_MS), None) => {
                Err(format!("a schedule fires every {LEAST_PERIOD_MS}ms at most"))
            }
            (None, Some(millis), None) => {
                Ok(Times::Every(SignedDuration::from_millis(millis.try_into().unwrap_or(i64::MAX))))
            }
            (None, None, Some(text)) => parse_time(text.trim(), &zone, now).map(Times::At),
            _ => Err("a schedule needs exactly one of cron, every_ms and at".to_owned()),
        };
        let times = times.map_err(Error::Invalid)?;
        let mut table = Self { first: now, times, zone, once: schedule.once };
        table.first = table.next(now).ok_or_else(|| {
            Error::Invalid(match &table.times {
                Times::At(time) => format!("{} is in the past", table.show(*time)),
                Times::Cron(_) => "it never fires; check that its months have its days".to_owned(),
                Times::Every(_) => "it never fires, as its period is too long".to_owned(),
            })
        })?;
        Ok(table)
    }

    fn next(&self, after: Timestamp) -> Option<Timestamp> {
        match &self.times {
            Times::Cron(expression) => expression.next(after, &self.zone),
            Times::Every(period) => after.checked_add(*period).ok(),
            Times::At(time) => (*time > after).then_some(*time),
        }
    }

    /// For the fire that was `due` and happens `now`: the next time, and how many lay between.
    pub(super) fn after(&self, due: Timestamp, now: Timestamp) -> (Option<Timestamp>, u64) {
        if self.once {
            return (None, 0);
        }
        if let Times::Every(period) = self.times {
            let (late, period) = (now.duration_since(due).as_nanos(), period.as_nanos());
            let next = due.as_nanosecond() + (late / period + 1) * period;
            return (Timestamp::from_nanosecond(next).ok(), (late / period) as u64);
        }
        let later = std::iter::successors(self.next(due), |time| self.next(*time));
        let passed = later.take_while(|time| *time <= now).take(MAX_COUNTED as usize).count();
        (self.next(now), passed as u64)
    }

    /// The time to wait for, given that the clock may have been set back since `due` was chosen.
    pub(super) fn reconsider(
        &self,
        due: Timestamp,
        last_fire: Option<Timestamp>,
        now: Timestamp,
    ) -> Timestamp {
        let would_repeat = |last: &Timestamp| {
            matches!(self.times, Times::Cron(_)) && last.duration_since(now) < CORRECTION
        };
        let from = last_fire.filter(would_repeat).map_or(now, |last| last.max(now));
        self.next(from).map_or(due, |next| next.min(due))
    }

    /// In RFC 3339, as the zone's clock shows it.
    pub(crate) fn show(&self, time: Timestamp) -> String {
        format!("{:.0}", time.display_with_offset(self.zone.to_offset(time)))
    }
}

fn find_zone(name: &str) -> Result<TimeZone> {
    let name = name.trim();
    // A POSIX zone needs its rules. Without them `UTC+2` would pass, and mean two hours behind.
    let posix = || TimeZone::posix(name).ok().filter(|_| name.contains(','));
    TimeZone::get(name).ok().or_else(posix).ok_or_else(|| {
        let known: Vec<String> = tz::db().available().map(|name| name.to_string()).collect();
        let by_city = |zone: &&str| {
            zone.rsplit('/').next().is_some_and(|city| city.eq_ignore_ascii_case(name))
        };
        let names = || known.iter().map(String::as_str);
        let help = match names().find(by_city).or_else(|| closest(name, names())) {
            Some(near) => format!("did you mean {near}?"),
            None => "name one like Europe/Berlin or UTC".to_owned(),
        };
        Error::Invalid(format!("no time zone is called `{name:.64}`; {help}"))
    })
}

fn parse_time(text: &str, zone: &TimeZone, now: Timestamp) -> Result<Timestamp, String> {
    let time_of_day = || {
        let time =
            Time::strptime("%H:%M", text).or_else(|_| Time::strptime("%H:%M:%S", text)).ok()?;
        let today = zone.to_datetime(now).date();
        let days = [Some(today), today.tomorrow().ok()].into_iter().flatten();
        days.filter_map(|day| zone.to_timestamp(day.to_datetime(time)).ok()).find(|at| *at > now)
    };
    let local = || zone.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    text.parse().ok().or_else(local).or_else(time_of_day).ok_or_else(|| {
        format!("`{text:.64}` is not a time; write it like 15:00, '2027-06-01 15:00' or 2027-06-01T15:00:00Z")
    })
}

#[test]
fn a_clock_that_jumps_neither_loses_nor_repeats_a_fire() {
    let at = |time: &str| format!("2027-{time}:00Z").parse::<Timestamp>().unwrap();
    let daily = Schedule { tz: Some("UTC".to_owned()), ..Schedule::cron("0 9 * * *") };
    let table = Timetable::new(&daily, at("03-10T08:00")).unwrap();
    let (fired, due) = (table.first, at("03-11T09:00"));
    assert_eq!(table.after(fired, at("03-15T12:00")), (Some(at("03-16T09:00")), 5));
    // A small correction passes nine o'clock again. After a large one, the old time was wrong.
    assert_eq!(table.reconsider(due, Some(fired), at("03-10T08:50")), due);
    assert_eq!(table.reconsider(due, Some(fired), at("01-01T00:00")), at("01-01T09:00"));
}
