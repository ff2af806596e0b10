//! Starts runs and looks after stored ones. The library, the command, batches, fleets and servers
//! all come through here, with one [`RunRequest`].
//!
//! | File | Job |
//! |---|---|
//! | `request` | what to run, and what a resume may do |
//! | `prepare` | checks a request and binds it, recording nothing |
//! | `submit` | records a run, for a later start |
//! | `start` | claims and spawns a run, new or resumed |
//! | `reuse`, `revise` | a run that copies from another, or goes on under an edited file |
//! | `inherit` | the unsafe calls that a row's new run takes over from its old one |
//! | `handle`, `events` | wait for a run, stop it, follow it |
//! | `listing` | finds stored runs, and what they wait for |
//! | `admin` | reads, decides for and cancels stored runs |
//! | `steering` | tells a conversation something, or cancels a subagent |
//! | `deferred` | pays for the deferred requests of a run that is not at work |
//! | `notify` | makes the notifications of a run that is not at work |
//! | `prune`, `retention` | deletes old runs; what must outlive them |
//! | `usage` | sums what runs have spent |
//! | `suspects` | finds the run that keeps killing its process |
//! | `dispatcher` | works through many runs, a bounded number at a time |

mod admin;
mod deferred;
mod dispatcher;
mod events;
mod handle;
mod inherit;
mod listing;
mod notify;
mod prepare;
mod prune;
mod request;
mod retention;
mod reuse;
mod revise;
mod shared;
mod snapshot;
mod start;
mod steering;
mod submit;
mod suspects;
mod usage;
mod watch;
mod workflow;

pub use admin::no_such_run;
pub use dispatcher::{Dispatcher, Slot, Slots, Wakeups};
pub use events::{EventSource, EventStream};
pub use handle::RunHandle;
pub use listing::{RunOrder, RunQuery};
pub use request::{EventMode, ResumePolicy, RunRequest, Source};
pub use retention::{BATCH_ROWS, REUSED_BATCHES, is_batch_reused, keyed_run_id};
pub use shared::{Engine, EngineConfig};
pub use snapshot::RunSnapshot;
pub use usage::{UsageKey, UsageLine};
pub use watch::RunWatch;
pub use workflow::LoadedWorkflow;
