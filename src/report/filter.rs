//! The flags that narrow what is shown.

use anyhow::Result;

use crate::model::{GpuId, Process, Role, Snapshot};
use crate::select::target;

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Show only these GPUs
    #[arg(long, value_name = "GPU,..")]
    pub gpu: Vec<String>,
    /// Show only these users' processes
    #[arg(long, value_name = "NAME,..", value_delimiter = ',')]
    pub user: Vec<String>,
    /// Show only processes that compute, or that draw
    #[arg(long, ignore_case = true)]
    pub role: Option<RoleFilter>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum RoleFilter {
    #[value(alias = "C")]
    Compute,
    #[value(alias = "G")]
    Graphics,
    #[value(alias = "C+G")]
    Both,
    #[value(alias = "M+C")]
    Mps,
}

impl Filter {
    /// `None` where every GPU is wanted.
    pub fn gpus(&self, snapshot: &Snapshot) -> Result<Option<Vec<GpuId>>> {
        if self.gpu.is_empty() {
            return Ok(None);
        }
        let devices = target::resolve(&self.gpu, &snapshot.gpus)?;
        Ok(Some(devices.iter().map(|device| device.gpu.id.clone()).collect()))
    }

    pub fn admits(&self, process: &Process) -> bool {
        let has_role = |wanted| match wanted {
            RoleFilter::Compute => process.role.computes(),
            RoleFilter::Graphics => process.role.draws(),
            RoleFilter::Both => process.role == Role::Both,
            RoleFilter::Mps => process.role == Role::Mps,
        };
        let is_user = |name: &String| process.user.as_deref() == Some(name);
        self.role.is_none_or(has_role) && (self.user.is_empty() || self.user.iter().any(is_user))
    }

    pub fn apply(&self, snapshot: &mut Snapshot) -> Result<()> {
        if let Some(wanted) = self.gpus(snapshot)? {
            snapshot.gpus.retain(|gpu| wanted.contains(&gpu.id));
        }
        for gpu in &mut snapshot.gpus {
            gpu.processes.retain(|process| self.admits(process));
        }
        Ok(())
    }
}
