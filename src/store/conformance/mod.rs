//! What every store must do, run against each. A rule gets two stores that share their data, as
//! two processes would.

#[cfg(feature = "nats")]
mod fleet;
mod rules;

use std::sync::Arc;

use super::{Sqlite, Store};

type Pair = [Arc<dyn Store>; 2];

macro_rules! for_every_store {
    ($($rule:ident,)*) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $rule() {
                let home = tempfile::tempdir().unwrap();
                super::rules::$rule(super::in_home(home.path())).await;
            })*
        }

        #[cfg(feature = "nats")]
        mod jetstream {
            $(#[tokio::test]
            #[ignore = "needs nats-server; run .ci/nats first"]
            async fn $rule() {
                let nats = super::fleet::with_small_messages();
                super::rules::$rule(super::fleet::pair(&[&nats]).await).await;
            })*
        }
    };
}

for_every_store! {
    synced_entries_are_read_in_order_by_scope_and_from_any_number,
    entries_become_durable_without_a_sync,
    a_run_has_one_owner_until_it_is_released_or_dropped,
    a_run_that_nobody_claims_can_be_read_to_its_end,
    of_many_who_claim_at_once_one_wins,
    an_erased_run_starts_afresh_and_its_neighbours_stay,
    entries_and_values_of_any_size_come_back_whole,
    a_swap_needs_the_current_revision,
    racing_swaps_lose_no_update,
    keys_are_any_text_and_are_listed_in_order_a_page_at_a_time,
}

fn in_home(home: &std::path::Path) -> Pair {
    [(); 2].map(|()| Arc::new(Sqlite::open(home).unwrap()) as _)
}
