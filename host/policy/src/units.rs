//! Sizes and durations as people write them.

use std::time::Duration;

use crate::Error;

/// Parses `256MiB`, `1.5 GB` or a number of bytes.
pub fn parse_size(text: &str) -> Result<u64, Error> {
    text.trim().parse::<bytesize::ByteSize>().map(|size| size.as_u64()).map_err(|_| {
        Error::new(format!("`{text}` is not a size")).help("write it like 512KiB, 256MiB or 2GiB")
    })
}

/// Parses `500ms`, `90s` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, Error> {
    humantime::parse_duration(text.trim()).map_err(|_| {
        Error::new(format!("`{text}` is not a duration"))
            .help("give it a unit, like 500ms, 90s, 5m or 1h30m")
    })
}

/// Writes a size in the largest binary unit that divides it, so that it parses back unchanged.
pub fn format_size(bytes: u64) -> String {
    [(30, "GiB"), (20, "MiB"), (10, "KiB")]
        .into_iter()
        .find(|(shift, _)| bytes != 0 && bytes.trailing_zeros() >= *shift)
        .map_or_else(|| format!("{bytes}B"), |(shift, unit)| format!("{}{unit}", bytes >> shift))
}

/// Writes a duration so that it parses back unchanged.
pub fn format_duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string().replace(' ', "")
}
