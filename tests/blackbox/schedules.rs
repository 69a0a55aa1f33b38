//! Schedules: their times, and what their fires do.

use std::thread::sleep;
use std::time::Duration;

use bghost::Schedule;
use chrono::{DateTime, SecondsFormat};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Rpc, World, eventually, run, signal};

fn fires(events: &[Value]) -> Vec<&Value> {
    events.iter().filter(|event| event["type"] == "fired").collect()
}

fn jobs(world: &World) -> Vec<Value> {
    world.tasks().into_iter().filter(|task| task["kind"] == "job").collect()
}

#[test]
fn expressions_have_their_posix_meaning() {
    let world = World::new();
    // 2027-01-02 is a Saturday.
    for (expression, days) in [
        ("0 9 * * 1-5", ["01-04T09", "01-05T09", "01-06T09"]),
        ("0 9 * * 0", ["01-03T09", "01-10T09", "01-17T09"]),
        ("0 9 * * 7", ["01-03T09", "01-10T09", "01-17T09"]),
        (" 0  9 * * MON ", ["01-04T09", "01-11T09", "01-18T09"]),
        ("0 9 * * fri-sun", ["01-03T09", "01-08T09", "01-09T09"]),
        (" @daily", ["01-03T00", "01-04T00", "01-05T00"]),
        ("0 0 13 * 5", ["01-08T00", "01-13T00", "01-15T00"]),
        ("0 0 31 Jan-may *", ["01-31T00", "03-31T00", "05-31T00"]),
    ] {
        let line = format!("cron '{expression}' --tz UTC --preview 3 --from 2027-01-02T12:00:00Z");
        world
            .run(&line)
            .clean()
            .prints(&days.map(|day| format!("2027-{day}:00:00+00:00\n")).concat());
    }
    assert_eq!(world.run("session status --json").json()["running"], false);
}

#[test]
fn a_time_of_day_comes_once_through_a_clock_change_and_a_rhythm_goes_on() {
    let world = World::new().with("TZ", "America/New_York");
    for (expression, from, times) in [
        ("30 2 * * *", "03-13T12:00:00Z", ["03-14T03:00:00-04:00", "03-15T02:30:00-04:00"]),
        ("30 2 * * *", "03-14T06:59:59Z", ["03-14T03:00:00-04:00", "03-15T02:30:00-04:00"]),
        ("0,30 2,3 * * *", "03-13T12:00:00Z", ["03-14T03:00:00-04:00", "03-14T03:30:00-04:00"]),
        ("30 * * * *", "03-14T06:00:00Z", ["03-14T01:30:00-05:00", "03-14T03:30:00-04:00"]),
        ("30 1 * * *", "11-06T12:00:00Z", ["11-07T01:30:00-04:00", "11-08T01:30:00-05:00"]),
        ("30 1 * * *", "11-07T06:10:00Z", ["11-08T01:30:00-05:00", "11-09T01:30:00-05:00"]),
        ("30 * * * *", "11-07T05:00:00Z", ["11-07T01:30:00-04:00", "11-07T01:30:00-05:00"]),
    ] {
        let line = format!("cron '{expression}' --preview 2 --from 2027-{from}");
        world.run(&line).prints(&times.map(|time| format!("2027-{time}\n")).concat());
    }
}

#[test]
fn at_and_every_name_their_times() {
    let world = World::new();
    for (when, times) in [
        ("--at 9:30", "2027-01-03T09:30:00+01:00\n"),
        ("--at 15:00:30", "2027-01-02T15:00:30+01:00\n"),
        ("--at '2027-06-01 15:00'", "2027-06-01T15:00:00+02:00\n"),
        ("--at 2027-06-01T15:00:00Z", "2027-06-01T17:00:00+02:00\n"),
        ("--every 90m", "2027-01-02T14:30:00+01:00\n2027-01-02T16:00:00+01:00\n"),
        ("--every 90m --once", "2027-01-02T14:30:00+01:00\n"),
    ] {
        let line =
            format!("cron {when} --tz europe/berlin --preview 2 --from 2027-01-02T12:00:00Z");
        world.run(&line).prints(times);
    }
}

