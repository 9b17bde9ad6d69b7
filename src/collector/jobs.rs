//! Finds which compute processes work together, and what their workers on the host are doing.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::lookup::Lookup;
use super::round::Round;
use super::worker::{Reader, Wakeup, Worker};
use crate::model::{Fact, Family, Gpu, Metric, Missing, Process, Text};
use crate::source::ancestry::{Ancestry, AncestryReader, Team};
use crate::source::family::FamilyMeter;
use crate::source::sysfs::Dir;
use crate::source::tracker::Reported;

/// Workers cannot be what limits a GPU that is this busy, so they are not measured.
const FULL_LOAD_PERCENT: u64 = 90;
const WATCHED_AFTER_A_REST: Duration = Duration::from_secs(20);

/// The start time and the name tell a process from an earlier one, and from itself before `exec`.
type AncestryKey = (Reported, u64, Option<Text>);

pub struct JobGrouper {
    ancestry: Lookup<AncestryKey, Ancestry>,
    ancestry_reader: AncestryReader,
    families: Reader<(Vec<Reported>, Duration), HashMap<Reported, Family>>,
    last_rest: Option<Instant>,
}

impl JobGrouper {
    pub fn new(root: &Dir, wakeup: &Wakeup) -> Self {
        let ancestry_reader = AncestryReader::new(root.clone());
        let reader = ancestry_reader.clone();
        let read_ancestry = move |&(process, ..): &AncestryKey| reader.read(process);
        let mut meters =
            [(true, FamilyMeter::new(Dir::new("/"))), (false, FamilyMeter::new(root.clone()))];
        let measure = move |(heads, max_age): (Vec<Reported>, Duration)| {
            let mut found = HashMap::new();
            for &mut (by_nvml, ref mut meter) in &mut meters {
                let own = heads.iter().filter(|head| head.by_nvml == by_nvml);
                for (&pid, family) in meter.read(own.map(|head| head.pid).collect(), max_age) {
                    found.insert(Reported { pid, by_nvml }, family.clone());
                }
            }
            found
        };
        Self {
            ancestry: Lookup::new(Duration::MAX, read_ancestry),
            ancestry_reader,
            families: Reader::new(Worker::new(wakeup, measure)),
            last_rest: None,
        }
    }

    pub async fn fill(&mut self, gpus: &mut [Gpu], round: &Round) {
        let keys: HashSet<AncestryKey> = visible(&mut *gpus).map(|(key, _)| key).collect();
        self.ancestry.retain(|key| keys.contains(key));
        self.ancestry_reader.forget();
        if keys.is_empty() || !round.needs(Fact::Jobs) {
            return;
        }
        for key in &keys {
            self.ancestry.ask(key);
        }
        self.ancestry.settle(round).await;
        let known = keys.iter().filter_map(|key| Some((key.0.pid, self.ancestry.get(key)?)));
        let job_pids = group(&known.collect());

        // A shared GPU gets no verdict, so its jobs' workers are not measured.
        let job_of = |process: &Process| job_pids.get(&process.pid).copied().unwrap_or(process.pid);
        let has_one_job = |gpu: &Gpu| gpu.job_processes().map(job_of).all_equal();
        if gpus.iter().any(|gpu| rests(gpu) && has_one_job(gpu)) {
            self.last_rest = Some(Instant::now());
        }
        let mut families = Err(Missing::Pending);
        if self.last_rest.is_some_and(|time| time.elapsed() < WATCHED_AFTER_A_REST) {
            let unshared = gpus.iter_mut().filter(|gpu| has_one_job(gpu));
            let heads = visible(unshared).map(|(key, _)| key.0).collect();
            families = self.families.read((heads, round.demand.interval.mul_f32(1.5)), round).await;
        }

        for (key, process) in visible(gpus) {
            process.family = families.ok().and_then(|families| families.get(&key.0)).cloned();
            process.job_pid = job_pids.get(&process.pid).copied().filter(|&pid| pid != process.pid);
            if let Some(ancestry) = self.ancestry.get(&key) {
                process.rank = ancestry.rank;
                process.ancestor_pids.clone_from(&ancestry.ancestors);
                process.job_name.clone_from(&ancestry.job_name);
            }
        }
    }
}

fn rests(gpu: &Gpu) -> bool {
    gpu.has_job()
        && gpu.readings.whole(Metric::Utilization).is_some_and(|load| load < FULL_LOAD_PERCENT)
}

/// The jobs' processes that can be found under `/proc`.
fn visible<'a>(
    gpus: impl IntoIterator<Item = &'a mut Gpu>,
) -> impl Iterator<Item = (AncestryKey, &'a mut Process)> {
    let of_jobs = |gpu: &'a mut Gpu| {
        let are_jobs = gpu.processes.iter().map(|process| gpu.is_job(process)).collect_vec();
        Reported::each_on(gpu).zip(are_jobs).filter_map(|(listed, is_job)| is_job.then_some(listed))
    };
    gpus.into_iter().flat_map(of_jobs).filter_map(|(reported, process)| {
        Some(((reported, process.start_ticks?, process.name.clone()), process))
    })
}

#[derive(PartialEq, Eq, Hash)]
enum Bond<'a> {
    Team(&'a Team),
    Owner(u32),
}

