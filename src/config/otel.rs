//! OpenTelemetry's `OTEL_*` variables, which fill in what the settings leave open.
//!
//! The SDK itself reads those for headers, timeouts and batching.

use std::collections::BTreeMap;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use super::numbers::Count;
use super::values::SettingValue;
use super::{ClientSettings, Config, OtlpProtocol, Settings, TlsSettings, Url};

const MILLION: f64 = 1e6;

/// What only the variables can say.
#[derive(Clone, Debug, Default)]
pub struct Otel {
    tls: TlsSettings,
    /// An address without a scheme is reached over TLS.
    secure: bool,
    /// The address is from the variable for traces alone, whose path is taken as it is.
    has_whole_path: bool,
    /// They describe the member on every span.
    pub attributes: BTreeMap<String, String>,
}

impl Otel {
    /// How to reach the collector, and where.
    pub fn client(&self, settings: &Settings) -> (ClientSettings, Result<Url, String>) {
        let client =
            ClientSettings { tls: self.tls.clone(), secure: self.secure, ..Default::default() };
        let url = client.url(&with_port(address(settings)));
        (client, url)
    }

    /// Where on the collector spans are posted, over HTTP.
    pub fn http_path(&self, settings: &Settings) -> String {
        let after_scheme = address(settings).split("://").last().unwrap_or_default();
        let path = after_scheme.find('/').map_or("", |start| &after_scheme[start..]);
        match path.trim_end_matches('/') {
            "" if self.has_whole_path => "/".into(),
            base if self.has_whole_path || base.ends_with("/v1/traces") => base.into(),
            base => format!("{base}/v1/traces"),
        }
    }

    /// Returns warnings. A scheme decides by itself. Without one there is no TLS, as in etcd,
    /// unless some variable asks for it.
    fn adopt_tls(
        &mut self,
        settings: &Settings,
        exporter: impl Fn(&str) -> Option<String>,
    ) -> Vec<String> {
        let mut warnings = Vec::new();
        let file = |name| exporter(name).map(PathBuf::from);
        let (certificate, key) = (file("CLIENT_CERTIFICATE"), file("CLIENT_KEY"));
        self.tls.trusted_ca = file("CERTIFICATE");
        self.tls.client_pair = super::tls::pair(&certificate, &key);
        if certificate.is_some() != key.is_some() {
            warnings.push(
                "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and _CLIENT_KEY count only together".into(),
            );
        }

        let insecure = exporter("INSECURE").map(|value| value.trim().to_ascii_lowercase());
        if insecure.as_deref().is_some_and(|value| value != "true" && value != "false") {
            warnings
                .push("OTEL_EXPORTER_OTLP_INSECURE is not true or false, so it is false".into());
        }
        self.secure = insecure.as_deref().is_some_and(|value| value != "true")
            || [&certificate, &key, &self.tls.trusted_ca].iter().any(|file| file.is_some());

        let Some(url) = self.client(settings).1.ok().filter(|url| !url.tls) else {
            return warnings;
        };
        let is_chosen = insecure.is_some() || address(settings).contains("://");
        if self.secure {
            warnings.push(format!(
                "spans go to {url} without TLS: its scheme overrides OTEL_EXPORTER_OTLP_INSECURE \
                 and the certificates"
            ));
        } else if !is_chosen && exporter("HEADERS").is_some() {
            warnings.push(format!(
                "OTEL_EXPORTER_OTLP_HEADERS go to {url} without TLS; write https:// or http:// \
                 before the address, or set OTEL_EXPORTER_OTLP_INSECURE"
            ));
        }
        warnings
    }
}

/// `key=value,...`, with percent-encoding, which the SDK leaves as it is. What does not decode to
/// text is kept as it was written.
fn resource_attributes(list: &str) -> BTreeMap<String, String> {
    let decode = |text: &str| {
        percent_decode_str(text.trim()).decode_utf8().unwrap_or(text.trim().into()).into_owned()
    };
    let pairs = list.split(',').filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| (decode(key), decode(value))).collect()
}

fn address(settings: &Settings) -> &str {
    let is_http = settings.distributed_tracing_protocol == Some(OtlpProtocol::Http);
    let default = if is_http { "localhost:4318" } else { "localhost:4317" };
    settings.distributed_tracing_address.as_deref().unwrap_or(default)
}

/// gRPC in Go also takes `dns:///` before an address, a path after it, and no port.
fn with_port(address: &str) -> String {
    let address = address.trim_start_matches("dns:///");
    let address = if address.contains("://") {
        address
    } else {
        address.split('/').next().unwrap_or(address)
    };
    let Ok(uri) = address.parse::<http::Uri>() else { return address.to_owned() };
    let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("http") { 80 } else { 443 });
    match (uri.scheme_str(), uri.host().filter(|host| !host.is_empty())) {
        (Some(scheme @ ("http" | "https")), Some(host)) => format!("{scheme}://{host}:{port}"),
        (None, Some(host)) => format!("{host}:{port}"),
        _ => address.to_owned(),
    }
}

