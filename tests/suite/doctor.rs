//! Provokes each of the doctor's findings.

use serde_json::Value;

use crate::support::Machine;
use crate::support::scenario::Fault;
use crate::support::sysroot::{AMD, INTEL, NVIDIA};

fn checks(machine: &Machine, line: &str) -> Vec<Value> {
    let output = machine.run(line);
    let checks = output.json_lines()[0]["checks"].as_array().unwrap().clone();
    let has_error = checks.iter().any(|check| check["severity"] == "error");
    assert_eq!(output.code, Some(has_error.into()));
    checks
}

/// Each finding's id, and words from its message or remedy.
#[track_caller]
fn assert_finds(machine: &Machine, wanted: &[(&str, &str)]) {
    let checks = checks(machine, "gputop doctor --json");
    for (id, words) in wanted {
        let is_it = |check: &Value| check["id"] == *id && check.to_string().contains(words);
        assert!(checks.iter().any(is_it), "no {id} with {words:?} in {checks:#?}");
    }
}

#[test]
fn a_healthy_machine_has_no_warning_and_is_left_as_it_was() {
    let machine = Machine::named("nvswitch");
    machine.write("vendors/nvidia.icd", "libnvidia-opencl.so.1\n");
    let checks = checks(&machine, "gputop doctor --json");
    assert!(
        checks.iter().all(|check| check["severity"] == "ok" || check["severity"] == "note"),
        "{checks:#?}"
    );
    assert_finds(
        &machine,
        &[("gpu-found", "GPU 7"), ("icd-works", "cl:7"), ("bar-machine-wide", "PROHIBITED")],
    );
    assert!(!machine.path(".local").exists());
}

#[test]
fn kernel_drivers() {
    let machine = Machine::bare();
    assert_finds(&machine, &[("gpu-none", "lspci")]);
    for (bus, driver) in
        [None, Some("nouveau"), Some("vfio-pci"), Some("nvidia")].into_iter().enumerate()
    {
        machine.add_pci(&format!("1{bus}:00.0"), NVIDIA, driver);
    }
    let wanted = [
        ("driver-none", "modprobe"),
        ("driver-nouveau", "blacklist"),
        ("driver-vfio", "0000:12:00.0"),
        ("nvml-missing", "install"),
    ];
    assert_finds(&machine, &wanted);
}

#[test]
fn nvml_that_fails() {
    let mut machine = Machine::named("h100");
    machine.change(|scenario| scenario.nvml_fault = Some(Fault::Error(18)));
    assert_finds(&machine, &[("nvml-mismatch", "reboot")]);
    machine.change(|scenario| scenario.nvml_fault = Some(Fault::Error(4)));
    assert_finds(&machine, &[("nvml-failed", "group")]);
}

#[test]
fn a_gpu_whose_health_could_not_be_read_is_not_called_ok() {
    let mut machine = Machine::named("h100");
    let found = |machine: &Machine| {
        let checks = checks(machine, "gputop doctor --json");
        let of = |id| checks.iter().find(|check| check["id"] == id).unwrap().clone();
        (of("gpu-found")["severity"].clone(), of("not-read")["message"].to_string())
    };
    assert_eq!(found(&machine).0, "ok");
    let ecc = [("nvmlDeviceGetTotalEccErrors".into(), Fault::Error(999))];
    machine.change(|scenario| scenario.gpus[0].faults = ecc.into());
    assert_eq!(found(&machine).0, "note");
    // OpenCL still lists the GPU.
    machine.change(|scenario| scenario.nvml_fault = Some(Fault::Error(999)));
    let (severity, unread) = found(&machine);
    assert!(severity == "note" && unread.contains("power limit (failed)"), "{severity}: {unread}");
}

