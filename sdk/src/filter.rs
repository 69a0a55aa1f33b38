//! Filters: plugins that turn a monitor's lines into events.

use std::cell::RefCell;
use std::time::Duration;

pub use self::bindings::exports::bghost::plugin::filtering::SourceEnd;
use self::bindings::exports::bghost::plugin::filtering::{Guest, Setup, Step, Verdict};
use crate::Result;
use crate::error::WitError;

/// A plugin that turns a monitor's lines into events. It has no rights at all.
pub trait Filter: Sized + 'static {
    /// Makes the filter. An error refuses the monitor before it starts.
    fn new(args: &[String]) -> Result<Self>;

    /// Takes one line, without its ending. An earlier filter may have joined several into it.
    fn line(&mut self, line: &str, events: &mut Events);

    /// A regular expression that every line of interest matches. The host drops the others.
    fn interest(&self) -> Option<String> {
        None
    }

    /// How long from now until [`Self::wake`]. It is asked again after all that the filter is given.
    fn timer(&self) -> Option<Duration> {
        None
    }

    /// The timer has run out.
    fn wake(&mut self, _events: &mut Events) {}

    /// No more lines will come.
    fn finish(&mut self, _end: SourceEnd, _events: &mut Events) {}
}

/// What a [`Filter`] passes on.
#[derive(Debug, Default)]
pub struct Events {
    lines: String,
    verdict: Option<Verdict>,
}

impl Events {
    /// Passes on one event, which may have several lines.
    pub fn emit(&mut self, text: &str) {
        match text.contains('\n') {
            true => self.lines += &text.replace('\n', "\r"),
            false => self.lines += text,
        }
        self.lines.push('\n');
    }

    /// What has been passed on, for a unit test.
    pub fn emitted(&self) -> Vec<String> {
        self.lines.split_terminator('\n').map(|event| event.replace('\r', "\n")).collect()
    }

    /// Ends the monitor with success.
    pub fn succeed(&mut self) {
        self.verdict.get_or_insert(Verdict::Success);
    }

    /// Ends the monitor with failure.
    pub fn fail(&mut self, reason: impl Into<String>) {
        self.verdict.get_or_insert(Verdict::Failure(reason.into()));
    }
}

/// Makes a [`Filter`] the plugin's entry point, and embeds `plugin.toml` as its manifest.
///
/// `export_filter!(fn keep)` makes a filter of a `fn keep(line: &str) -> bool`.
#[macro_export]
macro_rules! export_filter {
    (fn $keep:path) => {
        struct LineFilter;

        impl $crate::Filter for LineFilter {
            fn new(args: &[String]) -> $crate::Result<Self> {
                $crate::no_arguments(args).map(|()| Self)
            }

            fn line(&mut self, line: &str, events: &mut $crate::Events) {
                if $keep(line) {
                    events.emit(line);
                }
            }
        }

        $crate::export_filter!(LineFilter);
    };
    ($filter:ty) => {
        #[cfg(target_arch = "wasm32")]
        const _: () = {
            $crate::embed_manifest!();
            type Entry = $crate::filter::Entry<$filter>;
    $crate::filter::bindings::export_filtering!(Entry with_types_in $crate::filter::bindings);
        };
        #[cfg(not(target_arch = "wasm32"))]
        const _: fn(&[String]) -> $crate::Result<$filter> = <$filter as $crate::Filter>::new;
    };
}

/// For a plugin that takes no arguments: an error if there are some.
pub fn no_arguments(args: &[String]) -> Result<()> {
    let wrong =
        |arg| crate::Error::invalid(format!("it takes no arguments, and was given `{arg}`"));
    args.first().map_or(Ok(()), |arg| Err(wrong(arg)))
}

#[doc(hidden)]
pub struct Entry<F>(F);

thread_local! {
    /// A static cannot be generic.
    static FILTER: RefCell<Option<Box<dyn std::any::Any>>> = const { RefCell::new(None) };
}

fn wake_after(filter: &impl Filter) -> Option<u64> {
    filter.timer().map(|time| time.as_micros().div_ceil(1000).try_into().unwrap_or(u64::MAX))
}

fn step<F: Filter>(act: impl FnOnce(&mut F, &mut Events)) -> Step {
    FILTER.with_borrow_mut(|filter| {
        let filter = filter.as_mut().and_then(|filter| filter.downcast_mut());
        let (filter, mut events) = (filter.expect("`start` comes first"), Events::default());
        act(filter, &mut events);
        Step { lines: events.lines, wake_after: wake_after(filter), verdict: events.verdict }
    })
}

impl<F: Filter> Guest for Entry<F> {
    fn start(args: Vec<String>) -> Result<Setup, WitError> {
        let filter = F::new(&args)?;
        let setup = Setup { interest: filter.interest(), wake_after: wake_after(&filter) };
        FILTER.set(Some(Box::new(filter)));
        Ok(setup)
    }

    fn push(lines: String) -> Step {
        // These searches are most of a simple filter's time, and `str` has slow ones in WebAssembly.
        let (has_breaks, mut start) = (memchr::memchr(b'\r', lines.as_bytes()).is_some(), 0);
        step(|filter: &mut F, events| {
            for end in memchr::memchr_iter(b'\n', lines.as_bytes()) {
                let line = &lines[std::mem::replace(&mut start, end + 1)..end];
                match has_breaks {
                    true => filter.line(&line.replace('\r', "\n"), events),
                    false => filter.line(line, events),
                }
                if events.verdict.is_some() {
                    break;
                }
            }
        })
    }

    fn wake() -> Step {
        step(F::wake)
    }

    fn finish(end: SourceEnd) -> Step {
        step(|filter: &mut F, events| filter.finish(end, events))
    }
}

#[doc(hidden)]
#[allow(missing_docs, unsafe_code, reason = "generated")]
pub mod bindings {
    wit_bindgen::generate!({
        world: "filter",
        pub_export_macro: true,
        export_macro_name: "export_filtering",
        with: { "bghost:plugin/types@0.1.0": crate::bindings::bghost::plugin::types },
    });
}
