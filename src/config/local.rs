//! Addresses on this machine.

use std::net::{Ipv4Addr, SocketAddr};

use url::{Host, ParseError, Url};

use super::Tls;

/// The URL at which this machine reaches a listener on `addr`.
pub fn local_url(mut addr: SocketAddr, tls: Option<&Tls>) -> Result<Url, ParseError> {
    if addr.ip().is_unspecified() {
        addr.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("{}://{addr}", if tls.is_some() { "https" } else { "http" }).parse()
}

/// Whether traffic to `url` stays on this machine.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}
