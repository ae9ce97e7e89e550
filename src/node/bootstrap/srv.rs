//! The initial cluster from DNS: `_etcd-server-ssl._tcp.DOMAIN` and `_etcd-server._tcp.DOMAIN`.

use hickory_resolver::TokioResolver;
use hickory_resolver::proto::rr::RData;

use super::places::same_socket;
use crate::config::{InitialCluster, Settings, Url};

/// The records carry no names, so the others are numbered until they announce their own.
pub async fn look_up(domain: &str, settings: &Settings) -> Result<InitialCluster, String> {
    let resolver = TokioResolver::builder_tokio().and_then(|builder| builder.build());
    let resolver = resolver.map_err(|error| format!("--discovery-srv: no resolver: {error}"))?;
    let suffix = settings.discovery_srv_name.as_ref().map_or(String::new(), |n| format!("-{n}"));
    let (mut urls, mut failures) = (Vec::new(), Vec::new());
    for (service, scheme) in [("etcd-server-ssl", "https"), ("etcd-server", "http")] {
        let name = format!("_{service}{suffix}._tcp.{domain}");
        match resolver.srv_lookup(name.as_str()).await {
            Ok(found) => {
                for record in found.answers() {
                    let RData::SRV(srv) = &record.data else { continue };
                    let host = srv.target.to_ascii();
                    let url = format!("{scheme}://{}:{}", host.trim_end_matches('.'), srv.port);
                    urls.push(Url::new(&url)?);
                }
            }
            Err(error) if error.is_no_records_found() => failures.push(name),
            Err(error) => failures.push(format!("{name} ({error})")),
        }
    }
    if urls.is_empty() {
        return Err(format!(
            "--discovery-srv: there are no SRV records at {}",
            failures.join(" or ")
        ));
    }
    urls.sort();
    urls.dedup();
    name_members(urls, settings)
}

fn name_members(urls: Vec<Url>, settings: &Settings) -> Result<InitialCluster, String> {
    let (mut cluster, advertised) =
        (InitialCluster::default(), &settings.initial_advertise_peer_urls);
    let mut numbers = (0u32..).map(|n| n.to_string()).filter(|name| *name != settings.name);
    for url in &urls {
        let name = match advertised.iter().find(|own| same_socket(own, url)) {
            Some(own) if own.tls != url.tls => {
                return Err(format!(
                    "--discovery-srv finds this member at {url}, but \
                     --initial-advertise-peer-urls has {own}; make the schemes agree"
                ));
            }
            Some(_) => settings.name.clone(),
            None => numbers.next().unwrap_or_default(),
        };
        cluster.0.entry(name).or_default().push(url.clone());
    }
    if !cluster.0.contains_key(&settings.name) {
        return Err(format!(
            "--discovery-srv finds {}, and none of them is at --initial-advertise-peer-urls; add \
             a record for this member, or correct the flag",
            super::places::texts(&urls).join(", ")
        ));
    }
    Ok(cluster)
}
