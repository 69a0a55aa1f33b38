//! The manual's chart, drawn from the rows of `docs/speed.md` that have a ratio and a target.

use std::fmt::Write;

use anyhow::Result;

const ROW: usize = 20;
/// Where a ratio of 1 lies, and the width of a factor of 10.
const LEVEL: f64 = 690.0;
const DECADE: f64 = 130.0;

/// How many times faster `text` says, as in "2× faster", "within 3%" or "level".
fn factor(text: &str) -> Option<f64> {
    let number =
        || text.trim_start_matches("within ").split(['×', '%']).next()?.parse::<f64>().ok();
    match (text.starts_with("within") || text.ends_with("slower"), text.contains('%')) {
        _ if text == "level" => Some(1.0),
        (false, false) => number(),
        (true, false) => Some(1.0 / number()?),
        (false, true) => Some(number()? / 100.0),
        (true, true) => Some(1.0 / (1.0 + number()? / 100.0)),
    }
}

pub(crate) fn draw(page: &str) -> Result<String> {
    let (mut shapes, mut y, mut subject) = (String::new(), 2 * ROW, String::new());
    let x = |factor: f64| (LEVEL + DECADE * factor.log10()).round();
    for line in page.replace("\\|", "¦").replace('`', "").lines() {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let ["", work, _, peer, ratio, target, ""] = cells[..] else { continue };
        let label = match work.strip_prefix("The same") {
            Some("") => subject.to_owned(),
            Some(more) => format!("{}{more}", subject.split(',').next().unwrap_or_default()),
            None => {
                subject = work.to_owned();
                subject.clone()
            }
        };
        let (Some(ratio), Some(target)) = (factor(ratio), factor(target)) else { continue };
        let peer = peer.rsplit_once(':').map_or(peer, |(name, _)| name);
        let label = format!("{label:.64} / {}", peer.split(',').next().unwrap_or(peer));
        let label = label.replace('&', "&amp;").replace('<', "&lt;");
        let colour = if ratio >= target { "#2a7ab0" } else { "#d9822b" };
        let (left, width) = (x(ratio).min(LEVEL), (x(ratio) - LEVEL).abs().max(1.0));
        writeln!(shapes, r#"<text x="590" y="{}" text-anchor="end">{label}</text>"#, y + 11)?;
        writeln!(
            shapes,
            r#"<rect x="{left}" y="{y}" width="{width}" height="14" fill="{colour}"/>"#
        )?;
        writeln!(
            shapes,
            r#"<path d="M{} {}v18" stroke="black" stroke-width="2"/>"#,
            x(target),
            y - 2
        )?;
        y += ROW;
    }
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 980 {}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="590" y="24" text-anchor="end" font-weight="bold">Times faster than the peer. A mark is the target, and orange misses it.</text>
"#,
        y + ROW / 2
    );
    for factor in [0.3, 1.0, 3.0, 10.0, 30.0, 100.0] {
        writeln!(svg, r#"<text x="{}" y="24" text-anchor="middle">{factor}×</text>"#, x(factor))?;
        writeln!(svg, r#"<path d="M{} 30V{y}" stroke="lightgray"/>"#, x(factor))?;
    }
    Ok(svg + &shapes + "</svg>\n")
}
