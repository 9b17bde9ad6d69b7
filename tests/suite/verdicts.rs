//! "Free" and "sound" mean the same to every command, and are said only when they are known.

use serde_json::json;

use crate::assert_has;
use crate::support::scenario::Fault;
use crate::support::sysroot::INTEL;
use crate::support::{Machine, Stage, scenario};

const SHOW: &str = "printenv CUDA_VISIBLE_DEVICES";
const RESET_REQUIRED: &str = "{ error = 16 }";

/// Each GPU that must get no job, its status, and words from the reason.
fn unfit() -> Vec<(String, &'static str, &'static str)> {
    let failing = |call: &str, fault: &str| format!("faults = {{ {call} = {fault} }}");
    vec![
        ("celsius = 89\nthrottle_bits = 0x20".into(), "thermal", "too hot"),
        ("celsius = 92".into(), "thermal", "too hot"),
        ("throttle_bits = 0x80".into(), "slowdown", "power supply"),
        ("switch_links = 16\nlinks_down = 2".into(), "link_fault", "2 of its links"),
        ("switch_links = 18\nfabric = [1, 0]".into(), "link_fault", "NVLink fabric"),
        ("uncorrected_errors = 1".into(), "memory_errors", "1 uncorrected"),
        ("fields = { 31 = 1 }".into(), "memory_errors", "until the GPU is reset"),
        ("fields = { 230 = 1 }".into(), "needs_reset", "a reset"),
        ("fields = { 230 = 2 }".into(), "needs_reset", "a reboot"),
        ("fields = { 230 = 77 }".into(), "needs_reset", "a recovery action"),
        ("fields = { 226 = 1 }".into(), "needs_reset", "a reset"),
        ("fields = { 226 = 0, 227 = 1 }".into(), "needs_reset", "once its jobs have ended"),
        (format!("fault = {RESET_REQUIRED}"), "needs_reset", "a reset"),
        (failing("nvmlDeviceGetTemperature", RESET_REQUIRED), "needs_reset", "a reset"),
        (failing("nvmlDeviceGetTotalEccErrors", "{ error = 999 }"), "unknown", "could not be read"),
        (
            failing("nvmlDeviceGetCurrentClocksThrottleReasons", "{ error = 999 }"),
            "unknown",
            "throttling",
        ),
        ("load = [78]".into(), "unknown", "78% load"),
        (
            "load = [78]\nunlisted_mib = 334\n".to_owned()
                + &failing("nvmlDeviceGetMemoryInfo_v2", "{ error = 13 }"),
            "busy",
            "cannot be seen from here",
        ),
        (
            "load = [78]\nprocesses = [{ pid = 4000001, role = 'G', mib = 900 }]".into(),
            "busy",
            "pid 4000001",
        ),
    ]
}

#[test]
fn a_gpu_that_is_not_known_to_be_free_and_sound_is_never_picked_and_is_named_with_a_notice() {
    for (gpu, status, reason) in unfit() {
        let twin = if status == "link_fault" { "switch_links = 18" } else { "" };
        let machine = Machine::playing(&format!("[[gpu]]\n{gpu}\n[[gpu]]\n{twin}"));
        let found = &machine.snapshot()["gpus"][0];
        assert_eq!(found["status"], status, "{gpu}");
        assert!(found["status_evidence"].as_str().unwrap().contains(reason), "{gpu}: {found}");
        machine.run("gputop run -n 1 -- true").fails(0, "GPU 1 (free");
        machine.run("gputop run -n 2 --wait --timeout 0 -- true").fails(125, reason);
        if found["state"] == "ok" {
            machine.run("gputop run --gpu 0 -- true").fails(0, reason);
        }
    }
}

#[test]
fn sharing_takes_a_busy_gpu_but_no_faulty_one() {
    let machine = Machine::playing("[[gpu]]\nuncorrected_errors = 1\n[[gpu]]\nunlisted_mib = 9000");
    assert_eq!(machine.run(&format!("gputop run --free 1G -- {SHOW}")).ok(), "1");
}

#[test]
fn firmware_and_a_desktops_drawing_are_no_job() {
    let machine = Machine::playing(
        "[[gpu]]\nname = 'Tesla T4'\ncapability = [7, 5]\ntotal_mib = 15360\nunlisted_mib = 256
        [[gpu]]\ndisplay_active = true\nload = [60]\nprocesses = [{ pid = 4000001, role = 'G', mib = 700, load = 60 }]",
    );
    assert_has(&machine.snapshot()["gpus"], json!([{"status": "free"}, {"status": "display"}]));
    assert_eq!(machine.run(&format!("gputop run -n 2 -- {SHOW}")).ok(), "0,1");
}

#[test]
fn a_desktops_programs_and_an_idle_mps_server_are_no_job_though_they_hold_a_context() {
    const KWIN: (&str, &str, u64) = ("kwin_wayland", "CG", 25);
    const MPS: (&str, &str, u64) = ("nvidia-cuda-mps-server", "C", 29);
    const SCREEN: &str = "display_active = true";
    const SMALL: (&str, &str, u64) = ("simulator", "CG", 183);
    for (keys, processes, is_free) in [
        (SCREEN, vec![KWIN, SMALL, ("gnome-remote-desktop-daemon", "CG", 596)], true),
        (SCREEN, vec![KWIN, ("blender", "CG", 900)], false),
        (SCREEN, vec![KWIN, ("python", "C", 160)], false),
        ("display_active = true\nload = [100]", vec![KWIN, SMALL], false),
        // A server's X shows nothing.
        ("", vec![("Xorg", "G", 4), SMALL], false),
        ("", vec![KWIN], true),
        ("", vec![MPS], true),
        ("", vec![MPS, ("python", "M", 20)], false),
        // Old drivers list no client, and give the server their memory.
        ("", vec![(MPS.0, "C", 4000)], false),
        ("load = [60]", vec![MPS], false),
        ("compute_mode = 3", vec![MPS], false),
    ] {
        let mut machine = Machine::playing(&format!("[[gpu]]\n{keys}"));
        let mut running = Vec::new();
        for &(name, role, mib) in &processes {
            let process = machine.job(name);
            machine.place(&process, 0, role, mib);
            running.push(process);
        }
        let output = machine.run("gputop run -n 1 -- true");
        assert_eq!(output.code == Some(0), is_free, "{keys} {processes:?}: {}", output.err);
    }
}

