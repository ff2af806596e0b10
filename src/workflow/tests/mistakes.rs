use super::{SAMPLE, mistakes, valid};

/// Each edit of the sample must draw one mistake, at that line and column, that says this.
fn each_is_found(cases: &[(&str, &str, &str, &str)]) {
    valid(SAMPLE);
    let missed = cases.iter().filter_map(|(old, new, place, says)| {
        let found = mistakes(&SAMPLE.replacen(old, new, 1));
        let is_right = found.contains(&format!("flow.yaml:{place}\n")) && found.contains(says);
        (!is_right || found.matches("--> ").count() != 1).then(|| format!("{new}: {found}\n\n"))
    });
    let missed: String = missed.collect();
    assert!(missed.is_empty(), "{missed}");
}

#[test]
fn a_mistake_shows_its_line_a_caret_and_a_suggestion() {
    let expected = "\
unknown key `iteratons`
 --> flow.yaml:4:10
  |
4 | budget: {iteratons: 9, cost_usd: 5, time: 5m}
  |          ^^^^^^^^^
  |
  = help: did you mean `iterations`?";
    assert_eq!(mistakes(&SAMPLE.replace("iterations", "iteratons")), expected);
}

#[test]
fn wrong_keys_and_values_are_found() {
    each_is_found(&[
        ("    prompt: \"", "    promt: \"", "29:5", "did you mean `prompt`?"),
        ("iterations: 9", "iterations: lots", "4:22", "whole number"),
        ("time: 5m", "time: 5 minutes", "4:44", "duration"),
        ("minimum", "minimun", "3:26", "did you mean `minimum`?"),
        ("type: integer", "type: intger", "3:17", "did you mean `integer`?"),
        ("default: 3", "default: 0", "3:47", "does not fit"),
        ("task: string", "task: str", "2:9", "did you mean `string`?"),
        ("anthropic", "antropic", "7:15", "did you mean `anthropic`?"),
        ("    price: {input: 3, output: 15}\n", "", "6:3", "has no `price`"),
        ("${MOST:-64}", "${MOST:64}", "10:43", "does not begin a variable"),
        ("{command: ./shop, env: {TOKEN: \"${TOKEN}\"}}", "${SHOP}", "13:9", "must be a map"),
        ("'ORD-", "'(ORD-", "25:21", "regular expression"),
        ("  signoff", "  sign-off", "42:3", "did you mean `sign_off`?"),
        ("  signoff", "  write", "42:3", "first on line 35"),
        ("approve: Accept it?", "timeout: 1s", "42:3", "needs an action"),
        ("approve: Accept it?", "approve: a, run: b", "42:27", "cannot go with"),
        ("approve: Accept it?", "approve: a, stdin: b", "42:39", "only with `run`"),
        ("[echo, \"{{ item.path }}\"]", "echo {{ item.path }}", "34:15", "as a list"),
    ]);
}

#[test]
fn args_on_a_tool_step_is_one_mistake_that_points_to_with() {
    let found = mistakes("steps:\n  read: {tool: read_file, args: {path: a}}\n");
    assert!(found.contains("unknown key `args`"), "{found}");
    assert!(found.contains("did you mean `with`?"), "{found}");
    assert_eq!(found.matches("--> ").count(), 1, "{found}");

    let found = mistakes("steps:\n  list: {run: ls, args: [a]}\n");
    assert!(!found.contains("did you mean `with`?"), "{found}");
}

#[test]
fn names_that_refer_to_nothing_are_found() {
    each_is_found(&[
        ("agent: planner", "agent: planer", "28:12", "did you mean `planner`?"),
        ("read_file", "read_fiel", "24:13", "did you mean `read_file`?"),
        ("read_file", "delegate_task", "24:13", "given by `delegates`"),
        ("shop.*", "shpo.*", "24:32", "did you mean `shop`?"),
        ("  terminal:", "  terminl:", "20:3", "did you mean `terminal`?"),
        ("[spare]", "[spair]", "9:15", "no model `spair`"),
        ("needs: write", "needs: wirte", "42:20", "did you mean `write`?"),
        ("agent: planner", "needs: signoff", "27:3", "plan -> signoff -> write -> plan"),
    ]);
}