#[test]
fn expressions_agree_with_croner() {
    let field = |least: u32, most: u32| {
        let range =
            (least..=most, least..=most).prop_map(|(a, b)| format!("{}-{}", a.min(b), a.max(b)));
        let item = prop_oneof![
            (least..=most).prop_map(|value| value.to_string()),
            range.clone(),
            (range, 1..6).prop_map(|(range, step)| format!("{range}/{step}")),
        ];
        prop_oneof![
            Just("*".to_owned()),
            (1..6).prop_map(|step| format!("*/{step}")),
            prop::collection::vec(item, 1..4).prop_map(|items| items.join(",")),
        ]
    };
    let fields = [field(0, 59), field(0, 23), field(1, 31), field(1, 12), field(0, 7)];
    let config = Config {
        cases: 2000,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..Config::default()
    };
    let checked = TestRunner::new(config).run(
        &(fields, 1_700_000_000..2_000_000_000i64),
        |(fields, from)| {
            let (text, from) = (fields.join(" "), DateTime::from_timestamp(from, 0).unwrap());
            let show = |time: DateTime<_>| time.to_rfc3339_opts(SecondsFormat::Secs, false);
            let reference: croner::Cron = text.parse().unwrap();
            let expected: Vec<String> = reference.iter_after(from).take(5).map(show).collect();
            let mut schedule = Schedule::cron(text);
            schedule.tz = Some("UTC".to_owned());
            prop_assert_eq!(schedule.preview(Some(&show(from)), 5).unwrap_or_default(), expected);
            Ok(())
        },
    );
    checked.unwrap();
}

#[test]
fn a_wrong_schedule_is_refused_with_the_wrong_part_named() {
    let world = World::new();
    for (line, problem) in [
        ("'0 0 30 2 *'", "never fires"),
        ("'0 0 9 * * *'", "five fields"),
        ("'60 * * * *'", "`60` is wrong as the minute"),
        ("'8,8* * * 6 *'", "`8,8*` is wrong as the minute"),
        ("'0 0 ? * *'", "`?` is wrong as the day of the month"),
        ("'0 9-5 * * *'", "`9-5` is wrong as the hour"),
        ("'0 0 0 * *'", "`0` is wrong as the day of the month"),
        ("'0 0 * foo *'", "`foo` is wrong as the month"),
        ("'0 0 * * 8'", "`8` is wrong as the day of the week"),
        ("'0 0 * * */0'", "`*/0` is wrong as the day of the week"),
        ("' @daily' --tz Europe/Berln", "did you mean Europe/Berlin?"),
        ("' @daily' --tz tokyo", "did you mean Asia/Tokyo?"),
        ("' @daily' --tz UTC+2", "no time zone is called"),
        ("--at 2020-01-01T00:00:00Z", "in the past"),
        ("--at soon", "`soon` is not a time"),
        ("--every 1ms", "every 100ms at most"),
        ("--every 1s --foreground", "runs in the background"),
        ("--every 1s --sh true", "cannot be used with"),
    ] {
        world.run(&format!("cron {line} --prompt hello")).exits(2).says(problem);
    }
    world.run("cron ' @daily'").exits(2).says("--prompt TEXT");
    assert_eq!(world.run("session status --json").json()["running"], false);
}

#[test]
fn a_prompt_is_queued_and_a_single_fire_ends_the_schedule() {
    let world = World::new();
    let id = world.run("cron --every 100ms --once --prompt 'look <here>'").id();
    let ended = world.wait(&id);
    assert_eq!((&ended["status"], &ended["next_fire"]), (&json!("completed"), &Value::Null));
    world
        .run("events --format xml")
        .shows("<prompt>look &lt;here&gt;</prompt>")
        .shows("<missed>0<");
}

#[test]
fn it_waits_in_the_table_without_a_slot_and_is_lost_with_its_host() {
    let world = World::new();
    world.run("session start --jobs 1").ok();
    let id = world.run("cron --at 2099-06-01T15:00:00Z --tz UTC --lock db --prompt later").id();
    let task = world.task(&id);
    assert_eq!([&task["kind"], &task["status"]], ["schedule", "scheduled"]);
    assert_eq!(task["next_fire"], "2099-06-01T15:00:00+00:00");
    world.run("tasks").shows("next 06-01 15:00");
    world.run(&format!("send {id} hello")).fails().says("is a schedule");
    assert_eq!(world.wait(&world.start("--lock db @hello"))["status"], "completed");
    world.kill_session();
    assert_eq!(world.task(&id)["cause"], "lost");
    assert_eq!(
        world.task(&world.run(&format!("respawn {id}")).id())["next_fire"],
        task["next_fire"]
    );
}

