//! The simplest kind of filter: it reads every line, and keeps those that end with a long time.

fn is_slow(line: &str) -> bool {
    let time = line.strip_suffix("ms").and_then(|line| line.rsplit(' ').next());
    time.and_then(|time| time.parse::<u32>().ok()).is_some_and(|millis| millis >= 999)
}

bghost_sdk::export_filter!(fn is_slow);
