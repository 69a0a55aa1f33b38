//! A monitor's streams, where the source's output and the console's are not the same.

use bytes::Bytes;

use super::{Outgoing, Stream, Streams, Terminals};
use crate::watched::Watched;

impl Streams {
    /// Leads what is written into a tap. To the source, no output is a terminal of the caller's.
    pub(crate) fn tapped(mut self) -> Self {
        self.tap = Some(Watched::new(Outgoing { attached: true, ..Outgoing::default() }));
        // Wide, so that programs do not cut their lines to fit.
        self.terminals = Terminals {
            stdin: self.terminals.stdin,
            size: Some((1000, 50)),
            ..Terminals::default()
        };
        self
    }

    pub(crate) fn is_tapped(&self) -> bool {
        self.tap.is_some()
    }

    /// Adds to the source's stdout, without a copy.
    pub(crate) fn tap(&self, bytes: Bytes) {
        self.backlog().update(|tap| {
            tap.waiting += bytes.len();
            tap.pieces.push_back((Stream::Stdout, bytes.into()));
        });
    }

    pub(crate) async fn next_tapped(&self) -> (Stream, Bytes) {
        self.backlog().update_when(Outgoing::pop).await
    }

    pub(crate) fn take_tapped(&self) -> Option<(Stream, Bytes)> {
        self.backlog().update(Outgoing::pop)
    }

    /// Nobody reads it any more, so the source is not held up.
    pub(crate) fn close_tap(&self) {
        self.tap.iter().for_each(|tap| tap.update(|tap| *tap = Outgoing::default()));
    }

    /// Puts bytes on the console once it has room. Returns whether there is one.
    pub(crate) async fn show(&self, stream: Stream, bytes: &[u8]) -> bool {
        let push = |console: &mut Outgoing| {
            console.has_room().then(|| console.push(stream, bytes)).map(|()| console.attached)
        };
        self.outgoing.update_when(push).await
    }
}
