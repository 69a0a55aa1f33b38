//! The bar that shows while a plugin is compiled.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bghost::Compiling;
use indicatif::{ProgressBar, ProgressStyle};

/// A compilation shorter than this shows nothing.
const PATIENCE: Duration = Duration::from_millis(300);
/// The bytes of code that one CPU compiles in a second, roughly.
const PACE: f64 = 700_000.0;

/// While this lives, the bar may show.
pub(crate) struct Bar(Option<(Sender<()>, JoinHandle<()>)>);

pub(crate) fn compiling(compiling: &Compiling) -> Bar {
    if !io::stderr().is_terminal() {
        return Bar(None);
    }
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    let expected = compiling.code_size as f64 / PACE / cpus as f64;
    let name = super::line(&compiling.name);
    let (done, is_done) = mpsc::channel();
    let draw = move || {
        let (started, mut bar) = (Instant::now(), None);
        let mut pause = PATIENCE;
        while is_done.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            // The compiler reports no progress. This follows the usual pace, and slows down
            // instead of reaching the end early.
            let part = (1.5 * started.elapsed().as_secs_f64() / expected).tanh();
            bar.get_or_insert_with(|| new_bar(&name)).set_position((part * 990.0) as u64);
            pause = Duration::from_millis(100);
        }
        bar.inspect(ProgressBar::finish_and_clear);
    };
    Bar(thread::Builder::new().spawn(draw).ok().map(|thread| (done, thread)))
}

fn new_bar(name: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template("Compiling {msg} [{bar:30}] {elapsed}, first run only");
    let style = style.expect("the template is fixed").progress_chars("=> ");
    ProgressBar::new(1000).with_style(style).with_message(name.to_owned()).with_elapsed(PATIENCE)
}

impl Drop for Bar {
    /// Waits for the bar to be gone, so that it never overwrites the task's first line.
    fn drop(&mut self) {
        if let Some((done, thread)) = self.0.take() {
            drop(done);
            thread.join().ok();
        }
    }
}

/// A bar for a download of `size` bytes, if that is known. It shows only on a terminal.
pub(crate) fn transfer(size: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template("Downloading [{bar:30}] {bytes}")
        .expect("the template is fixed");
    let bar = size.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style.progress_chars("=> ")).with_finish(indicatif::ProgressFinish::AndClear)
}
