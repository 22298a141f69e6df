//! `ssc-controller`: keeps track of a cloud's hosts, and places programs on them.
//!
//! It starts and stops nothing, so tenants trust it only for availability.

mod books;
mod cli;
mod election;
mod etcd;
mod home;
mod leader;
mod place;
mod probes;
mod room;
mod serve;
mod setup;
mod store;

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::{self, ExitCode};
use std::sync::Arc;
use std::{panic, thread};

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use ssc_cloud::PORT;
use ssc_crypto::tls::Endpoint;

use crate::cli::{Cli, Command, HostCommand};
use crate::election::Office;
use crate::home::Home;

fn main() -> ExitCode {
    let home = Home::chosen();
    let report = match ssc_manual::parse::<Cli>().command {
        Command::Init(asked) => setup::init(&home, asked),
        Command::Run { listen } => run(&home, listen),
        Command::Host(HostCommand::Add { name, file, pool }) => {
            setup::add_host(&home, &name, pool, &file)
        }
        Command::Host(HostCommand::Remove { name }) => setup::remove_host(&home, &name),
    };
    match report.and_then(|report| Ok(writeln!(io::stdout(), "{report}")?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ssc-controller: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(home: &Home, listen: Option<SocketAddr>) -> Result<String> {
    // All that matters is in etcd, so to end is safer than to carry on without a thread.
    panic::set_hook(Box::new(|panic| {
        let _ = writeln!(io::stderr(), "{panic}");
        process::abort();
    }));
    let (key, store) = home.open()?;
    // Each host keeps a connection.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let listener = match listen {
        Some(address) => TcpListener::bind(address),
        None => ssc_serving::listen_everywhere(PORT),
    };
    let place = listen.map_or(format!("port {PORT}"), |address| address.to_string());
    let listener = listener.with_context(|| format!("cannot listen on {place}"))?;
    eprintln!("listening on {}", listener.local_addr()?);
    let (endpoint, office) = (Endpoint::new(&key, key.public())?, Office::default());
    thread::scope(|scope| {
        scope.spawn(|| serve::listen(&listener, (&key, &endpoint), &office));
        election::run(&Arc::new(store), key.public(), &office)
    })
}
