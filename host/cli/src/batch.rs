//! `bghost batch`: runs a file of tasks to the end, with no session and no questions.

mod destination;
mod file;
mod log;
mod reports;

use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use bghost::policy::{Layer, Policy};
use bghost::{Caller, Cause, Host, Record, Snapshot, Status, TaskId, TaskSpec};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::{Notify, SetOnce};

use self::destination::Destination;
use self::file::{Item, Readiness};
use self::log::Log;
use crate::args::BatchArgs;
use crate::context::Context;
use crate::failure::{Failure, Result, STOPPED};
use crate::foreground::Signals;
use crate::{hosting, show};

/// How one item of the file ended.
enum End {
    Ran(Arc<Record>),
    /// It could not start, for this reason.
    Refused(String),
    /// It was not tried, for this reason.
    Skipped(String),
}

struct Outcome {
    end: End,
    /// What is wrong with it beyond what its record says.
    fault: Option<String>,
    is_good: bool,
}

/// An item on its way.
struct Run {
    item: Item,
    id: OnceCell<TaskId>,
    /// Whether what needs it may start: a task has succeeded, or a service is ready.
    usable: SetOnce<bool>,
    outcome: OnceCell<Outcome>,
}

struct Batch {
    host: Host,
    runs: Vec<Run>,
    log: Log,
    /// Nothing more may start.
    is_ending: Cell<bool>,
}

pub(crate) async fn run(context: &Context, args: BatchArgs) -> Result<u8> {
    let items = file::read(&args.file, context)?;
    let [junit, audit] =
        [&args.junit, &args.audit].map(|path| path.as_deref().map(Destination::new).transpose());
    let (junit, audit, mut signals) = (junit?, audit?, Signals::new()?);

    // It narrows, so no policy below can turn it off.
    let mut strict = Layer::new("bghost batch").narrowing();
    strict.fail_on_denial = Some(true);
    let mut builder =
        hosting::under_rules(context, args.rules)?.policy(Policy::default().with(strict));
    let journal = audit.as_ref().map(|_| tempfile::tempdir()).transpose()?;
    if let Some(folder) = &journal {
        builder = builder.session(folder.path()).whole_journal();
    }
    let host = builder.on_compile(show::compiling).build()?;
    args.jobs.inspect(|jobs| host.set_slots(*jobs as usize));
    let repository = Snapshot::of_repository(&host.grant(&TaskSpec::default())?);

    let log = Log::new(context.json, items.iter().map(|item| &*item.name));
    let runs = items.into_iter().map(|item| Run {
        item,
        id: OnceCell::new(),
        usable: SetOnce::new(),
        outcome: OnceCell::new(),
    });
    let batch = Batch { host, runs: runs.collect(), log, is_ending: Cell::new(false) };
    let was_interrupted = batch.run_all(&mut signals).await;

    for (path, worked) in repository.restore() {
        let end = if worked {
            "it is put back"
        } else {
            "it could not be put back, so do not run git here"
        };
        show::note(&format!("a task changed {}; {end}", path.display()));
    }
    let ended: Vec<_> =
        batch.runs.iter().filter_map(|run| Some((&run.item, run.outcome.get()?))).collect();
    let written = [
        junit.map(|file| file.write(reports::junit(&args.file, &ended).as_bytes())),
        audit.zip(journal).map(|(file, folder)| {
            file.write(std::fs::File::open(folder.path().join(bghost::JOURNAL_FILE))?)
        }),
    ];
    reports::summary(context.json, &ended).or_else(Failure::unless_reader_left)?;
    written.into_iter().flatten().collect::<Result<(), Failure>>()?;
    Ok(if was_interrupted {
        STOPPED
    } else {
        ended.iter().any(|(_, outcome)| !outcome.is_good).into()
    })
}

impl Batch {
    /// Returns whether a signal cut it short.
    async fn run_all(&self, signals: &mut Signals) -> bool {
        let (services, tasks): (Vec<&Run>, Vec<&Run>) =
            self.runs.iter().partition(|run| run.item.readiness.is_some());
        let [services, tasks] =
            [services, tasks].map(|runs| runs.into_iter().map(|run| self.see_through(run)));
        let (tasks_done, all_done) = (Notify::new(), Notify::new());
        let work = async {
            tokio::join!(FuturesUnordered::from_iter(services).count(), async {
                FuturesUnordered::from_iter(tasks).count().await;
                tasks_done.notify_one();
            });
            all_done.notify_one();
        };
        let end = async {
            let was_interrupted = signals.unless_raised(tasks_done.notified()).await.is_err();
            self.is_ending.set(true);
            self.host.shut_down().await;
            was_interrupted
        };
        let news = async {
            tokio::select! {
                () = self.pass_on_notices() => {}
                () = all_done.notified() => {}
            }
        };
        tokio::join!(work, end, news).1
    }

