//! `import`: a workflow from Hermes Agent's `config.yaml`, or from a flat JSON file.
//!
//! Each setting of the source is either carried over or reported, and no key is written out.

mod keys;
mod models;
mod providers;
mod servers;
mod source;
mod translate;

use std::path::{Path, PathBuf};

use clap::Args;

use self::{keys::Variables, source::Source};
use super::{authoring::write_new, exit::Exit, print};
use crate::{
    types::{Error, Result},
    workflow::{self, suggest::listed},
};

#[derive(Args)]
pub struct ImportArgs {
    /// Hermes Agent's config.yaml, or a flat JSON file [default: ~/.hermes/config.yaml]
    file: Option<PathBuf>,
    /// Write the workflow to this new file, not to standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn import(args: ImportArgs) -> Result<Exit> {
    let file = args.file.map_or_else(usual_file, Ok)?;
    let source = Source::read(&file)?;
    if translate::TELLING_KEYS.iter().all(|key| source.root().get(key).is_none()) {
        return Err(Error::invalid(format!(
            "{}:1:1: there is nothing to import: it sets none of {}",
            file.display(),
            listed(translate::TELLING_KEYS)
        )));
    }
    let variables = Variables::default();
    let text = serde_saphyr::to_string(&translate::workflow(&source.root(), &variables))
        .map_err(Error::failed)?;
    workflow::parse(&text, "the imported workflow", &[])?;
    match &args.output {
        Some(output) => write_new(output, &text)?,
        None => print::piece(&text)?,
    }
    report(&file, &source, &variables);
    if let Some(output) = args.output {
        let name = output.to_string_lossy();
        let word = print::shell_word(&name);
        print::note(format_args!("Wrote {name}. Check its models with: petasos doctor {word}"));
    }
    Ok(Exit::Completed)
}

fn usual_file() -> Result<PathBuf> {
    let named = std::env::var_os("HERMES_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    let home = named.or_else(|| Some(std::env::home_dir()?.join(".hermes")));
    let home = home.ok_or_else(|| Error::invalid("name the file: petasos import FILE"))?;
    Ok(home.join("config.yaml"))
}

fn report(file: &Path, source: &Source, variables: &Variables) {
    let lines = |heading: &str, lines: Vec<String>| {
        if !lines.is_empty() {
            print::note(heading);
            lines.iter().for_each(|line| print::note(format_args!("  {}", print::one_line(line))));
        }
    };
    let left = source.left_out().into_iter().map(|left| {
        let why = left.why.map(|why| format!(": {why}")).unwrap_or_default();
        format!("{}:{}: {}{why}", file.display(), left.line, left.path)
    });
    lines("Not carried over:", left.collect());
    lines("No key was written out. Set these variables:", variables.to_set());
}
