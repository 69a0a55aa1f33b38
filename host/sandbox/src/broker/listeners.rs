//! Who listens on a local port.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use rustix::io::Result;

use crate::notify::errno;

const LISTENING: &str = "0A";

/// The inodes of the sockets that could accept a connection to `address`.
pub fn on(address: SocketAddr) -> Result<Vec<u64>> {
    let mut found = Vec::new();
    for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
        let file = match File::open(table) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && table.ends_with('6') => {
                continue;
            }
            opened => opened.map_err(errno)?,
        };
        // Listeners come first. A small buffer keeps the kernel from going on through all the rest.
        for line in BufReader::with_capacity(256, file).lines().skip(1) {
            let Some((bound, inode)) = parse(&line.map_err(errno)?) else { break };
            let ip = bound.ip().to_canonical();
            let takes_any = ip.is_unspecified() && (ip.is_ipv6() || address.is_ipv4());
            if bound.port() == address.port() && (takes_any || ip == address.ip()) {
                found.push(inode);
            }
        }
    }
    Ok(found)
}

/// The address and inode in a line about a listener.
fn parse(line: &str) -> Option<(SocketAddr, u64)> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    let (ip, port) =
        fields.get(1).filter(|_| fields.get(3) == Some(&LISTENING))?.split_once(':')?;
    // The address is printed as 32-bit words in the machine's byte order.
    let words = (0..ip.len())
        .step_by(8)
        .map(|at| Some(u32::from_str_radix(ip.get(at..at + 8)?, 16).ok()?.to_ne_bytes()));
    let bytes = words.collect::<Option<Vec<_>>>()?.concat();
    let ip = <[u8; 4]>::try_from(&*bytes)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(&*bytes).map(IpAddr::from))
        .ok()?;
    Some((SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?), fields.get(9)?.parse().ok()?))
}
