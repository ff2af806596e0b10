//! The tables that a batch reads, and the files that it writes or leaves alone.

use std::fs;

use serde_json::{Value, json};

use super::{Rig, echo, json_lines};
use crate::support::{project::Project, provider::Answer};

const ECHO: &str = "
inputs: {ticket_id: string, text: string, amount: number, note: {type: string, default: none}}
steps: {only: {run: 'true'}}
output: '{{ inputs }}'
";
const PLAIN: &str = "ticket_id,text,amount\n007,\"café, \"\"noir\"\"\nplease\",1.5\n008,thé,2\n";

#[test]
fn a_table_means_the_same_however_it_was_saved() {
    let rows = json!([
        {"ticket_id": "007", "text": "café, \"noir\"\nplease", "amount": 1.5},
        {"ticket_id": "008", "text": "thé", "amount": 2},
    ]);
    let body = PLAIN.split_once('\n').unwrap().1;
    let german = "sep=;\nticket_id;text;amount\n007;\"café, \"\"noir\"\"\nplease\";1,5\n008;thé;2";
    let padded = "ticket_id, text, amount\n007, \"café, \"\"noir\"\"\nplease\", 1.5\n008, thé, 2\n";
    let utf16 = format!("\u{feff}{PLAIN}").encode_utf16().flat_map(u16::to_be_bytes).collect();
    let tables: [(&str, Vec<u8>); 10] = [
        ("plain.csv", PLAIN.into()),
        ("windows.CSV", format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")).into()),
        ("mac.txt", PLAIN.replace('\n', "\r").into()),
        ("legacy.csv", PLAIN.chars().map(|c| c as u8).collect()),
        ("utf16.csv", utf16),
        ("german.csv", german.into()),
        ("padded.csv", padded.into()),
        ("untidy.csv", format!("May,,\n\nTicket ID, TEXT ,Amount\n \n{body},,\n").into()),
        ("array.json", format!("{rows:#}").into()),
        ("lines.jsonl", format!("{}\r\n\r\n{}", rows[0], rows[1]).into()),
    ];
    let mut expected = rows.as_array().unwrap().clone();
    expected.iter_mut().for_each(|row| row["note"] = json!("none"));
    let project = Project::new();
    for (name, bytes) in tables {
        let (flow, rows) = (project.write("flow.yaml", ECHO), project.write(name, bytes));
        let out = format!("{name}.out");
        project.petasos(&["batch", flow, rows, "-o", &out]).exits(0);
        let outputs: Vec<Value> =
            json_lines(&project, &out).iter().map(|it| it["output"].clone()).collect();
        assert_eq!(outputs, expected, "{name}");
    }
}

#[test]
fn a_wrong_table_is_refused_before_any_row_runs() {
    let rig = Rig::new(0, echo);
    for (table, named) in [
        ("id,m\na,1\n", "no column for `n`"),
        ("id,n\na,1\nb,2\n a ,3\n", "rows 1 and 3 have the same key, \"a\""),
        ("id,n\na,1\n\"b,2\nc,3\n", "line 3"),
        (" \n", "empty"),
    ] {
        rig.rows(table);
        let refusal = rig.batch(&["--key", "id"]).exits(2).err;
        assert!(refusal.contains("rows.csv") && refusal.contains(named), "{refusal}");
    }
    assert!(rig.paid() == 0 && !rig.project.dir().join("out.jsonl").exists());
}

#[test]
fn files_that_the_batch_did_not_write_are_left_alone() {
    let rig = Rig::new(2, echo);
    rig.project.write("mine", "precious\n");
    rig.batch(&["-o", "mine"]).exits(2);
    rig.batch(&["-o", "rows.csv"]).exits(2);
    rig.batch(&["--trajectories", "mine"]).exits(2);
    assert_eq!((rig.project.lines("mine"), rig.paid()), (vec!["precious".into()], 0));

    rig.batch(&[]).exits(0);
    let written = fs::read_to_string(rig.project.dir().join("out.jsonl")).unwrap();
    for edited in ["precious\n".into(), written.replace("row 1", "fixed"), written + "a note\n"] {
        rig.project.write("out.jsonl", &edited);
        rig.batch(&[]).exits(2);
        rig.batch(&["--restart"]).exits(2);
        assert_eq!(fs::read_to_string(rig.project.dir().join("out.jsonl")).unwrap(), edited);
    }
}

#[test]
fn a_spreadsheet_has_a_column_for_each_field_and_no_formula() {
    let mut rig = Rig::new(0, |_| Answer::text(r#"{"label": " =1+2", "n": -5}"#));
    rig.flow["steps"]["only"]["output"] = json!({"label": "string", "n": "integer"});
    rig.rows("n,Status,@who\n1,open,+cmd\n");
    for _ in 0..2 {
        rig.batch(&["-o", "out.csv"]).exits(0);
        assert_eq!(
            rig.project.lines("out.csv"),
            [
                "\u{feff}n,input.Status,'@who,status,output,label,output.n,error",
                r#"1,open,'+cmd,completed,"{""label"":"" =1+2"",""n"":-5}",' =1+2,-5,"#,
            ]
        );
    }
}

#[test]
fn a_formula_behind_another_separator_stays_within_quotes() {
    let rig = Rig::new(1, |_| Answer::text("a;=1+2"));
    rig.batch(&["-o", "out.csv"]).exits(0);
    assert!(rig.project.lines("out.csv")[1].contains(r#","a;=1+2","#));
}

#[test]
fn the_sample_tickets_fit_their_workflow() {
    let rig = Rig::new(0, |_| Answer::text(r#"{"category": "billing"}"#));
    let workflows = concat!(env!("CARGO_MANIFEST_DIR"), "/workflows");
    let files = ["tickets.yaml", "data/tickets.csv"].map(|name| format!("{workflows}/{name}"));
    let mut command = rig.project.command(&["batch", &files[0], &files[1], "-o", "out.jsonl"]);
    command.args(["--key", "id", "--model", "vllm/m"]).env("VLLM_BASE_URL", rig.provider.url());
    rig.project.spawn(&mut command).wait().exits(0);
    assert_eq!(rig.column("output"), vec![json!({"category": "billing"}); 12]);
}
