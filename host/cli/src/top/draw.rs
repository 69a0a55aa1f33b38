//! Drawing the panel.

use std::env;

use bghost::{Record, Status};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length, Max};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Cell, Paragraph, Row, Table};
use unicode_width::UnicodeWidthStr;

use super::panel::{Known, Panel};
use crate::show;

const KEYS: [(&str, &str); 6] = [
    ("↑↓", "select"),
    ("a", "attach"),
    ("s", "stop"),
    ("r", "respawn"),
    ("/", "filter"),
    ("q", "quit"),
];
const BAR: u64 = 10;

pub(super) fn draw(frame: &mut Frame<'_>, panel: &Panel) {
    let (rows, selected) = (panel.rows(), panel.selected());
    let denials = selected.iter().flat_map(|record| &record.denials).map(show::explain);
    let denials: Vec<String> =
        denials.flat_map(|text| text.lines().map(str::to_owned).collect::<Vec<_>>()).collect();
    let section = |lines: usize| if lines == 0 { Length(0) } else { Max(lines.min(4) as u16 + 1) };
    let table_height = (rows.len().max(1) + 1).min(usize::from(frame.area().height) * 2 / 5).max(2);
    let heights = [
        Length(1),
        Length(table_height as u16),
        Fill(1),
        section(denials.len()),
        section(panel.news.len()),
        Length(1),
    ];
    let [heading, table, output, denied, news, keys] =
        Layout::vertical(heights).areas(frame.area());

    frame.render_widget(counts(panel), heading);
    draw_table(frame, table, &rows, selected);
    let lines = panel.output.split_inclusive(|byte| *byte == b'\n').rev().map(show::output_line);
    let ending = selected.iter().flat_map(|record| [&record.error, &record.result]).flatten();
    let ending = ending.flat_map(|text| text.lines().rev()).map(show::line);
    let title = selected
        .map_or("Output".to_owned(), |record| format!("Output of {}", show::line(&record.name)));
    draw_last(frame, output, &title, ending.chain(lines), Style::new());
    draw_last(frame, denied, "Denied", denials.into_iter().rev(), colored(Status::Failed));
    draw_last(frame, news, "Notifications", panel.news.iter().rev().cloned(), Style::new());
    frame.render_widget(footer(panel), keys);
}

fn colored(status: Status) -> Style {
    let color = show::status_color(status)
        .filter(|_| env::var_os("NO_COLOR").is_none_or(|it| it.is_empty()));
    color.map_or(Style::new(), |color| {
        Style::new().fg(Color::Indexed(anstyle::Ansi256Color::from(color).0))
    })
}

fn counts(panel: &Panel) -> Line<'static> {
    use Status::*;
    let mut line = Line::from("bghost".bold());
    for status in [Running, Asking, Queued, Scheduled, Completed, Failed, Stopped] {
        if let count @ 1.. = panel.records().filter(|record| record.status == status).count() {
            line.push_span(Span::styled(format!("  {count} {status}"), colored(status)));
        }
    }
    line
}

fn draw_table(
    frame: &mut Frame<'_>,
    area: Rect,
    rows: &[(usize, &Known)],
    selected: Option<&Record>,
) {
    let is_selected = |task: &Known| selected.is_some_and(|record| record.id == task.record.id);
    let (room, at) = (
        usize::from(area.height).saturating_sub(1),
        rows.iter().position(|(_, task)| is_selected(task)),
    );
    let first = at.unwrap_or(0).saturating_sub(room / 2).min(rows.len().saturating_sub(room));
    // The other columns and the gaps take 42.
    let shared = usize::from(area.width).saturating_sub(42);
    let longest =
        rows[first..].iter().take(room).map(|(depth, task)| 2 * depth + task.record.name.width());
    let name_width = longest.max().unwrap_or(0).min(shared * 2 / 5).max(4);
    let detail_width = shared.saturating_sub(name_width);
    let row = |(depth, task): &(usize, &Known)| {
        let record = &task.record;
        let branch =
            depth.checked_sub(1).map(|above| "  ".repeat(above) + "└ ").unwrap_or_default();
        let cells = [
            Cell::new(record.id.to_string()),
            Cell::new(show::fit(&(branch + &show::line(&record.name)), name_width)),
            Cell::new(record.kind.to_string()),
            Cell::new(record.status.to_string()).style(if is_selected(task) {
                Style::new()
            } else {
                colored(record.status)
            }),
            Cell::new(
                Line::from(task.age_ms().map(show::duration).unwrap_or_default()).right_aligned(),
            ),
            Cell::new(show::fit(
                &(bar(record).unwrap_or_default() + &show::detail(record)),
                detail_width,
            )),
        ];
        Row::new(cells).style(if is_selected(task) {
            Style::new().reversed()
        } else {
            Style::new()
        })
    };
    let widths = [Length(8), Length(name_width as u16), Length(8), Length(9), Length(7), Fill(1)];
    let heading = Row::new(["ID", "NAME", "KIND", "STATUS", "    AGE", "DETAIL"]).bold();
    frame.render_widget(
        Table::new(rows[first..].iter().take(room).map(row), widths)
            .header(heading)
            .column_spacing(2),
        area,
    );
}

fn bar(record: &Record) -> Option<String> {
    let progress = record.progress.as_ref().filter(|_| !record.has_ended())?;
    let done = (u128::from(progress.done) * u128::from(BAR))
        .checked_div(progress.total?.into())?
        .min(BAR.into()) as usize;
    Some("█".repeat(done) + &"░".repeat(BAR as usize - done) + " ")
}

/// As many `lines` as fit under a title. They come from the last to the first.
fn draw_last(
    frame: &mut Frame<'_>,
    area: Rect,
    title: &str,
    lines: impl Iterator<Item = String>,
    style: Style,
) {
    let mut lines: Vec<Line<'_>> = lines
        .take(usize::from(area.height).saturating_sub(1))
        .map(|line| Line::styled(line, style))
        .collect();
    lines.reverse();
    let block = Block::new().borders(Borders::TOP).title(format!("─ {title} "));
    frame.render_widget(Paragraph::new(lines).block(block), area);
}

fn footer(panel: &Panel) -> Line<'static> {
    match (&panel.status, &*panel.filter) {
        (Some(problem), _) => Line::styled(show::line(problem), colored(Status::Failed)),
        (None, filter) if panel.is_typing => format!("/{}▏", show::line(filter)).into(),
        (None, filter) => {
            let keys = KEYS.iter().flat_map(|(key, act)| [key.bold(), format!(" {act}  ").into()]);
            keys.chain(
                (!filter.is_empty())
                    .then(|| format!("/{} (Esc clears)", show::line(filter)).into()),
            )
            .collect()
        }
    }
}
