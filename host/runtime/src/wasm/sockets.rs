//! `wasi:sockets`. A guest connects to addresses and rules name hosts, so the host remembers which
//! name each address was looked up for.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::task::Poll;
use std::vec;

use futures::FutureExt;
use futures::future::{self, BoxFuture, MaybeDone};
use parking_lot::Mutex;
use wasmtime::component::{HasSelf, Linker, Resource};
use wasmtime_wasi::p2::bindings::sockets::ip_name_lookup::{self, ResolveAddressStream};
use wasmtime_wasi::p2::bindings::sockets::network::{self, ErrorCode, IpAddress, IpSocketAddress};
use wasmtime_wasi::p2::bindings::sockets::{
    instance_network, tcp, tcp_create_socket, udp, udp_create_socket,
};
use wasmtime_wasi::p2::{DynPollable, Network, Pollable, SocketError, SocketResult, subscribe};
use wasmtime_wasi::sockets::{SocketAddrUse, WasiSockets, WasiSocketsView};
use wasmtime_wasi::{WasiCtxBuilder, async_trait};

use super::Guest;
use crate::net::{self, Route};
use crate::policy::{Endpoint, NetHost, Request};
use crate::task::Task;

const MAX_REMEMBERED: usize = 4096;

pub(super) struct Sockets {
    task: Arc<Task>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    names: HashMap<IpAddr, Vec<NetHost>>,
    /// It was allowed to bind a UDP port, and so to hear from anyone.
    serves_udp: bool,
}

impl Sockets {
    pub(super) fn guard(wasi: &mut WasiCtxBuilder, task: &Arc<Task>) -> Arc<Self> {
        let sockets = Arc::new(Self { task: task.clone(), state: Mutex::default() });
        let guard = sockets.clone();
        // A socket may always be made, so that a denial can name the address that it was for.
        wasi.allow_tcp(true).allow_udp(true).socket_addr_check(move |address, purpose| {
            // wasmtime wants a future that is `Sync`, as a shared one is.
            Box::pin(guard.clone().permit(address, purpose).boxed().shared())
        });
        sockets
    }

    async fn permit(self: Arc<Self>, address: SocketAddr, purpose: SocketAddrUse) -> bool {
        let gate = &self.task.gate;
        match purpose {
            SocketAddrUse::TcpBind | SocketAddrUse::UdpBind if address.port() == 0 => true,
            SocketAddrUse::TcpBind | SocketAddrUse::TcpListen | SocketAddrUse::UdpBind => {
                let allowed = gate.permit(&Request::Listen(address.port())).await.is_ok();
                self.state.lock().serves_udp |=
                    allowed && matches!(purpose, SocketAddrUse::UdpBind);
                allowed
            }
            SocketAddrUse::TcpAccept => true,
            // A stranger's datagram is dropped, and is no denial of the task's.
            SocketAddrUse::UdpReceive => {
                let serves = self.state.lock().serves_udp;
                serves || gate.would_allow(&Request::Net(self.endpoint(address)))
            }
            SocketAddrUse::TcpConnect | SocketAddrUse::UdpSend => {
                match Route::permit(&self.task, &self.endpoint(address)).await {
                    Ok(route) => route.usable(&[address]).await.is_ok(),
                    Err(_) => false,
                }
            }
        }
    }

    /// What the gate is asked about: a name that led to `address`, or else the address itself.
    fn endpoint(&self, address: SocketAddr) -> Endpoint {
        let names = self.state.lock().names.get(&address.ip().to_canonical()).cloned();
        let named =
            names.into_iter().flatten().map(|host| Endpoint { host, port: Some(address.port()) });
        let candidates: Vec<Endpoint> = named.chain([address.into()]).collect();
        let is_allowed =
            |endpoint: &&Endpoint| self.task.gate.would_allow(&Request::Net((*endpoint).clone()));
        candidates.iter().find(is_allowed).unwrap_or(&candidates[0]).clone()
    }

