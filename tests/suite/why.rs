//! What limits a job: `gputop why`, and the same verdict everywhere else.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::assert_has;
use crate::support::real_jobs::{REAL_JOBS, verdict};
use crate::support::scenario::{self, Process};
use crate::support::{Machine, Running, eventually};

/// An H100's counters under a kernel that polls: SM activity, occupancy and integer activity.
const SPINS: &str = "load = [100]\nwatts = 136\nactivity = { 2 = 17.8, 3 = 4.4, 4 = 2.1 }";
const WORKS: &str = "load = [100]\nactivity = { 2 = 96, 5 = 70, 10 = 35 }";

fn recorded(file: &str) -> Value {
    let path = format!("{}/tests/counters/{file}.jsonl", env!("CARGO_MANIFEST_DIR"));
    Machine::bare().run(&format!("gputop why --json --replay {path}")).json_lines().remove(0)
}

#[test]
fn the_recorded_counters_of_each_real_job_give_its_bottleneck() {
    for &(name, bottleneck, note) in REAL_JOBS {
        assert_eq!(verdict(&recorded(name)), (bottleneck, Vec::from_iter(note)), "{name}");
    }
    // PyTorch counted these rates in the recorded runs.
    for (name, counted) in [("train_bf16", 560.2), ("leak", 462.8)] {
        let estimate = recorded(name)["estimated_bf16_tflops"].as_f64().unwrap();
        assert!((estimate / counted - 1.0).abs() < 0.1, "{name}: {estimate}");
    }
}

#[test]
fn without_gpm_a_verdict_is_right_or_unknown() {
    let mut unknown = Vec::new();
    for &(name, bottleneck, _) in REAL_JOBS {
        match verdict(&recorded(&format!("{name}.no-gpm"))).0 {
            "unknown" => unknown.push(name),
            found => assert_eq!(found, bottleneck, "{name}"),
        }
    }
    assert_eq!(unknown, ["hung", "hash_search", "hash_chain"]);
}

fn playing(gpus: &[&str]) -> Machine {
    Machine::playing(&gpus.iter().map(|gpu| format!("[[gpu]]\n{gpu}\n")).join(""))
}

/// A shell script that holds a device node, as a GPU's client does.
fn start(machine: &Machine, variables: &str, script: &str) -> Running {
    machine.start(&format!("env {variables} sh -c '{script}' <dev/nvidia0"))
}

/// One rank on each GPU, started by hand.
fn ranks(gpus: &[&str]) -> (Machine, Vec<Running>) {
    let mut machine = playing(gpus);
    let rank = |rank| start(&machine, &format!("RANK={rank} MASTER_PORT=7"), "exec sleep 600");
    let ranks = (0..gpus.len()).map(rank).collect_vec();
    let have_started = || machine.processes().iter().all(|(_, line)| line.starts_with("sleep"));
    eventually("the ranks", || have_started().then_some(()));
    ranks.iter().enumerate().for_each(|(gpu, rank)| machine.place(rank, gpu, "C", 9000));
    (machine, ranks)
}

fn why(machine: &Machine) -> Vec<Value> {
    machine.run("gputop why --json --seconds 3").json_lines()
}

#[test]
fn cpu_use_tells_busy_workers_from_waiting() {
    const SPIN: &str = "while :; do :; done";
    for (script, bottleneck, advice) in [
        (format!("timeout 30 sh -c \"{SPIN}\" & wait"), "host_workers", "num_workers"),
        ("sleep 30".into(), "waiting", "requests"),
    ] {
        let mut machine = playing(&["load = [30]"]);
        let job = start(&machine, "", &script);
        machine.place(&job, 0, "C", 9000);
        let found = why(&machine).remove(0);
        assert_has(&found, json!({ "bottleneck": bottleneck, "pids": [job.id()], "gpus": [0] }));
        assert!(found["advice"].as_str().unwrap().contains(advice), "{found}");
        machine.processes().iter().for_each(|(pid, _)| _ = machine.run(&format!("kill {pid}")));
    }
}

#[test]
fn a_hang_shows_in_why_the_dashboard_the_events_the_history_and_csv() {
    let (mut machine, ranks) = ranks(&[SPINS, "", SPINS]);
    let _stream = machine.start("gputop stream >stream");
    let _recorder = machine.start("gputop record -i 1 2>said");
    let stopped = format!("py-spy dump --pid {}", ranks[1].id());
    let text = machine.run("gputop why");
    for part in ["sleep (", "3 ranks", "on GPU 0-2", "stuck", "rank 1", &stopped] {
        assert!(text.ok().contains(part), "{part}: {}", text.out);
    }
    let mut terminal = machine.terminal("gputop");
    terminal
        .wait_for("▸ 3 ranks  sleep 600")
        .wait_for_line(&["100%", "stuck"])
        .press("w")
        .wait_for(&stopped);

    let is_stuck = |snapshot: &Value| snapshot["events"][0]["what"] == "job_stuck";
    let snapshot = machine.streamed_until("the event", is_stuck);
    assert_has(&snapshot["events"][0], json!({ "gpu": 1, "kind": "stuck" }));
    let notes = json!([{ "kind": "rank_stopped", "gpus": [1] }]);
    assert_has(&snapshot["jobs"], json!([{ "ranks": [0, 1, 2], "notes": notes }]));
    let csv = machine.run("gputop list --replay stream --columns status,bottleneck,rank,notes");
    assert_eq!(csv.ok().lines().nth(2), Some("stuck,stuck,1,rank_stopped"));
    let replayed = machine.run("gputop why --json --replay stream").json_lines();
    assert!(replayed[0]["stuck_seconds"].as_u64() >= Some(20));
    let is_recorded = || machine.run("gputop events --faults").out.contains("probably stuck");
    eventually("the history to have it", || is_recorded().then_some(()));

    let working = scenario::Scenario::parse(&format!("[[gpu]]\n{WORKS}")).gpus.remove(0);
    machine.change(|scenario| {
        scenario.gpus.iter_mut().for_each(|gpu| gpu.activity = working.activity.clone())
    });
    machine
        .streamed_until("the recovery", |snapshot| snapshot["events"][0]["what"] == "job_moving");
}

