/// What `count` items cost, in cents.
pub fn total(cents_each: u64, count: u64) -> u64 {
    let full = cents_each * count;
    if count > 10 { full * 9 / 10 } else { full }
}
