//! The file that says whose data a directory holds, and in which format.
//!
//! ```text
//! quorate-format 1
//! cluster cdf818194e3a8c32
//! member 8e9e05c52164694d
//! checksum 5c3a9f10
//! ```

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use quorate_messages::{ClusterId, Fault, MemberId};

const FORMAT_VERSION: u32 = 1;
const FILE_NAME: &str = "identity";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub cluster_id: ClusterId,
    pub member_id: MemberId,
}

impl Identity {
    pub fn read(wal_dir: &Path) -> Result<Option<Self>, Fault> {
        let path = wal_dir.join(FILE_NAME);
        let fault = |what: String| Fault::new(format_args!("{} {what}", path.display()));
        let text = match fs::read(&path) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(fault(format!("cannot be read: {error}"))),
        };
        let field = |name: &str| text.lines().find_map(|l| l.strip_prefix(name)?.strip_prefix(' '));

        // A later format may change everything but this line.
        if let Some(Ok(format)) = field("quorate-format").map(str::parse::<u32>)
            && format > FORMAT_VERSION
        {
            return Err(fault(format!(
                "is from a newer format (version {format}; this release reads {FORMAT_VERSION}); \
                 run the release that wrote it, or a later one"
            )));
        }
        let id = |name| u64::from_str_radix(field(name)?, 16).ok();
        let identity = id("cluster").zip(id("member")).map(|(cluster, member)| Self {
            cluster_id: ClusterId(cluster),
            member_id: MemberId(member),
        });
        let intact = identity.filter(|identity| identity.text() == text);
        let damaged = "is damaged; replace this member, or restore it from a backup";
        intact.map(Some).ok_or_else(|| fault(damaged.to_owned()))
    }

    fn text(&self) -> String {
        let Self { cluster_id, member_id } = self;
        let body =
            format!("quorate-format {FORMAT_VERSION}\ncluster {cluster_id}\nmember {member_id}\n");
        format!("{body}checksum {:08x}\n", crc32c::crc32c(body.as_bytes()))
    }

    /// Atomic and durable.
    pub fn write(&self, wal_dir: &Path) -> io::Result<()> {
        let (path, draft) = (wal_dir.join(FILE_NAME), wal_dir.join("identity.new"));
        let mut options = OpenOptions::new();
        let mut file = options.write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(self.text().as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        File::open(wal_dir)?.sync_all()
    }
}
