//! The hook, in real interactive shells.

use crate::support::scenario::Fault;
use crate::support::{Machine, Terminal};

struct Shell {
    terminal: Terminal,
    asked: u32,
}

impl Shell {
    /// Another prompt hook, there before gputop's, counts prompts in a file.
    fn start(machine: &Machine, name: &str) -> Self {
        machine.write(".bashrc", "PROMPT_COMMAND='echo >>prompts'\neval \"$(gputop init bash)\"\n");
        machine.write(".zshrc", "precmd() { echo >>prompts; }\neval \"$(gputop init zsh)\"\n");
        let fish = "function count_prompts --on-event fish_prompt; echo >>prompts; end\ngputop init fish | source\n";
        machine.write(".config/fish/config.fish", fish);
        // Without this folder, fish starts a program that reads every manual page.
        machine.write(".local/share/fish/generated_completions/none", "");
        Self { terminal: machine.terminal(&format!("{name} -i")), asked: 0 }
    }

    /// Runs `line`, and then waits until the mask that a program gets has been printed.
    #[track_caller]
    fn expect(&mut self, line: &str, mask: &str) {
        self.asked += 1;
        let show = format!("sh -c 'echo got{0}=${{CUDA_VISIBLE_DEVICES-unset}}=$0'", self.asked);
        self.terminal.press(&format!("{line}{show}\r"));
        let answer = format!("got{}=", self.asked);
        let find = |terminal: &Terminal| {
            let text = terminal.text();
            let mut answers = text
                .lines()
                .filter_map(|line| line.split_once(&answer)?.1.trim_end().strip_suffix("=sh"));
            answers.next().map(str::to_owned)
        };
        self.terminal.wait_until(&answer, |terminal| find(terminal).is_some());
        assert_eq!(find(&self.terminal).unwrap(), mask, "{}", self.terminal.text());
    }
}

fn follows_the_dashboard(name: &str, status: &str) {
    let mut machine = Machine::named("nvswitch");
    machine.log_calls();
    let mut shell = Shell::start(&machine, name);
    shell.expect("", "unset");

    // The prompt is already showing when the key is pressed.
    let mut dashboard = machine.terminal("gputop");
    dashboard.wait_for("programs see 0-7").press("jpq").wait_for_exit();
    shell.expect("", "1");
    machine.write("calls", "");
    shell.terminal.press(&format!("sh -c 'exit 42'\recho was{status}\r")).wait_for("was42");
    shell.expect("", "1");
    assert_eq!(machine.read("calls"), "", "nothing changed, so no driver is asked");
    assert!(machine.read("prompts").lines().count() >= 4);

    machine.run("gputop reset").ok();
    shell.expect("", "unset");
    shell.expect("export CUDA_VISIBLE_DEVICES=2,3; ", "2,3");
    machine.run("gputop mask 2").ok();
    shell.expect("", "3");
    machine.run("gputop reset").ok();
    shell.expect("", "2,3");

    machine.run("gputop pin 2").ok();
    machine.change(|scenario| scenario.nvml_fault = Some(Fault::Hang));
    shell.expect("", "");
    shell.terminal.wait_for("programs get no GPU");
}

#[test]
fn bash_follows_the_dashboard() {
    follows_the_dashboard("bash", "$?");
}

#[test]
fn zsh_follows_the_dashboard() {
    follows_the_dashboard("zsh", "$?");
}

#[test]
fn fish_follows_the_dashboard() {
    follows_the_dashboard("fish", "$status");
}

#[test]
fn bash_follows_into_a_subshell_and_keeps_an_earlier_debug_trap() {
    let machine = Machine::named("nvswitch");
    let mut shell = Shell::start(&machine, "bash");
    shell.expect("trap 'echo >>trapped' DEBUG; ", "unset");
    shell.expect("", "unset");
    machine.run("gputop pin 4").ok();
    shell.terminal.press("(echo sub$CUDA_VISIBLE_DEVICES)\r").wait_for("sub4");
    machine.write("trapped", "");
    shell.expect("", "4");
    assert!(!machine.read("trapped").is_empty());
}

#[test]
fn a_script_gets_the_selection_and_no_output() {
    let mut machine = Machine::named("nvswitch");
    machine.run("gputop pin 0 3").ok();
    machine.set("CUDA_VISIBLE_DEVICES", "2,3");
    for line in [
        r#"bash -euc 'eval "$(gputop init bash)"; printenv CUDA_VISIBLE_DEVICES'"#,
        r#"zsh -euc 'eval "$(gputop init zsh)"; printenv CUDA_VISIBLE_DEVICES'"#,
        "fish -c 'gputop init fish | source; printenv CUDA_VISIBLE_DEVICES'",
    ] {
        let output = machine.run(line);
        assert_eq!((output.ok(), &*output.err), ("3", ""), "{line}");
    }
}
