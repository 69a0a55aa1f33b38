//! Tasks, in words.

use std::io::{self, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use bghost::policy::Denial;
use bghost::{Cause, Progress, Record, Status};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{line, lines, note, report, say};
use crate::failure::{Failure, Result};

/// The ID of a task that has gone to the background.
pub(crate) fn started(record: &Record, json: bool) -> Result<()> {
    report(json, record, || record.id.to_string())
}

/// One line on how a task stands.
pub(crate) fn outcome(record: &Record) -> String {
    let time =
        record.duration_ms.map(|millis| format!(" after {}", duration(millis))).unwrap_or_default();
    let cause = cause(record).map(|cause| format!(" ({cause})")).unwrap_or_default();
    format!("{} {} {}{cause}{time}", record.id, line(&record.name), record.status)
}

/// What `wait` prints: a task's result on stdout, and how it ended on stderr.
pub(crate) fn ended(record: &Record, json: bool) -> Result<()> {
    if json {
        return report(true, record, String::new);
    }
    result(record)?;
    denials(record);
    note(&outcome(record));
    record.error.as_deref().inspect(|error| super::error(error));
    Ok(())
}

/// What follows a foreground task's own output. A task that simply exits gets no comment.
pub(crate) fn foreground_end(record: &Record, json: bool) -> Result<()> {
    let printed = if json { report(true, record, String::new) } else { result(record) };
    denials(record);
    match (&record.error, record.status) {
        (Some(error), _) if record.plugin.is_empty() || record.kind == bghost::Kind::Monitor => {
            super::error(error)
        }
        (Some(error), _) => super::error(&format!("{}: {error}", line(&record.plugin))),
        (None, Status::Stopped) => note(&outcome(record)),
        _ => {}
    }
    // A reader that has left does not change how the task ended.
    printed.or_else(Failure::unless_reader_left)
}

fn result(record: &Record) -> Result<()> {
    let Some(result) = &record.result else { return Ok(()) };
    let mut stdout = io::stdout().lock();
    let text = match stdout.is_terminal() {
        true => result.lines().map(line).collect::<Vec<_>>().join("\n"),
        false => result.strip_suffix('\n').unwrap_or(result).to_owned(),
    };
    Ok(stdout.write_all((text + "\n").as_bytes())?)
}

/// Each denial of a task, with its fix, on stderr.
pub(crate) fn denials(record: &Record) {
    for denial in &record.denials {
        say("denied", AnsiColor::Red, &explain(denial));
    }
    if record.denials_dropped > 0 {
        say("denied", AnsiColor::Red, &format!("{} more requests", record.denials_dropped));
    }
}

pub(crate) fn explain(denial: &Denial) -> String {
    format!("{}: {}\n  fix: {}", line(&denial.request), line(&denial.reason), line(&denial.fix))
}

/// Why it ended, unless its status says it all.
pub(crate) fn cause(record: &Record) -> Option<String> {
    match (record.cause?, record.exit_code, record.signal) {
        (Cause::Exit, Some(0), _) | (Cause::Stop, ..) => None,
        (Cause::Exit, Some(code), _) => Some(format!("exit {code}")),
        (Cause::Signal, _, Some(signal)) => Some(format!("signal {signal}")),
        (cause, ..) => Some(cause.to_string()),
    }
}

pub(crate) fn duration(millis: u64) -> String {
    let seconds = millis / 1000;
    match seconds {
        0 => format!("{millis}ms"),
        1..60 => format!("{seconds}.{}s", millis % 1000 / 100),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

fn progress(Progress { done, total, text }: &Progress) -> String {
    let total = total.map(|total| format!("/{total}")).unwrap_or_default();
    format!("{done}{total} {text}").trim_end().to_owned()
}

pub(crate) fn table(records: &[Record]) -> String {
    if records.is_empty() {
        return "No tasks. `bghost run -b` starts one.".to_owned();
    }
    let size = rustix::termios::tcgetwinsize(io::stdout());
    let width =
        size.ok().map(|size| usize::from(size.ws_col)).filter(|width| *width >= 60).unwrap_or(80);
    let name = |record: &Record| {
        format!("{}{}", if record.parent.is_some() { "└ " } else { "" }, line(&record.name))
    };
    let name_width =
        records.iter().map(|record| name(record).width()).max().unwrap_or(0).clamp(4, width / 4);
    let row = |id: &str,
               name: &str,
               kind: &str,
               status: (Style, &str),
               time: &str,
               detail: &str| {
        let (name, (style, status)) = (fit(name, name_width), status);
        let padding = " ".repeat(name_width - name.width());
        let detail = fit(detail, width - name_width - 42);
        let row = format!(
            "{id:<8}  {name}{padding}  {kind:<8}  {style}{status:<9}{style:#}  {time:>7}  {detail}"
        );
        row.trim_end().to_owned()
    };
    let rows = records.iter().map(|record| {
        let status = (
            Style::new().fg_color(status_color(record.status).map(Into::into)),
            &*record.status.to_string(),
        );
        let time = record.duration_ms.map(duration).unwrap_or_default();
        row(
            record.id.as_str(),
            &name(record),
            &record.kind.to_string(),
            status,
            &time,
            &detail(record),
        )
    });
    let heading = row("ID", "NAME", "KIND", (Style::new(), "STATUS"), "TIME", "DETAIL");
    [heading].into_iter().chain(rows).collect::<Vec<_>>().join("\n")
}

pub(crate) fn status_color(status: Status) -> Option<AnsiColor> {
    match status {
        Status::Completed => Some(AnsiColor::Green),
        Status::Failed => Some(AnsiColor::Red),
        Status::Asking | Status::Stopped => Some(AnsiColor::Yellow),
        _ => None,
    }
}

/// What matters most about a task, beside its status.
pub(crate) fn detail(record: &Record) -> String {
    let denied = record.denials.len() as u64 + record.denials_dropped;
    let latest = match &record.progress {
        Some(latest) if !record.has_ended() => Some(progress(latest)),
        _ => record
            .error
            .as_ref()
            .filter(|_| record.cause != Some(Cause::Timeout))
            .or(record.result.as_ref())
            .and_then(|text| text.lines().next())
            .map(str::to_owned),
    };
    // Without the year and the offset, which would not fit in 80 columns.
    let next = record.next_fire.as_ref().and_then(|time| time.get(5..16));
    let next = next.map(|time| format!("next {}", time.replace('T', " ")));
    let cause = cause(record).filter(|_| record.cause != Some(Cause::Denied) || denied == 0);
    let parts = [next, cause, (denied > 0).then(|| format!("{denied} denied")), latest];
    line(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

/// `text`, shortened to `width` columns.
pub(crate) fn fit(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// All that is known about one task.
pub(crate) fn details(record: &Record) -> String {
    let status = cause(record)
        .map_or(record.status.to_string(), |cause| format!("{} ({cause})", record.status));
    let usage = record.usage.iter().map(|(name, amount)| format!("{amount} {name}"));
    let fields = [
        ("id", Some(record.id.to_string())),
        ("name", Some(line(&record.name))),
        ("kind", Some(record.kind.to_string())),
        ("plugin", Some(line(&record.plugin)).filter(|name| !name.is_empty())),
        ("parent", record.parent.map(|id| id.to_string())),
        ("status", Some(status)),
        ("started", record.started_at.clone()),
        ("next", record.next_fire.clone()),
        ("time", record.duration_ms.map(duration)),
        ("progress", record.progress.as_ref().map(|latest| line(&progress(latest)))),
        (
            "usage",
            Some(line(&usage.collect::<Vec<_>>().join(", "))).filter(|text| !text.is_empty()),
        ),
        ("output", record.output_file.as_ref().map(|path| line(&path.to_string_lossy()))),
        ("respawn", record.respawned_as.map(|id| id.to_string())),
        ("result", record.result.as_deref().map(lines)),
        ("error", record.error.as_deref().map(lines)),
    ];
    let denials = record.denials.iter().map(|denial| ("denied", Some(explain(denial))));
    let shown = fields.into_iter().chain(denials).filter_map(|(label, value)| {
        Some(format!("{label:<9} {}", value?.replace("\n  ", "\n          ")))
    });
    shown.collect::<Vec<_>>().join("\n")
}

pub(crate) fn denied(denial: &Denial) -> String {
    format!("denied: {}", explain(denial))
}
