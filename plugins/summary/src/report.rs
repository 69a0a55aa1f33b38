//! The summary as text.

use crate::Summary;

const LISTED: usize = 5;

impl Summary {
    pub(crate) fn report(&self, subject: &str) -> String {
        let total = self.total();
        let (files, lines) = (counted(total.files, "file"), counted(total.lines, "line"));
        let mut out = vec![format!("{subject}: {files}, {lines}, {}", size(total.bytes))];

        let mut kinds: Vec<_> = self.kinds.iter().collect();
        kinds.sort_by_key(|(_, count)| std::cmp::Reverse(count.lines));
        if !kinds.is_empty() {
            out.push(format!("\n{:<18}{:>9}{:>13}{:>12}", "Kind", "Files", "Lines", "Size"));
        }
        out.extend(kinds.iter().map(|(kind, count)| {
            format!(
                "{kind:<18}{:>9}{:>13}{:>12}",
                grouped(count.files),
                grouped(count.lines),
                size(count.bytes)
            )
        }));

        if !self.largest.is_empty() {
            out.push("\nLongest files".to_owned());
        }
        out.extend(
            self.largest
                .iter()
                .map(|(lines, path)| format!("{:>10}  {}", grouped(*lines), path.display())),
        );

        if self.kinds.contains_key(crate::kinds::LOG) {
            out.push(format!(
                "\nIn logs: {}, {}",
                counted(self.logs.errors, "error"),
                counted(self.logs.warnings, "warning")
            ));
            let frequent = self.logs.most_frequent(LISTED);
            out.extend(
                frequent
                    .iter()
                    .map(|(count, pattern)| format!("{:>10}  {pattern}", grouped(*count))),
            );
        }
        if self.left_out > 0 {
            out.push(format!(
                "\nLeft out: {} hidden, generated or linked (--hidden reads the first two)",
                self.left_out
            ));
        }
        if !self.unreadable.is_empty() {
            out.push(format!("\nNot read: {}", self.unreadable.len()));
        }
        out.extend(self.unreadable.iter().take(LISTED).map(|problem| format!("  {problem}")));
        out.join("\n")
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

fn size(bytes: u64) -> String {
    let unit =
        [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| bytes >> shift > 0);
    unit.map_or(format!("{bytes} B"), |(shift, unit)| {
        format!("{:.1} {unit}", bytes as f64 / (1u64 << shift) as f64)
    })
}
