//! A project whose command runs in the repository's root, and can reach the user's model cache.

use std::{fs, path::PathBuf, process::Command};

use serde_json::Value;

use super::tiny::Tiny;
use crate::support::project::Project;

/// What a download needs to find the user's cache and the model hub.
const KEPT_VARIABLES: [&str; 9] = [
    "HOME",
    "XDG_CACHE_HOME",
    "HF_ENDPOINT",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTPS_PROXY",
    "https_proxy",
    "NO_PROXY",
    "no_proxy",
];

pub struct Desk(Project);

impl Desk {
    pub fn new() -> Self {
        Self(Project::new())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.dir().join(name)
    }

    /// Saves the file and gives its name as a model.
    pub fn model(&self, tiny: &Tiny) -> String {
        tiny.save(&self.path("tiny.gguf"));
        format!("local/{}", self.path("tiny.gguf").display())
    }

    /// Makes this the default model of the home.
    pub fn configure(&self, model: &Value) {
        fs::create_dir_all(self.0.home()).unwrap();
        let config = serde_json::json!({"models": {"default": model}});
        fs::write(self.0.home().join("config.yaml"), config.to_string()).unwrap();
    }

    /// Saves the workflow and gives its path.
    pub fn workflow(&self, workflow: &Value) -> String {
        fs::write(self.path("flow.yaml"), workflow.to_string()).unwrap();
        self.path("flow.yaml").display().to_string()
    }

    /// The command, in the repository's root, with no model named.
    pub fn petasos(&self, arguments: &[&str]) -> Command {
        let mut command = self.0.command(arguments);
        command
            .arg("--json")
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .envs(std::env::vars().filter(|(name, _)| KEPT_VARIABLES.contains(&name.as_str())));
        command
    }

    /// With a cache directory that starts empty.
    pub fn petasos_uncached(&self, arguments: &[&str]) -> Command {
        let mut command = self.petasos(arguments);
        command
            .env("HOME", self.path("user"))
            .env("XDG_CACHE_HOME", self.path("user/Library/Caches"));
        command
    }

    /// What `petasos_uncached` has put into its cache.
    pub fn cached_files(&self) -> Vec<String> {
        let files = fs::read_dir(self.path("user/Library/Caches/petasos/models")).unwrap();
        files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect()
    }

    pub fn run(&self, arguments: &[&str]) -> Value {
        report(&mut self.petasos(arguments))
    }
}

#[track_caller]
pub fn report(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("no report: {}", String::from_utf8_lossy(&output.stderr)))
}

/// The text of a run that completed must have all of `words`.
#[track_caller]
pub fn assert_says(report: &Value, words: &[&str]) {
    assert_eq!(report["status"], "completed", "{report}");
    assert_has(&report["output"], words);
}

#[track_caller]
pub fn assert_has(value: &Value, words: &[&str]) {
    for word in words {
        assert!(value.to_string().contains(word), "no {word:?} in {value}");
    }
}

pub fn count(report: &Value, what: &str) -> u64 {
    report["usage"][what].as_u64().unwrap()
}
