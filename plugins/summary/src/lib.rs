//! Summarises folders of source code or logs: what is there, what is largest, and what goes wrong.

mod kinds;
mod logs;
mod report;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use bghost_sdk::{Error, Executor, Result, Task};

use crate::logs::Logs;

/// Folders of build output and dependencies. One that is named on the command line is read.
const GENERATED: [&str; 5] = ["target", "node_modules", "__pycache__", "venv", "vendor"];
const LARGEST: usize = 5;
const BUFFER: usize = 256 << 10;
/// Of a longer line in a log, only the start is looked at.
const MAX_LINE: u64 = 4096;

#[derive(Default)]
struct Summary {
    with_hidden: bool,
    kinds: BTreeMap<&'static str, Count>,
    /// Lines and path, the longest first.
    largest: Vec<(u64, PathBuf)>,
    logs: Logs,
    left_out: usize,
    unreadable: Vec<String>,
}

#[derive(Default, Clone, Copy)]
struct Count {
    files: u64,
    lines: u64,
    bytes: u64,
}

impl Executor for Summary {
    fn run(task: &Task) -> Result<String> {
        let (mut summary, mut paths) = (Summary::default(), Vec::new());
        for argument in task.args() {
            match argument.as_str() {
                "--hidden" => summary.with_hidden = true,
                option if option.starts_with("--") => {
                    return Err(Error::invalid(format!(
                        "unknown option {option}; usage: summary [--hidden] [PATH…]"
                    )));
                }
                path => paths.push(path),
            }
        }
        if paths.is_empty() {
            paths.push(".");
        }
        for path in &paths {
            let read = fs::metadata(path)
                .and_then(|found| summary.add(task, Path::new(path), found.is_dir()));
            read.map_err(|error| Error::from(error).about(path))?;
        }
        Ok(summary.report(&paths.join(", ")))
    }
}

impl Summary {
    fn add(&mut self, task: &Task, path: &Path, is_folder: bool) -> io::Result<()> {
        if !is_folder {
            return self.add_file(path);
        }
        task.progress(self.total().files, None, &path.to_string_lossy());
        let mut entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        for entry in entries {
            let (name, kind) = (entry.file_name(), entry.file_type()?);
            let name = name.to_string_lossy();
            let unwanted = name.starts_with('.') || (kind.is_dir() && GENERATED.contains(&&*name));
            if (unwanted && !self.with_hidden) || !(kind.is_dir() || kind.is_file()) {
                self.left_out += 1;
                continue;
            }
            let path = entry.path();
            let path = path.strip_prefix(".").unwrap_or(&path);
            if let Err(error) = self.add(task, path, kind.is_dir()) {
                self.unreadable.push(format!("{}: {error}", path.display()));
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path) -> io::Result<()> {
        let file = File::open(path)?;
        let bytes = file.metadata()?.len();
        let mut reader = BufReader::with_capacity(BUFFER.min(bytes as usize).max(1), file);
        let head = reader.fill_buf()?;
        let kind = match memchr::memchr(0, &head[..head.len().min(8192)]) {
            Some(_) => kinds::BINARY,
            None => kinds::of(path),
        };
        let lines = match kind {
            kinds::BINARY => 0,
            kinds::LOG => self.read_log(reader)?,
            _ => count_lines(reader)?,
        };
        self.kinds.entry(kind).or_default().add(Count { files: 1, lines, bytes });
        let place = self.largest.partition_point(|(longer, _)| *longer >= lines);
        if lines > 0 && place < LARGEST {
            self.largest.insert(place, (lines, path.to_owned()));
            self.largest.truncate(LARGEST);
        }
        Ok(())
    }

    fn read_log(&mut self, mut reader: impl BufRead) -> io::Result<u64> {
        let (mut line, mut lines) = (Vec::new(), 0);
        while (&mut reader).take(MAX_LINE).read_until(b'\n', &mut line)? > 0 {
            if !line.ends_with(b"\n") {
                reader.skip_until(b'\n')?;
            }
            self.logs.add(&line);
            lines += 1;
            line.clear();
        }
        Ok(lines)
    }

    fn total(&self) -> Count {
        let mut total = Count::default();
        self.kinds.values().for_each(|count| total.add(*count));
        total
    }
}

impl Count {
    fn add(&mut self, other: Self) {
        self.files += other.files;
        self.lines += other.lines;
        self.bytes += other.bytes;
    }
}

/// A last line counts although no newline ends it.
fn count_lines(mut reader: impl BufRead) -> io::Result<u64> {
    let (mut lines, mut open) = (0, false);
    loop {
        let chunk = reader.fill_buf()?;
        let Some(last) = chunk.last() else { return Ok(lines + u64::from(open)) };
        open = *last != b'\n';
        lines += memchr::memchr_iter(b'\n', chunk).count() as u64;
        let length = chunk.len();
        reader.consume(length);
    }
}

bghost_sdk::export_executor!(Summary);
