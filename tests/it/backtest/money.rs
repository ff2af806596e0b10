//! What a backtest pays counts as any other spending does.

use super::*;

#[test]
fn a_backtest_pays_from_its_shared_budgets_and_shows_in_the_usage() {
    let shop = Shop::answering(
        |request| obeys(request).tokens(1, 10),
        json!({"budget": {"shared": [{"name": "team", "cost_usd": 0.045}]}}),
    );
    for id in ["a", "b", "c"] {
        shop.run(id, id, &[]).exits(0);
    }
    shop.assert_is_replayed(3);
    let (report, requests) = shop.backtest(prompt("Please: {{ inputs.task }}"), 4);
    assert_eq!((requests.len(), &report["usage"]["cost_usd"]), (1, &json!(0.01)));
    let usage = shop.petasos(&["usage", "--by", "budget,agent", "--json"]).exits(0).json();
    assert_eq!(usage.as_array().map(Vec::len), Some(1), "{usage}");
    assert_eq!((&usage[0]["budget"], &usage[0]["cost_usd"]), (&json!("team"), &json!(0.04)));
}

#[test]
fn one_customers_spent_budget_leaves_the_others_runs_to_be_tried() {
    let budget = json!({"shared": [{"name": "{{ inputs.task }}", "cost_usd": 0.025}]});
    let shop = Shop::answering(|request| obeys(request).tokens(1, 10), json!({"budget": budget}));
    for (id, customer) in [("a", "bo"), ("b", "ada"), ("c", "ada")] {
        shop.run(id, customer, &[]).exits(0);
    }
    let out = shop.backtest_with(prompt("Please."), &["--concurrency", "1"]).exits(4).out;
    assert!(out.starts_with("0 of 1 run change"), "{out}");
    assert!(out.contains("shared budget `ada`") && out.contains("2 runs left"), "{out}");
}

#[test]
fn a_price_that_the_old_run_was_given_holds_for_as_long_as_its_model_stays() {
    let unpriced = json!({"models": {"default": {"price": null}}});
    let shop = Shop::answering(|request| obeys(request).tokens(1, 10), unpriced);
    shop.run("a", "a", &["--price", "0,1000"]).exits(0);
    let flags = ["--max-cost", "1", "--json"];

    let report = shop.backtest_with(prompt("Please."), &flags).exits(0).json();
    let other_model = json!({"models": {"default": {"model": "other"}}});
    let refusal = shop.backtest_with(other_model, &flags).exits(2).err;

    assert_eq!(report["usage"]["cost_usd"], json!(0.01), "{report}");
    assert!(refusal.contains("needs a `price`"), "{refusal}");
}
