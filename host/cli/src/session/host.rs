//! The session's own process.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{future, thread};

use bghost::Error;
use rustix::fs::inotify;
use tokio::io::{AsyncReadExt, Interest};
use tokio::net::unix::pipe;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{READY, SOCKET_FILE, connect, open_private, with_socket_path};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::foreground::Signals;
use crate::hosting;
use crate::rpc::{self, FAREWELL, Peer, Service};

/// How long the session stays with nothing running, queued or unread.
const LINGER: Duration = Duration::from_secs(3600);
const MAX_CLIENTS: usize = 1024;
/// How long the host before may take to leave.
const HANDOVER: Duration = Duration::from_secs(10);

struct Session {
    service: Arc<Service>,
    listener: UnixListener,
    /// Held for as long as this is the session's host.
    lock: File,
}

pub(crate) async fn host(context: &Context) -> Result<()> {
    // Out of the starter's process group, where its Ctrl+C and hang-up would reach.
    rustix::process::setsid().ok();
    let signals = Signals::new()?;
    let opened = Session::open(context);
    let word = opened.as_ref().map_or_else(|failure| &*failure.message, |_| READY);
    let mut stdout = io::stdout();
    stdout.write_all(word.as_bytes()).and_then(|()| stdout.flush()).ok();
    rustix::stdio::dup2_stdout(File::open("/dev/null")?).map_err(io::Error::from)?;
    if let Some(session) = opened? {
        session.run(&context.session_folder(), signals).await;
    }
    Ok(())
}

impl Session {
    /// `None` if another process is the host already.
    fn open(context: &Context) -> Result<Option<Self>> {
        let folder = context.session_folder();
        let lock = open_private(&folder.join("host.lock"))?;
        let since = Instant::now();
        while lock.try_lock().is_err() {
            if connect(&folder).is_ok() {
                return Ok(None);
            }
            if since.elapsed() > HANDOVER {
                return Err(Failure::new(format!(
                    "another host holds {} and does not answer",
                    folder.display()
                )));
            }
            thread::sleep(Duration::from_millis(5));
        }
        let host = hosting::builder(context)?.session(&folder).build()?;
        let socket = folder.join(SOCKET_FILE);
        fs::remove_file(&socket).ok();
        let listener = with_socket_path(&folder, UnixListener::bind)
            .map_err(Error::io("listen on", &socket))?;
        fs::set_permissions(&socket, Permissions::from_mode(0o600))
            .map_err(Error::io("protect", &socket))?;
        Ok(Some(Self { service: Service::new(host), listener, lock }))
    }

    async fn run(self, folder: &Path, mut signals: Signals) {
        let Self { service, listener, lock } = self;
        let mut clients = JoinSet::new();
        let mut unreachable = std::pin::pin!(socket_removed(folder));
        let owns_socket = loop {
            // With no client, an idle host stays idle, and a busy one is left with something unread.
            let summary = service.host.summary();
            let is_idle = clients.is_empty() && summary.unfinished + summary.unread == 0;
            tokio::select! {
                accepted = listener.accept(), if clients.len() < MAX_CLIENTS => match accepted {
                    Ok((socket, _)) => _ = clients.spawn(serve(service.clone(), socket)),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a client");
                        sleep(Duration::from_millis(100)).await;
                    }
                },
                Some(_) = clients.join_next() => {}
                () = sleep(LINGER), if is_idle => break true,
                () = service.stop_requested.notified() => break true,
                _ = signals.next() => break true,
                () = &mut unreachable => break false,
            }
        };
        drop(listener);
        if owns_socket {
            fs::remove_file(folder.join(SOCKET_FILE)).ok();
        }
        service.host.shut_down().await;
        service.ending.send_replace(true);
        timeout(FAREWELL, clients.join_all()).await.ok();
        // The process is about to end, and the lock must outlast the last write to the journal.
        std::mem::forget((service, lock));
    }
}

async fn serve(service: Arc<Service>, mut socket: UnixStream) {
    let peer = socket.peer_cred().ok();
    let is_ours = peer.is_some_and(|peer| peer.uid() == rustix::process::geteuid().as_raw());
    let Some(copy) = socket.as_fd().try_clone_to_owned().ok().filter(|_| is_ours) else { return };
    let (reader, writer) = socket.split();
    rpc::serve(
        service.clone(),
        Peer::User(peer.and_then(|peer| peer.pid())),
        reader,
        writer,
        hung_up(&copy),
    )
    .await;
    if *service.ending.borrow() {
        // Left open, so that `session stop` returns only when the process is gone.
        std::mem::forget(copy);
    }
}

/// Waits until the client has closed both directions. One that has only stopped writing, as `nc`
/// does, still wants its answers.
async fn hung_up(socket: &OwnedFd) {
    let Ok(socket) = socket.try_clone().and_then(pipe::Sender::from_owned_fd_unchecked) else {
        return;
    };
    while socket.ready(Interest::WRITABLE).await.is_ok_and(|state| !state.is_write_closed()) {
        socket.try_io(|| io::Result::<()>::Err(io::ErrorKind::WouldBlock.into())).ok();
    }
}

/// Waits until the socket is deleted. Nobody could stop the session's tasks after that.
async fn socket_removed(folder: &Path) {
    let watch = async {
        let events = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?;
        inotify::add_watch(
            &events,
            folder,
            inotify::WatchFlags::DELETE | inotify::WatchFlags::MOVE_SELF,
        )?;
        let mut events = pipe::Receiver::from_owned_fd_unchecked(events)?;
        while folder.join(SOCKET_FILE).exists() && events.read(&mut [0; 4096]).await? > 0 {}
        io::Result::Ok(())
    };
    if let Err(error) = watch.await {
        tracing::debug!(%error, "cannot watch the session's folder");
        future::pending().await
    }
}
