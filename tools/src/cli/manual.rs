//! The examples in `--help`, and the manual pages.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

/// Each is a sentence and then a command line, with an empty line after it.
const EXAMPLES: &str = include_str!("examples.txt");
/// The commands whose first examples the main page has too.
const FIRST_STEPS: [&str; 8] =
    ["add-br", "add-port", "add-flow", "apply", "check", "drops", "trace", "history"];

fn examples_of(command: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let all = EXAMPLES.split("\n\n").filter_map(|example| example.trim().split_once('\n'));
    all.filter(move |(_, line)| line.split(' ').nth(1) == Some(command))
}

pub fn with_examples(definition: clap::Command) -> clap::Command {
    definition.mut_subcommands(|command| {
        let examples =
            examples_of(command.get_name()).map(|(text, line)| format!("\n  {text}\n    {line}"));
        let examples = format!("Examples:{}", String::from_iter(examples));
        command.after_help(examples)
    })
}

pub fn write_pages(definition: clap::Command, dir: &Path) -> Result<()> {
    let mut main = definition.disable_help_subcommand(true);
    main.build();
    let write_all = || {
        fs::create_dir_all(dir)?;
        write_page(&main, FIRST_STEPS.iter().filter_map(|it| examples_of(it).next()), dir)?;
        main.get_subcommands().try_for_each(|it| write_page(it, examples_of(it.get_name()), dir))
    };
    write_all().with_context(|| format!("cannot write to {}", dir.display()))
}

fn write_page<'a>(
    command: &clap::Command,
    examples: impl Iterator<Item = (&'a str, &'a str)>,
    dir: &Path,
) -> io::Result<()> {
    let (page, mut section) = (Man::new(command.clone()), Roff::new());
    section.control("SH", ["EXAMPLES"]);
    for (text, line) in examples {
        section.control("TP", []).text([roman(text)]).text([bold(line)]);
    }
    let mut file = File::create(dir.join(page.get_filename()))?;
    page.render(&mut file)?;
    file.write_all(section.to_roff().as_bytes())
}
