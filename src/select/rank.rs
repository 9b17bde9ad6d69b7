//! The local rank that a launcher gave this process, and the GPU that goes with it.

use anyhow::{Context, Result, ensure};

use crate::model::Text;

/// Each launcher's variables for the rank and the number of ranks on this host. One launcher may
/// run inside another, so the likely innermost comes first.
const LAUNCHERS: &[(&str, Option<&str>)] = &[
    ("LOCAL_RANK", Some("LOCAL_WORLD_SIZE")),
    ("OMPI_COMM_WORLD_LOCAL_RANK", Some("OMPI_COMM_WORLD_LOCAL_SIZE")),
    ("MPI_LOCALRANKID", Some("MPI_LOCALNRANKS")),
    ("MV2_COMM_WORLD_LOCAL_RANK", Some("MV2_COMM_WORLD_LOCAL_SIZE")),
    ("SLURM_LOCALID", None),
];

#[derive(Clone, Copy, Debug)]
pub struct Rank {
    pub local: usize,
    /// At least `local + 1`.
    count: usize,
}

impl Rank {
    pub fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let (name, value, size) = (LAUNCHERS.iter())
            .find_map(|&(name, size)| Some((name, lookup(name)?, size)))
            .context("--per-rank needs a launcher: mpirun, mpiexec, srun or torchrun")?;
        let local: u16 =
            value.parse().with_context(|| format!("{name}={} is no rank", Text::new(&value)))?;
        let count = size.and_then(lookup).and_then(|count| count.parse().ok()).unwrap_or(0);
        Ok(Self { local: local.into(), count: count.max(usize::from(local) + 1) })
    }

    pub fn take<T: Copy>(self, gpus: &[T], share: bool) -> Result<T> {
        ensure!(!gpus.is_empty(), "the selection has no GPU");
        ensure!(
            share || self.count <= gpus.len(),
            "{} ranks on this host, but the selection has {} GPUs; --share lets ranks share them",
            self.count,
            gpus.len()
        );
        Ok(gpus[self.local % gpus.len()])
    }
}
