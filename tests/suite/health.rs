//! The doctor as a health check.

use serde_json::Value;

use rustix::time::{ClockId, clock_gettime};

use crate::support::Machine;

const ON_A_SWITCH: &str = "[[gpu]]\nswitch_links = 18\nfabric = [3, 0]\n";

/// Three GPUs on a switch, of which GPU 1 is also as `keys` say.
fn with_second(keys: &str) -> Machine {
    let links = if keys.contains("switch_links") { "" } else { "switch_links = 18" };
    Machine::playing(&format!("{ON_A_SWITCH}[[gpu]]\n{links}\n{keys}\n{ON_A_SWITCH}"))
}

/// The exit status, and each line of this severity.
fn lines(machine: &Machine, arguments: &str, severity: &str) -> (Option<i32>, Vec<String>) {
    let output = machine.run(&format!("gputop doctor {arguments}"));
    let lines = output.out.lines().filter(|line| line.starts_with(severity));
    (output.code, lines.map(String::from).collect())
}

#[test]
fn a_gpu_that_should_get_no_work_fails_and_is_named() {
    for (keys, words) in [
        ("uncorrected_errors = 2", "2 uncorrected memory errors"),
        ("corrected_errors = 4000000000", "a flood of corrected memory errors"),
        ("pcie_replays = 4000000000", "a flood of PCIe replays"),
        ("throttle_bits = 0x40", "too hot"),
        ("throttle_bits = 0x80", "holding clocks down"),
        ("fields = { 230 = 1 }", "asks for"),
        ("switch_links = 12", "12 of its 18 NVLinks"),
        ("switch_links = 0\nlinks_down = 18", "0 of its 18 NVLinks"),
        ("switch_links = 0", "0 of its 18 NVLinks"),
        ("fields = { 161 = 1 }", "NVLink errors"),
        ("fields = { 162 = 1 }", "NVLink errors"),
        ("fields = { 163 = 4000000000 }", "a flood of corrupt NVLink packets"),
        ("fields = { 221 = 4000000000 }", "a flood of NVLink signal faults"),
        ("link_counters = [1, 0, 0]", "NVLink errors"),
        ("link_counters = [0, 0, 4000000000]", "a flood of corrupt NVLink packets"),
        ("fabric = [3, 0]\nfabric_health = 0x29", "less than its full bandwidth"),
        ("fabric = [3, 0]\nfabric_health = 0x1a", "routes that do not work"),
        ("defects = [\"sram\"]", "on-chip memory"),
        ("defects = [\"channel\"]", "until it is reset"),
        ("defects = [\"tpc\"]", "until it is reset"),
        ("defects = [\"unrepairable\"]", "cannot be repaired"),
        ("throttle_bits = 0x48", "too hot"),
        ("fields = { 230 = 7 }", "asks for a reboot"),
        ("fabric = [2, 0]", "waiting to join"),
        ("fabric = [3, 999]", "failed to join"),
        ("faults = { nvmlDeviceValidateInforom = { error = 14 } }", "corrupt InfoROM"),
    ] {
        let (code, errors) = lines(&with_second(keys), "", "error");
        let is_named = matches!(&errors[..], [one] if one.contains("GPU 1") && one.contains(words));
        assert!(code == Some(1) && is_named, "{keys}: {errors:?}");
    }
    let links = with_second("switch_links = 12").run("gputop topology").out;
    assert!(
        links.contains("18 active NVLinks from each GPU to NVSwitch, but 12 from GPU 1"),
        "{links}"
    );
    let board = "[[gpu]]\nlinks = [1, 2]\n[[gpu]]\nlinks = [0, 2]\n[[gpu]]\nlinks = [0, 1]\n[[gpu]]\nlinks_down = 3";
    assert!(lines(&Machine::playing(board), "", "error").1[0].contains("GPU 3 has 0 of"));
    let dead_switch = Machine::playing("[[gpu]]\ncopies = 2\nswitch_links = 14\nlinks_down = 4");
    assert_eq!(lines(&dead_switch, "", "error").1.len(), 2);
}

#[test]
fn what_is_only_odd_is_said_and_passes() {
    for (keys, words) in [
        ("limit_watts = 400\ndefault_limit_watts = 700", "GPU 1 is limited to 400 W"),
        ("total_mib = 65000", "its twin GPU 2 has"),
        ("vbios = \"96.00.30\"", "GPU 1 has VBIOS 96.00.30"),
        (
            "faults = { nvmlDeviceValidateInforom = { error = 4 } }",
            "not read on GPU 1: InfoROM (denied)",
        ),
        ("faults = { nvmlDeviceGetNvLinkState = { error = 999 } }", "NVLinks (failed)"),
    ] {
        let output = with_second(keys).run("gputop doctor");
        assert!(output.code == Some(0) && output.out.contains(words), "{keys}: {}", output.out);
    }
}

