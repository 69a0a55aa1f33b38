//! What the panel knows, and what each key does to it.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use bghost::{Notification, Record, Status, TaskId};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::show;

const MAX_OUTPUT: usize = 128 << 10;
const MAX_NEWS: usize = 50;
/// The session forgets old tasks without a word, and so does the panel past this many.
const MAX_ENDED: usize = 10_000;

pub(super) enum Action {
    Quit,
    Attach(TaskId),
    Call(&'static str, TaskId),
}

pub(super) struct Known {
    pub(super) record: Record,
    /// When the record was true.
    heard: Instant,
    arrival: usize,
}

impl Known {
    pub(super) fn age_ms(&self) -> Option<u64> {
        let since =
            if self.record.has_ended() { 0 } else { self.heard.elapsed().as_millis() as u64 };
        Some(self.record.duration_ms? + since)
    }
}

#[derive(Default)]
pub(super) struct Panel {
    tasks: HashMap<TaskId, Known>,
    arrivals: usize,
    selected: Option<TaskId>,
    pub(super) filter: String,
    pub(super) is_typing: bool,
    /// The end of the selected task's output.
    pub(super) output: Vec<u8>,
    /// The latest notifications, a line each.
    pub(super) news: VecDeque<String>,
    last_seq: u64,
    /// What went wrong with the last key.
    pub(super) status: Option<String>,
}

impl Panel {
    pub(super) fn fill(&mut self, records: Vec<Record>) {
        records.into_iter().for_each(|record| self.update(record));
        let rows = self.rows();
        let best = rows.iter().find(|(_, task)| !task.record.has_ended()).or(rows.last());
        self.selected = self
            .selected
            .filter(|id| self.tasks.contains_key(id))
            .or(best.map(|(_, task)| task.record.id));
    }

    pub(super) fn update(&mut self, record: Record) {
        self.arrivals += 1;
        let known = self.tasks.get(&record.id);
        // A list can be older than a change that came before it.
        if !known.is_some_and(|known| known.record.has_ended() && !record.has_ended()) {
            let arrival = known.map_or(self.arrivals, |known| known.arrival);
            self.tasks.insert(record.id, Known { record, heard: Instant::now(), arrival });
        }
        if self.arrivals.is_multiple_of(MAX_ENDED) {
            self.tasks.retain(|_, task| {
                !task.record.has_ended() || task.arrival + 3 * MAX_ENDED > self.arrivals
            });
        }
    }

    pub(super) fn hear(&mut self, notification: Notification) {
        if notification.seq > self.last_seq {
            self.last_seq = notification.seq;
            let text = show::notification(&notification);
            self.news
                .extend(text.lines().filter(|line| !line.starts_with("  ")).map(str::to_owned));
            self.news.drain(..self.news.len().saturating_sub(MAX_NEWS));
        }
    }

    pub(super) fn clear_output(&mut self) {
        self.output.clear();
    }

    pub(super) fn add_output(&mut self, bytes: &[u8]) {
        self.output.extend(bytes);
        self.output.drain(..self.output.len().saturating_sub(MAX_OUTPUT));
    }

    pub(super) fn records(&self) -> impl Iterator<Item = &Record> {
        self.tasks.values().map(|task| &task.record)
    }

    pub(super) fn has_running(&self) -> bool {
        self.records().any(|record| !record.has_ended() && record.status != Status::Queued)
    }

    pub(super) fn selected(&self) -> Option<&Record> {
        Some(&self.tasks.get(&self.selected?)?.record)
    }

    /// The tasks that pass the filter, each below its parent and with its depth.
    pub(super) fn rows(&self) -> Vec<(usize, &Known)> {
        let filter = self.filter.to_lowercase();
        let passes = |Known { record, .. }: &&Known| {
            filter.is_empty()
                || format!("{} {} {} {}", record.id, record.name, record.kind, record.status)
                    .to_lowercase()
                    .contains(&filter)
        };
        let lineage = |task: &Known| {
            let above =
                std::iter::successors(Some(task), |task| self.tasks.get(&task.record.parent?));
            above.map(|task| task.arrival).collect::<Vec<_>>().into_iter().rev().collect::<Vec<_>>()
        };
        let mut rows: Vec<_> =
            self.tasks.values().filter(passes).map(|task| (lineage(task), task)).collect();
        rows.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        rows.into_iter().map(|(lineage, task)| (lineage.len() - 1, task)).collect()
    }

    /// Moves the selection by `rows`, and keeps it on a task that is shown.
    pub(super) fn step(&mut self, rows: isize) {
        let ids: Vec<TaskId> = self.rows().iter().map(|(_, task)| task.record.id).collect();
        let at = ids
            .iter()
            .position(|id| Some(*id) == self.selected)
            .map_or(0, |at| at.saturating_add_signed(rows));
        self.selected = ids.get(at).or(ids.last()).copied();
    }

    pub(super) fn press(&mut self, key: KeyEvent) -> Option<Action> {
        self.status = None;
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return Some(Action::Quit);
            }
            KeyCode::Up => self.step(-1),
            KeyCode::Down => self.step(1),
            KeyCode::PageUp => self.step(-10),
            KeyCode::PageDown => self.step(10),
            KeyCode::Home => self.step(isize::MIN),
            KeyCode::End => self.step(isize::MAX),
            KeyCode::Esc => (self.filter, self.is_typing) = (String::new(), false),
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Backspace if self.is_typing => _ = self.filter.pop(),
            KeyCode::Char(letter) if self.is_typing => self.filter.push(letter),
            KeyCode::Char('k') => self.step(-1),
            KeyCode::Char('j') => self.step(1),
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Char('q') => return Some(Action::Quit),
            KeyCode::Char('a') | KeyCode::Enter => return self.selected.map(Action::Attach),
            KeyCode::Char('s') => return self.selected.map(|id| Action::Call("task/stop", id)),
            KeyCode::Char('r') => return self.selected.map(|id| Action::Call("task/respawn", id)),
            _ => {}
        }
        self.step(0);
        None
    }
}
