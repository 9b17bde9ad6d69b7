//! `gputop record`, and everything that reads what it keeps.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use gputop::history::{Folder, Limits, Writer};
use gputop::judge::Judge;
use gputop::model::{Metric, Process, Snapshot};
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::assert_has;
use crate::support::{Machine, Running, eventually, scenario};

const MINUTE: u64 = 60_000;
const LIMITS: Limits = Limits { keep: Duration::from_hours(30 * 24), max_bytes: 1 << 30 };

fn folder(machine: &Machine) -> Folder {
    Folder::named(&machine.path(".local/state/gputop"))
}

fn files(machine: &Machine, ending: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder(machine).path())
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_str().unwrap().ends_with(ending)).sorted().collect()
}

/// As any program that knows zstd reads them.
fn unpacked(machine: &Machine) -> Option<Vec<Value>> {
    let bytes = files(machine, ".zst")
        .into_iter()
        .flat_map(|path| fs::read(path).unwrap_or_default())
        .collect_vec();
    let text = String::from_utf8(zstd::decode_all(&bytes[..]).ok()?).unwrap();
    Some(text.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

#[track_caller]
fn wait_for_more(machine: &Machine, more: usize) -> Vec<Value> {
    let before = eventually("a whole file", || unpacked(machine)).len();
    eventually("snapshots", || unpacked(machine).filter(|all| all.len() >= before + more))
}

fn record(machine: &Machine) -> Running {
    machine.start("gputop record -i 0.1 2>>said")
}

/// A recorder whose clocks the test moves, a minute at a time.
struct Script {
    present: Snapshot,
    limits: Limits,
    folder: Folder,
    running: Option<(Writer, Judge)>,
}

impl Script {
    fn starting(machine: &Machine, minutes_ago: i64) -> Self {
        let mut present: Snapshot = serde_json::from_value(machine.snapshot()).unwrap();
        present.time -= SignedDuration::from_mins(minutes_ago);
        (present.uptime_ms, present.interval_ms) = (Some(10_000 * MINUTE), Some(MINUTE as u32));
        present.gpus.iter_mut().for_each(|gpu| gpu.samples = Default::default());
        Self { present, limits: LIMITS, folder: folder(machine), running: None }
    }

    fn start_job(&mut self, gpu: usize, (pid, user): (u32, &str), load: f64) -> &mut Self {
        let gpu = &mut self.present.gpus[gpu];
        let (user, command) = (Some(user.into()), Some("python train.py".into()));
        let (memory_bytes, age_seconds, start_ticks) =
            (Some(u64::from(pid) << 20), Some(0), Some(7));
        gpu.processes.push(Process {
            pid,
            user,
            command,
            memory_bytes,
            age_seconds,
            start_ticks,
            ..Process::default()
        });
        gpu.readings.set(Metric::Utilization, Ok(load));
        gpu.readings.set(Metric::Power, Ok(100.0 + 5.0 * load));
        self
    }

    fn end_jobs(&mut self, gpu: usize) -> &mut Self {
        self.present.gpus[gpu].processes.clear();
        self.present.gpus[gpu].readings.set(Metric::Utilization, Ok(0.0));
        self
    }

    fn pass(&mut self, minutes: u64) {
        self.present.time += SignedDuration::from_mins(minutes as i64);
        *self.present.uptime_ms.as_mut().unwrap() += minutes * MINUTE;
        let processes = self.present.gpus.iter_mut().flat_map(|gpu| &mut gpu.processes);
        processes.flat_map(|process| &mut process.age_seconds).for_each(|age| *age += 60 * minutes);
    }

    fn record(&mut self, minutes: u64) -> &mut Self {
        for _ in 0..minutes {
            self.pass(1);
            let open =
                || (Writer::open(self.folder.clone(), self.limits).unwrap(), Judge::default());
            let (writer, judge) = self.running.get_or_insert_with(open);
            let mut snapshot = self.present.clone();
            judge.annotate(&mut snapshot);
            writer.add(&snapshot).unwrap();
        }
        self
    }

    /// As `kill -9` would.
    fn stop_for(&mut self, minutes: u64) -> &mut Self {
        self.running = None;
        self.pass(minutes);
        self
    }
}

/// Ten hours. `ml` trains on two GPUs for two, and `nb` holds one idle for four, of which one is
/// not recorded.
fn a_night(machine: &Machine) {
    let mut script = Script::starting(machine, 600);
    script
        .record(60)
        .start_job(0, (1000, "ml"), 100.0)
        .start_job(1, (1000, "ml"), 100.0)
        .record(60);
    script.present.gpus[1].xids = vec![43];
    script.record(1).present.gpus[1].xids.clear();
    script.record(59).end_jobs(0).end_jobs(1).start_job(1, (2000, "nb"), 0.0).record(120);
    script.stop_for(60).record(60).end_jobs(1).record(180);
}

fn by_user(machine: &Machine, since: &str) -> Value {
    json!(machine.run(&format!("gputop jobs --since '{since}' --by user --json")).json_lines())
}

#[test]
fn hours_and_energy_are_summed_and_a_gap_is_never_idle_with_summaries_or_without() {
    let machine = Machine::playing("[[gpu]]\ncopies = 2");
    a_night(&machine);
    let ml = json!({"user": "ml", "jobs": 1, "gpu_hours": 4.0, "idle_hours": 0.0, "energy_joules": 8_640_000});
    let nb = json!({"user": "nb", "jobs": 1, "gpu_hours": 3.0, "idle_hours": 3.0, "unrecorded_hours": 1.0});
    for damage in ["true", "sed -i 3d *.summary", "rm *.summary"] {
        machine.run(&format!("cd {} && {damage}", folder(&machine).path().display())).ok();
        assert_has(&by_user(&machine, "9h30m"), json!([ml, nb]));
        // From the middle of a frame.
        assert_has(&by_user(&machine, "3h29m50s"), json!([{"user": "nb", "gpu_hours": 0.5}]));
    }
    let table = machine.run("gputop jobs --since 12h --by user");
    assert!(
        table.ok().contains("2.4 kWh") && table.out.contains("not counted: 2h59m of 12h00m"),
        "{}",
        table.out
    );
}

#[test]
fn every_job_and_event_is_listed_with_its_time() {
    let machine = Machine::playing("[[gpu]]\ncopies = 2");
    machine.run("gputop events").fails(1, "`gputop record` keeps a history");
    a_night(&machine);
    let jobs = machine.run("gputop jobs --since 1d --json").json_lines();
    let ml = json!({"id": 1000, "state": "ended", "gpus": [0, 1], "peak_memory_bytes": 2000 << 20, "mean_utilization_percent": 100.0, "exit_code": null});
    assert_has(&json!(jobs), json!([ml, {"user": "nb", "bottleneck": "idle"}]));
    let time = |key: &str| jobs[1][key].as_str().unwrap().parse::<Timestamp>().unwrap();
    assert_eq!(time("ended").duration_since(time("started")), SignedDuration::from_hours(4));

    let events = machine.run("gputop events --since 10h");
    for words in [
        "GPU 1   xid        Xid 43",
        "after 2h00m; peak memory 1.0G",
        "nothing was recorded for 1h00m",
    ] {
        assert!(events.ok().contains(words), "{words}:\n{}", events.out);
    }
    assert_has(
        &json!(machine.run("gputop events --since yesterday --faults --json").json_lines()),
        json!([{"code": 43}]),
    );
    let on_gpu_0 = machine.run("gputop jobs --since 1d --gpu 0 --json").json_lines();
    assert_has(&json!(on_gpu_0), json!([{"user": "ml"}]));
    let faults = |options| machine.run(&format!("gputop events --faults --json {options}"));
    let counts = ["--gpu 0", "--gpu 1 --until 7h", "--until 9h", "--gpu 5,0-1"]
        .map(|options| faults(options).json_lines().len());
    assert_eq!(counts, [0, 1, 0, 1]);
    let gap = machine.run("gputop events --since 300h --until 299h").ok().to_owned();
    assert!(gap.ends_with("nothing was recorded for 1h00m"), "{gap}");
    faults("--gpu GPU-a0").fails(2, "use an index or a range");
    faults("--since 1h --until 2h").fails(2, "later than --since");
    machine.run("gputop events --since soon").fails(2, "expected a time such as");
}

#[test]
fn the_folder_replays_and_a_range_of_it_exports_as_csv() {
    let machine = Machine::playing("[[gpu]]\ncopies = 2");
    a_night(&machine);
    let path = folder(&machine).path().display().to_string();
    let export = |options: &str| {
        machine.run(&format!("gputop stream --replay {path} --columns index,user {options}"))
    };
    assert_eq!(export("--since 8h --until 7h59m").ok(), "index,user\n0,ml\n1,ml\n0,ml\n1,ml");
    assert_eq!(export("--since 2h -i 1h --gpu 0").ok(), "index,user\n0,\n0,\n0,");
    export("--since 4h50m --until 4h10m").fails(1, "nothing was recorded in that time");

    let during = (Timestamp::now() - SignedDuration::from_hours(6)).strftime("%H:%M").to_string();
    let mut terminal = machine.terminal("gputop --replay .local/state/gputop");
    terminal.wait_for("REPLAY").press(&format!("zg{during}\r")).wait_for_line(&[
        "2000",
        "nb",
        "python train.py",
    ]);
}

#[test]
fn a_clock_that_jumps_and_a_reboot_lose_nothing_and_invent_nothing() {
    let machine = Machine::playing("[[gpu]]");
    let mut script = Script::starting(&machine, 3000);
    script.start_job(0, (1000, "ml"), 100.0).record(60);
    for hours in [-30, 24 * 400, 30 - 24 * 400] {
        script.present.time += SignedDuration::from_hours(hours);
        script.record(30);
    }
    assert_eq!(unpacked(&machine).unwrap().len(), 150);
    assert_has(&by_user(&machine, "20d"), json!([{"gpu_hours": 2.5}]));

    // After a reboot, the same pid and start time are another job's.
    let machine = Machine::playing("[[gpu]]");
    let mut script = Script::starting(&machine, 200);
    script.start_job(0, (1000, "ml"), 100.0).record(60).stop_for(10).present.uptime_ms = Some(0);
    script.end_jobs(0).start_job(0, (1000, "cv"), 100.0).record(30).end_jobs(0).record(1);
    let jobs = machine.run("gputop jobs --since 1d --json").json_lines();
    assert_has(
        &json!(jobs),
        json!([{"user": "ml", "ended": null}, {"user": "cv", "reason": null}]),
    );
}

#[test]
fn a_process_that_the_driver_lists_after_its_end_is_no_second_job() {
    let machine = Machine::playing("[[gpu]]");
    let mut script = Script::starting(&machine, 10);
    let process = &mut script.start_job(0, (41, "ml"), 90.0).record(3).present.gpus[0].processes[0];
    *process = Process { pid: 41, ..Process::default() };
    script.record(1).end_jobs(0).record(2);
    assert_has(&by_user(&machine, "1h"), json!([{"user": "ml", "jobs": 1}]));
}

#[test]
fn a_gap_of_seconds_is_a_gap() {
    let machine = Machine::playing("[[gpu]]");
    let mut script = Script::starting(&machine, 5);
    script.start_job(0, (41, "ana"), 90.0).record(2).stop_for(0).end_jobs(0);
    script.present.time += SignedDuration::from_secs(10);
    *script.present.uptime_ms.as_mut().unwrap() += 10_000;
    script.record(2);
    assert!(machine.run("gputop events --since 1h").ok().contains("recorded for 10s"));
    assert_eq!(machine.run("gputop jobs --since 1h --json").json_lines()[0]["ended"], json!(null));
}

#[test]
fn a_damaged_block_costs_its_own_frame_and_a_cut_file_is_mended() {
    let machine = Machine::playing("[[gpu]]");
    let mut script = Script::starting(&machine, 0);
    script.present.time = "2020-01-01T01:00:00Z".parse().unwrap();
    script.record(100).stop_for(0);
    let path = &files(&machine, ".zst")[0];
    let whole = fs::read(path).unwrap();
    fs::write(path, &whole[..whole.len() - 12]).unwrap();
    script.record(10).stop_for(0);
    assert_eq!(unpacked(&machine).unwrap().len(), 109);

    let mut bytes = fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle..middle + 8].fill(0xff);
    fs::write(path, bytes).unwrap();
    for file in [folder(&machine).path(), path] {
        let played = machine.run(&format!("gputop stream --replay {}", file.display()));
        played.fails(0, "damaged");
        let snapshots = played.json_lines();
        assert!((95..109).contains(&snapshots.len()), "{}", snapshots.len());
        assert_eq!(snapshots.last().unwrap()["time"], "2020-01-01T02:50:00Z");
        for summary in files(&machine, ".summary") {
            fs::remove_file(summary).unwrap();
        }
    }
}

#[test]
fn old_and_excess_days_are_deleted_and_no_other_file() {
    let machine = Machine::playing("[[gpu]]");
    let mut script = Script::starting(&machine, 0);
    script.record(1);
    let strangers =
        ["selection.json", "2001-01-01.jsonl", "2001-01-01.jsonl.zst.bak", "night.jsonl.zst"];
    let in_folder = |name: &str| folder(&machine).path().join(name);
    let old = ["2001-01-01.jsonl.zst", "2001-01-01.summary"];
    strangers.iter().chain(&old).for_each(|name| fs::write(in_folder(name), "").unwrap());
    fs::write(in_folder("2001-01-02.jsonl.zst"), "mine").unwrap();
    machine.run("gputop record --keep 30").fails(2, "30d");
    script.limits.max_bytes = 32 << 10;
    script.stop_for(0);
    for _ in 0..40 {
        script.record(10);
        let size: u64 =
            files(&machine, "").iter().map(|path| fs::metadata(path).unwrap().len()).sum();
        assert!(size <= (32 << 10) + 4, "{size}");
    }
    assert!(
        strangers.iter().all(|name| in_folder(name).exists())
            && !old.iter().any(|name| in_folder(name).exists())
    );
    fs::remove_file(in_folder("2001-01-02.jsonl.zst"))
        .expect("a stranger with a day's name is kept");
    let kept = unpacked(&machine).unwrap();
    assert!((20..300).contains(&kept.len()), "{}", kept.len());
    assert_eq!(kept.last().unwrap()["time"], json!(script.present.time));
}

#[test]
fn a_killed_recorder_loses_nothing_and_the_next_carries_on_alone_in_private() {
    let mut machine = Machine::playing("[[gpu]]\nload = [100, 0]");
    let job = machine.job("train");
    machine.place(&job, 0, "C", 900);
    let mut first = record(&machine);
    wait_for_more(&machine, 6);
    machine.run("gputop record").fails(1, "another gputop is recording");
    first.signal(Signal::KILL);
    first.wait().unwrap();
    let before = unpacked(&machine).expect("a whole file");
    let mut second = machine.start("gputop record -i 0.8 2>&-");
    let after = wait_for_more(&machine, 3);
    assert_eq!(after[..before.len()], before);
    let load = after.last().unwrap()["gpus"][0]["utilization_percent"].as_u64().unwrap();
    assert!((25..=75).contains(&load), "a mean of 100 and 0, not {load}");
    assert_has(
        &json!(machine.run("gputop jobs --since 1h --json").json_lines()),
        json!([{"state": "running", "peak_memory_bytes": 900 << 20}]),
    );
    second.signal(Signal::TERM);
    assert!(second.wait().unwrap().success());
    assert!(
        files(&machine, "")
            .iter()
            .all(|path| fs::metadata(path).unwrap().permissions().mode() & 0o077 == 0)
    );
}

#[test]
fn a_full_disk_is_told_of_once_and_recording_goes_on_when_there_is_room() {
    let machine = Machine::playing("[[gpu]]");
    machine.write("script", "mount -t tmpfs -o size=64k none .local; head -c 40k /dev/zero >.local/filler
        gputop record -i 0.1 2>said & until ls .local/state/gputop/*/*.zst; do sleep 0.1; done; sleep 0.5
        cat /dev/zero >.local/more; until grep -q 'No space' said; do sleep 0.1; done; sleep 0.5
        rm .local/filler .local/more; until grep -q 'recording again' said; do sleep 0.1; done
        kill $!; wait; cat .local/state/gputop/*/*.zst >copy.zst; gputop events --faults >events");
    machine.run("mkdir .local; unshare --map-root-user --mount timeout 40 sh script").ok();
    assert_eq!(machine.read("said").matches("No space").count(), 1);
    assert!(machine.read("events").contains("No space left"), "{}", machine.read("events"));
    assert!(
        zstd::decode_all(fs::File::open(machine.path("copy.zst")).unwrap()).unwrap().len() > 10_000
    );
}

#[test]
fn a_folder_that_is_marked_as_shared_gives_its_group_the_files() {
    let machine = Machine::playing("[[gpu]]");
    machine.write(".config/gputop/config.toml", "history_folder = '~/shared'");
    machine.run("mkdir -m 2750 shared; timeout 20 gputop record 2>&- & until ls shared/*/*.zst; do sleep 0.05; done; kill $!; wait").ok();
    assert_eq!(
        machine.run("stat -c %a shared/* shared/*/*.zst shared/*/*.summary").ok(),
        "2750\n640\n640"
    );
    machine.run("gputop events").ok();
    machine.write(".config/gputop/config.toml", "history_folder = 'shared'");
    machine.run("gputop record").fails(2, "must begin with");
}

#[test]
fn a_zst_recording_plays_from_a_file_a_pipe_and_another_programs_frame() {
    let machine = Machine::named("h100");
    let mut terminal = machine.terminal("gputop -i 0.1 --record own.zst");
    terminal.wait_until("frames", |_| {
        machine.run("gputop stream --replay own.zst").json_lines().len() > 9
    });
    terminal.press("q").wait_for_exit();
    let plain = zstd::decode_all(fs::File::open(machine.path("own.zst")).unwrap()).unwrap();
    machine.write("other.zst", zstd::encode_all(&plain[..], 19).unwrap());
    for line in
        ["gputop stream --replay other.zst", "cat own.zst | gputop stream --replay /dev/stdin"]
    {
        assert_eq!(
            machine.run(line).json_lines().len(),
            plain.iter().filter(|&&byte| byte == b'\n').count()
        );
    }
}

#[test]
fn the_dashboard_opens_with_full_graphs_earlier_events_and_the_time_held_idle() {
    let mut machine = Machine::playing("[[gpu]]");
    let mut script = Script::starting(&machine, 600);
    script
        .start_job(0, (1000, "ml"), 100.0)
        .record(50)
        .end_jobs(0)
        .start_job(0, (1, "nb"), 0.0)
        .record(549);
    let live: Snapshot = serde_json::from_value(machine.snapshot()).unwrap();
    let mut last = script.present.clone();
    script.running.as_mut().unwrap().1.annotate(&mut last);
    (last.time, last.uptime_ms) = (live.time, live.uptime_ms);
    script.running.as_mut().unwrap().0.add(&last).unwrap();
    // Its age is not known, or that would bound the time.
    machine.change(|scenario| {
        scenario.gpus[0].processes = vec![scenario::Process {
            pid: 4_000_000,
            role: "C".into(),
            mib: Some(900),
            ..Default::default()
        }]
    });
    let mut terminal = machine.terminal("gputop");
    terminal.wait_for("idle, held 9h09m").wait_for(" -33s ").press("]]]]").wait_for(" -24h ");
    terminal.wait_until("the night's load", |t| {
        t.text()
            .lines()
            .any(|line| line.starts_with("│100%") && line.chars().take(40).any(|glyph| glyph > '⠀'))
    });
    terminal.press("e").wait_for("ended: pid 1000 after 50m");
}

#[test]
fn events_are_followed_with_no_history() {
    let mut machine = Machine::playing("[[gpu]]");
    machine.log_calls();
    let _follower = machine.start("gputop events --follow >events");
    eventually("a first look", || {
        (machine.read("calls").matches("MemoryInfo").count() > 1).then_some(())
    });
    machine.change(|scenario| scenario.gpus[0].xids = vec![79]);
    eventually("the line", || {
        machine.read("events").ends_with("the GPU fell off the bus\n").then_some(())
    });
}

#[test]
fn format_1_opens() {
    let machine = Machine::playing("[[gpu]]");
    let name = |ending| format!("{}/2027-01-04{ending}", folder(&machine).path().display());
    machine.write(&name(".jsonl.zst"), include_bytes!("../stored/history-1.jsonl.zst"));
    machine.write(&name(".summary"), include_bytes!("../stored/history-1.summary"));
    assert_has(
        &json!(machine.run("gputop jobs --by user --json").json_lines()),
        json!([{"user": "root", "jobs": 1}]),
    );
    assert_eq!(
        machine.run("gputop stream --replay .local/state/gputop --count 2").json_lines().len(),
        2
    );
    // With no frame to fall back on, only the summary can say so.
    machine
        .write(&name(".jsonl.zst"), vec![0; include_bytes!("../stored/history-1.jsonl.zst").len()]);
    assert_has(
        &json!(machine.run("gputop jobs --by user --json").json_lines()),
        json!([{"user": "root", "jobs": 1}]),
    );
}
