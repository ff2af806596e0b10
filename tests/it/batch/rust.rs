//! [`Batch`], as a program uses it.

use petasos::{Batch, Status, Workflow};

use super::{Rig, echo, echoes, gate};
use crate::support::project::until;

#[tokio::test]
async fn a_shutdown_interrupts_a_batch_and_running_it_again_continues_it() {
    let (gate, held) = gate();
    let rig = Rig::new(5, move |request| {
        if request.task() == "3" {
            held.pass();
        }
        echo(request)
    });
    let (runtime, dir) = (rig.project.runtime().await, rig.project.dir());
    let workflow = Workflow::parse(&rig.flow.to_string()).unwrap();
    let (seen, completed) = tokio::sync::watch::channel(0);
    let batch = Batch::new(workflow, dir.join("rows.csv"), dir.join("out.jsonl"))
        .concurrency(1)
        .watch(move |report| _ = seen.send(report.completed()));

    let shut_down = async {
        until(async || *completed.borrow() == 2 && rig.paid() == 3).await;
        runtime.shutdown().await;
    };
    let report = tokio::join!(batch.clone().run(&runtime), shut_down).0.unwrap();
    assert_eq!((report.status(), report.completed()), (Status::Interrupted, 2));

    gate.open();
    let report = tokio::spawn(async move { batch.run(&runtime).await }).await.unwrap().unwrap();
    assert_eq!((report.status(), report.usage().iterations()), (Status::Completed, 5));
    assert_eq!(rig.column("output"), echoes(1..=5));
}
