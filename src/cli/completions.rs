//! Completion scripts, which know the built-in scenarios too.

use clap::builder::PossibleValuesParser;
use clap::{Args, Command, CommandFactory};
use clap_complete::Shell;

use super::arguments::{Arguments, RunOptions};
use crate::scenario;

/// The generators cannot tell a scenario from a subcommand in the first place. So each built-in scenario is given to
/// them as a subcommand, and the script is amended to offer a file the options of one of those.
pub fn script(shell: Shell) -> String {
    let builtins = scenario::builtins();
    let with_options = |name| RunOptions::augment_args(Command::new(name));
    let names = PossibleValuesParser::new(builtins.iter().map(|builtin| builtin.name));
    let mut command = with_options("runplan")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(Arguments::command().get_subcommands().cloned())
        .subcommands(builtins.iter().map(|builtin| with_options(builtin.name).about("Run this built-in scenario")))
        .mut_subcommand("show", |show| show.mut_arg("name", |name| name.value_parser(names)));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "runplan", &mut script);
    let script = String::from_utf8_lossy(&script);
    let before = |place: &str, addition: &str| script.replacen(place, &format!("{addition}{place}"), 1);
    let any = builtins[0].name;
    match shell {
        Shell::Zsh => before("words=($line[1] ", &format!("[[ $line[1] == *[./]* ]] && line[1]={any}; ")).replacen(
            ":: :_runplan_commands",
            ":: :{_runplan_commands; _files}",
            1,
        ),
        Shell::Fish => {
            before("contains -- $cmd[1] ", &format!("string match -qr '[./]' -- $cmd[1]; and set cmd {any}; "))
                .replace("_needs_command\" -f -a", "_needs_command\" -a")
        }
        _ => script.into(),
    }
}
