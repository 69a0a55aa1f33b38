//! Connections that the host makes for a task: check the name, resolve it once, check the address,
//! and connect to what was checked.

mod client;
mod secrets;
mod tls;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

pub(crate) use self::client::Client;
pub(crate) use self::secrets::Credential;
pub(crate) use self::tls::Tls;
use crate::policy::{Denial, Endpoint, NetHost, Request, Why};
use crate::task::Task;

const MAX_LOOKUPS: usize = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
pub(crate) const MAX_HEAD: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub(crate) enum DialError {
    #[error("{0}")]
    Denied(Denial),
    #[error(transparent)]
    Failed(#[from] io::Error),
}

/// Whether the variable tells of the machine's own proxy. The host uses it, and no task sees it.
pub(crate) fn is_proxy_variable(name: &str) -> bool {
    ["http_proxy", "https_proxy", "all_proxy", "no_proxy"]
        .iter()
        .any(|known| name.eq_ignore_ascii_case(known))
}

/// The server that a URL names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) endpoint: Endpoint,
    pub(crate) has_tls: bool,
}

impl Origin {
    /// `schemes` are the plain one and the secure one. A URL with a user in it has no origin.
    pub(crate) fn of(url: &Uri, schemes: [&str; 2]) -> Option<Self> {
        let has_tls = schemes.iter().position(|known| url.scheme_str() == Some(known))? == 1;
        let authority = url
            .authority()
            .filter(|it| !it.as_str().contains('@') && (1..256).contains(&it.host().len()))?;
        let port = match authority.as_str() == authority.host() {
            true => [80, 443][usize::from(has_tls)],
            false => authority.port_u16()?,
        };
        let endpoint = Endpoint { host: NetHost::new(authority.host()), port: Some(port) };
        Some(Self { endpoint, has_tls })
    }
}

/// An endpoint that the gate has passed.
pub(crate) struct Route<'a> {
    task: &'a Task,
    endpoint: &'a Endpoint,
    /// Whoever owns a name chooses its address, so a wildcard's name may not lead to a private one.
    by_wildcard: bool,
}

/// A connection to `endpoint`, if the gate allows it.
pub(crate) async fn dial(task: &Task, endpoint: &Endpoint) -> Result<TcpStream, DialError> {
    Route::permit(task, endpoint).await?.tunnel().await
}

impl<'a> Route<'a> {
    /// Asks the gate about the name.
    pub(crate) async fn permit(task: &'a Task, endpoint: &'a Endpoint) -> Result<Self, DialError> {
        let request = Request::Net(endpoint.clone());
        let is_service = !task.services.is_empty()
            && is_this_machine(&endpoint.host)
            && task.host.natives.is_served_by(endpoint.port.unwrap_or_default(), &task.services);
        let permitted = match is_service {
            true => task.gate.permit_implied(&request, Why::Service).await,
            false => task.gate.permit(&request).await,
        };
        permitted.map_err(DialError::Denied)?;
        let why = task.gate.decide(&request).why;
        let by_wildcard = why.rule().is_some_and(|found| found.rule.is_net_wildcard());
        Ok(Self { task, endpoint, by_wildcard })
    }

    /// For the endpoint of an agent's model, which the gate passed when the task started.
    pub(crate) fn to_model(task: &'a Task, endpoint: &'a Endpoint) -> Self {
        Self { task, endpoint, by_wildcard: false }
    }

