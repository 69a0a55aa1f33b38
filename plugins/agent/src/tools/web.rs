//! WebFetch.

use std::io::Read;

use bghost_sdk::http::Request;
use bghost_sdk::{Error, Result};
use regex::Regex;

use super::files::numbered;
use super::{Arguments, OFFSET, Tool, Tools, page};

const MAX_BODY: u64 = 8 << 20;

pub(super) const TOOLS: &[Tool] = &[Tool {
    name: "WebFetch",
    description: "Fetches a URL and returns its text, without the markup of HTML.",
    required: &[["url", "string", "With http:// or https://"]],
    optional: &[OFFSET],
    run: fetch,
}];

fn fetch(_: &mut Tools<'_>, arguments: &Arguments) -> Result<String> {
    let response = Request::get(&arguments.text("url")?).header("user-agent", "bghost").send()?;
    let (status, mut body) = (response.status(), Vec::new());
    let is_html = response.header("content-type").is_some_and(|kind| kind.contains("html"));
    if response.take(MAX_BODY + 1).read_to_end(&mut body)? as u64 > MAX_BODY {
        body.pop();
        body.extend(b"\n[only the first 8MiB are fetched]");
    }
    if is_html {
        body = without_markup(&String::from_utf8_lossy(&body))?.into();
    }
    let text = page(numbered(&body[..]).map(|line| Ok(line?.1)), arguments)?;
    match status {
        200..300 => Ok(text),
        _ => Err(Error::failed(format!("the server answered {status}\n{text:.2000}"))),
    }
}

fn without_markup(html: &str) -> Result<String> {
    let mut text = html.to_owned();
    for (pattern, replacement) in [
        (r"(?is)<!--.*?-->|<script\b.*?</script>|<style\b.*?</style>|<svg\b.*?</svg>", ""),
        (r#"(?is)<a\s[^>]*?href="([^"]+)"[^>]*>(.*?)</a>"#, "[$2]($1)"),
        (r"(?i)</?(?:p|div|br|li|tr|h[1-6]|pre|title)\b[^>]*>", "\n"),
        (r"<[^>]*>", ""),
        (r"\s*\n\s*\n", "\n"),
    ] {
        text = Regex::new(pattern)?.replace_all(&text, replacement).into_owned();
    }
    let entities = [
        ("&lt;", "<"),
        ("&gt;", ">"),
        ("&quot;", "\""),
        ("&#39;", "'"),
        ("&nbsp;", " "),
        ("&amp;", "&"),
    ];
    Ok(entities
        .iter()
        .fold(text.trim().to_owned(), |text, (entity, plain)| text.replace(entity, plain)))
}
