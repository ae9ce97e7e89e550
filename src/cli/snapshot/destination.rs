//! Where a backup is written: a file that gets its name only once it is whole, or standard output.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

pub enum Destination {
    /// The draft is for its owner only, and is removed if it is dropped.
    File {
        draft: NamedTempFile,
        path: PathBuf,
    },
    Stdout(File),
}

impl Destination {
    pub fn is_stdout(path: &Path) -> bool {
        path.as_os_str() == "-"
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        if Self::is_stdout(path) {
            if io::stdout().is_terminal() {
                return Err(io::Error::other("standard output is a terminal; redirect it"));
            }
            return Ok(Self::Stdout(io::stdout().as_fd().try_clone_to_owned()?.into()));
        }
        // The rename would replace a device or a link, and not write to it.
        if fs::symlink_metadata(path).is_ok_and(|found| !found.is_file())
            || path.as_os_str().as_encoded_bytes().ends_with(b"/")
        {
            return Err(io::Error::other(
                "it is not a regular file; name one, or - for standard output",
            ));
        }
        // Opened first, so that an error is not about the draft's random name.
        File::open(directory(path))?;
        let mut builder = tempfile::Builder::new();
        let draft = builder.prefix("snapshot-").suffix(".part").tempfile_in(directory(path))?;
        Ok(Self::File { draft, path: path.to_owned() })
    }

    pub fn file(&self) -> &File {
        match self {
            Self::File { draft, .. } => draft.as_file(),
            Self::Stdout(file) => file,
        }
    }

    /// A file without a name, on the disk that was chosen for the backup if there is one.
    pub fn scratch(&self) -> io::Result<File> {
        match self {
            Self::File { path, .. } => tempfile::tempfile_in(directory(path)),
            Self::Stdout(_) => tempfile::tempfile().map_err(|error| {
                io::Error::other(format!("cannot make a temporary file: {error}; set TMPDIR"))
            }),
        }
    }

    /// The sync can take long, so `go_on` is asked after it whether the file is still wanted.
    pub fn finish(self, go_on: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let Self::File { draft, path } = self else { return Ok(()) };
        draft.as_file().sync_all()?;
        go_on()?;
        draft.persist(&path)?;
        File::open(directory(&path))?.sync_all()
    }
}

fn directory(file: &Path) -> &Path {
    file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
