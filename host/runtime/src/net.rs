//! Connections that the host makes for a task: check the name, resolve it once, check the address,
//! and connect to what was checked.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::policy::{Denial, Endpoint, NetHost, Request};
use crate::task::Task;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_HEAD: usize = 64 << 10;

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

/// A connection to `endpoint`, through the machine's proxy if it has one.
pub(crate) async fn dial(task: &Task, endpoint: &Endpoint) -> Result<TcpStream, DialError> {
    let Some(proxy) = permit(task, endpoint, "https").await? else {
        return direct(task, endpoint).await;
    };
    let (mut stream, credentials) = reach(&proxy).await?;
    stream
        .write_all(
            format!("CONNECT {endpoint} HTTP/1.1\r\nHost: {endpoint}\r\n{credentials}\r\n")
                .as_bytes(),
        )
        .await?;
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

/// A connection for one plain HTTP request. If it is to the machine's proxy, it comes with the
/// header lines that the proxy wants, and the request must name its whole URL.
pub(crate) async fn dial_for_http(
    task: &Task,
    endpoint: &Endpoint,
) -> Result<(TcpStream, Option<String>), DialError> {
    match permit(task, endpoint, "http").await? {
        Some(proxy) => {
            Ok(reach(&proxy).await.map(|(stream, credentials)| (stream, Some(credentials)))?)
        }
        None => Ok((direct(task, endpoint).await?, None)),
    }
}

/// Asks the gate about the name. Returns the proxy to go through, if there is one.
async fn permit(
    task: &Task,
    endpoint: &Endpoint,
    scheme: &str,
) -> Result<Option<Intercept>, DialError> {
    task.gate.permit(&Request::Net(endpoint.clone())).await.map_err(DialError::Denied)?;
    let setting = |name: &str| {
        let named = |name: &str| {
            task.ambient.iter().find(|(known, _)| known == name).map(|(_, value)| value.clone())
        };
        named(name).or_else(|| named(&name.to_uppercase())).unwrap_or_default()
    };
    let proxies = Matcher::builder()
        .http(setting("http_proxy"))
        .https(setting("https_proxy"))
        .all(setting("all_proxy"))
        .no(setting("no_proxy"));
    let uri = format!("{scheme}://{endpoint}").parse().map_err(io::Error::other)?;
    Ok(proxies
        .build_strict()
        .map_err(io::Error::other)?
        .intercept(&uri)
        .filter(|_| !is_local(&endpoint.host)))
}

fn is_local(host: &NetHost) -> bool {
    match host {
        NetHost::Address(address) => address.is_loopback(),
        _ => !host.is_public(),
    }
}

async fn reach(proxy: &Intercept) -> io::Result<(TcpStream, String)> {
    let uri = proxy.uri();
    if uri.scheme_str() != Some("http") {
        return Err(io::Error::other(format!(
            "the machine's proxy is {uri}, and only http:// ones can be chained to"
        )));
    }
    let addresses =
        resolve(&NetHost::new(uri.host().unwrap_or_default()), uri.port_u16().unwrap_or(80))
            .await?;
    let credentials = proxy
        .basic_auth()
        .and_then(|value| Some(format!("Proxy-Authorization: {}\r\n", value.to_str().ok()?)));
    Ok((connect(&addresses).await?, credentials.unwrap_or_default()))
}

async fn direct(task: &Task, endpoint: &Endpoint) -> Result<TcpStream, DialError> {
    let gate = &task.gate;
    // Whoever owns a name chooses its address, so a wildcard's name may not lead to a private one.
    let by_wildcard = gate
        .decide(&Request::Net(endpoint.clone()))
        .why
        .rule()
        .is_some_and(|rule| rule.rule.is_net_wildcard());
    let needs_rule = |address: &SocketAddr| {
        let resolved = Endpoint::from(*address);
        (by_wildcard && !resolved.host.is_public())
            || gate.grant().forbids(&Request::Net(resolved)).is_some()
    };
    let all = resolve(&endpoint.host, endpoint.port.unwrap_or_default()).await?;
    let usable = |address: &SocketAddr| {
        !needs_rule(address) || gate.would_allow(&Request::Net((*address).into()))
    };
    let mut addresses: Vec<SocketAddr> = all.iter().copied().filter(usable).collect();
    if let Some(first) = all.first().filter(|_| addresses.is_empty()) {
        let note = format!("it is the address of {endpoint}");
        gate.permit_noting(&Request::Net((*first).into()), Some(&note))
            .await
            .map_err(DialError::Denied)?;
        addresses.push(*first);
    }
    Ok(connect(&addresses).await?)
}

async fn resolve(host: &NetHost, port: u16) -> io::Result<Vec<SocketAddr>> {
    let with_port = |addresses: &[IpAddr]| {
        addresses.iter().map(|address| SocketAddr::new(*address, port)).collect()
    };
    match host {
        NetHost::Address(address) => Ok(with_port(&[*address])),
        // RFC 6761: these are loopback, whatever a name server says.
        NetHost::Name(_) if is_local(host) => {
            Ok(with_port(&[Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]))
        }
        NetHost::Name(name) => Ok(tokio::net::lookup_host((&**name, port)).await?.collect()),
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

/// The head of an HTTP message, and what was read beyond it.
pub(crate) struct Head {
    pub(crate) head: Vec<u8>,
    pub(crate) rest: Vec<u8>,
}

impl Head {
    /// A head that is too long or is cut off comes back as it is, and will not parse.
    pub(crate) async fn read(stream: &mut TcpStream) -> io::Result<Self> {
        let (mut head, mut searched) = (Vec::with_capacity(1024), 0);
        while head.len() < MAX_HEAD && stream.read_buf(&mut head).await? > 0 {
            if let Some(at) = head[searched..].windows(4).position(|part| part == b"\r\n\r\n") {
                return Ok(Self { rest: head.split_off(searched + at + 4), head });
            }
            searched = head.len().saturating_sub(3);
        }
        Ok(Self { head, rest: Vec::new() })
    }
}
