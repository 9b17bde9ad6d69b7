//! The shell hook, and the inputs that can be huge: descriptors, hosts and recordings.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::Instant;

use jiff::{Timestamp, ToSpan};
use serde_json::json;

use crate::measure::{self, SCREEN, family, median, milliseconds, shows_after};
use crate::sizes;
use crate::support::scenario::uuid;
use crate::support::{Machine, Terminal, private_kib};

pub fn hook() {
    const COMMANDS: u32 = 2000;
    let machine = Machine::named("nvswitch");
    machine.run("gputop pin 1").ok();
    for (shell, init, call) in [
        (
            "bash --norc -i",
            r#"eval "$(gputop init bash)""#,
            "_gputop_armed=1; _gputop_preexec; _gputop_prompt",
        ),
        ("zsh -f", r#"eval "$(gputop init zsh)""#, "_gputop_preexec"),
        ("fish -N", "gputop init fish | source", "_gputop_sync"),
    ] {
        let time = |calls: u32| {
            machine
                .write("script", format!("{init}\n{}", format!("{call}\n").repeat(calls as usize)));
            median((0..3).map(|_| milliseconds(|| _ = machine.run(&format!("{shell} script")))))
        };
        println!("{shell:<16}{:.3} ms a command", (time(COMMANDS) - time(0)) / f64::from(COMMANDS));
    }
}

pub fn drm_clients() {
    let machine = Machine::bare();
    machine.add_radeon(0, "03:00.0");
    machine.run("rm -r root/proc; ln -s /proc root/proc").ok();
    let crowd =
        "for fd in {3..19}; do eval \"exec $fd</dev/null\"; done; trap 'kill $(jobs -p)' EXIT
        for _ in {1..5000}; do sleep 600 & done; echo ready; read";
    machine.write("crowd", crowd);
    let mut crowd = machine.terminal("bash crowd");
    crowd.wait_for("ready");
    let (started, mut terminal) = (Instant::now(), Terminal::open(&machine, "exec gputop", SCREEN));
    let first = shows_after(&mut terminal, "37%", started);
    let cost = measure::steady(&mut terminal, 120, || family(&machine, "gputop "));
    let share = cost.cpu_ms_per_second / 10.0;
    println!(
        "5,000 processes, 100,000 descriptors: {share:.2}% of a core, first reading {first:.0} ms"
    );
    crowd.press("\r").wait_for_exit();
}

/// A snapshot of 8 GPUs and 64 processes, with `@` for its time and `%d` for its uptime.
fn template() -> String {
    let (machine, _jobs) = sizes::machine(8, 64);
    let line =
        machine.run("gputop stream -i 0.3 --count 3").ok().lines().last().unwrap().to_owned();
    let parsed: serde_json::Value = serde_json::from_str(&line).unwrap();
    let uptime = format!("\"uptime_ms\":{}", parsed["uptime_ms"]);
    line.replace('%', "%%").replacen(parsed["time"].as_str().unwrap(), "@", 1).replacen(
        &uptime,
        "\"uptime_ms\":%d",
        1,
    )
}

pub fn fleet() {
    let machine = Machine::bare();
    // A day and more of readings first, so that every graph's history is full.
    let steps = [360_000, 60_000, 10_000, 1000].into_iter().flat_map(|step| [step; 260]);
    let (mut past, mut uptime) = (String::new(), 0u64);
    for step in steps {
        uptime += step;
        let gpu = |index| json!({"index": index, "id": uuid(index), "utilization_percent": 1, "memory_used_bytes": 1, "power_watts": 1});
        let gpus: Vec<_> = (0..8).map(gpu).collect();
        past += &format!(
            "{}\n",
            json!({"schema": 1, "host": "", "time": Timestamp::UNIX_EPOCH, "uptime_ms": uptime, "gpus": gpus})
        );
    }
    machine.write("past", past);
    machine.write("present", template().replacen('@', "2027-01-01T00:00:00Z", 1));
    let replay = format!(
        "line=$(<present); cat past; for ((ms = {uptime}; ; ms += 1000)); do printf \"$line\\n\" $ms; read -t 1; done"
    );
    machine.write("replay", replay);
    machine.install("ssh", "exec bash replay");
    let mut terminal = Terminal::open(&machine, "exec gputop --host 'n[1-100]'", SCREEN);
    let pid = terminal.wait_for("800 GPUs  100 free").program.id();
    let cost = measure::steady(&mut terminal, 20, || vec![pid]);
    let (typical, worst) = measure::key_delay(&mut terminal, ["j", "k"]);
    let (share, mib) = (cost.cpu_ms_per_second / 10.0, cost.private_mib);
    println!(
        "100 hosts: {share:.1}% of a core, {mib:.0} MiB, key delay {typical:.1} ms, at worst {worst:.1}"
    );
}

pub fn recording() {
    let (machine, template) = (Machine::bare(), template());
    for hours in [1, 24] {
        let mut file = BufWriter::new(File::create(machine.path("day")).unwrap());
        for second in 0..hours * 3600 {
            let time = (Timestamp::UNIX_EPOCH + second.seconds()).to_string();
            writeln!(
                file,
                "{}",
                template.replacen('@', &time, 1).replacen("%d", &(second * 1000).to_string(), 1)
            )
            .unwrap();
        }
        // A disk that is still writing would hold everything else up.
        let file = file.into_inner().unwrap();
        let megabytes = file.sync_all().and(file.metadata()).unwrap().len() / 1_000_000;
        let (started, mut terminal) =
            (Instant::now(), Terminal::open(&machine, "exec gputop --replay day", SCREEN));
        let open = shows_after(&mut terminal, "H100", started);
        terminal.press("z").wait_for("PAUSED");
        let mut seek = |minute| {
            let time = format!("{:02}:{minute}", minute % hours);
            terminal.press(&format!("g{time}")).wait_for(&format!(": {time}"));
            milliseconds(|| _ = terminal.press("\r").wait_for(&format!("{time}:00")))
        };
        let seek = median([11, 57, 23, 40, 31].map(&mut seek));
        let search = milliseconds(|| _ = terminal.press("n").wait_for("no more events"));
        let mib = private_kib(terminal.program.id()) / 1024;
        println!(
            "{hours} h, {megabytes} MB: opens in {open:.0} ms, seeks in {seek:.0} ms, finds no event in {search:.0} ms, {mib} MiB"
        );
    }
}
