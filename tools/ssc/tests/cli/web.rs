//! The server behind `ssc web`. The system tests drive its page in a browser.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use serde_json::{Value, json};
use ssc_crypto::SecretKey;
use ssc_proto::alerts::{Alert, Record};
use ssc_proto::tenant::State;

use crate::programs::tenant;
use crate::tenant::{Tenant, assert_has};

struct Page {
    server: Child,
    address: String,
    secret: String,
}

impl Page {
    /// `secret` is the link's token.
    fn unopened(tenant: &Tenant) -> Self {
        let mut command = tenant.command("web p.ssc vm.cfg");
        let mut server = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let link = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (address, token) = link.strip_prefix("http://").unwrap().split_once("/#").unwrap();
        Self { server, address: address.into(), secret: token.into() }
    }

    fn open(tenant: &Tenant) -> Self {
        let mut page = Self::unopened(tenant);
        page.secret = page.json("POST /api/session")["key"].as_str().unwrap().into();
        page
    }

    fn send(&self, request: &str) -> (u16, String) {
        let (mut socket, mut reply) = (TcpStream::connect(&self.address).unwrap(), String::new());
        socket.write_all(request.as_bytes()).unwrap();
        socket.read_to_string(&mut reply).unwrap();
        (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
    }

    fn ask_as(&self, line: &str, host: &str, secret: &str) -> (u16, String) {
        self.send(&format!(
            "{line} HTTP/1.1\r\nHost: {host}\r\nauthorization: Bearer {secret}\r\n\r\n"
        ))
    }

    fn ask(&self, line: &str) -> (u16, String) {
        self.ask_as(line, &self.address, &self.secret)
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ask(line).1).unwrap()
    }

    fn state(&self) -> Value {
        self.json("GET /api/state")
    }

    /// The address of a button of the VM that comes last.
    fn button(&self, verb: &str) -> String {
        let state = self.state();
        let vm = state["vms"].as_array().unwrap().last().unwrap();
        format!("vms/{}/{verb}", vm["id"].as_str().unwrap())
    }

    /// What the command printed, if it ended as expected.
    #[track_caller]
    fn press(&self, button: &str, ok: bool) -> String {
        let (_, body) = self.ask(&format!("POST /api/{button}"));
        let mut told: Vec<Value> =
            body.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
        assert_eq!(told.pop(), Some(json!({ "ok": ok })), "{body}");
        told.iter().map(|it| it["line"].as_str().unwrap()).collect::<Vec<_>>().join("\n")
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        self.server.kill().unwrap();
        self.server.wait().unwrap();
    }
}

fn state_of(tenant: &Tenant, vm: &str) -> State {
    tenant.host().vms[&vm.parse().unwrap()].0.state
}

#[test]
fn the_token_works_once_and_only_its_key_opens_the_rest() {
    let tenant = tenant();
    tenant.ok("apply p.ssc");
    let mut page = Page::unopened(&tenant);
    assert!(page.address.starts_with("127.0.0.1:"));
    let (own, token, wrong) = (&page.address.clone(), &page.secret.clone(), &"0".repeat(64));
    for secret in ["", wrong] {
        assert_eq!(page.ask_as("POST /api/session", own, secret).0, 401);
        assert_eq!(page.ask_as("GET /api/state", own, secret).0, 401);
    }
    assert_eq!(page.ask_as("POST /api/session", "rebound.example", token).0, 403);
    let key = page.json("POST /api/session")["key"].as_str().unwrap().to_owned();
    assert_has(&page.ask("POST /api/session").1, "opened already");

    page.secret.clone_from(&key);
    let pause = format!("POST /api/{}", page.button("pause"));
    tenant.host().requests.clear();
    for line in ["GET /api/state", &pause] {
        for secret in ["", wrong, token, &key[1..]] {
            assert_eq!(page.ask_as(line, own, secret).0, 401);
        }
        for host in ["", "rebound.example:80", "localhost.example", "127.0.0.1:1.example:2"] {
            assert_eq!(page.ask_as(line, host, &key).0, 403);
        }
    }
    assert_eq!(page.ask_as(&pause.replace("POST", "GET"), own, &key).0, 404);
    assert!(tenant.host().requests.is_empty());
    assert_eq!(page.ask_as(&pause, "LocalHost:8080", &key).0, 200);
    assert_eq!(state_of(&tenant, "vm"), State::Paused);
}

#[test]
fn bad_and_idle_requests_hold_up_no_other() {
    let tenant = tenant();
    let page = Page::open(&tenant);
    let _idle = [(); 8].map(|()| TcpStream::connect(&page.address).unwrap());
    assert_eq!(page.send("\x16\x03\x01 a TLS hello").0, 400);
    assert_eq!(page.send(&format!("{:a<65535}a", "GET / HTTP/1.1\r\nCookie: ")).0, 400);
    assert_eq!(page.ask("GET /../home/key.pem").0, 404);
    assert_has(&page.ask("GET /?from=bookmark").1, "<title>SSC");
    assert_eq!(page.state()["vms"], json!([]));

    let port = page.address.split_once(':').unwrap().1;
    tenant.fails(&format!("web --port {port}"), "choose another with --port");
    tenant.fails("web absent.ssc", "cannot read absent.ssc");
    tenant.fails("web home", "home is not a .ssc or .cfg file");
    Tenant::new().fails("web", "not logged in");
}

