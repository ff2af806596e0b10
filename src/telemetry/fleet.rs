//! The fleet as this process sees it. Every member reports the whole, so a query takes the `max`.

use metrics::gauge;

use super::series;

pub fn count_workers(workers: usize) {
    gauge!(series::FLEET_WORKERS).set(workers as f64);
}

pub fn count_queued(rows: u64) {
    gauge!(series::FLEET_QUEUE).set(rows as f64);
}