#[test]
fn names_inside_templates_are_checked_against_their_types() {
    each_is_found(&[
        ("inputs.limit", "inputs.limti", "23:35", "did you mean `limit`?"),
        ("inputs.limit", "steps.plan.output", "23:28", "only `inputs`"),
        ("args.cents >", "args.cent >", "19:22", "did you mean `cents`?"),
        ("args.command", "args.comand", "20:40", "did you mean `command`?"),
        ("state.notes", "state.note", "29:41", "did you mean `notes`?"),
        ("output.files\n", "output.fiels\n", "33:33", "did you mean `files`?"),
        ("steps.plan.output.files\n", "inputs.task\n", "33:15", "needs a list"),
        ("item.path", "item.paht", "34:26", "did you mean `path`?"),
        ("item.path", "iten.path", "34:21", "did you mean `item`?"),
        ("review.status", "review.staus", "36:22", "did you mean `status`?"),
        ("file.path", "file.name", "39:20", "choose from `path`, `why`"),
        ("| trim", "| trimm", "39:27", "did you mean `trim`?"),
        ("steps.write.output[", "steps.wrote.output[", "43:19", "did you mean `write`?"),
        ("steps.write.output[:9]", "steps.write.output.text", "43:32", "it is text"),
        ("steps.write.output[:9]", "steps[inputs.task]", "43:13", "followed by `.NAME`"),
        ("steps.write.output[:9]", "item", "43:13", "`for_each`"),
        ("item.path }}", "item.path }", "34:31", "syntax error in a template"),
    ]);
}

#[test]
fn yamls_traps_are_explained() {
    each_is_found(&[
        ("\"{{ steps.write.output[:9] }}\"", "{{ steps.write.output }}", "43:9", "in quotes"),
        ("\"{{ steps.write.output[:9] }}\"", "{{ steps.write.output }}!", "43:9", "in quotes"),
        ("\"${TOKEN}\"", "${TOKEN}", "13:41", "put a variable in quotes"),
        ("  task:", "\ttask:", "2:2", "not tabs"),
        ("inputs:", "```yaml\ninputs:", "1:1", "code fence"),
        ("task: ", "task:\u{a0}", "3:8", "only looks like"),
        ("cargo test", "!cargo test", "41:25", "begins with `!`"),
        ("args.cents > 100", "\"{{ args.cents > 100 }}\"", "19:17", "bare expression"),
        ("{{ args.cents }}\", body", "{{ '${C}' }}\", body", "17:17", "outside the braces"),
    ]);
}

#[test]
fn all_mistakes_are_listed_together_in_the_files_order() {
    let found =
        mistakes(&SAMPLE.replace("read_file", "a").replace("inputs.limit", "b").replace("5m", "c"));
    let lines: Vec<_> = found
        .lines()
        .filter_map(|line| line.split(':').nth(1).filter(|_| line.contains("-->")))
        .collect();
    assert_eq!(lines, ["4", "23", "24"]);
}

#[test]
fn an_excerpt_never_shows_a_key() {
    for model in [
        "{provider: openai, api_key: sk-hidden, oops: 1}",
        "{provider: openai, apikey: sk-hidden}",
        "{provider: openai, api_key: ['${A}', 'sk-hidden'], oops: 1}",
        "{provider: openai, api_key: '${A:-sk-hidden}', oops: 1}",
        "{provider: openai, headers: {X-Pass: sk-hidden}, oops: 1}",
        "{provider: openai, \"api_key\": \"sk-hidden\" oops",
        "{base_url: 'http://me:hidden@host/v1?api-key=hidden', oops: 1}",
    ] {
        let found = mistakes(&format!("steps: {{a: {{run: b}}}}\nmodels:\n  default: {model}\n"));
        assert!(found.contains("flow.yaml:3:") && !found.contains("hidden"), "{found}");
    }
}

#[test]
fn an_excerpt_never_shows_a_key_that_has_a_line_of_its_own() {
    for block in [
        "api_key:\n      # the first\n      - sk-hidden${",
        "api_key:\n    - sk-hidden${",
        "api_key:\n\t- sk-hidden",
        "api_key: [\n      sk-hidden, []]",
        "headers:\n      X Pass: sk-hidden",
    ] {
        let model = format!("models:\n  default:\n    provider: openai\n    {block}\n");
        let found = mistakes(&format!("steps: {{a: {{run: b}}}}\n{model}"));
        assert!(found.contains("*********") && !found.contains("hidden"), "{found}");
    }
}
