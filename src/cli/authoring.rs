//! The commands for writing a workflow. None needs a key, the network or the home.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use clap::{Args, ValueEnum};

use super::{exit::Exit, print};
use crate::{
    tool,
    types::{Error, Result},
    workflow::{self, diagram},
};

#[derive(Args)]
pub struct ValidateArgs {
    /// Workflow files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    supplied: Supplied,
}

#[derive(Args)]
pub struct GraphArgs {
    /// A workflow file
    file: PathBuf,
    /// The language of the drawing
    #[arg(long, value_enum, default_value = "mermaid")]
    format: Format,
    #[command(flatten)]
    supplied: Supplied,
}

#[derive(Args)]
pub struct InitArgs {
    /// The file to write, or a folder to write it in
    #[arg(default_value = STARTER_NAME)]
    file: PathBuf,
}

#[derive(Args)]
struct Supplied {
    /// A tool that a Rust program will give the workflow
    #[arg(long = "tool", value_name = "NAME")]
    tools: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Mermaid,
    Dot,
}

const STARTER_NAME: &str = "workflow.yaml";

pub fn validate(args: ValidateArgs) -> Result<Exit> {
    let mut exit = Exit::Completed;
    for file in &args.files {
        let loaded = workflow::load(file, &args.supplied.tools);
        match loaded.and_then(|it| tool::check(&it).map(|()| it.warnings())) {
            Ok(warnings) => {
                warnings.iter().for_each(|it| print::note(format_args!("warning: {it}")));
                print::result(format_args!("{}: valid", file.display()))?;
            }
            Err(errors) => {
                exit = Exit::report(&errors);
                if file.ends_with(workflow::CONFIG_FILE) {
                    print::note(
                        "`validate` takes workflows. Check the home's config.yaml with: petasos doctor",
                    );
                }
            }
        }
    }
    Ok(exit)
}

pub fn graph(args: GraphArgs) -> Result<Exit> {
    let definition = workflow::load(&args.file, &args.supplied.tools)?;
    print::result(match args.format {
        Format::Mermaid => diagram::mermaid(&definition),
        Format::Dot => diagram::dot(&definition),
    })?;
    Ok(Exit::Completed)
}

pub fn schema() -> Result<Exit> {
    print::result(format_args!("{:#}", workflow::json_schema()))?;
    Ok(Exit::Completed)
}

pub fn init(InitArgs { file }: InitArgs) -> Result<Exit> {
    let file = if file.is_dir() { file.join(STARTER_NAME) } else { file };
    let name = file.to_string_lossy();
    let word = print::shell_word(&name);
    let starter = workflow::STARTER.replace("FILE", &print::one_line(&word));
    write_new(&file, &starter)?;
    print::note(format_args!("Wrote {name}. Run it with: petasos run {word}"));
    Ok(Exit::Completed)
}

/// Never overwrites.
pub fn write_new(file: &Path, text: &str) -> Result<()> {
    let name = file.display();
    let folder = file.parent().map_or(Ok(()), fs::create_dir_all);
    let written = folder.and_then(|()| File::create_new(file)?.write_all(text.as_bytes()));
    written.map_err(|why| match why.kind() {
        ErrorKind::AlreadyExists => {
            Error::invalid(format!("{name} exists already; name another file, or remove it"))
        }
        _ => Error::invalid(format!("cannot write {name}: {why}")),
    })
}