#[test]
fn gpus_that_are_unwell() {
    let machine = Machine::playing(
        "[[gpu]]\ncompute_mode = 2\n[[gpu]]\nwatchdog = true\n[[gpu]]\nlanes = 4\n[[gpu]]\nfault = { error = 4 }",
    );
    machine.add_pci("04:00.0", NVIDIA, Some("nvidia"));
    let wanted = [
        ("compute-prohibited", "-i 0 -c DEFAULT"),
        ("watchdog", "GPU 1"),
        ("link-degraded", "4 of its 16"),
        ("gpu-not-granted", "0000:04:00.0"),
    ];
    assert_finds(&machine, &wanted);
    assert_finds(
        &Machine::playing("[[gpu]]\nuncorrected_errors = 3"),
        &[("gpu-unwell", "test memory")],
    );
    assert_finds(&Machine::playing("[[gpu]]\nfault = { error = 15 }"), &[("gpu-lost", "dmesg")]);
}

#[test]
fn a_device_node_that_needs_a_group() {
    let machine = Machine::named("h100");
    machine.write("root/dev/kfd", "");
    // Without its capabilities, root is refused like anyone else.
    let is_root = rustix::process::getuid().is_root();
    let plain = if is_root { "setpriv --bounding-set=-all --inh-caps=-all" } else { "" };
    let checks = checks(&machine, &format!("chmod 060 root/dev/kfd; {plain} gputop doctor --json"));
    assert!(checks.iter().any(|check| check["id"] == "node-permission"), "{checks:#?}");
}

#[test]
fn opencl_that_is_missing() {
    let machine = Machine::named("h100");
    machine.add_radeon(0, "21:00.0");
    machine.write("vendors/gone.icd", "libgone.so");
    assert_finds(
        &machine,
        &[("icd-unregistered", "nvidia.icd"), ("icd-missing", "rocm"), ("icd-empty", "libgone.so")],
    );
    machine.remove_opencl_loader();
    assert_finds(&machine, &[("opencl-loader", "ocl-icd-libopencl1")]);
}

#[test]
fn an_opencl_driver_that_crashes_or_hangs_is_named_and_costs_no_other() {
    let mut machine = Machine::named("h100");
    machine.add_pocl();
    for (fault, id) in [(Fault::Crash, "icd-broken"), (Fault::Hang, "icd-hangs")] {
        machine.change(|scenario| scenario.opencl_fault = Some(fault));
        assert_finds(
            &machine,
            &[(id, "libnvidia-opencl.so.1"), ("icd-works", "libpocl"), ("gpu-found", "H100")],
        );
    }
    machine.wait_until_nothing_runs();
}

#[test]
fn masks_and_orders() {
    let mut machine = Machine::named("quadro-and-teslas");
    machine.run("gputop pin 0").ok();
    assert_finds(&machine, &[("cuda-order", "1,2,3,4,0"), ("selection", "programs see 0")]);
    machine.set("CUDA_VISIBLE_DEVICES", "0,1");
    assert_finds(&machine, &[("mask-hides", "GPU 0,3,4"), ("selection-unusable", "outside")]);
    machine.set("CUDA_VISIBLE_DEVICES", "0,0");
    assert_finds(&machine, &[("mask-garbled", "repeated")]);

    let mut machine = Machine::named("quadro-and-teslas");
    for name in ["libcuda.so.1", "libnvidia-opencl.so.1"] {
        machine.remove_library(name);
    }
    machine.set("CUDA_VISIBLE_DEVICES", "0");
    assert_finds(&machine, &[("mask-uncertain", "CUDA_VISIBLE_DEVICES")]);
}

#[test]
fn crossfire_under_catalyst_over_ssh() {
    let mut machine = Machine::bare();
    for address in ["03:00.0", "04:00.0"] {
        _ = machine.add_pci(address, AMD, Some("fglrx_pci"))
    }
    machine.install("amdconfig", "echo '    CrossFire is enabled on current device'");
    machine.set("SSH_CONNECTION", "127.0.0.1 1 127.0.0.1 22");
    assert_finds(&machine, &[("crossfire", "--crossfire=off"), ("x-display", "COMPUTE=:0")]);
}

#[test]
fn hybrid_graphics() {
    let machine = Machine::named("h100");
    let card = machine.add_card(0, "00:02.0", INTEL, "i915");
    machine.fill(&card, "card0-eDP-1/status=connected");
    assert_finds(&machine, &[("hybrid", "eDP-1")]);
}
