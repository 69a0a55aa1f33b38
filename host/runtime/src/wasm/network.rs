//! Sockets and HTTP. Plugins have no network: each attempt fails and is recorded as a denial.

use std::future;
use std::net::SocketAddr;
use std::sync::Arc;

use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi::p2::Network;
use wasmtime_wasi::p2::bindings::sockets::ip_name_lookup::{self, ResolveAddressStream};
use wasmtime_wasi::p2::bindings::sockets::network::{self, ErrorCode};
use wasmtime_wasi::p2::bindings::sockets::{
    instance_network, tcp, tcp_create_socket, udp, udp_create_socket,
};
use wasmtime_wasi::sockets::{SocketAddrUse, WasiSockets, WasiSocketsView};
use wasmtime_wasi_http::{RequestOptions, WasiBody, WasiHttpHooks};

use super::Guest;
use crate::policy::{Endpoint, NetHost, Request, Why};
use crate::task::Task;

fn refuse(task: &Task, request: Request) {
    task.gate.refuse(&request, &Why::Unsupported("plugins have no network"));
}

fn named(host: &str, port: Option<u16>) -> Request {
    Request::Net(Endpoint { host: NetHost::new(&host[..host.floor_char_boundary(255)]), port })
}

pub(super) fn guard_sockets(wasi: &mut WasiCtxBuilder, task: &Arc<Task>) {
    let task = task.clone();
    // A socket may be made, so that the denial can name the address that it was for.
    wasi.allow_tcp(true).allow_udp(true).socket_addr_check(move |address: SocketAddr, purpose| {
        let request = match purpose {
            SocketAddrUse::TcpBind | SocketAddrUse::UdpBind if address.port() == 0 => None,
            SocketAddrUse::TcpBind | SocketAddrUse::UdpBind | SocketAddrUse::TcpListen => {
                Some(Request::Listen(address.port()))
            }
            _ => Some(Request::Net(address.into())),
        };
        Box::pin(future::ready(request.map(|request| refuse(&task, request)).is_none()))
    });
}

pub(super) fn add_sockets(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    network::add_to_linker::<_, WasiSockets>(linker, &Default::default(), Guest::sockets)?;
    instance_network::add_to_linker::<_, WasiSockets>(linker, Guest::sockets)?;
    tcp::add_to_linker::<_, WasiSockets>(linker, Guest::sockets)?;
    tcp_create_socket::add_to_linker::<_, WasiSockets>(linker, Guest::sockets)?;
    udp::add_to_linker::<_, WasiSockets>(linker, Guest::sockets)?;
    udp_create_socket::add_to_linker::<_, WasiSockets>(linker, Guest::sockets)?;
    ip_name_lookup::add_to_linker::<_, WasiSockets>(linker, Guest::sockets)?;
    // wasmtime's lookup is only on or off, and never tells the host the name.
    linker.allow_shadowing(true);
    linker.instance(&format!("wasi:sockets/ip-name-lookup@{}", super::link::WASI))?.func_wrap(
        "resolve-addresses",
        |store, (_, name): (Resource<Network>, String)| {
            refuse(&store.data().task, named(&name, None));
            Ok((Err::<Resource<ResolveAddressStream>, _>(ErrorCode::AccessDenied),))
        },
    )?;
    linker.allow_shadowing(false);
    Ok(())
}

pub(super) struct Http(pub(super) Arc<Task>);

type HttpError = wasmtime_wasi_http::Error;
type Connection = Box<dyn Future<Output = Result<(), HttpError>> + Send>;

impl WasiHttpHooks for Http {
    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        _: Option<RequestOptions>,
        _: Connection,
    ) -> Box<dyn Future<Output = Result<(http::Response<WasiBody>, Connection), HttpError>> + Send>
    {
        let uri = request.uri();
        let default_port = if uri.scheme() == Some(&http::uri::Scheme::HTTP) { 80 } else { 443 };
        refuse(
            &self.0,
            named(uri.host().unwrap_or_default(), uri.port_u16().or(Some(default_port))),
        );
        Box::new(future::ready(Err(HttpError::HttpRequestDenied)))
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        crate::streams::CHUNK
    }
}
