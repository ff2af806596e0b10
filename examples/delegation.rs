//! Has each file reviewed by a subagent of its own, all within one budget:
//! `cargo run --example delegation -- src/main.rs src/lib.rs`
#![allow(clippy::print_stdout)]

use petasos::{Agent, Budget, Job, Runtime};

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Review {
    /// What could break, in one sentence.
    risk: String,
    is_serious: bool,
}

#[tokio::main]
async fn main() -> petasos::Result<()> {
    let job = Job::code("review", async |run| {
        let reviewer = Agent::new("reviewer")
            .instructions("Read the file, and say what could break.")
            .built_in("read_file");
        let files = std::env::args().skip(1).map(|file| (&reviewer, format!("Review {file}")));
        let reviews = run.delegate::<Review>(files).await?;
        Ok(reviews.into_iter().collect::<Result<Vec<_>, _>>()?)
    });

    let outcome = Runtime::new().await?.run(job.budget(Budget::new().iterations(40))).await?;

    for Review { risk, is_serious } in outcome.parse::<Vec<Review>>()? {
        println!("{} {risk}", if is_serious { "!" } else { "-" });
    }
    println!("{} iterations", outcome.usage().iterations());
    Ok(())
}
