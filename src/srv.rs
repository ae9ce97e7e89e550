//! DNS SRV records, as etcd names them: `_SERVICE-ssl._tcp.DOMAIN` and `_SERVICE._tcp.DOMAIN`.

use hickory_resolver::TokioResolver;
use hickory_resolver::proto::rr::RData;

use crate::config::Url;

/// Sorted, and never empty.
pub async fn urls(
    service: &str,
    suffix: &Option<String>,
    domain: &str,
) -> Result<Vec<Url>, String> {
    let resolver = TokioResolver::builder_tokio().and_then(|builder| builder.build());
    let resolver = resolver.map_err(|error| format!("--discovery-srv: no resolver: {error}"))?;
    let suffix = suffix.as_ref().map_or(String::new(), |name| format!("-{name}"));
    let (mut urls, mut failures) = (Vec::new(), Vec::new());
    for (protection, scheme) in [("-ssl", "https"), ("", "http")] {
        let name = format!("_{service}{protection}{suffix}._tcp.{domain}");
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
    Ok(urls)
}
