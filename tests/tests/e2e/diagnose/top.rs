//! `vswitchctl top`, and colour, in a real terminal.

use vswitch_tests::{Process, require, wait_for, wait_until};

use super::*;
use crate::two_pods;

/// A terminal that runs a script, and stays open after it.
struct Terminal {
    _server: Process,
    host: Host,
}

impl Terminal {
    fn run(switch: &Switch, script: &str) -> Self {
        let (host, rundir) = (Host::new(), switch.folder().display());
        host.write("script", &format!("OVS_RUNDIR={rundir}\n{script}\necho ended $?\nexec cat"));
        let terminal = Self { _server: host.spawn("tmux -S tmux -f /dev/null -D"), host };
        wait_until("tmux to start", || terminal.host.try_sh("tmux -N -S tmux show -s").is_ok());
        terminal.tmux("new-session -d -x 120 -y 30 sh script");
        terminal
    }

    fn tmux(&self, command: &str) -> String {
        self.host.sh(&format!("tmux -N -S tmux {command}"))
    }

    #[track_caller]
    fn await_screen(&self, holds: impl Fn(&str) -> bool) -> String {
        wait_for("the screen", || Some(self.tmux("capture-pane -p")).filter(|it| holds(it)))
    }

    #[track_caller]
    fn assert_restored(&self, status: &str) {
        self.await_screen(|screen| screen.contains(status));
        assert_eq!(self.tmux("display -p '#{alternate_on} #{cursor_flag}'"), "0 1");
        let modes = self.host.sh(&format!("stty -a -F {}", self.tmux("display -p '#{pane_tty}'")));
        assert_has(&modes, &[" icanon", " echo "]);
    }
}

fn pinging_pods() -> (Switch, [Host; 2], Process) {
    let (switch, a, b) = two_pods("");
    switch.add_flows("br0", "icmp,in_port=pod-a actions=pod-b");
    a.await_ping("10.0.0.2");
    let ping = a.spawn("ping -q -i 0.02 -w 120 10.0.0.2");
    (switch, [a, b], ping)
}

#[test]
fn it_shows_traffic_at_any_size_and_restores_the_terminal() {
    require!("tmux");
    let (switch, _pods, _ping) = pinging_pods();
    switch.sh(r#"ovs-vsctl -- --id=@t create Flow_Table name='"\u001b[2J"' -- set Bridge br0 flow_tables:0=@t"#);
    let terminal = Terminal::run(&switch, "vswitchctl top -i 0.2");
    let screen = terminal.await_screen(|screen| screen.contains("icmp,in_port="));
    assert_has(&screen, &["connections 0 of", "THREAD", "pod-a", r"0 (\u{1b}[2J)", "q quit"]);

    terminal.tmux("resize-window -x 30 -y 8");
    terminal.await_screen(|screen| screen.contains("RX PKT/S") && !screen.contains("TX BIT"));
    terminal.tmux("send-keys Tab Tab");
    terminal.await_screen(|screen| screen.contains("pod-b") && !screen.contains("THREAD"));
    terminal.tmux("send-keys q");
    terminal.assert_restored("ended 0");
}

#[test]
fn the_terminal_is_restored_however_it_ends() {
    require!("tmux");
    let mut switch = dummies("", "");
    Terminal::run(&switch, "vswitchctl top --timeout 1").assert_restored("ended 0");

    let [interrupted, orphaned] = [(); 2].map(|()| Terminal::run(&switch, "vswitchctl top -i 0.1"));
    for terminal in [&interrupted, &orphaned] {
        terminal.await_screen(|screen| screen.contains("THREAD"));
    }
    switch.sh(&format!("kill -STOP {}", switch.daemon().id()));
    interrupted.tmux("send-keys C-c");
    interrupted.assert_restored("ended 0");
    switch.kill();
    orphaned.assert_restored("ended 1");
    assert_has(&orphaned.tmux("capture-pane -p"), &["lost the switch"]);
}

#[test]
fn json_has_one_measurement() {
    require!();
    let (switch, _pods, _ping) = pinging_pods();
    assert_has(&switch.try_sh("vswitchctl top").unwrap_err(), &["needs a terminal"]);
    let is_busy = |rate: &Value| rate["packets_per_second"].as_f64().unwrap() > 0.0;
    let measure = || Some(json(&switch, "top -i 0.3")).filter(|it| is_busy(&it["threads"][0]));
    let rates = wait_for("a ping", measure);
    let ports = rates["ports"].as_array().unwrap();
    assert_eq!(ports.iter().map(|it| &it["name"]).collect::<Vec<_>>(), ["br0", "pod-a", "pod-b"]);
    assert!(is_busy(&ports[1]["received"]) && !is_busy(&ports[0]["received"]), "{rates:#}");
    assert!(rates["threads"][0]["busy"].as_f64().unwrap() > 0.0);
    let mut flows = rates["flows"].as_array().unwrap().iter();
    assert!(flows.any(|it| it["flow"]["match"] == "icmp,in_port=\"pod-a\"" && is_busy(it)));
}

#[test]
fn a_terminal_gets_colour_and_explanations_but_no_pcapng() {
    require!("tmux");
    let switch = dummies("", "");
    receive(&switch, "p1", [1]);
    let commands = "unset NO_COLOR; vswitchctl drops; vswitchctl trace br0 tcp";
    assert!(!switch.sh(commands).contains('\x1b'));
    let terminal = Terminal::run(&switch, &format!("{commands}; vswitchctl capture p1"));
    let screen = terminal.await_screen(|screen| screen.contains("ended 1"));
    assert_has(&screen, &["p1 table_miss 1\n  No flow matched.", "not for a terminal"]);
    assert_has(&terminal.tmux("capture-pane -pe"), &["\x1b[31mdropped as table_miss"]);
}
