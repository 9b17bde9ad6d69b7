//! `gputop test accept` and the verdict `slow`, on stand-in GPUs whose kernels run on PoCL.

use serde_json::json;

use crate::assert_has;
use crate::kernels::alone;
use crate::support::Machine;
use crate::support::scenario::Fault;
use crate::support::sysroot::INTEL;

/// It gives nothing from which a peak could be derived, so a processor's rates pass.
const WITHOUT_A_PEAK: &str = "kernels = true\n[[gpu]]\ntotal_mib = 900\nfaults = { \
    nvmlDeviceGetMaxClockInfo = { error = 3 }, nvmlDeviceGetMaxPcieLinkWidth = { error = 3 } }\n";
const ACCEPT: &str = "gputop test accept --seconds 0.1";

#[test]
fn a_sound_machine_is_accepted_with_a_report_and_fails_with_a_fault() {
    let _alone = alone();
    let machine = Machine::playing(&format!("{WITHOUT_A_PEAK}name = \"<b>A|B\""));
    machine.write("node.md", "old ".repeat(9000));
    let output = machine.run(&format!("{ACCEPT} --json --report node.md"));
    output.ok();
    let outcomes = output.json_lines();
    assert_has(outcomes.last().unwrap(), json!({"test": "accept", "verdict": "pass"}));
    let report = machine.read("node.md");
    for words in [
        "**Verdict: pass.**",
        r"\<b\>A\|B | 1650000000000 | 96.00.99.00.0D",
        "| burn | 0 | pass",
        "- p2p on GPU 0",
    ] {
        assert!(report.contains(words) && !report.contains("old "), "{words}: {report}");
    }
    let output = machine.run(&format!("{ACCEPT} --inject-fault --json --report new.md"));
    assert!(
        machine.read("new.md").contains("**Verdict: fail.** GPU 0 in fp32: with --inject-fault")
    );
    assert_eq!(machine.run("stat -c %a new.md").ok(), "600");
    assert_eq!(output.code, Some(1));
    assert_has(output.json_lines().last().unwrap(), json!({"test": "accept", "verdict": "fail"}));
}

#[test]
fn an_integrated_gpu_that_cannot_be_tested_does_not_count_against_the_cards() {
    let _alone = alone();
    let machine = Machine::playing(WITHOUT_A_PEAK);
    machine.add_card(0, "00:02.0", INTEL, "i915");
    let output = machine.run(ACCEPT);
    assert!(output.ok().ends_with("passed on GPU 0"), "{}", output.out);
}

