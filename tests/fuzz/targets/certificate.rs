#![no_main]

use std::time::Duration;

use net::tls::{certificate, chain};
use rustls::pki_types::UnixTime;

#[allow(dead_code, reason = "only the reading and the checks are fuzzed")]
#[path = "../../../src/net"]
mod net {
    pub mod tls {
        pub mod certificate;
        pub mod chain;
        pub mod refusal;
        pub mod signature;
    }
}

// A stranger's certificate, which also comes as its own issuer.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(leaf) = certificate::parse(data) else { return };
    drop((certificate::subject(&leaf), certificate::CertificateNames::of(data)));
    let algorithms =
        rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
    let now = UnixTime::since_unix_epoch(Duration::from_secs(
        leaf.validity().not_before.timestamp() as u64,
    ));
    let (others, roots) = ([leaf.clone()], chain::Roots::default());
    assert!(
        chain::verify(&leaf, &others, &roots, chain::Purpose::Client, algorithms.all, now).is_err()
    );
});
