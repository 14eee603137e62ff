//! What this program can be told, as JSON. The manual's reference and shell completion are made
//! from it.

use std::io;

use anyhow::Result;
use clap::builder::{PossibleValue, StyledStr};
use clap::{Arg, ArgAction, Command};
use nvmelab_config::profile;
use serde_json::{Value, json};

/// Prints the tree of subcommands, the names of the stock profiles, and the schema of a profile.
pub fn run(program: Command) -> Result<()> {
    let mut program = program.disable_help_flag(true).disable_help_subcommand(true);
    program.build();
    let stock: Vec<_> = profile::STOCK.iter().map(|(name, _)| name).collect();
    let all = json!({"program": command(&program), "profiles": stock, "schema": profile::schema()});
    Ok(serde_json::to_writer(io::stdout().lock(), &all)?)
}

fn command(command: &Command) -> Value {
    let arguments = command.get_arguments().filter(|argument| !argument.is_hide_set());
    let subcommands = command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());
    json!({
        "name": command.get_name(),
        "help": text(command.get_long_about().or(command.get_about())),
        "arguments": arguments.map(argument).collect::<Vec<_>>(),
        "subcommands": subcommands.map(self::command).collect::<Vec<_>>(),
    })
}

fn argument(argument: &Arg) -> Value {
    let short = argument.get_short().map(|letter| format!("-{letter}"));
    let long = argument.get_long().map(|name| format!("--{name}"));
    let takes_value = argument.get_action().takes_values();
    let values = argument.get_num_args().unwrap_or_default();
    let name = argument.get_value_names().and_then(<[_]>::first).filter(|_| takes_value);
    let choices = argument.get_possible_values();
    let defaults = argument.get_default_values().iter().filter(|_| takes_value);
    json!({
        "flags": short.into_iter().chain(long).collect::<Vec<_>>(),
        "value": name.map(ToString::to_string),
        "help": text(argument.get_long_help().or(argument.get_help())),
        "required": argument.is_required_set(),
        "value_is_optional": takes_value && values.min_values() == 0,
        "repeats": matches!(argument.get_action(), ArgAction::Append),
        "takes_the_rest": argument.is_last_set() || argument.is_trailing_var_arg_set(),
        "choices": choices.iter().map(PossibleValue::get_name).collect::<Vec<_>>(),
        "defaults": defaults.map(|value| value.to_string_lossy()).collect::<Vec<_>>(),
    })
}

fn text(styled: Option<&StyledStr>) -> String {
    styled.map(ToString::to_string).unwrap_or_default()
}
