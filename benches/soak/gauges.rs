//! What this process holds.

use std::fs;

use crate::Failure;

pub const HEADING: &str = "   runs  memory MiB  descriptors  sockets  tasks  children";

pub fn line(runs: u64) -> Result<String, Failure> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kib = status.split_whitespace().skip_while(|word| *word != "VmRSS:").nth(1);
    let mib = kib.ok_or("the memory is unknown")?.parse::<f64>()? / 1024.0;
    let targets = fs::read_dir("/proc/self/fd")?.flatten().flat_map(|it| fs::read_link(it.path()));
    let targets: Vec<_> = targets.collect();
    let sockets = targets.iter().filter(|it| it.to_string_lossy().starts_with("socket:")).count();
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let (descriptors, children) = (targets.len(), children()?);
    Ok(format!("{runs:>7}{mib:>12.1}{descriptors:>13}{sockets:>9}{tasks:>7}{children:>10}"))
}

/// Those that have ended and were never waited for count too.
fn children() -> Result<usize, Failure> {
    let parent = format!("PPid:\t{}\n", std::process::id());
    let processes = fs::read_dir("/proc")?.flatten();
    let statuses = processes.flat_map(|it| fs::read_to_string(it.path().join("status")));
    Ok(statuses.filter(|status| status.contains(&parent)).count())
}
