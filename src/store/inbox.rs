//! What runs are waiting for, and what people decided. A decision is made once and never changes.

use super::{Keyed, Space};
use crate::types::{Decision, Error, Pending, Result};

const PENDING: Space = Space("pending");
const DECISIONS: Space = Space("decision");

pub async fn post(keyed: &dyn Keyed, pending: &Pending) -> Result<()> {
    keyed.put(PENDING, &key(pending), pending).await
}

pub async fn withdraw(keyed: &dyn Keyed, pending: &Pending) -> Result<()> {
    keyed.remove(PENDING, &key(pending)).await
}

pub async fn decision(keyed: &dyn Keyed, id: &str) -> Result<Option<Decision>> {
    Ok(keyed.get(DECISIONS, id).await?.map(|stored| stored.value))
}

/// What has not been decided yet. Runs that wait on one `once` key share an id.
pub async fn undecided(keyed: &dyn Keyed) -> Result<Vec<Pending>> {
    let posted = posted(keyed).await?.into_iter();
    Ok(posted.filter(|(_, decided)| decided.is_none()).map(|(pending, _)| pending).collect())
}

/// What runs wait for, each with the decision that its run has yet to pick up.
pub async fn posted(keyed: &dyn Keyed) -> Result<Vec<(Pending, Option<Decision>)>> {
    let mut posted = Vec::new();
    for stored in keyed.list::<Pending>(PENDING, "").await? {
        let decided = decision(keyed, &stored.value.id).await?;
        posted.push((stored.value, decided));
    }
    Ok(posted)
}

/// Records a decision, and returns what it settles. The same decision again is no error.
pub async fn decide(keyed: &dyn Keyed, id: &str, decided: &Decision) -> Result<Vec<Pending>> {
    let posted = keyed.list::<Pending>(PENDING, &format!("{id}/")).await?;
    let posted: Vec<Pending> = posted.into_iter().map(|stored| stored.value).collect();
    if let Some(pending) = posted.first() {
        if !pending.kind.accepts(decided) {
            return Err(Error::invalid(format!("{id} is {}", pending.kind.describe())));
        }
        if keyed.swap(DECISIONS, id, None, decided).await? {
            return Ok(posted);
        }
    }
    match decision(keyed, id).await? {
        Some(earlier) if earlier == *decided => Ok(posted),
        Some(_) => Err(Error::conflict(format!("{id} has already been decided otherwise"))),
        None => Err(Error::not_found(format!("nothing with the id {id:?} is pending"))),
    }
}

pub async fn forget(keyed: &dyn Keyed, id: &str) -> Result<()> {
    keyed.remove(DECISIONS, id).await
}

fn key(pending: &Pending) -> String {
    format!("{}/{}", pending.id, pending.run_id)
}
