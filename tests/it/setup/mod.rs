//! `doctor`, `import` and `completions`.

mod doctor;
mod import;

use crate::support::project::{Ended, Project};

fn petasos_with(project: &Project, args: &[&str], variables: &[(&str, &str)]) -> Ended {
    project.spawn(project.command(args).envs(variables.iter().copied())).wait()
}

#[test]
fn the_completions_for_bash_complete_a_command_and_its_flags() {
    let project = Project::new();
    project.write("complete.bash", project.petasos(&["completions", "bash"]).exits(0).out);
    let complete = |words: &str| {
        let script = format!(
            "source complete.bash; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _petasos petasos \"${{COMP_WORDS[COMP_CWORD]}}\" \"${{COMP_WORDS[COMP_CWORD-1]}}\"
             echo \"${{COMPREPLY[@]}}\""
        );
        project.spawn(project.program("bash").args(["-c", &script])).wait().exits(0).out
    };

    assert_eq!(complete("petasos doc"), "doctor\n");
    assert_eq!(complete("petasos run --max-c"), "--max-cost\n");
}

#[test]
fn every_shell_has_completions() {
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert!(Project::new().petasos(&["completions", shell]).exits(0).out.contains("resume"));
    }
}
