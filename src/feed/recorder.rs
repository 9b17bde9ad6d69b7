//! Writes snapshots to a recording.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::sync::mpsc;

use anyhow::{Context, Result, bail};

use crate::model::{Snapshot, Text};
use crate::protocol;

/// Snapshots that may wait for a slow disk.
const BACKLOG: usize = 64;

/// Writes on a thread of its own, so that a slow disk delays no key.
pub struct Recorder(mpsc::SyncSender<Snapshot>);

impl Recorder {
    /// `report` hears of the error that ends the recording.
    pub fn create(
        path: &Path,
        overwrite: bool,
        report: impl FnOnce(Text) + Send + 'static,
    ) -> Result<Self> {
        let name = path.display().to_string();
        let mut file = match if overwrite { File::create(path) } else { File::create_new(path) } {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("{name} exists; choose another name, or add --overwrite")
            }
            other => other.with_context(|| format!("cannot create {name}"))?,
        };
        let (sender, snapshots) = mpsc::sync_channel::<Snapshot>(BACKLOG);
        std::thread::spawn(move || {
            let write =
                |snapshot| -> Result<()> { Ok(file.write_all(&protocol::to_line(&snapshot)?)?) };
            if let Err(error) = snapshots.into_iter().try_for_each(write) {
                report(format!("the recording {name} has stopped: {error}").into());
            }
        });
        Ok(Self(sender))
    }

    /// False if the disk is so far behind that the snapshot had to be left out.
    pub fn record(&self, snapshot: &Snapshot) -> bool {
        !matches!(self.0.try_send(snapshot.clone()), Err(mpsc::TrySendError::Full(_)))
    }
}
