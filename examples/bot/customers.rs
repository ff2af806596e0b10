//! Who a platform's user is in the shop. A file stands in for the shop's customer service.

use std::{
    collections::HashMap,
    io,
    path::PathBuf,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::Deserialize;

/// After this the shop is asked again, in case the account was unlinked.
pub const REMEMBERED_FOR: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Customers {
    file: PathBuf,
    /// From the platform's user ids to the shop's, with when each was looked up.
    known: Mutex<HashMap<String, (String, Instant)>>,
}

#[derive(Deserialize)]
struct Customer {
    id: String,
    platform_user: String,
    /// The newest is last.
    orders: Vec<String>,
}

impl Customers {
    pub fn new(file: PathBuf) -> Self {
        Self { file, known: Mutex::default() }
    }

    /// A stranger is not remembered, so that linking an account works at once.
    pub async fn id_of(&self, platform_user: &str, now: Instant) -> io::Result<Option<String>> {
        let is_fresh = |since: &Instant| now.duration_since(*since) < REMEMBERED_FOR;
        let remembered = self.known.lock().get(platform_user).cloned();
        if let Some((id, _)) = remembered.filter(|(_, since)| is_fresh(since)) {
            return Ok(Some(id));
        }
        let found = self.ask_shop().await?.into_iter().find(|it| it.platform_user == platform_user);
        let mut known = self.known.lock();
        known.retain(|_, (_, since)| is_fresh(since));
        known.extend(found.as_ref().map(|it| (platform_user.into(), (it.id.clone(), now))));
        Ok(found.map(|customer| customer.id))
    }

    /// The order that `text` names, or else the newest. It is always one of the customer's own, and
    /// the workflow's tools can touch no other, whatever the message talks the model into.
    pub async fn order_meant(&self, id: &str, text: &str) -> io::Result<Option<String>> {
        let customer = self.ask_shop().await?.into_iter().find(|customer| customer.id == id);
        let orders = customer.map(|customer| customer.orders).unwrap_or_default();
        let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '-');
        let named = words.find_map(|word| orders.iter().find(|it| it.eq_ignore_ascii_case(word)));
        Ok(named.or(orders.last()).cloned())
    }

    async fn ask_shop(&self) -> io::Result<Vec<Customer>> {
        Ok(serde_json::from_slice(&tokio::fs::read(&self.file).await?)?)
    }
}
