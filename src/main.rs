//! The `petasos` command.

fn main() -> std::process::ExitCode {
    petasos::cli::main()
}