#[test]
fn buttons_apply_start_and_stop_only_what_was_named() {
    let tenant = tenant();
    let page = Page::open(&tenant);
    assert_has(&page.press("files/0/preview", true), "Would create vm");
    for button in ["files/2/apply", "files/p.ssc/apply", "files/1/apply", "vms/--help/pause"] {
        assert_eq!(page.ask(&format!("POST /api/{button}")).0, 409, "{button}");
    }
    assert!(tenant.host().vms.is_empty());

    assert_has(&page.press("files/0/apply", true), "Applied.");
    let state = page.state();
    let ties = ["scan holds KERN_MEM over vm", "crypt serves xvda of vm", "fw serves vif0 of vm"];
    assert_eq!(state["graph"]["ties"], json!(ties));
    assert_has(state["graph"]["svg"].as_str().unwrap(), ">sd:firewall<");
    assert_eq!(state["vms"][3]["measured"]["kernel"], tenant.json("attest vm")["vm"]["kernel"]);
    assert!(page.state()["vms"][3]["cpu_percent"].as_f64().unwrap() > 0.0);

    assert_eq!(page.ask(&format!("POST /api/{}", page.button("console"))).0, 409);

    tenant.ok("shutdown -w crypt");
    assert_has(page.state()["graph"]["svg"].as_str().unwrap(), ">DEAD<");
    let stale = page.button("destroy");
    page.press(&page.button("shutdown"), true);
    assert_eq!(state_of(&tenant, "vm"), State::Stopping);
    page.press("files/0/delete", true);
    assert_eq!(page.state()["vms"], json!([]));
    tenant.write("vm.cfg", "name='vm'; type='pvh'; memory=64; kernel='absent'");
    assert_has(&page.press("files/1/create", false), "absent");
    tenant.write("absent", "a kernel");
    page.press("files/1/create", true);
    assert_has(&page.ask(&format!("POST /api/{stale}")).1, "That VM has gone");
    assert_eq!(state_of(&tenant, "vm"), State::Running);
    tenant.host().log = b"\x1b[31m<b>\x1b]0;title\x07\xff\r\nend".into();
    assert_eq!(page.press(&page.button("dmesg"), true), "<b>\u{fffd}\nend");
}

#[test]
fn an_apply_outlasts_the_page_and_its_server() {
    let tenant = tenant();
    let page = Page::open(&tenant);
    let mut socket = TcpStream::connect(&page.address).unwrap();
    let head = format!("Host: localhost\r\nAuthorization: Bearer {}", page.secret);
    write!(socket, "POST /api/files/0/apply HTTP/1.1\r\n{head}\r\n\r\n").unwrap();
    BufReader::new(socket)
        .lines()
        .find(|line| line.as_ref().unwrap().contains("->"))
        .unwrap()
        .unwrap();
    drop(page);
    // It waits for the first one's lock.
    assert_has(&tenant.ok("apply p.ssc"), "Nothing to do");
}

#[test]
fn alerts_come_once_each_and_a_flood_hides_no_other() {
    let alert = |seq, sd: &str| {
        let alert = Alert::new("hook", "<i>\x1b");
        Record::Alert { seq, time: u64::MAX, sd: sd.parse().unwrap(), alert }
    };
    let tenant = tenant();
    let page = Page::open(&tenant);
    let shown = |field: &str| -> Vec<Value> {
        let state = page.state();
        state["alerts"]["rows"].as_array().unwrap().iter().map(|it| it[field].clone()).collect()
    };
    tenant.host().delegated.alerts = vec![alert(1, "scan")];
    assert_eq!(shown("text"), ["<i>\u{fffd}"]);
    tenant.host().delegated.alerts.push(alert(4, "ids"));
    tenant.host().delegated.cut = true;
    assert_eq!(page.state()["refused"], false);
    tenant.host().delegated.cut = false;
    assert_eq!(shown("kind"), ["hook", "gap", "hook"]);

    tenant.host().delegated.alerts.extend((5..=1000).map(|seq| alert(seq, "ids")));
    assert_eq!(shown("seq"), (503..=1000).rev().chain([3, 1]).collect::<Vec<_>>());
    assert_eq!(page.state()["alerts"]["dropped"], 499);
}

#[test]
fn a_host_that_fails_one_check_gets_no_order_until_the_next_login() {
    let tenant = tenant();
    let page = Page::open(&tenant);
    let refused = |why| {
        let state = page.state();
        assert_has(state["trouble"].as_str().unwrap(), why);
        assert!(state["refused"] == true && state["vms"].is_null(), "{state}");
        assert_has(&page.ask("POST /api/files/0/delete").1, why);
    };
    tenant.ok("create vm.cfg");
    tenant.host().lies.measurement = Some(|it| it.nonce.0[0] ^= 1);
    refused("replayed");
    tenant.host().lies.measurement = None;
    refused("replayed");

    tenant.ok("login");
    tenant.host().domb = SecretKey::generate();
    refused("not the domB that you logged in to");
    assert_eq!(state_of(&tenant, "vm"), State::Running);
    tenant.ok("login");
    page.press(&page.button("pause"), true);

    tenant.host().provider.revoked = true;
    tenant.write("newer", serde_json::to_vec(&tenant.host().provider.statements()).unwrap());
    tenant.ok("trust add newer");
    refused("revoked");
}
