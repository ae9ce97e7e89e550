//! Decides whether the other end's certificate is acceptable, as a client's or as a server's.

use std::fmt;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, RootCertStore,
    SignatureScheme,
};

use super::certificate::{self, Names};
use super::legacy_chain::{self, Purpose};
use super::parts::{Parts, Revoked, Roots};
use crate::config::TlsSettings;

/// What is trusted where no CA file is given.
static SYSTEM_ROOTS: LazyLock<Arc<Roots>> = LazyLock::new(|| {
    let (certificates, mut store) =
        (rustls_native_certs::load_native_certs().certs, RootCertStore::empty());
    store.add_parsable_certificates(certificates.clone());
    Arc::new(Roots { certificates, store })
});

pub struct Verifier {
    settings: TlsSettings,
    provider: Arc<CryptoProvider>,
    roots: Option<Arc<Roots>>,
    revoked: Arc<Revoked>,
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}

fn refusal(cause: impl Into<String>) -> Error {
    let cause: Box<dyn std::error::Error + Send + Sync> = cause.into().into();
    CertificateError::Other(OtherError(cause.into())).into()
}

impl Verifier {
    pub fn new(settings: &TlsSettings, parts: &Parts, provider: &Arc<CryptoProvider>) -> Self {
        Self {
            settings: settings.clone(),
            provider: provider.clone(),
            roots: parts.roots(),
            revoked: parts.revoked(),
        }
    }

    fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        purpose: Purpose,
        now: UnixTime,
    ) -> Result<Names, Error> {
        let roots = self.roots.as_ref().unwrap_or_else(|| &SYSTEM_ROOTS);
        let algorithms = self.provider.signature_verification_algorithms.all;
        let parsed = certificate::parse(leaf).map_err(refusal)?;
        if legacy_chain::applies_to(&parsed) {
            legacy_chain::verify(parsed, others, &roots.certificates, purpose, algorithms, now)?;
        } else if purpose == Purpose::Server {
            let leaf = ParsedCertificate::try_from(leaf)?;
            verify_server_cert_signed_by_trust_anchor(
                &leaf,
                &roots.store,
                others,
                now,
                algorithms,
            )?;
        } else {
            let store = Arc::new(roots.store.clone());
            let standard =
                WebPkiClientVerifier::builder_with_provider(store, self.provider.clone());
            standard
                .build()
                .map_err(|e| refusal(e.to_string()))?
                .verify_client_cert(leaf, others, now)?;
        }

        for der in [leaf].into_iter().chain(others) {
            let one = certificate::parse(der).map_err(refusal)?;
            if self
                .revoked
                .contains(&(one.issuer().to_string().into_bytes(), one.serial.to_bytes_be()))
            {
                return Err(CertificateError::Revoked.into());
            }
        }

        let names = Names::of(leaf).map_err(refusal)?;
        let TlsSettings { allowed_names, allowed_hosts, .. } = &self.settings;
        let common_name = names.common_name.clone().unwrap_or_default();
        if !allowed_names.is_empty() && !allowed_names.contains(&common_name) {
            return Err(refusal(format!("its common name, {common_name}, is not an allowed one")));
        }
        if !allowed_hosts.is_empty() && !allowed_hosts.iter().any(|host| names.cover(host)) {
            return Err(refusal("it is valid for none of the allowed hostnames"));
        }
        Ok(names)
    }

    /// These take the key from the certificate themselves, since rustls reads only version 3.
    fn tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let certificate = certificate::parse(der).map_err(refusal)?;
        let mut mapping = self.provider.signature_verification_algorithms.mapping.iter();
        let algorithms =
            mapping.find(|(scheme, _)| *scheme == signed.scheme).map_or(&[][..], |(_, all)| all);
        let valid = legacy_chain::has_signed(&certificate, message, signed.signature(), algorithms);
        valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
    }

    fn tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let certificate = certificate::parse(der).map_err(refusal)?;
        let key = certificate.public_key().raw.into();
        verify_tls13_signature_with_raw_key(
            message,
            &key,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }
}

/// The methods that both of rustls's verifier traits have.
macro_rules! handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            der: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.tls12_signature(message, der, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            der: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.tls13_signature(message, der, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.provider.signature_verification_algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for Verifier {
    fn offer_client_auth(&self) -> bool {
        self.settings.demands_certificates()
    }

    /// With no hint a client sends the certificate that it has, and a wrong one gets a clear log.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(leaf, others, Purpose::Client, now).map(|_| ClientCertVerified::assertion())
    }

    handshake_signatures!();
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // Members with automatic certificates have nothing in common to check each other by.
        if !self.settings.auto
            && !self.verify(leaf, others, Purpose::Server, now)?.cover(&name.to_str())
        {
            return Err(refusal(format!("it is not valid for {}", name.to_str())));
        }
        Ok(ServerCertVerified::assertion())
    }

    handshake_signatures!();
}