#[test]
fn errors_that_the_tests_bring_out_fail_the_machine() {
    let _alone = alone();
    let mut machine = Machine::playing(WITHOUT_A_PEAK);
    let mut terminal = machine.terminal(&format!("{ACCEPT} --json >outcomes"));
    terminal.wait_until("the first look", |_| machine.read("outcomes").contains("doctor"));
    machine.change(|scenario| scenario.gpus[0].pcie_replays = 500);
    terminal.wait_until("the memory test", |_| machine.read("outcomes").contains("\"memory\""));
    assert_eq!(terminal.wait_for_exit().code(), Some(1));
    // Soon after a boot the count alone is a flood too, so the rise need not be the first reason.
    let outcomes = machine.read("outcomes");
    let rise = outcomes.lines().find(|line| line.contains("PCIe replays rose by 499"));
    assert!(rise.is_some_and(|line| line.contains(r#""verdict":"fail""#)), "{outcomes}");
    assert!(outcomes.lines().last().unwrap().contains("PCIe replays"), "{outcomes}");
}

#[test]
fn a_grave_xid_fails_the_gpu_that_is_being_tested_though_the_kernel_log_is_closed() {
    let _alone = alone();
    for tests in ["accept", "latency burn"] {
        let mut machine = Machine::playing(WITHOUT_A_PEAK);
        let mut terminal =
            machine.terminal(&format!("gputop test {tests} --seconds 4 --json >out"));
        terminal.wait_until("a first result", |_| machine.read("out").contains("latency"));
        machine.change(|scenario| scenario.gpus[0].xids = vec![13, 48]);
        assert_eq!(terminal.wait_for_exit().code(), Some(1));
        let outcomes = machine.read("out");
        assert!(
            outcomes.contains("GPU 0 had Xid 48") && !outcomes.contains("Xid 13"),
            "{outcomes}"
        );
    }
}

#[test]
fn a_job_that_comes_during_the_tests_is_left_alone() {
    let _alone = alone();
    let mut machine = Machine::playing(WITHOUT_A_PEAK);
    let mut terminal = machine.terminal("gputop test latency memory --gpu 0 --seconds 5 >out");
    terminal.wait_for("left");
    let job = machine.job("trainer");
    machine.place(&job, 0, "C", 100);
    assert_eq!(terminal.wait_for_exit().code(), Some(1));
    let last = machine.read("out").lines().last().unwrap().to_owned();
    assert!(last.contains("memory") && last.contains("now used by trainer"), "{last}");
}

#[test]
fn a_gpu_that_is_lost_during_the_tests_keeps_its_name() {
    let _alone = alone();
    let mut machine = Machine::playing(WITHOUT_A_PEAK);
    let mut terminal = machine.terminal(&format!("{ACCEPT} >out"));
    terminal.wait_until("a first result", |_| machine.read("out").contains("fp32"));
    machine.change(|scenario| scenario.gpus[0].fault = Some(Fault::Error(15)));
    terminal.wait_for_exit();
    let out = machine.read("out");
    assert!(
        out.contains("GPU 0, NVIDIA H100 80GB HBM3 at 0000:01:00.0: the driver can no"),
        "{out}"
    );
}

#[test]
fn a_machine_on_which_no_test_can_run_gets_a_verdict_with_the_true_reason() {
    let machine = Machine::bare();
    let output = machine.run(&format!("{ACCEPT} --expect 8 --report none.md"));
    assert_eq!(output.code, Some(1));
    assert!(machine.read("none.md").contains("**Verdict: fail.** GPUs found: 0 of 8 expected"));

    let mut machine = Machine::playing(WITHOUT_A_PEAK);
    machine.run(&format!("{ACCEPT} --gpu 7 --report no.md")).fails(2, "has only GPU 0");
    assert!(!machine.path("no.md").exists());
    let hidden = machine.run(&format!("CUDA_VISIBLE_DEVICES= {ACCEPT}")).out;
    assert!(hidden.contains("fp32") && !hidden.contains("name it with --gpu"), "{hidden}");
    machine.change(|scenario| scenario.nvml_fault = Some(Fault::Error(18)));
    let down = machine.run(ACCEPT).out;
    assert!(down.contains("cannot be listed") && down.contains("no error count could"), "{down}");
}

#[test]
fn a_gpu_with_a_job_is_not_accepted_and_the_job_is_named() {
    let mut machine = Machine::playing(WITHOUT_A_PEAK);
    let job = machine.job("trainer");
    machine.place(&job, 0, "C", 100);
    let output = machine.run(ACCEPT);
    let last = output.out.lines().last().unwrap();
    assert!(
        output.code == Some(1) && last.contains("accept") && last.contains("trainer"),
        "{}",
        output.out
    );
    assert!(machine.run(&format!("{ACCEPT} --expect 2")).out.contains("1 of 2 expected"));
    machine.run("gputop test accept fp32").fails(2, "name no other");
    machine.run("gputop test fp32 --report x").fails(2, "accept");
    machine.run("gputop test fp32 --host far").fails(2, "this machine");
    machine.run("gputop test accept --report no/such.md").fails(1, "cannot write no/such.md");
}

#[test]
fn a_rate_far_under_the_peak_is_slow_with_its_cause() {
    let _alone = alone();
    let machine = Machine::playing(
        "kernels = true\n[[gpu]]\nlanes = 4\ngeneration = 5\nthrottle_bits = 0x40",
    );
    let output = machine.run("gputop test fp32 --gpu 0 --json");
    assert_eq!(output.code, Some(1));
    assert_has(&output.json_lines()[0], json!({"verdict": "slow", "cause": "throttled (thermal)"}));
}

#[test]
fn hosts_are_tested_together_and_their_gpus_ranked() {
    let _alone = alone();
    let machine = Machine::playing(WITHOUT_A_PEAK);
    machine.write("gone.toml", "[[gpu]]\nfault = { error = 15 }");
    machine.write("sick.toml", format!("{WITHOUT_A_PEAK}uncorrected_errors = 4"));
    machine.install(
        "ssh",
        r#"while [ "$1" != -- ]; do shift; done
        export GPUTOP_CLAIM_FILE="$HOME/$2.claims"; : >"$GPUTOP_CLAIM_FILE"
        case $2 in
            gone | sick) export STANDIN_SCENARIO="$HOME/$2.toml";;
            cut) sh -c "$3" | sed -u '/"test":"fp32"/q'; exit 255;;
            off) echo 'ssh: connect to host off port 22: No route to host' >&2; exit 255;;
        esac; exec sh -c "$3""#,
    );
    let output = machine.run(&format!("{ACCEPT} --host gone,sick,cut,good,off --report all.md"));
    let ranking: Vec<_> = output.out.lines().skip_while(|line| !line.starts_with("HOST")).collect();
    let has =
        |host, verdict| ranking.iter().any(|row| row.starts_with(host) && row.contains(verdict));
    assert!(ranking[1].starts_with("good") && has("good", " pass "), "{}", output.out);
    assert!(
        has("sick", " fail ") && has("gone", " fail ") && has("cut", " error "),
        "{}",
        output.out
    );
    assert_eq!((output.code, ranking[5]), (Some(1), "hosts accepted: 1 of 5"));
    let report = machine.read("all.md");
    assert!(report.contains("**Verdict: error.** No route"), "{report}");
    assert!(report.contains("burn on GPU 0: not finished"), "{report}");
}
