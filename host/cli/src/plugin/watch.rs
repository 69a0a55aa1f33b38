//! `plugin build --watch`.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::build::{Project, is_source, sources};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::show;

/// An editor saves in several steps, so a build waits for this long a pause.
const SETTLE: Duration = Duration::from_millis(100);

/// It ends only by a signal, and so may block its thread.
pub(super) async fn run(context: &Context, folder: &Path) -> Result<u8> {
    let folder = Project::open(folder)?.folder;
    let changes = inotify::init(CreateFlags::CLOEXEC).map_err(io::Error::from)?;
    let kinds = WatchFlags::CLOSE_WRITE
        | WatchFlags::MOVE
        | WatchFlags::CREATE
        | WatchFlags::DELETE
        | WatchFlags::ONLYDIR;
    loop {
        // Before the build, so that a change during it leads to another.
        sources(&folder).iter().for_each(|path| _ = inotify::add_watch(&changes, path, kinds));
        match super::build_and_report(context, &folder).await {
            Err(closed) if closed.code == 0 => return Err(closed),
            built => _ = built.map_err(Failure::report),
        }
        show::note("watching for changes; Ctrl+C ends this");
        wait(&changes)?;
    }
}

fn wait(changes: &impl AsFd) -> io::Result<()> {
    let (mut buffer, pause) =
        ([MaybeUninit::uninit(); 4096], Timespec::try_from(SETTLE).expect("it is short"));
    let (mut events, mut has_changed) = (inotify::Reader::new(changes, &mut buffer), false);
    while !has_changed
        || !events.is_buffer_empty()
        || poll(&mut [PollFd::new(changes, PollFlags::IN)], Some(&pause))? > 0
    {
        has_changed |=
            events.next()?.file_name().is_some_and(|name| is_source(&name.to_string_lossy()));
    }
    Ok(())
}
