//! Whether time and memory grow in proportion to a workflow's steps and items.
//!
//! Each shape runs at its full size and at a quarter of it, through the real command and journal.
//! It fails if a step or an item of the large run costs over twice what one of the small run does.

#[path = "common/proc.rs"]
mod proc;

use std::{
    error::Error,
    fs,
    io::{Write, stdout},
    process::{Command, Stdio},
    time::Instant,
};

type Outcome<T> = Result<T, Box<dyn Error>>;
/// Writes a workflow of the given size.
type Shape = fn(usize) -> String;

const SHAPES: [(&str, usize, Shape); 3] = [
    ("steps in a chain", 1_000, chain),
    ("steps side by side", 1_000, fan),
    ("items", 10_000, items),
];
const SCALE: usize = 4;
const WORST_GROWTH: f64 = 2.0;

struct Cost {
    seconds: f64,
    peak_mib: f64,
}

fn main() -> Outcome<()> {
    let mut worst: f64 = 0.0;
    for (name, size, shape) in SHAPES {
        let (small, large) = (run(&shape(size / SCALE))?, run(&shape(size))?);
        let (time, memory) = (large.seconds / small.seconds, large.peak_mib / small.peak_mib);
        writeln!(
            stdout(),
            "{size} {name}: {:.2} s, {:.0} MiB; {SCALE} times as many take {time:.1} times the time \
             and {memory:.1} times the memory",
            large.seconds,
            large.peak_mib,
        )?;
        worst = worst.max(time).max(memory);
    }
    if worst > WORST_GROWTH * SCALE as f64 {
        return Err("the cost grows faster than the workflow".into());
    }
    Ok(())
}

fn chain(steps: usize) -> String {
    let step = |n| format!("  s{n}: {{run: [echo, '{{{{ steps.s{}.output }}}}']}}\n", n - 1);
    format!("steps:\n  s0: {{run: [echo, a]}}\n{}", (1..steps).map(step).collect::<String>())
}

fn fan(steps: usize) -> String {
    format!(
        "steps:\n{}",
        (0..steps).map(|n| format!("  s{n}: {{run: [echo, a]}}\n")).collect::<String>()
    )
}

fn items(items: usize) -> String {
    format!("steps:\n  each: {{for_each: range({items}), run: [echo, '{{{{ item }}}}']}}\n")
}

fn run(workflow: &str) -> Outcome<Cost> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("flow.yaml"), workflow)?;
    let started = Instant::now();
    let mut child = Command::new(env!("CARGO_BIN_EXE_petasos"))
        .args(["run", "flow.yaml"])
        .current_dir(&folder)
        .env("PETASOS_HOME", folder.path().join("home"))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    let peak_mib = proc::peak_mib_of(&mut child)?;
    match child.wait()? {
        status if status.success() => {
            Ok(Cost { seconds: started.elapsed().as_secs_f64(), peak_mib })
        }
        status => Err(format!("the run ended with {status}").into()),
    }
}
