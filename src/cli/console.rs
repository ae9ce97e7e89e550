//! `quorate console`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;

use super::connection::ConnectionFlags;
use super::daemon::Signals;
use super::{CommandResult, output};
use crate::Config;
use crate::console::{self, ConsoleOptions};

#[derive(clap::Args)]
pub struct ConsoleFlags {
    /// PORT or IP:PORT. An address other than loopback needs TLS [default: any free port on 127.0.0.1]
    #[arg(long, value_parser = address)]
    listen: Option<SocketAddr>,
    /// Serves with TLS, and shows browsers this certificate
    #[arg(long, requires = "listen_key")]
    listen_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, requires = "listen_cert")]
    listen_key: Option<PathBuf>,
    /// Refuses every change
    #[arg(long)]
    read_only: bool,
    /// Jaeger's pages, for links to traces, such as http://localhost:16686
    #[arg(long, value_parser = web_address)]
    jaeger_url: Option<String>,
    #[command(flatten)]
    connection: ConnectionFlags,
}

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let on_loopback = port.parse().map(|port| SocketAddr::new(LOOPBACK, port));
    on_loopback
        .or(text.parse())
        .or(Err("give a port, as in 8080, or an address and a port, as in 10.0.0.1:8080"))
}

fn web_address(text: &str) -> Result<String, &'static str> {
    match text.parse::<http::Uri>() {
        Ok(uri) if matches!(uri.scheme_str(), Some("http" | "https")) => {
            Ok(text.trim_end_matches('/').into())
        }
        _ => Err("give a URL that begins with http:// or https://"),
    }
}

impl ConsoleFlags {
    fn port_config(&self) -> Result<Config, String> {
        let address = self.listen.unwrap_or(SocketAddr::new(LOOPBACK, 0));
        let (scheme, mut flags) = match self.listen_cert.as_ref().zip(self.listen_key.as_ref()) {
            Some((cert, key)) => (
                "https",
                vec![
                    format!("--cert-file={}", cert.display()),
                    format!("--key-file={}", key.display()),
                ],
            ),
            None if address.ip().is_loopback() => ("http", Vec::new()),
            None => {
                return Err(format!(
                    "other machines can reach {address}, so it needs TLS: give --listen-cert and --listen-key"
                ));
            }
        };
        flags.extend(
            ["listen", "advertise"]
                .map(|use_| format!("--{use_}-client-urls={scheme}://{address}")),
        );
        Config::from_flags(flags).map_err(|error| error.to_string())
    }

    pub fn run(self) -> CommandResult {
        let port = self.port_config()?;
        let options = ConsoleOptions { read_only: self.read_only, jaeger_url: self.jaeger_url };
        self.connection.run(async |connector, endpoints| {
            let mut signals = Signals::catch().map_err(|error| error.to_string())?;
            let announce = |address: &str| {
                eprintln!("Open this address, and share it with nobody. Ctrl-C ends the console.");
                output::print(&format!("{address}\n"));
            };
            tokio::select! {
                result = console::serve(options, &port.settings, connector, endpoints, announce) => result,
                () = signals.stop() => Ok(()),
            }
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_alone_is_on_loopback() {
        for given in ["8080", ":8080", "localhost:8080", "127.0.0.1:8080"] {
            assert_eq!(address(given), Ok(SocketAddr::new(LOOPBACK, 8080)));
        }
        assert!(
            address("[::1]:1").is_ok()
                && address("example.com:1").is_err()
                && address("65536").is_err()
        );
        assert!(
            web_address("javascript:alert(1)").is_err() && web_address("localhost:16686").is_err()
        );
    }
}