#[test]
fn sound_cards_of_every_kind_pass() {
    let unsupported = "{ error = 3 }";
    let guest =
        ["GetTotalEccErrors", "GetTemperature", "GetRemappedRows", "ValidateInforom", "GetSerial"]
            .map(|call| format!("nvmlDevice{call} = {unsupported}"))
            .join(", ");
    for scenario in [
        "[[gpu]]\nload = [100]\nthrottle_bits = 4\ncelsius = 84\ncorrected_errors = 40".into(),
        format!("[[gpu]]\nfaults = {{ {guest} }}"),
        // A bridge over two of three cards, and over only some of their links.
        "[[gpu]]\nlinks = [1, 1]\nlinks_down = 2\n[[gpu]]\nlinks = [0, 0]\nlinks_down = 2\n[[gpu]]\nlinks_down = 4".into(),
        format!("{ON_A_SWITCH}[[gpu]]\nlinks_down = 18\nmig = [\"7g.80gb\"]"),
        "[[gpu]]\ncopies = 2\nname = \"NVIDIA A800-SXM4-80GB\"\nswitch_links = 8\nlinks_down = 4".into(),
        "[[gpu]]\nfabric = [1, 0]".into(),
        format!("{ON_A_SWITCH}fabric_health = 0x1aa\nfields = {{ 221 = 0, 213 = 0 }}"),
        "[[gpu]]\nswitch_links = 18\nfields = { 163 = 1 }".into(),
    ] {
        assert_eq!(lines(&Machine::playing(&scenario), "", "error"), (Some(0), vec![]), "{scenario}");
    }
}

#[test]
fn run_keeps_off_every_gpu_that_has_fewer_links_to_the_switch_than_its_twins() {
    for keys in ["switch_links = 0\nlinks_down = 18", "switch_links = 0", "switch_links = 12"] {
        let machine = with_second(keys);
        assert_eq!(machine.snapshot()["gpus"][1]["status"], "link_fault", "{keys}");
        machine.run("gputop run -n 3 -- true").fails(125, "links to NVSwitch are down");
    }
    let unbridged = Machine::playing("[[gpu]]\ncopies = 2\nlinks_down = 12");
    unbridged.run("gputop run -n 2 -- true").ok();
}

#[test]
fn cuda_that_cannot_start_is_an_error_though_nvml_works_and_is_asked_again() {
    let mut machine = Machine::playing("[[gpu]]\ncopies = 2\nswitch_links = 12");
    machine.add_pocl();
    for (code, words) in [(802, "nvidia-fabricmanager"), (803, "libcuda"), (999, "nvidia_uvm")] {
        machine.change(|scenario| scenario.cuda_error = Some(code));
        let output = machine.run("gputop doctor");
        let is_named = output.out.contains("[cuda-failed]") && output.out.contains(words);
        assert!(output.code == Some(1) && is_named, "{code}: {}", output.out);
    }
    // With MIG on and no instance yet, CUDA finds no device.
    machine.change(|scenario| scenario.cuda_error = Some(100));
    machine.run("gputop doctor").ok();
}

#[test]
fn links_that_come_up_later_or_cannot_be_followed_are_not_down() {
    let failing = "faults = { nvmlDeviceGetNvLinkRemoteDeviceType = { error = 999 } }";
    assert_eq!(with_second(failing).snapshot()["gpus"][1]["status"], "unknown");

    let mut machine = with_second("switch_links = 0");
    let _stream = machine.start("gputop stream >stream");
    machine.streamed_until("a fault", |line| line["gpus"][1]["status"] == "link_fault");
    machine.change(|scenario| scenario.gpus[1].switch_links = 18);
    machine.streamed_until("its end", |line| line["gpus"][1]["status"] == "free");
}

#[test]
fn a_failure_of_cuda_is_remembered_until_it_has_passed() {
    let mut machine = Machine::named("h100");
    machine.run("gputop doctor").ok();
    machine.change(|scenario| scenario.cuda_error = Some(802));
    for line in ["gputop doctor --fresh", "gputop doctor"] {
        assert!(machine.run(line).out.contains("cuda-failed"), "{line}");
    }
    let _stream = machine.start("gputop stream >stream");
    machine.streamed_until("the error", |line| line["cuda_error"] == 802);
    machine.change(|scenario| scenario.cuda_error = None);
    machine.streamed_until("its end", |line| line["cuda_error"].is_null());
}

