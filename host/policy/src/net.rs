//! The addresses in `Net` rules.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use crate::Error;

/// The far end of a connection.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    /// Its name or address.
    pub host: NetHost,
    /// Its port. A name lookup and a Unix socket have none.
    pub port: Option<u16>,
}

/// The host in an [`Endpoint`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum NetHost {
    /// A DNS name, in lower case and without a final dot.
    Name(String),
    /// A literal address. IPv4 inside IPv6 is written as IPv4.
    Address(IpAddr),
    /// The path of a Unix socket.
    Unix(PathBuf),
}

impl NetHost {
    /// A host as a client gave it: a name, an address, or an IPv6 address in brackets.
    pub fn new(text: &str) -> Self {
        match text.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
            Ok(address) => NetHost::Address(address.to_canonical()),
            Err(_) => NetHost::Name(text.trim_end_matches('.').to_ascii_lowercase()),
        }
    }

    /// Whether it lies on the public internet, and so may be covered by a wildcard.
    pub fn is_public(&self) -> bool {
        match self {
            NetHost::Name(name) => name != "localhost" && !name.ends_with(".localhost"),
            NetHost::Address(IpAddr::V4(address)) => is_public_v4(*address),
            NetHost::Address(IpAddr::V6(address)) => is_public_v6(*address),
            NetHost::Unix(_) => false,
        }
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let reserved = matches!(
        address.octets(),
        [0, ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18..=19, ..] | [224..=255, ..]
    );
    !(reserved || address.is_loopback() || address.is_private() || address.is_link_local())
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let inner = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low));
    match address.segments() {
        // NAT64 and 6to4 lead to the IPv4 address inside them.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_public_v4(inner(high, low))
        }
        [first, ..] => first & 0xe000 == 0x2000,
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { host: NetHost::Address(address.ip().to_canonical()), port: Some(address.port()) }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            NetHost::Name(name) => f.write_str(name)?,
            NetHost::Address(IpAddr::V4(address)) => write!(f, "{address}")?,
            NetHost::Address(IpAddr::V6(address)) => write!(f, "[{address}]")?,
            NetHost::Unix(path) => write!(f, "unix:{}", path.display())?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// An endpoint whose name may be `*` or begin with `*.`, and whose missing port means any.
#[derive(Debug, Clone)]
pub(crate) struct NetPattern(pub(crate) Endpoint);

impl NetPattern {
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        if let Some(path) = text.strip_prefix("unix:") {
            if !path.starts_with(['/', '@']) {
                return Err(Error::new(format!("`{path}` is not a socket's full path"))
                    .help("write it like Net(unix:/run/app.sock)"));
            }
            return Ok(Self(Endpoint { host: NetHost::Unix(path.into()), port: None }));
        }
        if let Some((_, rest)) = text.split_once("://") {
            let host = rest.split('/').next().unwrap_or(rest);
            return Err(Error::new(format!("`{text}` is a URL, and Net takes a host"))
                .help(format!("did you mean `Net({host})`?")));
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                (host, (port != "*").then(|| parse_port(port)).transpose()?)
            }
            _ => (text, None),
        };
        let host = NetHost::new(host);
        if let NetHost::Name(name) = &host
            && name != "*"
            && !is_host_name(name.strip_prefix("*.").unwrap_or(name))
        {
            return Err(Error::new(format!("`{text}` is not a host"))
                .help("write it like example.com, *.example.com:443, 127.0.0.1:5432 or *"));
        }
        Ok(Self(Endpoint { host, port }))
    }

    pub(crate) fn is_wildcard(&self) -> bool {
        matches!(&self.0.host, NetHost::Name(name) if name.starts_with('*'))
    }

    pub(crate) fn covers(&self, endpoint: &Endpoint) -> bool {
        let host = match (&self.0.host, &endpoint.host) {
            (NetHost::Name(any), _) if any == "*" => true,
            (NetHost::Name(pattern), NetHost::Name(name)) => crate::text::wildcard(pattern, name),
            (NetHost::Name(name), NetHost::Address(address)) => {
                name == "localhost" && address.is_loopback()
            }
            (mine, theirs) => mine == theirs,
        };
        host && (self.0.port.is_none() || self.0.port == endpoint.port)
    }
}

fn is_host_name(name: &str) -> bool {
    name.split('.').all(|label| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    })
}

pub(crate) fn parse_port(text: &str) -> Result<u16, Error> {
    text.parse().map_err(|_| {
        Error::new(format!("`{text}` is not a port")).help("a port is a number up to 65535")
    })
}
