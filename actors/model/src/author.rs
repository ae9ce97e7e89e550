//! Who made a change, from where, and when.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

/// The other end of a client's connection. Behind a proxy it is the proxy's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ClientAddress {
    /// The cluster acts on its own behalf.
    #[default]
    None,
    Unix,
    /// Port 0 stands for any.
    Tcp(IpAddr, u16),
}

impl ClientAddress {
    pub fn without_port(self) -> Self {
        if let Self::Tcp(ip, _) = self { Self::Tcp(ip, 0) } else { self }
    }

    pub fn encoded_len(self) -> usize {
        match self {
            Self::None => 0,
            Self::Unix => 1,
            Self::Tcp(IpAddr::V4(_), _) => 4 + 2,
            Self::Tcp(IpAddr::V6(_), _) => 16 + 2,
        }
    }

    pub fn encode_to(self, out: &mut Vec<u8>) {
        match self {
            Self::None => {}
            Self::Unix => out.push(0),
            Self::Tcp(ip, port) => {
                match ip {
                    IpAddr::V4(ip) => out.extend(ip.octets()),
                    IpAddr::V6(ip) => out.extend(ip.octets()),
                }
                out.extend(port.to_be_bytes());
            }
        }
    }

    pub fn decode(bytes: &[u8]) -> Self {
        let Some((ip, port)) = bytes.split_last_chunk() else {
            return if bytes.is_empty() { Self::None } else { Self::Unix };
        };
        let ip = <[u8; 4]>::try_from(ip)
            .map(IpAddr::from)
            .or(<[u8; 16]>::try_from(ip).map(IpAddr::from));
        ip.map_or(Self::None, |ip| Self::Tcp(ip, u16::from_be_bytes(*port)))
    }
}

impl fmt::Display for ClientAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::None => Ok(()),
            Self::Unix => f.write_str("unix"),
            Self::Tcp(ip, 0) => ip.fmt(f),
            Self::Tcp(ip, port) => SocketAddr::new(ip, port).fmt(f),
        }
    }
}

/// As the member that proposed a log entry saw it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Author {
    /// Zero if nothing is known.
    pub unix_ms: u64,
    /// Empty if the caller had no name.
    pub user: String,
    pub client: ClientAddress,
}

impl Author {
    /// The fields `user` and `client`, where it has them.
    pub fn for_log(&self) -> (Option<String>, Option<String>) {
        let user = (!self.user.is_empty()).then(|| crate::text::shorten(&self.user));
        (user, (self.client != ClientAddress::None).then(|| self.client.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_address_survives_its_encoding() {
        let tcp = |ip: &str| ClientAddress::Tcp(ip.parse().unwrap(), 4000);
        for (address, text) in [
            (ClientAddress::None, ""),
            (ClientAddress::Unix, "unix"),
            (tcp("10.0.0.1"), "10.0.0.1:4000"),
            (tcp("fe80::1"), "[fe80::1]:4000"),
            (tcp("fe80::1").without_port(), "fe80::1"),
        ] {
            let mut bytes = Vec::new();
            address.encode_to(&mut bytes);
            assert_eq!(
                (ClientAddress::decode(&bytes), bytes.len()),
                (address, address.encoded_len())
            );
            assert_eq!(address.to_string(), text);
        }
    }
}
