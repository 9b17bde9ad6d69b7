//! `gputop install`, through a script in place of ssh that gives each host a home of its own.

use crate::support::Machine;

fn with_hosts() -> Machine {
    let machine = Machine::named("h100");
    machine.install(
        "ssh",
        r#"while [ "$1" != -- ]; do shift; done
        export HOME="$HOME/far $2" PATH=/usr/bin:/bin; mkdir -p "$HOME"
        case $2 in cut) head -c 99999 | sh -c "$3";; odd) tr E F | sh -c "$3";; *) sh -c "$3";; esac"#,
    );
    machine
}

fn give(machine: &Machine, host: &str, script: &str) -> String {
    let path = format!("far {host}/.local/bin/gputop");
    machine.write(&path, format!("#!/bin/sh\n{script}\n"));
    machine.run(&format!("chmod +x '{path}'")).ok();
    path
}

#[test]
fn a_host_that_lacks_gputop_is_told_the_command_and_then_works() {
    let machine = with_hosts();
    machine.run("gputop list --host new").fails(1, "`gputop install --host new`");
    machine
        .terminal("gputop --host new,next")
        .wait_for("2 without gputop")
        .wait_for_no("not answering");
    assert!(machine.run("gputop install --host new").ok().starts_with("new: installed"));
    assert!(machine.run("gputop list --host new").ok().contains("H100"));
    assert!(machine.run("gputop install --host new").ok().starts_with("new: already has"));
    machine.run("gputop install").fails(2, "--host");
}

#[test]
fn a_full_disk_is_named_and_leaves_the_old_gputop() {
    let machine = with_hosts();
    let old = give(&machine, "full", "echo gputop 0.1.0 # GPUTOP_SYSROOT");
    machine.install(
        "ssh",
        r#"while [ "$1" != -- ]; do shift; done
        export HOME="$HOME/far $2" PATH=/usr/bin:/bin; trap "" XFSZ; ulimit -f 8; sh -c "$3""#,
    );
    machine.run("gputop install --host full").fails(1, "bin/gputop: File too large");
    assert!(machine.read(&old).starts_with("#!/bin/sh"));
    assert_eq!(machine.run("find far* -type f").ok(), old);
}

#[test]
fn only_an_older_gputop_of_ours_is_replaced_and_only_by_one_that_runs() {
    let machine = with_hosts();
    let ours = |version| format!("echo gputop {version} # GPUTOP_SYSROOT");
    let kept = [
        give(&machine, "later", &ours("0.10.0")),
        give(&machine, "intel", "touch \"$HOME/ran\""),
        give(&machine, "cut", &ours("0.1.0")),
        give(&machine, "odd", &ours("0.1.0")),
    ];
    give(&machine, "old", &ours("0.1.0"));
    let output = machine.run("gputop install --host later,intel,cut,odd,old");
    output.fails(1, "is another program");
    assert!(output.err.contains("odd: this binary does not run there"), "{}", output.err);
    assert!(output.out.contains("already has 0.10.0") && output.out.contains("in place of 0.1.0"));
    assert!(kept.iter().all(|path| machine.read(path).starts_with("#!/bin/sh")));
    assert_eq!(machine.run("find far* -type f | wc -l").ok(), "5");

    machine.run("gputop list --host intel").fails(1, "another program");
    give(&machine, "broken", "exit 1 # GPUTOP_SYSROOT");
    machine.run("gputop install --host broken").fails(1, "bin/gputop does not run, so");
}
