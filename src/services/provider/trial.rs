//! The lessons that one request is trying out. The model's other requests get them only once they
//! have worked, so a refusal that was misread changes nothing for those.

use super::state::SharedLessons;
use crate::{
    model::{Attempt, Lesson, Lessons},
    wire::FaultClass,
};

pub struct LessonTrial {
    shared: SharedLessons,
    /// Each with the refusal that suggested it.
    pub trying: Vec<(Lesson, String)>,
    /// One for each kind of lesson that this request was the first to prove.
    pub warnings: Vec<String>,
}

impl LessonTrial {
    pub fn new(shared: SharedLessons) -> Self {
        Self { shared, trying: Vec::new(), warnings: Vec::new() }
    }

    pub fn lessons(&self) -> Lessons {
        let mut lessons = self.shared.lock().clone();
        self.trying.iter().for_each(|(lesson, _)| _ = lessons.learn(lesson));
        lessons
    }

    /// Takes the outcome of an attempt on `model`, and says whether there is another way to try.
    pub fn observe(&mut self, attempt: &mut Attempt, model: &str) -> bool {
        match (&mut attempt.result, attempt.lesson.take()) {
            (Err(fault), Some(lesson)) => {
                self.trying.push((lesson, fault.message.clone()));
                return true;
            }
            (Err(fault), None) => {
                let first = self.trying.first().map(|(_, refusal)| refusal);
                let is_refused = fault.class == FaultClass::Rejected;
                if let Some(first) = first.filter(|first| is_refused && **first != fault.message) {
                    fault.message = format!("{first} Sent another way, it got: {}", fault.message);
                }
            }
            (Ok(_), _) => {
                for (lesson, refusal) in std::mem::take(&mut self.trying) {
                    if self.shared.lock().learn(&lesson) {
                        let remedy = lesson.remedy();
                        self.warnings.push(format!(
                            "the model `{model}` is sent {remedy} from now on, after {refusal}"
                        ));
                    }
                }
            }
        }
        false
    }
}
