//! `gputop test`, with kernels that really run, on PoCL.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::Pid;
use rustix::thread::sched_getaffinity;
use serde_json::json;

use crate::assert_has;
use crate::support::{Machine, eventually};

const CHECKED: &str = "fp32 fp64 bandwidth transfer latency repeat alloc memory burn";

/// Each kernel takes every core, so they would only slow each other down.
pub fn alone() -> MutexGuard<'static, ()> {
    static CORES: Mutex<()> = Mutex::new(());
    CORES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn pocl(devices: &str) -> Machine {
    let mut machine = Machine::bare();
    machine.add_pocl();
    machine.set("POCL_DEVICES", devices);
    machine
}

#[test]
fn every_portable_test_passes_with_a_figure() {
    let _alone = alone();
    let output = pocl("pthread")
        .run(&format!("gputop test {CHECKED} tensor --gpu cl:0 --seconds 0.2 --json"));
    output.ok();
    let outcomes = output.json_lines();
    assert_eq!(outcomes.len(), 10);
    for outcome in outcomes {
        let is_tensor = outcome["test"] == "tensor";
        assert_has(
            &outcome,
            json!({"gpu": "cl:0", "verdict": if is_tensor { "skipped" } else { "pass" }}),
        );
        assert!(is_tensor || outcome["value"].as_f64() > Some(0.0), "{outcome}");
    }
}

#[test]
fn every_test_fails_on_corrupted_data() {
    let _alone = alone();
    let line =
        format!("gputop test {CHECKED} p2p --gpu cl:0,cl:1 --seconds 0.05 --inject-fault --json");
    let output = pocl("pthread pthread").run(&line);
    assert_eq!((output.code, output.json_lines().len()), (Some(1), 20), "{}", output.out);
    output.json_lines().iter().for_each(|outcome| assert_has(outcome, json!({"verdict": "fail"})));
    let memory = output.out.lines().find(|line| line.contains("\"memory\"")).unwrap();
    assert!(memory.contains("offset") && memory.contains("bit"), "{memory}");
}

#[test]
fn two_devices_copy_to_each_other_and_compute_the_same_bits() {
    let _alone = alone();
    let output =
        pocl("pthread pthread").run("gputop test repeat p2p --gpu cl:0,cl:1 --seconds 0.1 --json");
    output.ok();
    let outcomes = output.json_lines();
    assert!(outcomes[0]["digest"].is_string() && outcomes[0]["digest"] == outcomes[1]["digest"]);
    assert_has(
        &json!(outcomes[2..]),
        json!([{"test": "p2p", "peer": "cl:1"}, {"test": "p2p", "peer": "cl:0"}]),
    );
}

#[test]
fn a_test_that_could_not_run_is_no_pass() {
    let output = Machine::named("dual-board").run("gputop test fp32 --gpu 0 --json");
    assert_eq!(output.code, Some(1));
    assert_has(&output.json_lines()[0], json!({"verdict": "error", "value": null}));
    pocl("pthread").run("gputop test tensor --gpu cl:0").fails(1, "nothing was tested");
    pocl("pthread").run("gputop test fp33").fails(2, "fp32");
}

#[test]
fn gpus_in_use_masked_or_not_granted_are_spared() {
    let _alone = alone();
    let mut machine =
        Machine::playing("kernels = true\n[[gpu]]\ndisplay_active = true\n[[gpu]]\ncopies = 2");
    let job = machine.job("trainer");
    machine.place(&job, 1, "C", 500);
    machine.run("gputop mask 2").ok();
    let verdicts = |machine: &Machine, arguments: &str| {
        let outcomes =
            machine.run(&format!("gputop test {arguments} --seconds 0.05 --json")).json_lines();
        let mut verdicts: Vec<_> = outcomes
            .iter()
            .map(|o| format!("{}:{}", o["gpu"], o["verdict"]).replace('"', ""))
            .collect();
        verdicts.sort();
        verdicts.join(" ")
    };
    assert_eq!(verdicts(&machine, "latency"), "0:pass 1:skipped 2:skipped");
    assert_eq!(verdicts(&machine, "latency --gpu 1,2"), "1:error 2:pass");
    assert_eq!(verdicts(&machine, "latency --gpu 1 --force"), "1:pass");
    assert_eq!(verdicts(&machine, "memory --gpu 0"), "0:error");
    let mut asked = machine.terminal("gputop test latency --gpu 1 --seconds 0.05");
    assert!(asked.wait_for("trainer").wait_for("[y/N]").press("y\r").wait_for_exit().success());
    machine.set("CUDA_VISIBLE_DEVICES", "0");
    machine
        .run("gputop test latency --gpu 2 --force")
        .fails(2, "GPU 2 is outside the inherited mask");
}

#[test]
fn a_running_test_holds_a_claim_and_ends_with_its_parent() {
    let _alone = alone();
    let machine = Machine::playing("kernels = true\n[[gpu]]");
    let mut burn = machine.terminal("gputop test burn --seconds 600");
    burn.wait_for("left");
    machine.run("gputop run -n 1 -- true").fails(125, "claimed by");
    burn.program.kill().unwrap();
    machine.wait_until_nothing_runs();
}

#[test]
fn a_test_runs_on_the_socket_of_its_gpu() {
    let _alone = alone();
    let allowed = sched_getaffinity(None).unwrap();
    let cpu = (0..).find(|&cpu| allowed.is_set(cpu)).unwrap();
    let machine = Machine::playing("kernels = true\n[[gpu]]");
    let mask = format!("00000000,{:x}{}\n", 1 << (cpu % 4), "0".repeat(cpu / 4));
    machine.write("root/sys/bus/pci/devices/0000:01:00.0/local_cpus", mask);
    let mut burn = machine.terminal("gputop test burn --seconds 600");
    burn.wait_for("left");
    let processes = machine.processes();
    let (pid, _) = processes.iter().find(|(_, command)| command.contains("kernel")).unwrap();
    let near = sched_getaffinity(Pid::from_raw(*pid as i32)).unwrap();
    assert!(near.is_set(cpu) && near.count() == 1, "{near:?}");
}

#[test]
fn the_dashboard_runs_a_checked_kernel_asks_first_and_stops_on_escape() {
    let _alone = alone();
    let mut machine = Machine::playing("kernels = true\n[[gpu]]");
    let mut terminal = machine.terminal("gputop");
    terminal.wait_for_line(&[" 0 ", "0%", "free"]).press("t").wait_for("quick set").press("j\r");
    // The kernel runs on a processor, far under the rate of the card that is played.
    terminal.wait_for_line(&["fp32", "slow", "FLOP/s"]).wait_for("Limits").wait_for("Esc closes");

    let job = machine.job("trainer");
    machine.place(&job, 0, "C", 500);
    terminal.press("\t").wait_for("trainer 600").wait_for_no("claimed").press("t\x1b[Fk\r");
    terminal.wait_for("Run burn on GPU 0?").wait_for("It is used by trainer").press("y");
    terminal.wait_for_line(&["burn", "running", "left"]).press("\x1b").wait_for("stopped");
    let is_testing =
        |(_, command): &(u32, String)| command.contains("kernel") || command.contains("test");
    eventually("the kernel to end", || (!machine.processes().iter().any(is_testing)).then_some(()));
}

#[test]
fn tests_need_no_opencl_loader() {
    let _alone = alone();
    let machine = Machine::playing("kernels = true\n[[gpu]]");
    machine.remove_opencl_loader();
    let output = machine.run("gputop test latency repeat --seconds 0.05 --json");
    assert_has(&json!(output.json_lines()), json!([{"verdict": "pass"}, {"verdict": "pass"}]));
}
