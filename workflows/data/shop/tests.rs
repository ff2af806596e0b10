mod price;
mod receipt;

#[test]
fn nine_cost_the_full_price() {
    assert_eq!(price::total(100, 9), 900);
}

#[test]
fn ten_get_the_discount() {
    assert_eq!(receipt::line("pen", 100, 10), "10 x pen: $9.00");
}
