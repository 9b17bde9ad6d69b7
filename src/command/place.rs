//! The flags that say where snapshots come from.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use futures_util::future::join_all;

use super::{BadUsage, say};
use crate::feed::recording::Recording;
use crate::feed::{Connection, Origin, demo, hosts, live};
use crate::model::{SCHEMA, Snapshot, Source, SourceName, SourceState};
use crate::protocol::{Demand, Purpose};
use crate::source::sysfs::Dir;

#[derive(clap::Args)]
#[command(
    next_help_heading = "Where to look (`pin`, `run`, `test` and the like take only --sysroot)"
)]
pub struct Place {
    /// Other hosts, through ssh; node[01-32] is a range
    #[arg(long, global = true, value_name = "A,B")]
    host: Vec<String>,
    /// A file of such hosts, one on each line
    #[arg(long, global = true, value_name = "FILE")]
    hosts_file: Option<PathBuf>,
    /// A made-up workstation; nothing is saved, signalled or launched
    #[arg(long, global = true, conflicts_with_all = ["host", "hosts_file", "replay"])]
    pub demo: bool,
    /// A recording
    #[arg(long, global = true, value_name = "FILE", conflicts_with_all = ["host", "hosts_file"])]
    pub replay: Option<PathBuf>,
    /// Read DIR/sys, DIR/proc and DIR/dev for AMD and Intel GPUs
    #[arg(long, global = true, value_name = "DIR", env = "GPUTOP_SYSROOT")]
    sysroot: Option<PathBuf>,
}

impl Place {
    pub fn root(&self) -> Dir {
        Dir::new(self.sysroot.clone().unwrap_or_else(|| "/".into()))
    }

    pub fn is_remote(&self) -> bool {
        !self.host.is_empty() || self.hosts_file.is_some()
    }

    pub fn ensure_local(&self) -> Result<()> {
        let advice = "this command acts on this machine; run it there with `ssh HOST gputop ...`";
        ensure!(!self.is_remote(), BadUsage::saying(advice));
        Ok(())
    }

    pub fn ensure_live(&self) -> Result<()> {
        let advice = "--demo and --replay go with the dashboard, `list` and `topology`";
        ensure!(!self.demo && self.replay.is_none(), BadUsage::saying(advice));
        Ok(())
    }

    pub fn local(&self) -> Result<Origin> {
        if let Some(root) = self.sysroot.as_ref().filter(|root| !root.is_dir()) {
            return Err(BadUsage(anyhow!("the sysroot {} is not a folder", root.display())).into());
        }
        Ok(Origin::Local { sysroot: self.sysroot.clone() })
    }

    pub fn origins(&self) -> Result<Vec<Origin>> {
        if !self.is_remote() {
            return Ok(vec![self.local()?]);
        }
        let hosts = hosts::gather(&self.host, self.hosts_file.as_deref()).map_err(BadUsage)?;
        Ok(hosts.into_iter().map(Origin::Ssh).collect())
    }

    /// This machine's snapshot, and the collector that goes on giving them.
    pub async fn connect(&self, demand: Demand) -> Result<(Snapshot, Connection)> {
        live::once(&self.local()?, demand).await
    }

    pub async fn snapshot(&self, purpose: Purpose) -> Result<Snapshot> {
        let (snapshot, collector) = self.connect(Demand::new(purpose)).await?;
        collector.close().await;
        Ok(snapshot)
    }

    /// One for each host. A host that does not answer gets one with no GPU and the reason.
    pub async fn reports(&self, demand: &Demand) -> Result<Vec<Snapshot>> {
        if self.demo {
            return Ok(vec![demo::recording()?.last()?]);
        }
        if let Some(path) = &self.replay {
            let mut recording = Recording::at(path)?;
            let last = recording.last()?;
            recording.take_damage().into_iter().for_each(say);
            return Ok(vec![last]);
        }
        let report =
            async |origin: Origin| match (live::once(&origin, demand.clone()).await, origin) {
                (Ok((snapshot, _)), Origin::Ssh(host)) => {
                    Ok(Snapshot { host: host.as_str().into(), ..snapshot })
                }
                (Err(error), Origin::Ssh(host)) => Ok(Snapshot {
                    schema: SCHEMA,
                    host: host.as_str().into(),
                    time: jiff::Timestamp::now(),
                    sources: vec![Source {
                        detail: Some(error.into()),
                        ..Source::new(SourceName::Ssh, SourceState::Failed)
                    }],
                    ..Snapshot::default()
                }),
                (local, Origin::Local { .. }) => local.map(|(snapshot, _)| snapshot),
            };
        join_all(self.origins()?.into_iter().map(report)).await.into_iter().collect()
    }
}