    async fn pass_on_notices(&self) {
        let mut queue = self.host.notifications();
        while let Some(notification) = queue.next().await {
            if let bghost::News::Notice { name, text } = &notification.news {
                self.log.notice(name, text).await;
            }
        }
    }

    async fn see_through(&self, run: &Run) {
        let outcome = match self.start(run).await {
            Ok(id) => self.accompany(run, id).await,
            Err(end) => Outcome { end, fault: None, is_good: false },
        };
        run.usable.set(outcome.is_good).ok();
        self.log.ended(&self.host, &run.item.name, &outcome).await;
        run.outcome.get_or_init(|| outcome);
    }

    async fn start(&self, run: &Run) -> Result<TaskId, End> {
        let mut caller = Caller::default();
        for need in run.item.needs.iter().map(|at| &self.runs[*at]) {
            if !*need.usable.wait().await && !self.is_ending.get() {
                return Err(End::Skipped(format!("it needs {}", need.item.name)));
            }
            caller.services.extend(need.id.get().filter(|_| need.item.readiness.is_some()));
        }
        let started = self.host.start_as(run.item.spec.clone(), caller).await;
        started.map(|started| *run.id.get_or_init(|| started.record.id)).map_err(|error| match self
            .is_ending
            .get()
        {
            true => End::Skipped("the batch was ending".to_owned()),
            false => End::Refused(error.to_string()),
        })
    }

    async fn accompany(&self, run: &Run, id: TaskId) -> Outcome {
        let readiness = run.item.readiness.as_ref();
        let look = |line: &str| {
            if readiness.is_some_and(|it| !run.usable.initialized() && it.line.is_match(line)) {
                run.usable.set(true).ok();
            }
        };
        let be_ready = async {
            let Readiness { line, patience } = readiness?;
            let is_late = tokio::time::timeout(*patience, run.usable.wait()).await.is_err();
            if is_late {
                run.usable.set(false).ok();
                self.host.stop(id).await.ok();
            }
            is_late.then(|| {
                format!("no line matched `{line}` within {}", humantime::format_duration(*patience))
            })
        };
        let end = async {
            let (record, ()) = tokio::join!(
                self.host.wait(id),
                self.log.follow(&self.host, id, &run.item.name, look)
            );
            let was_ready = readiness.is_some() && run.usable.set(false).is_err();
            (record, was_ready)
        };
        let ((record, was_ready), fault) = tokio::join!(end, be_ready);
        let record = match record {
            Ok(record) => record,
            Err(error) => {
                return Outcome { end: End::Refused(error.to_string()), fault, is_good: false };
            }
        };
        let (is_good, fault) = match readiness {
            None => (record.status == Status::Completed, None),
            Some(_) if record.cause == Some(bghost::Cause::SessionEnd) => {
                (record.denials.is_empty(), None)
            }
            Some(_) if was_ready => {
                (false, fault.or(Some("it ended before the batch did".to_owned())))
            }
            Some(_) => (false, Some("it ended before it was ready".to_owned())),
        };
        Outcome { end: End::Ran(record), fault, is_good }
    }
}

impl Outcome {
    fn record(&self) -> Option<&Record> {
        if let End::Ran(record) = &self.end { Some(record) } else { None }
    }

    fn status(&self) -> String {
        match &self.end {
            End::Skipped(_) => "skipped".to_owned(),
            End::Ran(record)
                if self.is_good || (record.status == Status::Stopped && self.fault.is_none()) =>
            {
                record.status.to_string()
            }
            _ => Status::Failed.to_string(),
        }
    }

    /// Why it is not good, with the fix for each denial.
    fn explanation(&self) -> String {
        match &self.end {
            End::Refused(reason) | End::Skipped(reason) => reason.clone(),
            End::Ran(record) => {
                let denials = record.denials.iter().map(show::denied);
                let why = match record.cause {
                    Some(Cause::SessionEnd) => {
                        [self.fault.clone(), Some("interrupted".to_owned()), None]
                    }
                    _ => [self.fault.clone(), show::cause(record), record.error.clone()],
                };
                why.into_iter().flatten().chain(denials).collect::<Vec<_>>().join("\n")
            }
        }
    }
}