#[test]
fn cuda_is_asked_again_after_a_suspend() {
    let mut machine = Machine::named("h100");
    let doctor = |slept| format!("unshare --map-root-user --time --boottime {slept} gputop doctor");
    machine.run(&doctor(0)).ok();
    machine.change(|scenario| scenario.cuda_error = Some(999));
    assert!(machine.run(&doctor(3600)).out.contains("cuda-failed"));
}

#[test]
fn a_gpu_beside_a_grace_processor_is_not_judged_by_its_pcie_link() {
    let doctor =
        |keys| Machine::playing(&format!("[[gpu]]\nlanes = 1\n{keys}")).run("gputop doctor");
    assert!(doctor("").ok().contains("link-degraded"));
    assert!(!doctor("c2c = true").ok().contains("link-degraded"));
}

#[test]
fn a_missing_gpu_is_caught_by_the_count() {
    let machine = Machine::named("nvswitch");
    assert_eq!(lines(&machine, "--expect 8", "error").0, Some(0));
    let (code, errors) = lines(&machine, "--expect 9", "error");
    assert!(code == Some(1) && errors[0].contains("8 of 9"), "{errors:?}");
}

#[test]
fn an_xid_of_the_newer_chips_fails_a_gpu_unless_it_was_survived() {
    let machine = with_second("");
    let now = clock_gettime(ClockId::Monotonic).tv_sec * 1_000_000;
    let log = |details: &[&str]| {
        let record = |details| format!("4,1,{now},-;NVRM: Xid (PCI:0000:02:00): {details}\n");
        machine.write("root/dev/kmsg", details.iter().map(record).collect::<String>());
    };
    let survived = "149, NETIR_LINK_EVT Nonfatal XC0 i0 Link 08";
    let fatal = "149, NETIR_LINK_EVT Fatal XC0 i0 Link 08";
    for grave in ["110, pid=7", "136, pid=7", "143, Error status", "158, timeout", fatal] {
        log(&[grave, survived]);
        let (code, errors) = lines(&machine, "", "error");
        assert!(code == Some(1) && errors[0].contains(&grave[..3]), "{grave}: {errors:?}");
    }
    log(&[survived]);
    let output = machine.run("gputop doctor");
    assert!(output.ok().contains("GPU 1 had Xid 149"), "{}", output.out);
}

#[test]
fn grave_xids_count_since_the_driver_loaded() {
    let machine = with_second("");
    let now = clock_gettime(ClockId::Monotonic).tv_sec * 1_000_000;
    let xid =
        |bus, code| format!("4,1,{now},-;NVRM: Xid (PCI:0000:0{bus}:00): {code}, pid=7, name=x\n");
    let loading = "4,2,9,-;NVRM: loading NVIDIA UNIX Open Kernel Module\n";
    machine.write(
        "root/dev/kmsg",
        [&xid(1, 79), loading, &xid(3, 31), &xid(2, 95), &xid(2, 95)].concat(),
    );
    let (code, errors) = lines(&machine, "", "error");
    assert!(
        code == Some(1) && matches!(&errors[..], [one] if one.contains("GPU 1 had Xid 95")),
        "{errors:?}"
    );
}

#[test]
fn many_hosts_get_a_line_for_each_problem_and_a_total() {
    let machine = Machine::named("h100");
    machine.write("vendors/nvidia.icd", "libnvidia-opencl.so.1\n");
    machine.write("sick.toml", "[[gpu]]\nuncorrected_errors = 1");
    machine.write("short.toml", "");
    machine.install(
        "ssh",
        r#"for word; do case $word in
            sick | short) export STANDIN_SCENARIO=$HOME/$word.toml;;
            off) echo 'ssh: connect to host off port 22: No route to host' >&2; exit 255;;
        esac; done; exec sh -c "$word""#,
    );
    let output = machine.run("gputop doctor --expect 1 --host good,sick,short,off");
    let has =
        |host, words| output.out.lines().any(|line| line.starts_with(host) && line.contains(words));
    assert!(
        has("sick", "uncorrected") && has("short", "0 of 1") && has("off", "No route"),
        "{}",
        output.out
    );
    assert!(
        output.out.ends_with("4 hosts: 1 sound, 0 with a warning, 3 with an error\n"),
        "{}",
        output.out
    );
    assert!(output.code == Some(1) && !has("good", ""));
    let hosts = machine.run("gputop doctor --json --host good,sick").json_lines();
    assert_eq!(hosts.iter().map(|line| &line["host"]).collect::<Vec<&Value>>(), ["good", "sick"]);
    let alone = machine.run("gputop doctor --json --host off").json_lines();
    assert_eq!(
        (&alone[0]["host"], &alone[0]["checks"][0]["id"]),
        (&"off".into(), &"host-unreached".into())
    );
}