impl Config {
    pub(super) fn adopt_otel(&mut self, variable: impl Fn(&str) -> Option<String>) {
        let variable = |name: &str| variable(&format!("OTEL_{name}")).filter(|v| !v.is_empty());
        let exporter = |name: &str| {
            variable(&format!("EXPORTER_OTLP_TRACES_{name}"))
                .or(variable(&format!("EXPORTER_OTLP_{name}")))
        };
        let Self { settings: s, warnings, otel } = self;
        if !s.enable_distributed_tracing {
            if !s.distributed_tracing_slow_threshold.is_zero() {
                warnings.push("distributed-tracing-slow-threshold has no effect without enable-distributed-tracing".into());
            }
            if exporter("ENDPOINT").is_some() {
                warnings.push(
                    "OTEL_* variables have no effect without enable-distributed-tracing".into(),
                );
            }
            return;
        }
        if variable("SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
            || variable("TRACES_EXPORTER").is_some_and(|value| value.eq_ignore_ascii_case("none"))
        {
            warnings.push("tracing is off, by OTEL_SDK_DISABLED or OTEL_TRACES_EXPORTER".into());
            s.enable_distributed_tracing = false;
            return;
        }
        for (name, given, only) in [
            ("OTEL_TRACES_EXPORTER", variable("TRACES_EXPORTER"), "otlp"),
            ("OTEL_PROPAGATORS", variable("PROPAGATORS"), "tracecontext"),
        ] {
            if given.is_some_and(|given| !given.eq_ignore_ascii_case(only)) {
                warnings.push(format!("{name} has no effect: only {only} is supported"));
            }
        }

        if let (None, Some(given)) = (s.distributed_tracing_protocol, exporter("PROTOCOL")) {
            let is_json = given.trim().eq_ignore_ascii_case("http/json");
            let protocol = OtlpProtocol::parse(&given).inspect_err(|cause| {
                let used = if is_json { "http/protobuf" } else { "grpc" };
                warnings.push(format!("OTEL_EXPORTER_OTLP_PROTOCOL is taken as {used}: {cause}"));
            });
            s.distributed_tracing_protocol =
                protocol.ok().or(is_json.then_some(OtlpProtocol::Http));
        }
        otel.has_whole_path = s.distributed_tracing_address.is_none()
            && variable("EXPORTER_OTLP_TRACES_ENDPOINT").is_some();

        otel.attributes = resource_attributes(&variable("RESOURCE_ATTRIBUTES").unwrap_or_default());
        let attribute = |key: &str| otel.attributes.get(key).cloned();
        for (setting, value) in [
            (&mut s.distributed_tracing_address, exporter("ENDPOINT")),
            (
                &mut s.distributed_tracing_service_name,
                variable("SERVICE_NAME").or(attribute("service.name")),
            ),
            (&mut s.distributed_tracing_instance_id, attribute("service.instance.id")),
        ] {
            *setting = setting.take().or(value);
        }
        if let (None, Some(sampler)) =
            (s.distributed_tracing_sampling_rate, variable("TRACES_SAMPLER"))
        {
            let share = share(&sampler, variable("TRACES_SAMPLER_ARG"), warnings);
            s.distributed_tracing_sampling_rate =
                share.map(|share| Count((share * MILLION).round() as usize));
        }
        let (other_port, other) = match s.distributed_tracing_protocol {
            Some(OtlpProtocol::Http) => (":4317", "grpc"),
            _ => (":4318", "http/protobuf"),
        };
        if with_port(address(s)).ends_with(other_port) {
            warnings.push(format!(
                "the collector's port is the usual one for distributed-tracing-protocol {other}, which is not set"
            ));
        }
        warnings.extend(otel.adopt_tls(s, exporter));
    }
}

/// Every sampler here follows a parent, whether its name says so or not. As the specification asks,
/// a value that cannot be used counts as unset.
fn share(sampler: &str, argument: Option<String>, warnings: &mut Vec<String>) -> Option<f64> {
    match sampler.trim().to_lowercase().trim_start_matches("parentbased_") {
        "always_on" => Some(1.0),
        "always_off" => Some(0.0),
        "traceidratio" => {
            let ratio = argument.map_or(Ok(1.0), |text| text.trim().parse()).ok();
            ratio.filter(|ratio| (0.0..=1.0).contains(ratio)).or_else(|| {
                warnings.push("OTEL_TRACES_SAMPLER_ARG is not from 0 to 1, so 1 is used".into());
                Some(1.0)
            })
        }
        _ => {
            warnings.push(format!(
                "OTEL_TRACES_SAMPLER {sampler:?} has no effect: it is not always_on, always_off or \
                 traceidratio, with or without parentbased_"
            ));
            None
        }
    }
}