#[test]
fn unread_fires_collapse_into_one_and_none_follows_a_stop() {
    let world = World::new();
    let id = world.run("cron --every 100ms --prompt tick").id();
    sleep(Duration::from_millis(700));
    world.run(&format!("stop {id}")).ok();
    // They stay one through the journal.
    world.kill_session();
    let events = world.events();
    assert_eq!(fires(&events).len(), 1, "{events:?}");
    assert!(fires(&events)[0]["missed"].as_u64() >= Some(3), "{events:?}");
    assert_eq!(events.last().unwrap()["cause"], "stop");
    sleep(Duration::from_millis(300));
    assert!(world.events().is_empty());
}

#[test]
fn the_fires_that_the_host_sleeps_through_become_one() {
    let world = World::new();
    let mut client = Rpc::connect(&world);
    client.call("task/start", json!({"schedule": {"every_ms": 200, "prompt": "tick"}}));
    let session = world.session_pid();
    signal(session, Signal::STOP);
    sleep(Duration::from_millis(1500));
    signal(session, Signal::CONT);
    let missed = (0..3).map(|_| {
        let fire = client.pushed("queue/notification");
        client.call("queue/ack", json!({ "seq": fire["seq"] }));
        fire["missed"].as_u64().unwrap()
    });
    assert!(missed.max() >= Some(5));
}

#[test]
fn a_job_runs_as_a_child_under_the_schedules_grant() {
    let world = World::new();
    world.write("../outside/note", "from outside\n");
    let once = |flags: &str| {
        let mut command = world.command(&format!("cron --every 100ms --once {flags} --sh"));
        let id = run(command.arg("echo $GIVEN; cat ../outside/note").env("GIVEN", "given")).id();
        assert_eq!(world.wait(&id)["status"], "completed");
        let events = world.events();
        assert_eq!([&events[0]["type"], &events[1]["type"]], ["fired", "finished"]);
        assert_eq!([&events[0]["started"], &events[1]["parent"]], [&events[1]["id"], &json!(id)]);
        events[1].clone()
    };
    assert_eq!(once("--env GIVEN --allow Read(../outside)")["tail"], "given\nfrom outside");
    let refused = once("");
    assert!(refused["exit_code"] == 1 && !refused["tail"].as_str().unwrap().contains("given"));

    let id = world.run("cron --every 100ms --once -- @answer").id();
    world.wait(&id);
    assert_eq!(jobs(&world).last().unwrap()["result"], "42");
}

#[test]
fn what_would_be_denied_is_refused_when_the_schedule_is_made() {
    let world = World::new();
    world.run("cron ' @daily' --sh 'rm x' --deny 'Bash(rm *)'").exits(126).says("Bash(rm x)");
    assert!(world.tasks().is_empty());
    world.run("cron ' @daily' --sh 'rm x'").id();
}

#[test]
fn runs_do_not_overlap_and_a_stop_ends_the_one_that_is_going() {
    let world = World::new();
    let script = "until [ -e go ]; do sleep 0.05; done; rm go";
    let id = world.run(&format!("cron --every 100ms --lock db --sh '{script}'")).id();
    eventually("the first run", || (jobs(&world).len() == 1).then_some(()));
    sleep(Duration::from_millis(600));
    assert_eq!((jobs(&world).len(), fires(&world.events()).len()), (1, 1));
    world.write("go", "");
    eventually("the second run", || (jobs(&world).len() == 2).then_some(()));
    assert!(fires(&world.events())[0]["missed"].as_u64() >= Some(4));
    sleep(Duration::from_millis(200));
    world.run(&format!("stop {id}")).ok();
    sleep(Duration::from_millis(200));
    let causes: Vec<Value> = jobs(&world).iter().map(|job| job["cause"].clone()).collect();
    assert_eq!(causes, ["exit", "parent"]);
}

#[test]
fn a_timeout_is_each_jobs_and_not_the_schedules() {
    let world = World::new();
    let id = world.run("cron --every 100ms --timeout 50ms -- @worker receive").id();
    let timed_out = || jobs(&world).iter().filter(|job| job["cause"] == "timeout").count();
    eventually("two runs", || (timed_out() >= 2).then_some(()));
    assert_eq!(world.task(&id)["status"], "scheduled");
}
