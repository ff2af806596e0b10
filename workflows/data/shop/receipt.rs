use crate::price::total;

/// One line of a receipt.
pub fn line(name: &str, cents_each: u64, count: u64) -> String {
    let cents = total(cents_each, count);
    format!("{count} x {name}: ${}.{:02}", cents / 100, cents % 100)
}