    /// A connection, through the machine's proxy if it has one.
    pub(crate) async fn tunnel(&self) -> Result<TcpStream, DialError> {
        let Some(proxy) = self.proxy("https")? else { return self.direct().await };
        let (mut stream, endpoint) = (reach(self.task, &proxy).await?, self.endpoint);
        let credentials = credentials_line(&proxy);
        let request =
            format!("CONNECT {endpoint} HTTP/1.1\r\nHost: {endpoint}\r\n{credentials}\r\n");
        stream.write_all(request.as_bytes()).await?;
        // Byte by byte, since what follows the head is the server's and must stay in the socket.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD {
            head.push(stream.read_u8().await?);
        }
        let status = String::from_utf8_lossy(&head).lines().next().unwrap_or_default().to_owned();
        match status.split(' ').nth(1) {
            Some("200") => Ok(stream),
            _ => Err(io::Error::other(format!("the machine's proxy answered {status:.80}")).into()),
        }
    }

    /// A connection for plain HTTP. If it is to the machine's proxy, that comes with it, and a
    /// request must name its whole URL.
    pub(crate) async fn for_http(&self) -> Result<(TcpStream, Option<Intercept>), DialError> {
        match self.proxy("http")? {
            Some(proxy) => Ok((reach(self.task, &proxy).await?, Some(proxy))),
            None => Ok((self.direct().await?, None)),
        }
    }

    fn proxy(&self, scheme: &str) -> io::Result<Option<Intercept>> {
        let setting = |name: &str| {
            self.task
                .setting(name)
                .or_else(|| self.task.setting(&name.to_uppercase()))
                .unwrap_or_default()
        };
        let proxies = Matcher::builder()
            .http(setting("http_proxy"))
            .https(setting("https_proxy"))
            .all(setting("all_proxy"))
            .no(setting("no_proxy"));
        let uri = format!("{scheme}://{}", self.endpoint).parse().map_err(io::Error::other)?;
        let proxy = proxies.build_strict().map_err(io::Error::other)?.intercept(&uri);
        Ok(proxy.filter(|_| !is_local(&self.endpoint.host)))
    }

    async fn direct(&self) -> Result<TcpStream, DialError> {
        let all =
            resolve(self.task, &self.endpoint.host, self.endpoint.port.unwrap_or_default()).await?;
        Ok(connect(&self.usable(&all).await?).await?)
    }

    /// Those of the name's addresses that may be connected to.
    pub(crate) async fn usable(&self, all: &[SocketAddr]) -> Result<Vec<SocketAddr>, DialError> {
        let gate = &self.task.gate;
        let is_usable = |address: &SocketAddr| {
            let resolved = Endpoint::from(*address);
            let is_suspect = self.by_wildcard && !resolved.host.is_public();
            let request = Request::Net(resolved);
            !(is_suspect || gate.grant().forbids(&request).is_some()) || gate.would_allow(&request)
        };
        let mut addresses: Vec<SocketAddr> = all.iter().copied().filter(is_usable).collect();
        if let Some(first) = all.first().filter(|_| addresses.is_empty()) {
            let note = format!("it is the address of {}", self.endpoint);
            gate.permit_noting(&Request::Net((*first).into()), Some(&note))
                .await
                .map_err(DialError::Denied)?;
            addresses.push(*first);
        }
        Ok(addresses)
    }
}

/// The header line that the proxy wants, if any.
pub(crate) fn credentials_line(proxy: &Intercept) -> String {
    let value = proxy.basic_auth().and_then(|value| value.to_str().ok());
    value.map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default()
}

/// Whether it is `localhost`, or one of the two addresses that this stands for.
pub(crate) fn is_this_machine(host: &NetHost) -> bool {
    ["localhost", "127.0.0.1", "::1"].into_iter().any(|name| *host == NetHost::new(name))
}

fn is_local(host: &NetHost) -> bool {
    match host {
        NetHost::Address(address) => address.is_loopback(),
        _ => !host.is_public(),
    }
}

async fn reach(task: &Task, proxy: &Intercept) -> io::Result<TcpStream> {
    let uri = proxy.uri();
    if uri.scheme_str() != Some("http") {
        return Err(io::Error::other(format!(
            "the machine's proxy is {uri}, and only http:// ones can be chained to"
        )));
    }
    let addresses =
        resolve(task, &NetHost::new(uri.host().unwrap_or_default()), uri.port_u16().unwrap_or(80))
            .await?;
    connect(&addresses).await
}

pub(crate) async fn resolve(task: &Task, host: &NetHost, port: u16) -> io::Result<Vec<SocketAddr>> {
    let with_port = |addresses: &[IpAddr]| {
        addresses.iter().map(|address| SocketAddr::new(*address, port)).collect()
    };
    match host {
        NetHost::Address(address) => Ok(with_port(&[*address])),
        // RFC 6761: these are loopback, whatever a name server says.
        NetHost::Name(_) if is_local(host) => {
            Ok(with_port(&[Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]))
        }
        NetHost::Name(name) => {
            // A lookup cannot be cancelled, and holds one of the threads that all tasks share.
            let lookups = task.lookups.get_or_init(|| Semaphore::new(MAX_LOOKUPS).into());
            let (turn, name) = (lookups.clone().acquire_owned().await, name.clone());
            let look_up = move || {
                let _turn = turn;
                Ok((name, port).to_socket_addrs()?.collect())
            };
            tokio::task::spawn_blocking(look_up).await?
        }
        NetHost::Unix(_) => Err(io::ErrorKind::InvalidInput.into()),
    }
}

async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut first_error = None;
    for address in addresses {
        match tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address))
            .await
            .unwrap_or(Err(io::ErrorKind::TimedOut.into()))
        {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    Err(first_error.unwrap_or_else(|| io::Error::other("the name has no address")))
}
