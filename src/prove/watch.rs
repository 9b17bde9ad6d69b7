//! What the collector sees of the GPUs while they are tested. Pure.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::Subject;
use super::assess::{Telemetry, assess_xid};
use crate::model::{Gpu, Outcome, Process, Text};

/// All by the subject's name.
#[derive(Default)]
pub struct Watch {
    /// Of the test that is running there.
    pub telemetry: HashMap<Text, Telemetry>,
    /// The jobs that are there now, in words.
    company: HashMap<Text, Option<String>>,
    xids: HashSet<(Text, u64)>,
    /// The pids of the tests themselves.
    children: HashSet<u32>,
}

impl Watch {
    pub fn add_child(&mut self, pid: Option<u32>) {
        self.children.extend(pid);
    }

    /// Returns the faults that are news.
    pub fn observe(&mut self, subject: &Subject, gpu: &Gpu) -> Vec<Outcome> {
        let (name, jobs) = (&subject.name, self.foreign_jobs(gpu));
        self.telemetry.entry(name.clone()).or_default().observe(gpu, &jobs);
        let words = (!jobs.is_empty()).then(|| Process::describe_some(&jobs));
        self.company.insert(name.clone(), words);
        let new = gpu.xids.iter().filter(|&&code| self.xids.insert((name.clone(), code)));
        let index = subject.gpu.as_ref().map_or(gpu.index, |at_start| at_start.index);
        new.filter_map(|&code| assess_xid(index, code)).collect()
    }

    /// The jobs that have come to a GPU which had none when the user was asked.
    pub fn newcomers(&self, subject: &Subject) -> Option<&str> {
        subject.gpu.as_ref().filter(|at_start| !at_start.has_job())?;
        self.company.get(&subject.name)?.as_deref()
    }

    fn foreign_jobs<'a>(&self, gpu: &'a Gpu) -> Vec<&'a Process> {
        let is_child = |process: &&Process| self.children.contains(&process.pid);
        let (own, others): (Vec<_>, Vec<_>) = gpu.job_processes().partition(is_child);
        let is_foreign = |process: &&Process| match &process.name {
            Some(name) => !name.starts_with("gputop"),
            // Where the driver has another namespace's pids, it may be the test itself.
            None => !own.is_empty(),
        };
        others.into_iter().filter(is_foreign).collect_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Role;
    use crate::model::fixtures::{gpu, process};

    #[test]
    fn a_process_that_is_out_of_sight_is_foreign_only_beside_the_tests_own() {
        let (mut watch, mut gpu) = (Watch::default(), gpu(0, "nvidia"));
        gpu.processes =
            [7, 8].map(|pid| Process { name: None, ..process(pid, Role::Compute, 1) }).into();
        watch.add_child(Some(5));
        assert!(watch.foreign_jobs(&gpu).is_empty());
        watch.add_child(Some(7));
        assert_eq!(watch.foreign_jobs(&gpu), [&gpu.processes[1]]);
    }
}
