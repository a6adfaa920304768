//! How `vswitchctl` behaves towards terminals, pipes, shells and users without rights.

use vswitch_tests::{Host, Switch, require};

use super::outcome;

const ESCAPE: char = '\x1b';

/// All that a command line writes to a terminal.
fn on_terminal(host: &Host, command_line: &str) -> String {
    let environment = "env -u NO_COLOR -u CLICOLOR TERM=xterm";
    host.sh(&format!("{environment} script --quiet --return --command '{command_line}' /dev/null"))
}

fn switch_with_bridge() -> Switch {
    let switch = Switch::start();
    switch.add_bridge("br0", "");
    switch
}

/// Over a mebibyte of flows.
fn write_long_file(host: &Host) {
    let flow = |n| format!("priority={n},actions=note:{}\n", "ab".repeat(600));
    host.write("long.flows", &(1..2000).map(flow).collect::<String>());
}

#[test]
fn colour_is_for_terminals_only() {
    require!("script");
    let switch = switch_with_bridge();
    switch.write("host.toml", "[bridge.br1]");
    for command in ["show", "dump-flows br0", "apply --dry-run host.toml"] {
        let command = &format!("vswitchctl {command}");
        assert!(on_terminal(&switch, command).contains(ESCAPE), "{command}");
        for plain in ["NO_COLOR=1 {}", "{} --json", "{} | cat"] {
            let plain = plain.replace("{}", command);
            assert!(!on_terminal(&switch, &plain).contains(ESCAPE), "{plain}");
        }
    }
}

#[test]
fn a_long_load_shows_its_progress_on_a_terminal_only() {
    require!("script");
    let switch = switch_with_bridge();
    write_long_file(&switch);
    let load = "vswitchctl add-flows br0 long.flows";
    let shown = on_terminal(&switch, load);
    assert!(shown.contains("reading [") && shown.contains("sending ["), "{shown:?}");
    assert_eq!(outcome(&switch, load), (0, String::new()));
    assert_eq!(on_terminal(&switch, "vswitchctl add-flow br0 actions=drop"), "");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    require!();
    let switch = switch_with_bridge();
    switch.write("host.toml", "[bridge.br1]");
    // The pipe's only reader is gone before the command starts.
    let closed = "rm -f pipe; mkfifo pipe; exec 3<>pipe 4>pipe 3<&-;";
    for command in [
        "dump-flows br0",
        "dump-flows br0 --json",
        "diff-flows br0 /dev/null",
        "graph br0",
        "show",
        "export",
        "apply --dry-run host.toml",
        "completions bash",
    ] {
        let quiet = outcome(&switch, &format!("{closed} vswitchctl {command} >&4"));
        assert_eq!(quiet, (0, String::new()), "{command}");
    }
}

#[test]
fn a_missing_permission_or_a_stopped_daemon_says_what_to_do() {
    require!();
    let mut switch = switch_with_bridge();
    let assert_advice = |switch: &Switch, prefix, advice| {
        for command in ["dump-flows br0", "show", "export", "add-br br1", "drops"] {
            let (status, complaint) = outcome(switch, &format!("{prefix} vswitchctl {command}"));
            assert!(status == 1 && complaint.contains(advice), "{command}: {complaint}");
        }
    };
    // Root without its capabilities is held to the modes of files.
    switch.sh("chmod 0 db.sock br0.mgmt ovs-vswitchd.*.ctl");
    assert_advice(&switch, "setpriv --bounding-set=-all --inh-caps=-all", "run as root");
    switch.kill();
    assert_advice(&switch, "", "start vswitchd");
}

#[test]
fn a_shell_completes_and_man_explains() {
    require!("bash");
    let host = switch_with_bridge();
    host.sh("vswitchctl add-port br0 inside type=internal -- add-br 'b;r'");
    host.write(
        "complete",
        r#"source <(vswitchctl completions bash)
           COMP_WORDS=(vswitchctl "$@") COMP_CWORD=$#
           $(complete -p vswitchctl | grep -oP -- '-F \K\S+') vswitchctl "${!#}"
           echo "${COMPREPLY[@]}""#,
    );
    for (typed, offered) in [
        ("repl", "replace-flows"),
        ("dump-flows b", "br0"),
        ("capture i", "inside"),
        ("del-port br0 i", "inside"),
        ("list int", "interface"),
        ("set port i", "inside"),
        ("add-br b", ""),
    ] {
        assert_eq!(host.sh(&format!("bash complete {typed}")), offered, "{typed}");
    }
    host.sh("vswitchctl manpages man/man1");
    assert!(host.sh("cat man/man1/vswitchctl.1").contains(r"vswitchctl\-graph(1)"));
    assert!(host.sh("cat man/man1/vswitchctl-apply.1").contains(r"\-\-dry\-run"));
    assert_eq!(host.sh("! grep --files-without-match '^.SH EXAMPLES' man/man1/* | grep ."), "");
}
