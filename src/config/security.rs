//! What follows from the settings for TLS and tokens, and how they must fit together.

use quorate_model::text::KeyDisplay;

use super::auth_token::{JWT_OPTIONS, TokenKind};
use super::tls::{Side, TlsSettings, TlsVersion, pair};
use super::{Config, Settings, Url};

/// For `cors` and `host-whitelist`.
pub fn admits_all(list: &[String]) -> bool {
    list.is_empty() || list.iter().any(|item| item == "*")
}

impl Settings {
    pub fn key_display(&self) -> KeyDisplay {
        if self.redact_keys { KeyDisplay::Redacted } else { KeyDisplay::Shown }
    }

    pub fn tls(&self, side: Side) -> TlsSettings {
        match side {
            Side::Client => TlsSettings {
                pair: pair(&self.cert_file, &self.key_file),
                client_pair: None,
                auto: self.auto_tls && self.cert_file.is_none(),
                trusted_ca: self.trusted_ca_file.clone(),
                crl: self.client_crl_file.clone(),
                client_cert_auth: self.client_cert_auth,
                allowed_names: self.client_cert_allowed_cn.0.clone(),
                allowed_hosts: self.client_cert_allowed_hostname.0.clone(),
                checks_address: false,
                forbids_common_name: false,
            },
            Side::Peer => TlsSettings {
                pair: pair(&self.peer_cert_file, &self.peer_key_file),
                client_pair: pair(&self.peer_client_cert_file, &self.peer_client_key_file),
                auto: self.peer_auto_tls && self.peer_cert_file.is_none(),
                trusted_ca: self.peer_trusted_ca_file.clone(),
                crl: self.peer_crl_file.clone(),
                client_cert_auth: self.peer_client_cert_auth,
                allowed_names: self.peer_cert_allowed_cn.0.clone(),
                allowed_hosts: self.peer_cert_allowed_hostname.0.clone(),
                checks_address: !self.peer_skip_client_san_verification,
                forbids_common_name: false,
            },
        }
    }

    pub fn listen_urls(&self, side: Side) -> impl Iterator<Item = &Url> {
        let lists = match side {
            Side::Client => vec![
                &self.listen_client_urls,
                &self.listen_client_http_urls,
                &self.listen_metrics_urls,
            ],
            Side::Peer => vec![&self.listen_peer_urls],
        };
        lists.into_iter().flatten()
    }

    pub fn serves_tls(&self, side: Side) -> bool {
        self.listen_urls(side).any(|url| url.tls)
    }

    /// What a peer's certificate must be valid for, if not its own host. Where any public CA is
    /// trusted, a forged SRV record could name a host with a good certificate of its own.
    pub fn peer_domain(&self) -> Option<String> {
        self.discovery_srv.clone().filter(|_| self.peer_trusted_ca_file.is_none())
    }

    /// Whether every connection to the peer port has to show a certificate.
    pub fn peers_are_authenticated(&self) -> bool {
        self.tls(Side::Peer).demands_certificates()
            && self.listen_peer_urls.iter().all(|url| url.tls)
    }
}

impl Config {
    pub(super) fn check_security(&mut self) -> Result<(), String> {
        let s = &self.settings;
        let mut faults = Vec::new();
        for (side, prefix, cert, key) in [
            (Side::Client, "", &s.cert_file, &s.key_file),
            (Side::Peer, "peer-", &s.peer_cert_file, &s.peer_key_file),
            (Side::Peer, "peer-client-", &s.peer_client_cert_file, &s.peer_client_key_file),
        ] {
            if cert.is_some() != key.is_some() {
                let fault = format!("{prefix}cert-file and {prefix}key-file must be set together");
                faults.push((side, fault));
            }
        }
        for (side, prefix) in [(Side::Client, ""), (Side::Peer, "peer-")] {
            let tls = s.tls(side);
            let has_certificate = tls.pair.is_some() || tls.auto;
            if let Some(url) = s.listen_urls(side).find(|url| url.tls && !has_certificate) {
                faults.push((
                    side,
                    format!(
                        "{url} needs {prefix}cert-file and {prefix}key-file, or {prefix}auto-tls"
                    ),
                ));
            }
            if !tls.allowed_names.is_empty() && !tls.allowed_hosts.is_empty() {
                faults.push((
                    side,
                    format!(
                        "{side}-cert-allowed-cn and {side}-cert-allowed-hostname exclude each other"
                    ),
                ));
            }
            for (kind, names, admitted) in [
                ("cn", &tls.allowed_names, "certificates without a common name"),
                ("hostname", &tls.allowed_hosts, "no certificate"),
            ] {
                if names.iter().any(String::is_empty) {
                    self.warnings.push(format!(
                        "{side}-cert-allowed-{kind} has an empty item, which admits {admitted}; \
                         to admit all, leave the setting out"
                    ));
                }
            }
            let plain =
                s.listen_urls(side).filter(|url| !url.tls && !s.listen_metrics_urls.contains(url));
            for url in plain.filter(|_| has_certificate || tls.demands_certificates()) {
                self.warnings.push(format!(
                    "{url} is served without TLS: the {side} TLS settings do not apply to it"
                ));
            }
            if tls.demands_certificates() && tls.trusted_ca.is_none() {
                self.warnings.push(format!(
                    "without {prefix}trusted-ca-file, every CA that the system trusts is trusted"
                ));
            }
        }
        for (side, fault) in faults {
            if s.serves_tls(side) {
                return Err(fault);
            }
            self.warnings.push(format!("{fault}; no {side} URL is served with TLS"));
        }
        if s.client_cert_file.is_some() || s.client_key_file.is_some() {
            let reason = "a member never dials its own client port";
            self.warnings
                .push(format!("client-cert-file and client-key-file have no effect: {reason}"));
        }
        if s.tls_min_version > s.tls_max_version {
            return Err("tls-min-version is above tls-max-version".into());
        }
        if s.tls_min_version == TlsVersion::V1_3 && !s.cipher_suites.is_empty() {
            return Err("cipher-suites cannot be set when only TLS1.3 is allowed".into());
        }
        if let TokenKind::Jwt(jwt) = &s.auth_token {
            self.warnings.extend(jwt.unknown_options.iter().map(|name| {
                format!(
                    "auth-token: {name:?} has no effect; the options are {}",
                    JWT_OPTIONS.join(", ")
                )
            }));
        }
        let s = &mut self.settings;
        let years = s.self_signed_cert_validity.clamp(1, 100);
        if std::mem::replace(&mut s.self_signed_cert_validity, years) != years {
            self.warnings.push(format!(
                "self-signed-cert-validity is not from 1 to 100 years, so {years} is used"
            ));
        }
        if !(4..=31).contains(&s.bcrypt_cost) {
            self.warnings
                .push(format!("bcrypt-cost {} is not from 4 to 31, so 10 is used", s.bcrypt_cost));
            s.bcrypt_cost = 10;
        }
        s.auth_token_ttl = match s.auth_token_ttl {
            0 => Settings::default().auth_token_ttl,
            // A century keeps its sum with the clock in range.
            seconds => seconds.min(u32::MAX.into()),
        };
        Ok(())
    }
}