/// The lowest pid in each process's job.
fn group(processes: &HashMap<u32, &Ancestry>) -> HashMap<u32, u32> {
    let memberships = processes.values().filter_map(|ancestry| ancestry.team.as_ref()).unique();
    let team_sizes = memberships.counts_by(|membership| &membership.team);
    let bond = |pid: u32| {
        // A child belongs with the GPU process that started it.
        let above = processes[&pid].ancestors.iter().rev().find_map(|up| processes.get(up));
        let head = above.unwrap_or(&processes[&pid]);
        // What runs under a lone rank may be a sweep of separate jobs.
        let team = head.team.as_ref().map(|own| &own.team).filter(|team| team_sizes[team] > 1);
        team.map_or(Bond::Owner(head.owner), Bond::Team)
    };
    let jobs = processes.keys().copied().sorted().into_group_map_by(|&pid| bond(pid));
    jobs.values().flat_map(|pids| pids.iter().map(|&pid| (pid, pids[0]))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lineage::Ancestor;

    /// Each process is its pid, its parent's, its command and its variables. Those from 100 up are
    /// on a GPU.
    fn jobs(tree: &[(u32, u32, &str, &str)]) -> Vec<Vec<u32>> {
        let find = |pid: u32| tree.iter().find(|process| process.0 == pid);
        let words = |text: &str| text.split(' ').map(str::to_owned).collect_vec();
        let ancestry = |pid| {
            let line = std::iter::successors(find(pid), |process| find(process.1));
            let ancestor = |&(pid, _, command, variables): &(u32, u32, &str, &str)| Ancestor {
                pid,
                name: words(command).remove(0),
                arguments: words(command).into(),
                environment: words(variables).into(),
                ..Ancestor::default()
            };
            (pid, Ancestry::of(&line.map(ancestor).collect_vec()).unwrap())
        };
        let all = tree
            .iter()
            .map(|process| process.0)
            .filter(|&pid| pid >= 100)
            .map(ancestry)
            .collect_vec();
        let job_pids = group(&all.iter().map(|(pid, ancestry)| (*pid, ancestry)).collect());
        let jobs = job_pids.keys().copied().sorted().into_group_map_by(|pid| job_pids[pid]);
        jobs.into_values().sorted().collect()
    }

    #[test]
    fn the_ranks_of_a_launcher_are_one_job_even_when_their_variables_are_hidden() {
        for [first, second] in [["RANK=0", "RANK=1"], ["", ""]] {
            let tree = [
                (1, 0, "python /env/bin/torchrun train.py", ""),
                (2, 1, "sh wrapper.sh", first),
                (100, 2, "python train.py", first),
                (101, 1, "python train.py", second),
            ];
            assert_eq!(jobs(&tree), [[100, 101]]);
        }
    }

    #[test]
    fn a_process_is_one_job_with_its_children_and_its_spawned_workers() {
        let spawned = "python -c spawn_main --multiprocessing-fork";
        let tree = [
            (1, 0, "python ddp.py", ""),
            (100, 1, spawned, ""),
            (101, 1, spawned, ""),
            (102, 0, "python lightning.py", ""),
            (103, 102, "python lightning.py", "LOCAL_RANK=1"),
        ];
        assert_eq!(jobs(&tree), [[100, 101], [102, 103]]);
    }

    #[test]
    fn a_shell_a_notebook_server_or_a_sweep_does_not_make_one_job() {
        for (parent, variables) in [
            ("bash", ""),
            ("jupyter-lab", ""),
            ("python sweep.py", ""),
            ("bash slurm_script", "SLURM_PROCID=0"),
            ("bash sweep.sh", "OMPI_COMM_WORLD_RANK=0"),
        ] {
            let tree = [
                (1, 0, "slurmstepd", ""),
                (2, 1, parent, variables),
                (100, 2, "python a.py", variables),
                (101, 2, "python a.py", variables),
            ];
            assert_eq!(jobs(&tree), [[100], [101]], "{parent}");
        }
    }

    #[test]
    fn ranks_that_each_get_their_number_from_a_script_are_one_job() {
        for port in ["MASTER_PORT=7", ""] {
            let [first, second] = [0, 1].map(|rank| format!("RANK={rank} {port}"));
            let tree = [
                (1, 0, "hydra_pmi_proxy", ""),
                (2, 1, "sh wrapper.sh", "PMI_RANK=0"),
                (3, 1, "sh wrapper.sh", "PMI_RANK=1"),
                (100, 2, "python a.py", &first),
                (101, 3, "python a.py", &second),
            ];
            assert_eq!(jobs(&tree), [[100, 101]], "{port}");
        }
    }

    #[test]
    fn ranks_started_by_hand_go_by_their_port() {
        let tree = [
            (1, 0, "bash", ""),
            (100, 1, "python a.py", "RANK=0 MASTER_PORT=1"),
            (101, 1, "python a.py", "RANK=0 MASTER_PORT=2"),
            (102, 1, "python a.py", "RANK=1 MASTER_PORT=1"),
            (103, 1, "python a.py", "RANK=1 MASTER_PORT=2"),
        ];
        assert_eq!(jobs(&tree), [[100, 102], [101, 103]]);
    }
}
