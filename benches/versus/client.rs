//! What every measured client shares: its arguments, its tool, and its report.

use std::{
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

pub type Failure = Box<dyn std::error::Error + Send + Sync>;

pub const INSTRUCTIONS: &str = "Look things up until you know enough.";
pub const TOOL: &str = "lookup";
pub const ABOUT_TOOL: &str = "Looks up one key.";
pub const RESULT_BYTES: usize = 2_048;
pub const LAST_WORD: &str = "Finished.";

pub fn look_up(key: &str) -> String {
    let mut result = format!("{key} is \"{}", "a line of a record in the archive\n".repeat(61));
    result.truncate(RESULT_BYTES);
    result
}

pub fn setting(name: &str) -> Result<String, Failure> {
    std::env::var(name).map_err(|why| format!("{name}: {why}").into())
}

/// Holds `CONVERSATIONS` conversations, `AT_ONCE` at a time, and prints the peak memory in KiB.
pub async fn hold_conversations<F>(
    converse: impl Fn(String) -> F + Send + Sync + 'static,
) -> Result<(), Failure>
where
    F: Future<Output = Result<String, Failure>> + Send,
{
    let total: usize = setting("CONVERSATIONS")?.parse()?;
    let shared = Arc::new((converse, AtomicUsize::new(0)));
    let mut lanes = tokio::task::JoinSet::new();
    for _ in 0..setting("AT_ONCE")?.parse::<usize>()? {
        let shared = shared.clone();
        lanes.spawn(async move {
            let (converse, begun) = &*shared;
            while let number = begun.fetch_add(1, Ordering::Relaxed)
                && number < total
            {
                let answer = converse(format!("Find out about {number}.")).await?;
                if !answer.ends_with(LAST_WORD) {
                    return Err(format!("a conversation ended in {answer:?}").into());
                }
            }
            Ok(())
        });
    }
    lanes.join_all().await.into_iter().collect::<Result<(), Failure>>()?;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
    Ok(writeln!(std::io::stdout(), "{}", peak.ok_or("the peak memory is unknown")?)?)
}
