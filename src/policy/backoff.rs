//! How long to wait before trying again.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_secs(30);

/// The wait before retry number `attempt`, counted from 0. It doubles each time, and `jitter`,
/// from 0 to 1, adds up to half as much again so that callers who failed together spread out.
pub fn backoff(attempt: u32, jitter: f64) -> Duration {
    let base = FIRST.saturating_mul(2_u32.saturating_pow(attempt)).min(LONGEST);
    let jitter = if jitter.is_nan() { 0.0 } else { jitter.clamp(0.0, 1.0) };
    base.mul_f64(1.0 + jitter / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_from_half_a_second_up_to_a_limit() {
        let waits = [0, 1, 2, u32::MAX].map(|attempt| backoff(attempt, 0.0).as_millis());
        assert_eq!(waits, [500, 1_000, 2_000, 30_000]);
    }

    #[test]
    fn jitter_adds_at_most_half() {
        let waits = [1.0, 7.0, -1.0, f64::NAN].map(|jitter| backoff(0, jitter).as_millis());
        assert_eq!(waits, [750, 750, 500, 500]);
    }
}
