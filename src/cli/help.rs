//! What the program says about itself: help, completions and the manual page.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgAction, Command};
use clap_complete::Shell;
use mcp_conform_suite::secrets::looks::is_words;

use crate::render::print;

const EXAMPLES: &str = r#"  mcp-conform --cmd "python server.py"          Check a stdio server
  mcp-conform -- node index.js                  The same, without the quotes
  mcp-conform --url http://localhost:8000/mcp   Check a server over HTTP
  mcp-conform --host-config .mcp.json           Check the servers of a host"#;

const EXIT_STATUS: &str = "Exit status: 0 passed, 1 failed, 2 could not test or wrong usage.";

/// Makes `--help` short, for a newcomer, and leaves the whole to `mcp-conform help`.
pub fn dress(root: Command) -> Command {
    let heading = root.get_styles().get_header();
    let template = format!(
        "{{about}}\n\n{heading}Examples:{heading:#}\n{EXAMPLES}\n\n{{all-args}}{{after-help}}"
    );
    let help = Arg::new("help").short('h').long("help").action(ArgAction::HelpShort);
    let version = Arg::new("version").short('V').long("version").action(ArgAction::Version);
    let root = root
        .help_template(template)
        .max_term_width(100)
        .disable_help_flag(true)
        .disable_version_flag(true)
        .arg(help.help("Print a short help").global(true).hide_short_help(true))
        .arg(version.help("Print the version").hide_short_help(true))
        .after_long_help(EXIT_STATUS)
        .mut_subcommands(|command| {
            let whole = format!("mcp-conform help {}", command.get_name());
            name_the_rest(command, &whole).after_long_help("")
        });
    name_the_rest(root, "mcp-conform help")
}

fn name_the_rest(command: Command, whole: &str) -> Command {
    let hidden = command.get_arguments().filter(|arg| arg.is_hide_short_help_set());
    let names: Vec<_> = hidden.filter_map(Arg::get_long).filter(|&name| name != "help").collect();
    if names.is_empty() {
        return command;
    }
    let rest = format!("`{whole}` also describes --{}", names.join(" --"));
    command.after_help(rest)
}

/// Ends the program with `error`. A stray word is a misspelt command, or else a part of the server's
/// command or of a header that lacks its quotes. That may be a secret, and is not repeated.
pub fn refuse(mut error: clap::Error, root: &Command, words: &[OsString]) -> ! {
    let place = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        ErrorKind::TooManyValues => ContextKind::InvalidValue,
        _ => error.exit(),
    };
    let word = error.get(place).map(ToString::to_string).unwrap_or_default();
    let is_option = word.starts_with('-') && is_words(&word);
    if is_option && place == ContextKind::InvalidArg {
        error.exit();
    }
    let mut names = root.get_subcommands().map(Command::get_name);
    let mut tips = Vec::new();
    if let Some(name) = names.find(|name| strsim::damerau_levenshtein(name, &word) <= 1) {
        tips.push(format!("the command `{name}` goes first: mcp-conform {name} ..."));
    } else {
        error.insert(place, ContextValue::String("…".into()));
        error.remove(ContextKind::SuggestedArg);
        let position = words.iter().rposition(|given| *given == *word);
        tips.extend(position.map(|at| format!("it is argument {at}, and may be a secret")));
        if place != ContextKind::InvalidValue {
            tips.push(r#"a value with spaces needs quotes: --cmd "python server.py""#.into());
        }
    }
    let tips = tips.into_iter().map(Into::into).collect();
    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips));
    error.exit()
}

pub fn completions(shell: Shell, mut root: Command) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut root, "mcp-conform", &mut script);
    print(&String::from_utf8(script)?).map(|()| ExitCode::SUCCESS)
}

/// One page, with a section for each command.
pub fn manual(root: Command) -> Result<ExitCode> {
    let mut page = Vec::new();
    let shared: Vec<_> = root.get_arguments().map(|arg| arg.get_id().clone()).collect();
    let commands: Vec<_> = root.get_subcommands().cloned().collect();
    let manual = clap_mangen::Man::new(root.mut_args(|arg| arg.hide_short_help(false)));
    manual.render_title(&mut page)?;
    manual.render_name_section(&mut page)?;
    manual.render_synopsis_section(&mut page)?;
    manual.render_options_section(&mut page)?;
    let mut page = String::from_utf8(page)?;
    page += ".SH COMMANDS\nThose that start a server also take the options above.\n";
    for command in commands {
        let starts_server = command.get_arguments().any(|arg| arg.get_id() == "cmd");
        let own =
            command.get_arguments().filter(|arg| !starts_server || !shared.contains(arg.get_id()));
        page += &format!(
            ".SS mcp-conform {}\n{}.\n",
            command.get_name(),
            command.get_about().unwrap_or_default()
        );
        for arg in own {
            let value = arg
                .get_value_names()
                .map_or(arg.get_id().as_str().to_uppercase(), |names| names.join(" "));
            let name = match arg.get_long() {
                Some(long) if arg.get_action().takes_values() => format!("--{long} {value}"),
                Some(long) => format!("--{long}"),
                None => value,
            };
            page += &format!(
                ".TP\n.B {}\n{}\n",
                name.replace('-', r"\-"),
                arg.get_help().unwrap_or_default()
            );
        }
    }
    page += &format!(
        ".SH EXAMPLES\n.nf\n{}\n.fi\n.SH NOTES\n{EXIT_STATUS}\n",
        EXAMPLES.replace('-', r"\-")
    );
    print(&page).map(|()| ExitCode::SUCCESS)
}
