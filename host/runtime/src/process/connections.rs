//! The gate's answers to a command's broker, and the connections that the host serves itself.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bghost_sandbox::{Need, PROXY, Reply};
use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::dns::Names;
use super::proxy;
use crate::net::{self, DialError};
use crate::policy::{Effect, Endpoint, NetHost, Request, Verdict, Why};
use crate::task::Task;

const DNS: u16 = 53;
/// The connections that the host serves for one command at once.
const MAX_SERVED: usize = 256;
const MAX_LISTENERS: usize = 4096;
/// How long the broker has to arrive at a port that was opened for it.
const ARRIVAL: Duration = Duration::from_secs(10);

pub(super) struct Connections {
    task: Arc<Task>,
    names: Arc<Names>,
    /// They end when this is dropped.
    served: Mutex<JoinSet<()>>,
    listeners: Mutex<Vec<u64>>,
}

impl Connections {
    pub(super) fn new(task: &Arc<Task>) -> Self {
        Self {
            task: task.clone(),
            names: Arc::default(),
            served: Mutex::default(),
            listeners: Mutex::default(),
        }
    }

    pub(super) fn listening(&self, inode: u64) {
        let mut own = self.listeners.lock();
        if own.len() < MAX_LISTENERS {
            own.push(inode);
            self.task.host.natives.listeners.lock().insert(inode, self.task.id);
        }
    }

    pub(super) async fn answer(&self, need: Need) -> Reply {
        let gate = &self.task.gate;
        let request = match need {
            Need::Connect { address, from_port, listener } => {
                return self.connect(address, from_port, listener).await;
            }
            Need::ConnectUnix(path) => {
                Request::Net(Endpoint { host: NetHost::Unix(path), port: None })
            }
            Need::Change(path) => Request::Edit(path),
            Need::Listen(port) => {
                // Test servers bind every address out of habit. Loopback is all that they need, so
                // getting only that is no denial unless a rule is about it.
                let decision = gate.decide(&Request::Listen(port));
                if decision.verdict != Verdict::Allow && decision.why.rule().is_none() {
                    return Reply::DENY;
                }
                Request::Listen(port)
            }
        };
        gate.permit(&request).await.map_or(Reply::DENY, |()| Reply::Allow)
    }

    async fn connect(&self, address: SocketAddr, from_port: u16, listener: Option<u64>) -> Reply {
        let (task, request) = (self.task.clone(), Request::Net(address.into()));
        if address == PROXY {
            return self.serve(from_port, |client| proxy::serve(task, client));
        }
        let is_named =
            || {
                task.gate.decide(&request).why.rule().is_some_and(|found| {
                    found.effect == Effect::Allow && !found.rule.is_net_wildcard()
                })
            };
        if address.port() == DNS && !is_named() {
            let names = self.names.clone();
            return self.serve(from_port, async move |client| names.serve(client).await);
        }
        if let Some(name) = self.names.behind(address.ip()) {
            return match net::dial(&task, &Endpoint { host: name, port: Some(address.port()) })
                .await
            {
                Ok(mut server) => self.serve(from_port, async move |mut client| {
                    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
                }),
                Err(DialError::Denied(_)) => Reply::DENY,
                Err(DialError::Failed(error)) => {
                    Reply::Fail(error.raw_os_error().unwrap_or(Errno::HOSTUNREACH.raw_os_error()))
                }
            };
        }
        let owner =
            listener.and_then(|inode| task.host.natives.listeners.lock().get(&inode).copied());
        if owner == Some(task.id) && task.gate.grant().forbids(&request).is_none() {
            return Reply::Allow;
        }
        if owner.is_some_and(|owner| task.services.contains(&owner)) {
            return task
                .gate
                .permit_implied(&request, Why::Service)
                .await
                .map_or(Reply::DENY, |()| Reply::Allow);
        }
        let note = owner.map(|owner| format!("task {owner} listens there"));
        task.gate
            .permit_noting(&request, note.as_deref())
            .await
            .map_or(Reply::DENY, |()| Reply::Allow)
    }

    /// Opens a port for the one connection that comes from `from_port`, and hands that to `handle`.
    fn serve<F>(
        &self,
        from_port: u16,
        handle: impl FnOnce(TcpStream) -> F + Send + 'static,
    ) -> Reply
    where
        F: Future<Output = io::Result<()>> + Send,
    {
        let mut served = self.served.lock();
        while served.try_join_next().is_some() {}
        let open = || {
            if served.len() >= MAX_SERVED {
                return Err(Errno::NOBUFS.into());
            }
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            listener.set_nonblocking(true)?;
            io::Result::Ok((listener.local_addr()?.port(), TcpListener::from_std(listener)?))
        };
        let (port, listener) = match open() {
            Ok(opened) => opened,
            Err(error) => {
                return Reply::Fail(error.raw_os_error().unwrap_or(Errno::IO.raw_os_error()));
            }
        };
        let arrival = async move {
            loop {
                let (client, from) = listener.accept().await?;
                if from == (Ipv4Addr::LOCALHOST, from_port).into() {
                    return client.set_nodelay(true).map(|()| client);
                }
            }
        };
        served.spawn(async move {
            if let Ok(Ok(client)) = tokio::time::timeout(ARRIVAL, arrival).await
                && let Err(error) = handle(client).await
            {
                tracing::debug!(%error, "a command's connection broke");
            }
        });
        Reply::Redirect(port)
    }
}

impl Drop for Connections {
    fn drop(&mut self) {
        let mut all = self.task.host.natives.listeners.lock();
        self.listeners.get_mut().iter().for_each(|inode| _ = all.remove(inode));
    }
}
