//! `web`: a page on loopback that shows the tenant's VMs, and runs `ssc` on its behalf.
//!
//! Any user of this machine, and any site open in its browser, can reach the port. [`gate`] keeps
//! them out. Guests and service domains choose some of what is shown, so it travels only as JSON
//! strings, and the page's policy lets no string become markup.

mod alerts;
mod gate;
mod graph;
mod http;
mod orders;
mod survey;

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::host::Udom0;
use crate::output::{notice, say};
use gate::Gate;
use http::{JSON, Request, Status};
use orders::Orders;
use survey::Survey;

const MAX_CONNECTIONS: usize = 64;
/// Or the operator, by stalling, would choose when an order takes effect.
const ORDER_LIFE: Duration = Duration::from_secs(30);
const PAGE: [(&str, &str, &str); 3] = [
    ("/", "text/html", include_str!("page/index.html")),
    ("/app.js", "text/javascript", include_str!("page/app.js")),
    ("/style.css", "text/css", include_str!("page/style.css")),
];

struct Site {
    gate: Gate,
    survey: Mutex<Survey>,
    orders: Orders,
}

pub fn web(udom0: Udom0, files: Vec<PathBuf>, port: u16) -> Result<()> {
    for file in &files {
        let found = File::open(file).and_then(|opened| opened.metadata());
        let found = found.with_context(|| format!("cannot read {}", file.display()))?;
        ensure!(found.is_file(), "{} is not a .ssc or .cfg file", file.display());
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on port {port}: choose another with --port"))?;
    let (gate, token) = Gate::new();
    let orders = Orders::new(udom0.address.clone(), files)?;
    let survey = Mutex::new(Survey::new(udom0.home, udom0.address));
    let site = Arc::new(Site { gate, survey, orders });
    // A browser sends no server what follows the #.
    say(format_args!("http://{}/#{token}", listener.local_addr()?))?;
    notice("the link opens once, in one browser. Ctrl-C stops the page, and leaves your VMs");
    loop {
        match listener.accept() {
            Ok((socket, _)) if Arc::strong_count(&site) <= MAX_CONNECTIONS => {
                let site = Arc::clone(&site);
                thread::spawn(move || site.serve(&socket));
            }
            Ok(_) => {}
            Err(_) => thread::sleep(Duration::from_millis(100)),
        }
    }
}

impl Site {
    fn serve(&self, socket: &TcpStream) -> io::Result<()> {
        let refuse = |status, why: &str| http::reply(socket, status, JSON, json!({ "error": why }));
        let Some(Request { method, path, host, bearer }) = http::read(socket)? else {
            return refuse(Status::BadRequest, "the request is malformed or too large");
        };
        if !gate::is_loopback(&host) {
            return refuse(Status::Forbidden, "open the page at 127.0.0.1 or localhost");
        }
        if let Some((_, kind, text)) = PAGE.iter().find(|file| method == "GET" && file.0 == path) {
            return http::reply(socket, Status::Ok, kind, text);
        }
        match (method.as_str(), &path.split('/').collect::<Vec<_>>()[..]) {
            ("POST", ["", "api", "session"]) => match self.gate.redeem(&bearer) {
                Ok(key) => http::reply(socket, Status::Ok, JSON, json!({ "key": key })),
                Err(why) => refuse(Status::Unauthorized, why),
            },
            _ if !self.gate.admits(&bearer) => refuse(Status::Unauthorized, gate::NO_KEY),
            ("GET", ["", "api", "state"]) => {
                let mut state = self.survey().state();
                state["files"] = self.orders.files();
                http::reply(socket, Status::Ok, JSON, state)
            }
            ("POST", ["", "api", class, which, verb]) => match self.order(class, which, verb) {
                Ok(order) => orders::run(order, http::stream(socket)?),
                Err(why) => refuse(Status::Conflict, &why),
            },
            _ => refuse(Status::NotFound, "there is no such page"),
        }
    }

    /// Judges a press of a button by how things stand now, not by what the page last showed.
    fn order(&self, class: &str, which: &str, verb: &str) -> Result<Command, String> {
        let pressed = Instant::now();
        let state = self.survey().state();
        if let Some(trouble) = state["trouble"].as_str() {
            return Err(trouble.into());
        } else if pressed.elapsed() > ORDER_LIFE {
            return Err("The host took too long to answer, and nothing was done.".into());
        }
        let order = match class {
            "files" => self.orders.on_file(which, verb),
            "vms" => {
                let found =
                    state["vms"].as_array().into_iter().flatten().find(|vm| vm["id"] == which);
                let name = found.and_then(|vm| vm["name"].as_str());
                self.orders.on_vm(name.ok_or("That VM has gone, and nothing was done.")?, verb)
            }
            _ => None,
        };
        order.ok_or("there is no such command".into())
    }

    fn survey(&self) -> MutexGuard<'_, Survey> {
        self.survey.lock().expect("no survey has panicked")
    }
}
