//! Whatever the order of events: a task reaches one final state, its owner hears of it once, and
//! when `stop` returns nothing of it is left.

use std::collections::HashMap;
use std::sync::Arc;

use bghost::{Caller, Host, News, Notification, Record, TaskId};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tokio::task::JoinSet;

use crate::library::{builder, worker};
use crate::support::World;

/// Each ends on a message, except the first, which ends at once, and the last, which never does.
const GUESTS: [&str; 6] = [
    "result x",
    "receive",
    "heed receive",
    "spawn receive receive",
    "spawn 'spawn receive receive' receive",
    "spin",
];

#[derive(Debug, Clone)]
enum Step {
    Start { guest: &'static str, background: bool, locked: bool },
    Stop(Index),
    Exit(Index),
    ExitAndStop(Index),
    Background(Index),
    Wait(Index),
    GiveUpWaiting(Index),
    Acknowledge,
    Pause,
}

fn step() -> impl Strategy<Value = Step> {
    let start = (select(&GUESTS[..]), any::<bool>(), prop::bool::weighted(0.2));
    let on_task: &[fn(Index) -> Step] = &[
        Step::Stop,
        Step::Exit,
        Step::ExitAndStop,
        Step::Background,
        Step::Wait,
        Step::GiveUpWaiting,
    ];
    prop_oneof![
        3 => start.prop_map(|(guest, background, locked)| Step::Start { guest, background, locked }),
        6 => (select(on_task), any::<Index>()).prop_map(|(step, task)| step(task)),
        1 => Just(Step::Acknowledge),
        1 => Just(Step::Pause),
    ]
}

#[derive(Default)]
struct Heard {
    announced: HashMap<TaskId, Vec<Arc<Record>>>,
    handed_over: HashMap<TaskId, Vec<Arc<Record>>>,
    last_seq: u64,
}

impl Heard {
    fn read(&mut self, notifications: Vec<Arc<Notification>>) {
        for notification in notifications {
            assert!(notification.seq > self.last_seq);
            self.last_seq = notification.seq;
            if let News::Finished { record, .. } = &notification.news {
                assert!(
                    !self.handed_over.contains_key(&record.id),
                    "announced after it was handed over"
                );
                self.announced.entry(record.id).or_default().push(record.clone());
            }
        }
    }

    fn hand_over(&mut self, record: Arc<Record>) {
        if record.has_ended() {
            self.handed_over.entry(record.id).or_default().push(record);
        }
    }
}

async fn stop(host: &Host, id: TaskId, heard: &mut Vec<Arc<Record>>) {
    heard.push(host.stop(id).await.unwrap());
    let mut family = vec![id];
    for task in host.list() {
        if task.id == id || task.parent.is_some_and(|parent| family.contains(&parent)) {
            assert!(task.has_ended(), "{task:?} outlived a stop");
            family.push(task.id);
        }
    }
}

async fn check(host: Host, steps: Vec<Step>) {
    let (mut queue, mut changes) = (host.notifications(), host.changes());
    let (mut heard, mut waiters, mut stopped) = (Heard::default(), JoinSet::new(), Vec::new());
    for step in steps {
        let tasks = host.list();
        let pick = |index: &Index| index.get(&tasks).id;
        match step {
            Step::Start { guest, background, locked } => {
                let mut spec = worker(guest);
                (spec.background, spec.lock) =
                    (Some(background), locked.then(|| "lock".to_owned()));
                let started = host.start_as(spec, Caller::default()).await.unwrap();
                if !background {
                    waiters.spawn(started.leave_foreground());
                }
            }
            Step::Acknowledge => {
                while let Some(record) = waiters.try_join_next() {
                    heard.hand_over(record.unwrap());
                }
                heard.read(queue.queued(usize::MAX));
                host.acknowledge(heard.last_seq);
            }
            Step::Pause => tokio::time::sleep(std::time::Duration::from_millis(1)).await,
            _ if tasks.is_empty() => {}
            Step::Stop(task) => stop(&host, pick(&task), &mut stopped).await,
            Step::Exit(task) => _ = host.send(pick(&task), "exit"),
            Step::ExitAndStop(task) => {
                host.send(pick(&task), "exit").ok();
                stop(&host, pick(&task), &mut stopped).await;
            }
            Step::Background(task) => _ = host.move_to_background(pick(&task)).unwrap(),
            // Only the session's own tasks: waiting for a child does not speak for its parent.
            Step::Wait(task) | Step::GiveUpWaiting(task) if task.get(&tasks).parent.is_some() => {}
            Step::Wait(task) => {
                let (host, id) = (host.clone(), pick(&task));
                waiters.spawn(async move { host.wait(id).await.unwrap() });
            }
            Step::GiveUpWaiting(task) => {
                let waiting = tokio::time::timeout(
                    std::time::Duration::from_millis(1),
                    host.wait(pick(&task)),
                );
                waiting.await.into_iter().for_each(|record| heard.hand_over(record.unwrap()));
            }
        }
    }
    host.shut_down().await;
    waiters.join_all().await.into_iter().for_each(|record| heard.hand_over(record));
    heard.read(queue.queued(usize::MAX));

    let changes: Vec<_> = std::iter::from_fn(|| changes.try_recv().ok()).collect();
    for task in host.list() {
        let own: Vec<_> = changes.iter().filter(|record| record.id == task.id).collect();
        assert_eq!(
            (own.iter().filter(|record| record.has_ended()).count(), own.last()),
            (1, Some(&&task))
        );
        let [announced, handed_over] = [&heard.announced, &heard.handed_over]
            .map(|all| all.get(&task.id).cloned().unwrap_or_default());
        assert!(
            announced.len() <= 1 && announced.len() + handed_over.len() >= 1,
            "{task:?} was announced {} times",
            announced.len()
        );
        let told = announced
            .iter()
            .chain(&handed_over)
            .chain(stopped.iter().filter(|record| record.id == task.id));
        told.for_each(|record| assert_eq!(record, &task));
    }
}

#[test]
fn each_task_ends_once_and_is_heard_of_once() {
    let world = World::new();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(3).enable_all().build().unwrap();
    let config = Config {
        cases: 100,
        rng_seed: RngSeed::Fixed(2027),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&prop::collection::vec(step(), 1..40), |steps| {
        let host =
            builder(&world, "'Plugin'").slots(3).runtime(runtime.handle().clone()).build().unwrap();
        runtime.block_on(check(host, steps));
        Ok(())
    });
    outcome.unwrap();
}
