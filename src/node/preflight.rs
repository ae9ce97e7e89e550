//! The checks that a start makes, for a member that is not being started. They write nothing.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;

use quorate_runtime::Metrics;

use super::bootstrap;
use super::data_dir::DataDir;
use crate::config::{LogOutput, Settings, TokenKind};
use crate::net::tls::{self, MemberTls};

/// For settings whose files are on another machine. Its data directory is taken to be empty.
pub fn check_settings(settings: &Settings) -> Result<(), Box<dyn Error>> {
    tls::check_protocol(settings)?;
    Ok(bootstrap::check_first_start(&Settings { force_new_cluster: false, ..settings.clone() })?)
}

/// Returns when each file of certificates expires, in seconds since 1970.
pub fn check(settings: &Settings) -> Result<BTreeMap<PathBuf, i64>, Box<dyn Error>> {
    // A start would make the automatic certificates.
    let given = Settings { auto_tls: false, peer_auto_tls: false, ..settings.clone() };
    let tls = MemberTls::load(&given, &Metrics::default())?;
    if let TokenKind::Jwt(jwt) = &settings.auth_token {
        super::jwt_keys::load(jwt)?;
    }
    for output in settings.log_outputs.iter().filter(|_| !settings.enable_log_rotation) {
        if let LogOutput::File(path) = output
            && !std::path::absolute(path)?.parent().is_some_and(std::path::Path::is_dir)
        {
            return Err(format!("log-outputs: {} is in no directory", path.display()).into());
        }
    }
    if let Some(path) = settings.audit_log_path.as_ref().filter(|path| path.is_dir()) {
        return Err(format!("audit-log-path: {} is a directory", path.display()).into());
    }
    let data_dir = DataDir::inspect(settings)?;
    super::encryption::announce(settings, &data_dir.keys);
    if data_dir.identity.is_none() {
        bootstrap::check_first_start(settings)?;
    }
    settings.source_client().check_files()?;
    tls.peer.check_own_certificates(settings)?;
    Ok(tls.expiries())
}
