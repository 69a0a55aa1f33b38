//! Names, for programs that do not use a proxy.
//!
//! A real lookup would carry the name out before the gate had seen a port. So each name gets a
//! stand-in address at once, and a connection to that address is a request for the name.

use std::io;
use std::net::{IpAddr, Ipv4Addr};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::policy::NetHost;

/// The start of the range that RFC 2544 sets aside, which is routed nowhere.
const FIRST: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const MAX_NAMES: usize = 4096;

const HEADER: usize = 12;
const TYPE_A: [u8; 2] = [0, 1];
const NO_SUCH_NAME: u8 = 3;

#[derive(Default)]
pub(super) struct Names(Mutex<Vec<String>>);

impl Names {
    /// The name that `address` stands for.
    pub(super) fn behind(&self, address: IpAddr) -> Option<NetHost> {
        let IpAddr::V4(address) = address else { return None };
        self.0
            .lock()
            .get(address.to_bits().checked_sub(FIRST.to_bits())? as usize)
            .map(|name| NetHost::new(name))
    }

    fn stand_in(&self, name: &str) -> Option<Ipv4Addr> {
        // Programs look up the machine's own name in order to bind to it.
        if rustix::system::uname().nodename().to_bytes().eq_ignore_ascii_case(name.as_bytes()) {
            return Some(Ipv4Addr::LOCALHOST);
        }
        let mut names = self.0.lock();
        let index = names.iter().position(|known| known == name).or_else(|| {
            (names.len() < MAX_NAMES).then(|| names.push(name.to_owned()))?;
            Some(names.len() - 1)
        });
        index.map(|index| Ipv4Addr::from_bits(FIRST.to_bits() + index as u32))
    }

    /// Answers DNS over TCP.
    pub(super) async fn serve(&self, mut client: TcpStream) -> io::Result<()> {
        while let Ok(length) = client.read_u16().await {
            let mut query = vec![0; length.into()];
            client.read_exact(&mut query).await?;
            let answer = self.answer(&query).ok_or(io::ErrorKind::InvalidData)?;
            client.write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat()).await?;
        }
        Ok(())
    }

    fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        let (mut labels, mut at) = (Vec::new(), HEADER);
        while let length @ 1.. =
            usize::from(*query.get(at).filter(|length| **length < 64 && at < HEADER + 255)?)
        {
            labels.push(str::from_utf8(query.get(at + 1..at + 1 + length)?).ok()?);
            at += 1 + length;
        }
        let question = query.get(HEADER..at + 5)?;
        let address = self.stand_in(&labels.join(".").to_ascii_lowercase());
        let record = address.filter(|_| query[at + 1..].starts_with(&TYPE_A));
        // The query's ID; a recursive answer; one question; the answers; nothing else.
        let code = if address.is_some() { 0 } else { NO_SUCH_NAME };
        let mut answer = vec![
            query[0],
            query[1],
            0x81,
            0x80 | code,
            0,
            1,
            0,
            record.is_some().into(),
            0,
            0,
            0,
            0,
        ];
        answer.extend(question);
        if let Some(address) = record {
            // The question's name; type A; class IN; valid for a minute; four bytes.
            answer.extend([0xc0, HEADER as u8, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4]);
            answer.extend(address.octets());
        }
        Some(answer)
    }
}
