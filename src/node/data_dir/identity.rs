//! The file that says whose data a directory holds, and in which format.
//!
//! ```text
//! quorate-format 2
//! cluster cdf818194e3a8c32
//! member 8e9e05c52164694d
//! birth 1f0b6c0e5d2a7743
//! checksum 5c3a9f10
//! ```
//!
//! `birth` is the data directory id, a random number by which peers notice that a member has lost
//! its data.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::num::NonZero;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use quorate_model::{ClusterId, MemberId};
use quorate_runtime::Fault;
use quorate_runtime::checksum::crc32c;
use quorate_transport::Identity;

use super::directories::io_fault;

const FORMAT_VERSION: u32 = 2;
pub const FILE_NAME: &str = "identity";

pub fn generate(cluster_id: ClusterId, member_id: MemberId) -> Identity {
    Identity { cluster_id, member_id, data_dir_id: rand::random::<NonZero<u64>>().get() }
}

pub fn read(wal_dir: &Path) -> Result<Option<Identity>, Fault> {
    let path = wal_dir.join(FILE_NAME);
    let fault = |what: String| Fault::new(format_args!("{} {what}", path.display()));
    let found = match fs::read(&path) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(fault(format!("cannot be read: {error}"))),
    };
    let field = |name: &str| found.lines().find_map(|l| l.strip_prefix(name)?.strip_prefix(' '));

    // A later format may change everything but this line.
    if let Some(Ok(format)) = field("quorate-format").map(str::parse::<u32>)
        && format > FORMAT_VERSION
    {
        return Err(fault(format!(
            "is from a newer format (version {format}; this release reads {FORMAT_VERSION}); \
             run the release that wrote it, or a later one"
        )));
    }
    let number = |name| field(name).and_then(|hex| u64::from_str_radix(hex, 16).ok()).unwrap_or(0);
    let identity = Identity {
        cluster_id: ClusterId(number("cluster")),
        member_id: MemberId(number("member")),
        data_dir_id: number("birth"),
    };
    if (1..=FORMAT_VERSION).all(|format| text(&identity, format) != found) {
        return Err(fault("is damaged; replace this member, or restore it from a backup".into()));
    }
    Ok(Some(identity))
}

fn text(Identity { cluster_id, member_id, data_dir_id }: &Identity, format: u32) -> String {
    let body = format!(
        "quorate-format {format}\ncluster {cluster_id}\nmember {member_id}\nbirth {data_dir_id:x}\n"
    );
    format!("{body}checksum {:08x}\n", crc32c(body.as_bytes()))
}

/// Once the database has this release's format, earlier releases are to refuse the directory at once.
pub fn upgrade(identity: &Identity, wal_dir: &Path) -> Result<(), Fault> {
    let found = fs::read_to_string(wal_dir.join(FILE_NAME));
    if found.is_ok_and(|found| found == text(identity, FORMAT_VERSION)) {
        Ok(())
    } else {
        write(identity, wal_dir)
    }
}

/// Atomic and durable.
pub fn write(identity: &Identity, wal_dir: &Path) -> Result<(), Fault> {
    let (path, draft) = (wal_dir.join(FILE_NAME), wal_dir.join("identity.new"));
    let replace = || {
        let mut options = OpenOptions::new();
        let mut file = options.write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(text(identity, FORMAT_VERSION).as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, &path)?;
        File::open(wal_dir)?.sync_all()
    };
    replace().map_err(|error| io_fault(&path, error))
}
