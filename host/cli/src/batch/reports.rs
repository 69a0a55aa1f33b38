//! A batch's summary, and its JUnit XML.

use std::fmt::Write as _;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anstyle::Style;
use bghost::Status;
use serde_json::json;
use unicode_width::UnicodeWidthStr;

use super::file::Item;
use super::log::defused;
use super::{End, Outcome};
use crate::failure::Result;
use crate::show;

/// How much of the end of a task's output stands in the XML.
const MAX_OUTPUT: u64 = 64 << 10;

type Ended<'a> = [(&'a Item, &'a Outcome)];

pub(super) fn summary(json: bool, ended: &Ended<'_>) -> Result<()> {
    if json {
        return ended.iter().try_for_each(|(item, outcome)| {
            let mut fields = outcome.record().map_or_else(
                || json!({"name": item.name, "error": outcome.explanation()}),
                |it| json!(it),
            );
            (fields["status"], fields["output_file"]) = (json!(outcome.status()), json!(null));
            outcome.fault.iter().for_each(|fault| fields["error"] = json!(fault));
            // JSON holds a `#` only in a string, and there this reads the same and is no command.
            show::report(false, &(), || fields.to_string().replace('#', "\\u0023"))
        });
    }
    let width = ended.iter().map(|(item, _)| item.name.width()).max().unwrap_or(0).clamp(4, 32);
    let mut text = format!("\n{:width$}  {:9}  {:>7}  DETAIL\n", "NAME", "STATUS", "TIME");
    for (item, outcome) in ended {
        let is_skipped = matches!(outcome.end, End::Skipped(_));
        let color = show::status_color(if outcome.is_good {
            Status::Completed
        } else if is_skipped {
            Status::Stopped
        } else {
            Status::Failed
        });
        let (style, name) = (
            Style::new().fg_color(color.map(Into::into)),
            show::fit(&show::line(&item.name), width),
        );
        let time = outcome
            .record()
            .and_then(|record| record.duration_ms)
            .map(show::duration)
            .unwrap_or_default();
        let why = if outcome.is_good { String::new() } else { outcome.explanation() };
        let why = show::fit(&show::line(why.lines().next().unwrap_or_default()), 58 - width);
        let row =
            format!("{name:width$}  {style}{:9}{style:#}  {time:>7}  {why}", outcome.status());
        writeln!(text, "{}", defused(row.trim_end())).ok();
    }
    let (skipped, failed) = counts(ended);
    write!(text, "\n{} passed, {failed} failed, {skipped} skipped", ended.len() - skipped - failed)
        .ok();
    show::report(false, &(), || text)
}

/// Those that were skipped, and those that failed.
fn counts(ended: &Ended<'_>) -> (usize, usize) {
    let skipped =
        ended.iter().filter(|(_, outcome)| matches!(outcome.end, End::Skipped(_))).count();
    (skipped, ended.iter().filter(|(_, outcome)| !outcome.is_good).count() - skipped)
}

pub(super) fn junit(file: &Path, ended: &Ended<'_>) -> String {
    let quoted = |text: &str| show::escape_xml(text).replace('"', "&quot;").replace('\n', "&#10;");
    let seconds = |outcome: &Outcome| {
        outcome.record().and_then(|record| record.duration_ms).unwrap_or(0) as f64 / 1000.0
    };
    let (suite, (skipped, failed)) = (quoted(&file.to_string_lossy()), counts(ended));
    let time: f64 = ended.iter().map(|(_, outcome)| seconds(outcome)).sum();
    let totals = format!(
        r#"name="{suite}" tests="{}" failures="{failed}" errors="0" skipped="{skipped}" time="{time:.3}""#,
        ended.len()
    );
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {totals}>\n<testsuite {totals}>\n"
    );
    for (item, outcome) in ended {
        let (name, why) = (quoted(&item.name), quoted(&outcome.explanation()));
        writeln!(
            xml,
            r#"<testcase name="{name}" classname="{suite}" time="{:.3}">"#,
            seconds(outcome)
        )
        .ok();
        match outcome.end {
            End::Skipped(_) => _ = writeln!(xml, r#"<skipped message="{why}"/>"#),
            _ if !outcome.is_good => {
                _ = writeln!(xml, r#"<failure message="{why}">{why}</failure>"#)
            }
            _ => {}
        }
        if let Some(record) = outcome.record() {
            let mut lines = record
                .output_file
                .as_deref()
                .and_then(|path| last_lines(path).ok())
                .unwrap_or_default();
            lines.extend(record.result.clone());
            writeln!(xml, "<system-out>{}</system-out>", show::escape_xml(&lines.join("\n"))).ok();
        }
        xml += "</testcase>\n";
    }
    xml + "</testsuite>\n</testsuites>\n"
}

fn last_lines(path: &Path) -> io::Result<Vec<String>> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut bytes = vec![0; size.min(MAX_OUTPUT) as usize];
    file.read_exact_at(&mut bytes, size.saturating_sub(MAX_OUTPUT))?;
    Ok(bytes.split_inclusive(|byte| *byte == b'\n').map(show::output_line).collect())
}
