//! The research example, on a scripted model.

#[path = "../../../examples/research/lead.rs"]
mod lead;

use petasos::{
    Decision,
    testing::{self, Reply},
};
use serde_json::json;

use super::{complete, decide};
use crate::support::{kit::Deeds, project::Project};

#[tokio::test]
async fn the_lead_goes_on_from_a_persons_wish_and_asks_no_model_twice() {
    let (project, asked) = (Project::new(), Deeds::default());
    let noted = asked.clone();
    let model = testing::scripted(move |request| {
        let task = request.task();
        noted.push(format!("{} {task}", request.system()));
        let open = |it: &&str| !task.contains(*it) && (*it != "Price?" || task.contains("costs"));
        Reply::text(match request.system().split(' ').next() {
            Some("List") => {
                let questions =
                    Vec::from_iter(["Who?", "When?", "Price?"].into_iter().filter(open));
                json!({"questions": questions}).to_string()
            }
            Some("Answer") => "fact".into(),
            _ => format!("{} facts", task.matches("fact").count()),
        })
    });
    let runtime = project.runtime_with(model).await;
    let job = lead::job("hats").id("r").workdir(project.dir());

    let draft = decide(&runtime, &job, Decision::Answer("What it costs.".into())).await;
    assert!(draft.starts_with("2 facts"), "{draft}");
    decide(&runtime, &job, Decision::Answer("ok".into())).await;

    assert_eq!(complete(&runtime, job).await.text(), "3 facts");
    // Four plans, three readers and two reports.
    assert_eq!(asked.all().len(), 9);
}
