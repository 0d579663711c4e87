//! The address rules: where a URL that the operator did not name may lead. No I/O.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use url::Url;

const fn v4(a: u8, b: u8, c: u8, prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, 0), prefix)
}

const fn v6(a: u16, b: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), prefix)
}

/// IPv4 ranges that are not the public internet.
const SPECIAL_V4: [Ipv4Net; 15] = [
    v4(0, 0, 0, 8),       // this network
    v4(10, 0, 0, 8),      // private
    v4(100, 64, 0, 10),   // carrier-grade NAT
    v4(127, 0, 0, 8),     // loopback
    v4(169, 254, 0, 16),  // link-local, with most clouds' metadata services
    v4(172, 16, 0, 12),   // private
    v4(192, 0, 0, 24),    // protocol assignments
    v4(192, 0, 2, 24),    // documentation
    v4(192, 88, 99, 24),  // 6to4 relays
    v4(192, 168, 0, 16),  // private
    v4(198, 18, 0, 15),   // benchmarking
    v4(198, 51, 100, 24), // documentation
    v4(203, 0, 113, 24),  // documentation
    v4(224, 0, 0, 3),     // multicast, reserved and broadcast
    // Azure's platform address looks public but reaches the machine's host.
    Ipv4Net::new_assert(Ipv4Addr::new(168, 63, 129, 16), 32),
];

const GLOBAL_UNICAST: Ipv6Net = v6(0x2000, 0, 3);
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);

/// The parts of global unicast that are not the public internet.
const SPECIAL_V6: [Ipv6Net; 4] = [
    v6(0x2001, 0, 23),     // protocol assignments, with Teredo
    v6(0x2001, 0xdb8, 32), // documentation
    v6(0x2002, 0, 16),     // 6to4
    v6(0x3fff, 0, 20),     // documentation
];

/// Why the guard refuses a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    /// The address is private, loopback, link-local or otherwise special.
    #[error("its address is not public")]
    NotPublic,
    /// The address is public, and the connection would not be encrypted.
    #[error("it does not use https")]
    Cleartext,
}

/// Decides whether `address` may be dialled: a public one over TLS, or anything in `allow`.
pub fn check(address: IpAddr, tls: bool, allow: &[IpNet]) -> Result<(), Denial> {
    let address = unwrap_v4(address);
    if allow.iter().any(|range| range.contains(&address)) {
        Ok(())
    } else if !is_public(address) {
        Err(Denial::NotPublic)
    } else if !tls {
        Err(Denial::Cleartext)
    } else {
        Ok(())
    }
}

/// The IPv4 address that an IPv4-mapped or NAT64 address really reaches.
fn unwrap_v4(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) if NAT64.contains(&address) => {
            let [.., a, b, c, d] = address.octets();
            IpAddr::from([a, b, c, d])
        }
        other => other.to_canonical(),
    }
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !SPECIAL_V4.iter().any(|range| range.contains(&address)),
        IpAddr::V6(address) => {
            GLOBAL_UNICAST.contains(&address) && !SPECIAL_V6.iter().any(|range| range.contains(&address))
        }
    }
}

/// Whether the operator pointed at `url` by writing `named`: the same host, on any port, with no
/// step down from https.
pub fn covers(named: &Url, url: &Url) -> bool {
    named.has_host() && named.host() == url.host() && (url.scheme() == "https" || named.scheme() == "http")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(address: &str, tls: bool, allow: &[&str]) -> Result<(), Denial> {
        let allow: Vec<IpNet> = allow.iter().map(|range| range.parse().unwrap()).collect();
        check(address.parse().unwrap(), tls, &allow)
    }

    #[test]
    fn special_addresses_are_refused_in_every_spelling() {
        let special = "0.0.0.0 10.0.0.1 100.64.0.1 100.127.255.255 127.0.0.1 127.255.0.9 168.63.129.16 \
            169.254.169.254 172.16.0.1 172.31.255.255 192.0.0.192 192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255 \
            :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2001::1 2001:db8::1 \
            2002:7f00:1:: fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        for address in special.split_whitespace() {
            assert_eq!(verdict(address, true, &[]), Err(Denial::NotPublic), "{address}");
        }
    }

    #[test]
    fn public_addresses_need_tls() {
        let public = "1.1.1.1 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255 \
            ::ffff:8.8.8.8 64:ff9b::808:808 2001:4860::1 2606:4700::1";
        for address in public.split_whitespace() {
            assert_eq!(verdict(address, true, &[]), Ok(()), "{address}");
            assert_eq!(verdict(address, false, &[]), Err(Denial::Cleartext), "{address}");
        }
    }

    #[test]
    fn allow_opens_its_ranges_and_nothing_else() {
        let allow = ["10.1.0.0/16", "fd00:1::/32"];
        for address in ["10.1.2.3", "::ffff:10.1.2.3", "fd00:1::5"] {
            assert_eq!(verdict(address, false, &allow), Ok(()), "{address}");
        }
        for address in ["10.2.0.1", "127.0.0.1", "fd00:2::5"] {
            assert_eq!(verdict(address, true, &allow), Err(Denial::NotPublic), "{address}");
        }
    }

    #[test]
    fn a_named_url_covers_its_host_without_a_step_down() {
        let cases = [
            ("https://a.example/x", "https://A.example:8443/y", true),
            ("http://a.example", "https://a.example", true),
            ("http://127.0.0.1:1", "http://127.0.0.1:2", true),
            ("https://a.example", "http://a.example", false),
            ("https://a.example", "https://b.a.example", false),
            ("https://a.example", "https://a.example@b.example", false),
            ("http://localhost", "http://127.0.0.1", false),
        ];
        for (named, url, expected) in cases {
            assert_eq!(covers(&named.parse().unwrap(), &url.parse().unwrap()), expected, "{named} {url}");
        }
    }
}
