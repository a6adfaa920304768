//! ovs-vsctl's way with arguments: `--` between commands, and a command's options before it.

use std::ffi::OsString;

use clap::Subcommand;

use crate::vsctl;

/// The options that can have their value in the next argument.
const WITH_VALUE: [&str; 3] = ["--rundir", "--columns", "--id"];

/// A command line for each command, which begins with the program and that command.
pub fn split(arguments: Vec<OsString>, definition: &clap::Command) -> Vec<Vec<OsString>> {
    let Some((program, words)) = arguments.split_first() else { return vec![arguments] };
    let command_in = |words: &[OsString]| {
        let is_value = |at: usize| at > 0 && WITH_VALUE.iter().any(|it| words[at - 1] == *it);
        let is_command = |word| word == "help" || definition.find_subcommand(word).is_some();
        (0..words.len()).find(|&at| is_command(&words[at]) && !is_value(at))
    };
    let first = command_in(words).and_then(|at| words[at].to_str());
    if !first.is_some_and(vsctl::Command::has_subcommand) {
        return vec![arguments];
    }
    let (mut lines, mut options) = (Vec::new(), Vec::new());
    for part in words.split(|word| word == "--").filter(|part| !part.is_empty()) {
        options.extend_from_slice(part);
        match command_in(&options) {
            Some(at) => options[..=at].rotate_right(1),
            // Options alone are for the next command.
            None if lines.is_empty() => continue,
            None => {}
        }
        lines.push([vec![program.clone()], std::mem::take(&mut options)].concat());
    }
    lines
}