    /// A lookup carries the name out, so it needs a rule that allows that name at some port.
    async fn look_up(self: Arc<Self>, host: NetHost) -> Found {
        let gate = &self.task.gate;
        if let NetHost::Address(address) = host {
            return Ok(vec![address].into_iter());
        }
        let at = |port| Request::Net(Endpoint { host: host.clone(), port });
        let may_be_service = !self.task.services.is_empty() && net::is_this_machine(&host);
        if !may_be_service
            && !gate.grant().named_ports().any(|port| gate.would_allow(&at(Some(port))))
        {
            gate.permit(&at(None)).await.map_err(|_| ErrorCode::AccessDenied)?;
        }
        let found =
            net::resolve(&self.task, &host, 0).await.map_err(|_| ErrorCode::NameUnresolvable)?;
        let found: Vec<IpAddr> = found.iter().map(|address| address.ip().to_canonical()).collect();
        let names = &mut self.state.lock().names;
        if names.len() >= MAX_REMEMBERED {
            names.clear();
        }
        for address in &found {
            let known = names.entry(*address).or_default();
            known.retain(|name| *name != host);
            known.truncate(15);
            known.insert(0, host.clone());
        }
        Ok(found.into_iter())
    }
}

type Found = Result<vec::IntoIter<IpAddr>, ErrorCode>;

/// It stands in the table in place of wasmtime's stream, whose lookup is only on or off.
struct Lookup(MaybeDone<BoxFuture<'static, Found>>);

fn ours(stream: &Resource<ResolveAddressStream>) -> Resource<Lookup> {
    Resource::new_borrow(stream.rep())
}

#[async_trait]
impl Pollable for Lookup {
    async fn ready(&mut self) {
        (&mut self.0).await;
    }
}

impl ip_name_lookup::Host for Guest {
    fn resolve_addresses(
        &mut self,
        _: Resource<Network>,
        name: String,
    ) -> SocketResult<Resource<ResolveAddressStream>> {
        if name.is_empty()
            || name.len() > 255
            || name.contains(|c: char| c.is_whitespace() || c.is_control())
        {
            return Err(ErrorCode::InvalidArgument.into());
        }
        let lookup = self.sockets.clone().look_up(NetHost::new(&name)).boxed();
        Ok(Resource::new_own(self.table.push(Lookup(future::maybe_done(lookup)))?.rep()))
    }
}

impl ip_name_lookup::HostResolveAddressStream for Guest {
    fn resolve_next_address(
        &mut self,
        stream: Resource<ResolveAddressStream>,
    ) -> SocketResult<Option<IpAddress>> {
        let lookup = &mut self.table.get_mut(&ours(&stream))?.0;
        let _: Poll<()> =
            lookup.poll_unpin(&mut std::task::Context::from_waker(std::task::Waker::noop()));
        let found = std::pin::Pin::new(lookup).output_mut().ok_or(ErrorCode::WouldBlock)?;
        let next = found.as_mut().map_err(|code| *code)?.next();
        Ok(next.map(|address| match SocketAddr::new(address, 0).into() {
            IpSocketAddress::Ipv4(socket) => IpAddress::Ipv4(socket.address),
            IpSocketAddress::Ipv6(socket) => IpAddress::Ipv6(socket.address),
        }))
    }

    fn subscribe(
        &mut self,
        stream: Resource<ResolveAddressStream>,
    ) -> wasmtime::Result<Resource<DynPollable>> {
        subscribe(&mut self.table, ours(&stream))
    }

    fn drop(&mut self, stream: Resource<ResolveAddressStream>) -> wasmtime::Result<()> {
        Ok(self.table.delete(Resource::<Lookup>::new_own(stream.rep())).map(drop)?)
    }
}

/// The lookup's bindings want these beside them. They are wasmtime's own.
impl network::Host for Guest {
    fn convert_error_code(&mut self, error: SocketError) -> wasmtime::Result<ErrorCode> {
        error.downcast()
    }

    fn network_error_code(
        &mut self,
        error: Resource<wasmtime::Error>,
    ) -> wasmtime::Result<Option<ErrorCode>> {
        self.sockets().network_error_code(error)
    }
}

impl network::HostNetwork for Guest {
    fn drop(&mut self, network: Resource<Network>) -> wasmtime::Result<()> {
        network::HostNetwork::drop(&mut self.sockets(), network)
    }
}

pub(super) fn add_to_linker(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    network::add_to_linker::<_, WasiSockets>(linker, &Default::default(), Guest::sockets)?;
    instance_network::add_to_linker::<_, WasiSockets>(linker, Guest::sockets)?;
    tcp::add_to_linker::<_, WasiSockets>(linker, Guest::sockets)?;
    tcp_create_socket::add_to_linker::<_, WasiSockets>(linker, Guest::sockets)?;
    udp::add_to_linker::<_, WasiSockets>(linker, Guest::sockets)?;
    udp_create_socket::add_to_linker::<_, WasiSockets>(linker, Guest::sockets)?;
    ip_name_lookup::add_to_linker::<_, HasSelf<_>>(linker, |guest| guest)
}
