//! Verifies the two kinds of certificate that Go accepts and rustls will not look at: those of
//! X.509 version 1, and those marked as a CA. Plain `openssl x509 -req` and `openssl req -x509`
//! write them. Whatever this does not understand, such as a name constraint, it refuses.

use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use x509_parser::prelude::{ParsedExtension, X509Certificate, X509Version};

use super::certificate;

/// Bounds the signatures that one handshake can make the member check.
const INTERMEDIATES_MAX: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Client,
    Server,
}

type Algorithms<'a> = &'a [&'a dyn SignatureVerificationAlgorithm];

pub fn applies_to(leaf: &X509Certificate<'_>) -> bool {
    leaf.version() == X509Version::V1 || leaf.is_ca()
}

pub fn has_signed(
    signer: &X509Certificate<'_>,
    message: &[u8],
    signature: &[u8],
    algorithms: Algorithms<'_>,
) -> bool {
    let key = &signer.public_key().subject_public_key.data;
    algorithms.iter().any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
}

pub fn verify(
    leaf: X509Certificate<'_>,
    intermediates: &[CertificateDer<'_>],
    roots: &[CertificateDer<'_>],
    purpose: Purpose,
    algorithms: Algorithms<'_>,
    now: UnixTime,
) -> Result<(), CertificateError> {
    let roots: Vec<_> = roots.iter().filter_map(|der| certificate::parse(der).ok()).collect();
    let intermediates = intermediates.iter().take(INTERMEDIATES_MAX);
    let mut intermediates: Vec<_> =
        intermediates.filter_map(|der| certificate::parse(der).ok()).collect();
    // An authority of version 1 cannot say that it is one, so it is taken for one only as a root.
    intermediates.retain(|candidate| candidate.is_ca());

    let mut subject = leaf;
    for depth in 0.. {
        check_usable(&subject, purpose, now)?;
        if roots.iter().any(|root| root.as_raw() == subject.as_raw()) {
            break;
        }
        let issued_it = |issuer: &X509Certificate<'_>| {
            issuer.subject().as_raw() == subject.issuer().as_raw()
                && may_issue(issuer, depth)
                && has_signed(
                    issuer,
                    subject.tbs_certificate.as_ref(),
                    &subject.signature_value.data,
                    algorithms,
                )
        };
        subject = match roots.iter().find(|root| issued_it(root)) {
            Some(root) => root.clone(),
            None => {
                let place = intermediates.iter().position(issued_it);
                intermediates.swap_remove(place.ok_or(CertificateError::UnknownIssuer)?)
            }
        };
    }
    Ok(())
}

/// `depth` authorities stand between it and the leaf.
fn may_issue(issuer: &X509Certificate<'_>, depth: u32) -> bool {
    let constraints =
        issuer.basic_constraints().map(|found| found.map(|extension| extension.value));
    let is_authority = match constraints {
        Ok(Some(limits)) => limits.ca && limits.path_len_constraint.is_none_or(|max| depth <= max),
        Ok(None) => issuer.version() == X509Version::V1,
        Err(_) => false,
    };
    is_authority
        && issuer
            .key_usage()
            .is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
}

fn check_usable(
    certificate: &X509Certificate<'_>,
    purpose: Purpose,
    now: UnixTime,
) -> Result<(), CertificateError> {
    let (validity, now) = (certificate.validity(), now.as_secs() as i64);
    if now < validity.not_before.timestamp() {
        return Err(CertificateError::NotValidYet);
    }
    if now > validity.not_after.timestamp() {
        return Err(CertificateError::Expired);
    }
    certificate.extensions().iter().try_for_each(|extension| match extension.parsed_extension() {
        ParsedExtension::ExtendedKeyUsage(usage) => {
            let named =
                if purpose == Purpose::Client { usage.client_auth } else { usage.server_auth };
            if named || usage.any { Ok(()) } else { Err(CertificateError::InvalidPurpose) }
        }
        ParsedExtension::BasicConstraints(_)
        | ParsedExtension::KeyUsage(_)
        | ParsedExtension::SubjectAlternativeName(_) => Ok(()),
        ParsedExtension::NameConstraints(_) | ParsedExtension::ParseError { .. } => {
            Err(CertificateError::UnhandledCriticalExtension)
        }
        _ if extension.critical => Err(CertificateError::UnhandledCriticalExtension),
        _ => Ok(()),
    })
}