#[test]
fn an_mps_server_is_a_job_only_where_it_keeps_others_off() {
    for (mode, is_job) in [(0, false), (3, true)] {
        let mut machine = Machine::playing(&format!("[[gpu]]\ncompute_mode = {mode}"));
        let server = machine.job("nvidia-cuda-mps-server");
        machine.place(&server, 0, "C", 29);
        assert_eq!(machine.snapshot()["jobs"].is_array(), is_job, "{mode}");
    }
}

#[test]
fn a_program_that_a_compositor_started_is_a_job_of_its_own() {
    let mut machine = Machine::playing("[[gpu]]");
    machine.run("ln -s /bin/sh kwin_wayland").ok();
    let script = "exec 3<dev/nvidia0; sleep 600 & echo $! >child; wait";
    let compositor = machine.start(&format!("./kwin_wayland -c '{script}'"));
    let pid = crate::support::eventually("a child", || machine.read("child").trim().parse().ok());
    machine.place(&compositor, 0, "CG", 25);
    let child = scenario::Process { pid, role: "C".into(), mib: Some(4000), ..Default::default() };
    machine.change(|scenario| scenario.gpus[0].processes.push(child));
    let snapshot = machine.snapshot();
    assert_has(&snapshot["jobs"], json!([{ "pids": [pid] }]));
    assert!(!snapshot["gpus"].to_string().contains("job_pid"), "{snapshot}");
}

#[test]
fn the_load_of_a_job_that_has_just_ended_only_delays_a_pick() {
    let mut machine = Machine::playing("[[gpu]]\nload = [78]");
    machine.log_calls();
    let mut run = machine.start("gputop run -n 1 -- true 2>/dev/null");
    crate::support::eventually("a look", || {
        machine.read("calls").contains("RunningProcesses").then_some(())
    });
    machine.change(|scenario| scenario.gpus[0].load = vec![0]);
    assert!(run.wait().unwrap().success());
}

#[test]
fn an_intel_gpu_that_another_user_loads_is_not_free() {
    let machine = Machine::bare();
    let card = machine.add_card(0, "03:00.0", INTEL, "i915");
    // It has spent no time idle, and as under `hidepid` no other user's process can be seen.
    machine.fill(&card, "gt/gt0/rc6_residency_ms=5");
    machine.run("rm -r root/proc/1").ok();
    assert_has(
        &machine.snapshot()["gpus"][0],
        json!({"utilization_percent": 100, "status": "unknown"}),
    );
    machine.run("gputop run -n 1 -- true").fails(125, "100% load");
}

#[test]
fn the_list_of_hosts_shows_trouble_and_does_not_count_it_as_free() {
    let machine = Machine::playing(
        "[[gpu]]\nuncorrected_errors = 2\n[[gpu]]\ncelsius = 92\n[[gpu]]\ncopies = 6",
    );
    machine.install("ssh", r#"for command; do :; done; exec sh -c "$command""#);
    machine.terminal("gputop --host a,b").wait_for_line(&[
        "!!······",
        "6/8",
        "GPU 1 thermal; GPU 0 mem errors",
    ]);
}

#[test]
fn a_key_for_the_display_gpu_waits_until_that_is_known() {
    let mut snapshot = Machine::named("quadro-and-teslas").snapshot();
    snapshot["gpus"][0]["missing"]["display_active"] = json!("pending");
    let mut stage = Stage::new(&[]);
    stage.show(0, serde_json::from_value(snapshot).unwrap());
    stage.press("d");
    assert!(stage.app.notice.unwrap().text.starts_with("GPU 0 may drive a display"));
}

#[test]
fn large_counts_are_numbers_and_placeholders_are_not() {
    let machine =
        Machine::playing("[[gpu]]\ncorrected_errors = 9600000000\n[[gpu]]\nanswers_zeros = true");
    let zeros = json!({"utilization_percent": null, "power_watts": null, "core_clock_mhz": null, "status": "free"});
    assert_has(
        &machine.snapshot()["gpus"],
        json!([{"ecc_corrected_errors": 9_600_000_000u64}, zeros]),
    );
}

#[test]
fn a_gpu_in_the_processor_has_no_link_to_reseat() {
    let mut machine = Machine::playing(
        "[[gpu]]\ngeneration = 1\nlanes = 1\n[[gpu]]\nlanes = 1\ncapability = [12, 1]",
    );
    let calls = ["nvmlDeviceGetMemoryInfo", "nvmlDeviceGetMemoryInfo_v2"];
    machine.change(|s| s.gpus[0].faults.extend(calls.map(|call| (call.into(), Fault::Error(3)))));
    let shared = json!({"memory_kind": "shared", "pcie_lanes": null, "pcie_generation": null});
    assert_has(&machine.snapshot()["gpus"], json!([shared, shared]));
    assert!(!machine.run("gputop doctor").ok().contains("reseat"));
}
