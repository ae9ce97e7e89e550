//! The settings for reaching another cluster as root: a standby's source, or the target of a feed.

use std::path::PathBuf;
use std::time::Duration;

use super::tls::pair;
use super::{ClientSettings, Settings, TlsSettings};

const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// etcd drops a client that pings more often than every 5 s.
const KEEPALIVE_TIME: Duration = Duration::from_secs(10);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct RemoteSettings {
    /// What the names of its flags begin with.
    pub prefix: &'static str,
    pub cacert: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
}

impl RemoteSettings {
    pub fn has_any(&self) -> bool {
        self.cacert.is_some() || self.cert.is_some() || self.user.is_some()
    }

    /// Without the login, which is read from its file each time.
    pub fn client(&self) -> Result<ClientSettings, String> {
        let prefix = self.prefix;
        if self.cert.is_some() != self.key.is_some() {
            return Err(format!("{prefix}-cert and {prefix}-key must be set together"));
        }
        if self.user.as_ref().is_some_and(|user| user.contains(':')) && self.password_file.is_none()
        {
            return Err(format!(
                "{prefix}-user takes only a name; put the password in {prefix}-password-file"
            ));
        }
        if self.user.is_some() != self.password_file.is_some() {
            return Err(format!("{prefix}-user and {prefix}-password-file must be set together"));
        }
        Ok(ClientSettings {
            tls: TlsSettings {
                client_pair: pair(&self.cert, &self.key),
                trusted_ca: self.cacert.clone(),
                ..TlsSettings::default()
            },
            dial_timeout: DIAL_TIMEOUT,
            keepalive_time: KEEPALIVE_TIME,
            keepalive_timeout: KEEPALIVE_TIMEOUT,
            ..ClientSettings::default()
        })
    }

    pub fn read_login(&self) -> Result<Option<(String, String)>, String> {
        let (Some(user), Some(path)) = (&self.user, &self.password_file) else { return Ok(None) };
        let password = std::fs::read(path).map_err(|error| error.to_string()).and_then(password_in);
        let password = password
            .map_err(|cause| format!("{}-password-file {}: {cause}", self.prefix, path.display()));
        Ok(Some((user.clone(), password?)))
    }
}

/// What an editor adds is left out. Spaces may be part of a password.
fn password_in(file: Vec<u8>) -> Result<String, String> {
    let text = String::from_utf8(file).map_err(|_| "it is not UTF-8 text")?;
    match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
        "" => Err("it is empty".into()),
        lines if lines.contains('\n') => Err("it has more than one line".into()),
        password => Ok(password.into()),
    }
}

impl Settings {
    pub fn source_client(&self) -> RemoteSettings {
        RemoteSettings {
            prefix: "standby",
            cacert: self.standby_cacert.clone(),
            cert: self.standby_cert.clone(),
            key: self.standby_key.clone(),
            user: self.standby_user.clone(),
            password_file: self.standby_password_file.clone(),
        }
    }

    pub(super) fn check_standby(&self) -> Result<(), String> {
        let client = self.source_client().client()?;
        if self.standby_of.iter().any(|endpoint| endpoint.contains('@')) {
            return Err(
                "standby-of takes no user or password; use standby-user and standby-password-file"
                    .into(),
            );
        }
        let check = |endpoint: &String| client.url(endpoint).map(drop);
        self.standby_of.iter().try_for_each(check).map_err(|cause| format!("standby-of: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_read_as_an_editor_saves_it() {
        for saved in [" s3 ", " s3 \n", " s3 \r\n", "\u{feff} s3 \r\n\r\n"] {
            assert_eq!(password_in(saved.into()).unwrap(), " s3 ");
        }
        assert_eq!(password_in("\n".into()).unwrap_err(), "it is empty");
        assert_eq!(password_in("root\ns3\n".into()).unwrap_err(), "it has more than one line");
        assert_eq!(password_in(b"\xff\xfes\0".into()).unwrap_err(), "it is not UTF-8 text");
    }
}