#[test]
fn the_rank_that_its_peers_wait_for_is_named() {
    let waits = "load = [100]\nactivity = { 2 = 65, 5 = 45, 10 = 22 }";
    let hot = format!("{WORKS}\nclock_mhz = 1100\nthrottle_bits = 32");
    let straggler = json!({ "kind": "straggler", "gpus": [2] });
    for (odd, bottleneck, notes) in [
        (WORKS, "compute", json!([straggler])),
        (&hot, "compute", json!([straggler, { "kind": "throttled", "gpus": [2] }])),
        ("load = [45]", "waiting", json!([straggler])),
        (waits, "compute", json!([])),
    ] {
        let (machine, _ranks) = ranks(&[waits, waits, odd, waits]);
        assert_has(&json!(why(&machine)), json!([{ "bottleneck": bottleneck, "notes": notes }]));
    }
}

#[test]
fn ranks_that_spin_for_one_that_works_are_not_stuck() {
    let (machine, _ranks) = ranks(&[WORKS, SPINS, SPINS]);
    let expected =
        json!([{ "bottleneck": "compute", "notes": [{ "kind": "straggler", "gpus": [0] }] }]);
    assert_has(&json!(why(&machine)), expected);
}

#[test]
fn jobs_that_share_a_gpu_get_no_verdict_and_an_unused_gpu_is_noted() {
    let mut machine = playing(&[SPINS, WORKS, "", ""]);
    let jobs = ["a", "b", "c", "d"].map(|name| machine.job(name));
    for (job, gpu) in [(0, 0), (1, 0), (2, 1), (2, 2), (3, 3)] {
        machine.place(&jobs[job], gpu, "C", 9000);
    }
    let found =
        why(&machine).into_iter().sorted_by_key(|job| job["name"].to_string()).collect_vec();
    let shared = json!({ "bottleneck": "unknown", "estimated_bf16_tflops": null });
    let unused =
        json!({ "bottleneck": "compute", "notes": [{ "kind": "gpu_unused", "gpus": [2] }] });
    assert_has(
        &json!(found),
        json!([shared, shared, unused, { "bottleneck": "idle", "notes": [] }]),
    );
    assert!(found[0]["evidence"].as_str().unwrap().contains("cannot be split"));

    let only = |flags: String| machine.run(&format!("gputop why --json --seconds 1 {flags}"));
    assert_has(&json!(only("--gpu 2".into()).json_lines()), json!([{ "name": "c" }]));
    assert_has(&json!(only(jobs[3].id().to_string()).json_lines()), json!([{ "name": "d" }]));
    assert_eq!(only(std::process::id().to_string()).json_lines().len(), 4);
    only("1".into()).fails(1, "pid 1 is not computing");
    only("--gpu 9".into()).fails(2, "there is no GPU 9");
}

#[test]
fn only_a_lowered_power_limit_is_a_problem() {
    let capped = format!("{WORKS}\nthrottle_bits = 4\nclock_mhz = 1500");
    let lowered = format!("{capped}\nlimit_watts = 400\ndefault_limit_watts = 700");
    let mut machine = playing(&[&capped, &lowered]);
    let jobs = [0, 1].map(|_| machine.job("python"));
    jobs.iter().enumerate().for_each(|(gpu, job)| machine.place(job, gpu, "C", 9000));
    let _stream = machine.start("gputop stream >stream");
    let is_judged = |snapshot: &Value| snapshot["gpus"][1]["bottleneck"] == "compute";
    let snapshot = machine.streamed_until("a verdict", is_judged);
    assert_has(&snapshot["gpus"], json!([{ "status": "busy" }, { "status": "power_cap" }]));
    assert_has(&machine.streamed()[0]["events"], json!([{ "gpu": 1, "kind": "throttle" }]));
}

#[test]
fn work_that_cannot_be_seen_is_not_called_no_job() {
    let mut machine = playing(&[""]);
    machine.run("gputop why").fails(0, "no job is computing");
    machine.change(|scenario| scenario.gpus[0].unlisted_mib = 9000);
    machine.run("gputop why").fails(0, "cannot be seen from here");
    let foreign =
        Process { pid: 4_000_001, role: "C".into(), mib: Some(9000), ..Process::default() };
    machine.change(|scenario| {
        scenario.gpus[0] = scenario::Gpu {
            load: vec![30],
            processes: vec![foreign],
            card: Some(0),
            ..Default::default()
        }
    });
    let found = why(&machine).remove(0);
    assert!(
        found["bottleneck"] == "unknown"
            && found["evidence"].to_string().contains("cannot be seen")
    );
}

#[test]
fn another_host_is_judged_too_and_one_that_fails_costs_only_its_own_answer() {
    let (machine, _ranks) = ranks(&[WORKS]);
    let ssh = r#"case "$*" in *down*) echo 'ssh: no route' >&2; exit 255;; esac
        for command; do :; done; exec sh -c "$command""#;
    machine.install("ssh", ssh);
    let output = machine.run("gputop why --host up,down --seconds 2 --json");
    output.fails(1, "down: no route");
    assert_has(&json!(output.json_lines()), json!([{ "host": "up", "bottleneck": "compute" }]));
}
