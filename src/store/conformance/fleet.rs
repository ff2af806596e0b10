//! JetStream's side of the rules, and those that only a store on a network needs.

#[path = "../../../tests/it/fleet/nats.rs"]
mod nats;

use std::{sync::Arc, time::Duration};

use self::nats::Nats;
use super::{
    Pair,
    rules::{self, claim, entry, id},
};
use crate::store::{
    Store,
    jetstream::{Access, JetStream, Role},
};

pub fn with_small_messages() -> Nats {
    Nats::start("max_payload: 4096")
}

pub async fn pair(servers: &[&Nats]) -> Pair {
    [Arc::new(open(servers[0]).await), Arc::new(open(servers[servers.len() - 1]).await)]
}

async fn open(nats: &Nats) -> JetStream {
    JetStream::open(&Access { url: nats.url(), ..Access::default() }, Role::Worker).await.unwrap()
}

#[tokio::test]
#[ignore = "needs nats-server; run .ci/nats first"]
async fn an_owner_that_was_taken_for_dead_can_neither_write_nor_sync() {
    let nats = Nats::start("");
    let (paused, other) = (open(&nats).await, open(&nats).await);
    let [writer, idler, ender] = [
        claim(&paused, &id("w")).await,
        claim(&paused, &id("i")).await,
        claim(&paused, &id("e")).await,
    ];
    paused.members().leave().await.unwrap();
    let mut heirs = Vec::new();
    for run in ["w", "i", "e"] {
        heirs.push(claim(&other, &id(run)).await);
    }

    writer.log.append(&entry(1, "", "an intent"));
    assert!(writer.log.sync().await.unwrap_err().to_string().contains("taken over"));
    assert!(writer.log.sync().await.is_err());
    ender.log.append(&entry(1, "", "a result"));
    assert!(ender.log.release().await.is_err());
    tokio::time::sleep(Duration::from_millis(3_100)).await;
    assert!(idler.log.sync().await.is_err());

    for (run, heir) in ["w", "i", "e"].into_iter().zip(heirs) {
        heir.log.append(&entry(1, "", "the heir's"));
        heir.log.sync().await.unwrap();
        assert_eq!(other.read(&id(run), 0, None).await.unwrap(), [entry(1, "", "the heir's")]);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats-server; run .ci/nats first"]
async fn a_journal_goes_on_across_a_restart_of_the_server() {
    let mut nats = Nats::start("");
    let store = open(&nats).await;
    let claim = claim(&store, &id("r")).await;
    let write = async move {
        for seq in 1..=300 {
            claim.log.append(&entry(seq, "", "x"));
            claim.log.sync().await.unwrap();
        }
    };
    let writing = tokio::spawn(write);
    while store.read(&id("r"), 0, None).await.unwrap().is_empty() {}
    nats.restart();
    writing.await.unwrap();
    assert_eq!(store.read(&id("r"), 0, None).await.unwrap().len(), 300);
}

#[tokio::test]
#[ignore = "needs nats-server; run .ci/nats first"]
async fn a_cluster_gives_races_one_winner_and_outlives_its_leader() {
    let mut nodes = Nats::cluster();
    let stores = pair(&nodes.each_ref()).await;
    rules::racing_swaps_lose_no_update(stores.clone()).await;
    rules::of_many_who_claim_at_once_one_wins(stores.clone()).await;
    let leader = nodes.iter().position(|node| node.leads("PETASOS_RUNS")).unwrap();
    nodes[leader].kill();
    rules::a_run_has_one_owner_until_it_is_released_or_dropped(stores).await;
}
