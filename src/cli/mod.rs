//! Arguments in, exit code out.

mod arguments;
mod completions;
mod devices;
mod fleet;
mod one_step;
mod run;
mod selftest;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use self::arguments::{Arguments, Command, RunOptions};
use self::run::Request;
use crate::model::Exit;
use crate::report::{self, FolderError, Presentation};
use crate::scenario::{self, Scenario};
use crate::worker;

pub fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == worker::ARGUMENT) {
        worker::main();
    }
    let exit = match Arguments::try_parse() {
        Ok(Arguments { command: Some(command), .. }) => subcommand(command),
        Ok(Arguments { scenario: Some(scenario), options, node, .. }) if node.are_given() => {
            node.run(&scenario, options)
        }
        Ok(Arguments { scenario, options, .. }) => {
            let scenario = scenario.unwrap_or_default();
            Request::new(&scenario, options).run(|overrides, _| Scenario::load(&scenario, overrides))
        }
        Err(error) if !error.use_stderr() => error.print().map_or(Exit::Error, |()| Exit::Pass),
        Err(error) if std::env::args_os().nth(1).is_some_and(|first| first == "fleet") => fleet::reject(&error),
        Err(error) => {
            let out = arguments::out_among(std::env::args_os());
            Request::new("", RunOptions { out, ..RunOptions::default() }).refuse(error.to_string())
        }
    };
    exit.code().into()
}

/// Parses a command line, without the program's name, and gives the scenario if it is a plain run's. It does nothing.
pub fn scenario_in(arguments: &[String]) -> Result<Option<String>, clap::Error> {
    let words = std::iter::once("runplan").chain(arguments.iter().map(String::as_str));
    Arguments::try_parse_from(words).map(|arguments| arguments.scenario)
}

fn subcommand(command: Command) -> Exit {
    let folders = |outcome: Result<Exit, FolderError>| {
        outcome.unwrap_or_else(|why| complain(&format!("error: {why}"), Exit::Usage))
    };
    match command {
        Command::Check { scenarios, options } => check(&scenarios, &options),
        Command::Report { dir } => folders(report::rebuild(&dir, presentation())),
        Command::Compare { dirs } => folders(report::compare(&dirs)),
        Command::Fleet(options) => fleet::run(*options),
        Command::Burn(burn) => one_step::burn(burn),
        Command::Watch(watch) => one_step::watch(watch),
        Command::Launch(launch) => one_step::launch(launch),
        Command::Selftest(selftest) => selftest::run(selftest),
        Command::Devices { backend } => devices::list(backend),
        Command::List => {
            let width = scenario::builtins().iter().map(|builtin| builtin.name.len()).max().unwrap_or_default();
            let lines =
                scenario::builtins().iter().map(|builtin| format!("{:width$}  {}\n", builtin.name, builtin.summary()));
            print(&lines.collect::<String>())
        }
        Command::Show { name } => show(&name),
        Command::Schema => print(&format!("{:#}\n", scenario::schema())),
        Command::Completions { shell } => print(&completions::script(shell)),
    }
}

fn check(scenarios: &[String], options: &arguments::Shaping) -> Exit {
    let check = |name: &String| match Scenario::load(name, &options.overrides()) {
        Ok(scenario) => print(&format!("{}\n", scenario.secrets().mask(scenario.outline().trim_end()))),
        Err(mistake) => {
            let mut secrets = options.secrets();
            secrets.extend(&mistake.secrets);
            complain(&secrets.mask(&mistake.to_string()), Exit::Usage)
        }
    };
    scenarios.iter().map(check).max_by_key(|exit| exit.code()).unwrap_or(Exit::Pass)
}

fn show(name: &str) -> Exit {
    let wanted = name.trim_start_matches("scenarios/").trim_end_matches(".yaml");
    match scenario::builtins().iter().find(|builtin| builtin.name == wanted) {
        Some(builtin) => print(builtin.text),
        None => {
            let names: Vec<_> = scenario::builtins().iter().map(|builtin| builtin.name).collect();
            complain(
                &format!("error: no built-in scenario is called `{name}`; there are {}", names.join(", ")),
                Exit::Usage,
            )
        }
    }
}

fn presentation() -> Presentation {
    let step_summary = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()).map(Into::into);
    Presentation { step_summary, ..Presentation::default() }
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> Exit {
    match io::stdout().write_all(text.as_bytes()) {
        Err(why) if why.kind() != io::ErrorKind::BrokenPipe => {
            complain(&format!("error: cannot write the output: {why}"), Exit::Error)
        }
        _ => Exit::Pass,
    }
}

fn complain(message: &str, exit: Exit) -> Exit {
    let _ = writeln!(io::stderr(), "{}", message.trim_end());
    exit
}
