//! Checks that a peer connects from a place that its certificate names. It may block on DNS.

use std::net::IpAddr;

use super::certificate::Names;

/// A certificate that names no place passes.
pub fn check(names: &Names, from: IpAddr) -> Result<(), String> {
    let Names { hosts, addresses, .. } = names;
    if (hosts.is_empty() && addresses.is_empty()) || addresses.contains(&from) {
        return Ok(());
    }
    let resolves_to_peer = |host: &String| {
        !host.starts_with('*')
            && dns_lookup::lookup_host(host).is_ok_and(|mut found| found.any(|a| a == from))
    };
    // Unlike a client's check of a server, a wildcard here stands for any number of labels.
    let matches = |name: String| {
        let name = name.trim_end_matches('.').to_ascii_lowercase();
        hosts
            .iter()
            .any(|host| host.strip_prefix('*').map_or(*host == name, |end| name.ends_with(end)))
    };
    if hosts.iter().any(resolves_to_peer)
        || (!hosts.is_empty() && dns_lookup::lookup_addr(&from).is_ok_and(matches))
    {
        return Ok(());
    }
    let places: Vec<_> =
        addresses.iter().map(IpAddr::to_string).chain(hosts.iter().cloned()).collect();
    Err(format!(
        "the certificate is valid for {}, not {from}; add that address to it, or set \
         --peer-skip-client-san-verification",
        places.join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_must_come_from_an_address_or_a_host_in_its_certificate() {
        let (here, there) = ("127.0.0.1".parse().unwrap(), "127.0.0.2".parse().unwrap());
        let by_address = Names { addresses: vec![there], ..Names::default() };
        let by_host = Names { hosts: vec!["localhost".into()], ..Names::default() };
        assert!(check(&by_address, there).is_ok() && check(&by_host, here).is_ok());
        assert!(check(&Names::default(), here).is_ok());
        assert!(
            check(&by_address, here).unwrap_err().contains("valid for 127.0.0.2, not 127.0.0.1")
        );
    }
}
