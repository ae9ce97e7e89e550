//! One `quorate --config-file` process.

use std::fs::{self, OpenOptions};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use etcd_client::Client;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::until;

pub fn peer_url(host: &str) -> String {
    format!("http://{host}:22380")
}

pub struct Member {
    pub address: String,
    /// Its whole environment.
    pub variables: Vec<(&'static str, String)>,
    dir: TempDir,
    process: Option<Child>,
}

impl Member {
    pub fn new(name: &str, host: String, settings: &str) -> Self {
        // Beside the build, because the system's temporary directory may not be a real disk.
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (address, peer_url) = (format!("{host}:22379"), peer_url(&host));
        let config = format!(
            "name: {name}\ndata-dir: data\nlisten-client-urls: http://{address}\n\
             listen-peer-urls: {peer_url}\ninitial-advertise-peer-urls: {peer_url}\n{settings}"
        );
        fs::write(dir.path().join("config.yaml"), config).unwrap();
        Self { address, variables: Vec::new(), dir, process: None }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn edit_config(&self, from: &str, to: &str) {
        let path = self.path("config.yaml");
        fs::write(&path, fs::read_to_string(&path).unwrap().replace(from, to)).unwrap();
    }

    pub fn add_config(&self, lines: &str) {
        self.edit_config("data-dir: data\n", &format!("data-dir: data\n{lines}\n"));
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_quorate"));
        command.args(["--config-file", "config.yaml"]).current_dir(&self.dir).env_clear();
        command.envs(self.variables.clone());
        command
    }

    /// Runs a subcommand in the member's directory, and returns what it printed or complained of.
    pub fn tool(&self, line: &str) -> Result<String, String> {
        self.tool_and_warnings(line).map(|(said, _)| said)
    }

    pub fn tool_and_warnings(&self, line: &str) -> Result<(String, String), String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_quorate"));
        let output = command
            .args(line.split_whitespace())
            .current_dir(&self.dir)
            .env_clear()
            .output()
            .unwrap();
        let [said, complaint] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        if output.status.success() { Ok((said, complaint)) } else { Err(said + &complaint) }
    }

    pub fn setting(&self, key: &str) -> String {
        let config = fs::read_to_string(self.path("config.yaml")).unwrap();
        config
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(": "))
            .unwrap()
            .to_owned()
    }

    pub fn spawn(&mut self) {
        let log = OpenOptions::new().create(true).append(true).open(self.path("log")).unwrap();
        self.process = Some(self.command().stderr(log).spawn().unwrap());
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), signal).unwrap();
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    pub async fn exited(&mut self) -> ExitStatus {
        let process = self.process.as_mut().unwrap();
        let status = until("the process exits", async || process.try_wait().unwrap()).await;
        self.process = None;
        status
    }

    /// Starts the member if need be, and expects it to give up with all of these words.
    pub async fn stops_saying(&mut self, words: &[&str]) {
        if !self.is_running() {
            self.spawn();
        }
        assert_eq!(self.exited().await.code(), Some(1));
        let log = self.log();
        let last = log.lines().rfind(|line| line.contains(r#""level":"error""#)).unwrap();
        assert!(words.iter().all(|words| last.contains(words)), "{last}");
    }

    pub async fn stops_as_removed(&mut self) {
        if !self.is_running() {
            self.spawn();
        }
        assert!(self.exited().await.success());
        assert!(self.log().lines().last().unwrap().contains("permanently removed"));
    }

    pub async fn until_logged(&self, words: &str) {
        until(words, async || self.log().contains(words).then_some(())).await;
    }

    pub async fn id(&self) -> u64 {
        self.client().await.status().await.unwrap().header().unwrap().member_id()
    }

    pub async fn terminate(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.exited().await.success());
    }

    pub async fn healthy(&self) {
        until("it is healthy", async || self.get("/health").await.filter(|(code, _)| *code == 200))
            .await;
    }

    pub async fn client(&self) -> Client {
        Client::connect([self.url()], None).await.unwrap()
    }

    pub async fn client_as(&self, user: &str) -> Client {
        let options = etcd_client::ConnectOptions::new().with_user(user, "secret");
        Client::connect([self.url()], Some(options)).await.unwrap()
    }

    /// Leaves `root`, and `app`, who may read and write under `/app/`.
    pub async fn enable_auth(&self) {
        let mut client = self.client().await;
        for name in ["root", "app"] {
            client.user_add(name, "secret", None).await.unwrap();
            client.role_add(name).await.unwrap();
            client.user_grant_role(name, name).await.unwrap();
        }
        let permission = etcd_client::Permission::read_write("/app/").with_prefix();
        client.role_grant_permission("app", permission).await.unwrap();
        client.auth_enable().await.unwrap();
    }

    pub async fn get(&self, path: &str) -> Option<(u16, String)> {
        self.http(&format!("GET {path} HTTP/1.0\r\n\r\n")).await
    }

    pub async fn post(&self, path: &str, body: &str) -> (u16, String) {
        let request =
            format!("POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        self.http(&request).await.unwrap()
    }

    /// The status and the body that answer a raw HTTP/1.0 request.
    pub async fn http(&self, request: &str) -> Option<(u16, String)> {
        let (mut socket, mut response) =
            (TcpStream::connect(&self.address).await.ok()?, String::new());
        socket.write_all(request.as_bytes()).await.ok()?;
        socket.read_to_string(&mut response).await.ok()?;
        let (head, body) = response.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
    }

    pub async fn metric(&self, series: &str) -> f64 {
        let (_, page) = self.get("/metrics").await.unwrap();
        let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in {page}")).parse().unwrap()
    }

    pub async fn until_metric(&self, series: &str, holds: impl Fn(f64) -> bool) {
        until(series, async || holds(self.metric(series).await).then_some(())).await;
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.kill();
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("--- {}\n{log}", self.address);
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}
