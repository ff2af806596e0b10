//! Reaching the server, and being told why not.

use std::process::Command;

use super::{nats::free_port, *};

#[test]
fn an_unreachable_server_is_named_without_its_password() {
    let address = format!("127.0.0.1:{}", free_port());
    let fleet = Fleet::at(format!("nats://me:hunter2@{address}"));
    for command in ["worker", "pending"] {
        let error = fleet.command(&[command]).wait().exits(2).err;
        assert!(error.contains(&format!("cannot connect to the NATS server at nats://{address}")));
        assert!(!error.contains("hunter2"), "{error}");
    }
    let error = Fleet::at(format!("http://{address}")).command(&["pending"]).wait().exits(2).err;
    assert!(error.contains("--nats takes a URL"), "{error}");
}

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn a_server_or_an_account_without_jetstream_is_refused() {
    let account = "accounts {a {users: [{user: u, password: p}]}}\nno_auth_user: u";
    for (nats, advice) in [(Nats::plain(""), "-js"), (Nats::start(account), "for this account")] {
        let error = Fleet::at(nats.url()).command(&["worker"]).wait().exits(2).err;
        assert!(error.contains("JetStream") && error.contains(advice), "{error}");
    }
}

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn a_lone_server_cannot_keep_replicas() {
    let (fleet, _nats) = Fleet::start();
    let error = fleet.command(&["pending", "--nats-replicas", "3"]).wait().exits(2).err;
    assert!(error.contains("--nats-replicas"), "{error}");
}

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn a_password_or_a_token_comes_from_the_url_or_a_variable() {
    let project = Project::new();
    let pending = |url: String, variable: &str| {
        let mut command = project.command(&["pending", "--nats", &url]);
        project.spawn(command.env(variable, "s/cret")).wait()
    };
    let nats = Nats::start("authorization {user: me, password: \"s/cret\"}");
    let login = |nats: &Nats, login: &str| nats.url().replace("//", &format!("//{login}@"));
    assert!(pending(nats.url(), "OTHER").exits(2).err.contains("--nats-creds"));
    pending(login(&nats, "me:s%2Fcret"), "OTHER").exits(0);
    pending(login(&nats, "me"), "PETASOS_NATS_PASSWORD").exits(0);
    let nats = Nats::start("authorization {token: \"s/cret\"}");
    pending(login(&nats, "s%2Fcret"), "OTHER").exits(0);
    pending(nats.url(), "PETASOS_NATS_TOKEN").exits(0);
}

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn an_nkey_seed_logs_in() {
    // Made for this test, and good for nothing else.
    let (seed, user) = (
        "SUAL2GRBQH5BXMEBH6PXNEN5PMGEKUEPZCHZZST6TIAEEOIJZEC7RA66XM",
        "UAE5FM3L26HBCM5KYWYX4IGI37SHRYQ7QUWZHG5Z6EYSD7BDBG6CTKUE",
    );
    let nats = Nats::start(&format!("authorization {{users: [{{nkey: {user}}}]}}"));
    let fleet = Fleet::at(nats.url());
    fleet.command(&["pending"]).wait().exits(2);
    fleet.command(&["pending", "--nats-creds", fleet.project.write("nk", seed)]).wait().exits(0);
    let error = fleet.command(&["pending", "--nats-creds", "absent"]).wait().exits(2).err;
    assert!(error.contains("cannot use absent"), "{error}");
}

#[test]
#[ignore = "needs nats-server and openssl; run .ci/nats first"]
fn tls_checks_both_sides() {
    let project = Project::new();
    let certify = |name: &str, flags: &str| {
        let flags = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {flags}"
        );
        let mut openssl = Command::new("openssl");
        let made =
            openssl.args(flags.split_whitespace()).current_dir(project.dir()).output().unwrap();
        assert!(made.status.success(), "{made:?}");
    };
    certify("ca", "");
    certify(
        "leaf",
        "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    let [ca, leaf, key] = ["ca.pem", "leaf.pem", "leaf.key"].map(|name| project.dir().join(name));
    let nats = Nats::start(&format!(
        "tls {{cert_file: {leaf:?}, key_file: {key:?}, ca_file: {ca:?}, verify: true, timeout: 30}}"
    ));
    let fleet = Fleet { project, url: nats.url().replace("nats:", "tls:") };
    let (trust, show) =
        (["--nats-ca", "ca.pem"], ["--nats-cert", "leaf.pem", "--nats-key", "leaf.key"]);
    let pending = |flags: &[&str]| fleet.command(&[&["pending"], flags].concat()).wait();
    assert!(pending(&show).exits(2).err.contains("--nats-ca"));
    pending(&trust).exits(2);
    pending(&[&trust[..], &show].concat()).exits(0);
}
