//! `sd:tls`. As `/sd/configure` it checks a configuration, and as `/sd/plug` it serves one vif.

mod config;
mod proxy;
mod wire;

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::Result;
use ssc_init::lock;
use ssc_sd::{CONFIG, plug};

use config::{Config, Side};
use wire::Wire;

/// For each port. More are closed at once.
const MAX_CONNECTIONS: usize = 256;

struct Proxy {
    wire: Wire,
    config: Mutex<Arc<Config>>,
    listening: Mutex<BTreeSet<(Side, u16)>>,
}

fn main() -> ExitCode {
    let configuring = env::args().next().is_some_and(|name| name.ends_with("configure"));
    plug::exit(if configuring { Config::read(Path::new(".")).map(drop) } else { serve() })
}

fn serve() -> Result<()> {
    let [slot, inner, outer] = ["SD_SLOT", "SD_INNER", "SD_OUTER"].map(plug::variable);
    let wire = Wire { slot: slot?, inner: inner?, outer: outer? };
    let proxy: &Proxy =
        Box::leak(Box::new(Proxy { wire, config: Mutex::default(), listening: Mutex::default() }));
    // The agent puts a new folder in the old one's place.
    let edition = || fs::metadata(CONFIG).map(|folder| folder.ino()).ok();
    let mut loaded = edition();
    proxy.load()?;
    proxy.wire.raise()?;
    thread::spawn(move || {
        loop {
            thread::sleep(Duration::from_millis(500));
            if std::mem::replace(&mut loaded, edition()) != loaded {
                proxy.load().unwrap_or_else(|error| plug::alert("config-refused", error));
            }
        }
    });
    plug::serve("ready");
    proxy.wire.lower()
}

impl Proxy {
    fn load(&'static self) -> Result<()> {
        let config = Arc::new(Config::read(Path::new(CONFIG))?);
        *lock(&self.config) = Arc::clone(&config);
        for &(side, port) in config.rules.keys() {
            if lock(&self.listening).insert((side, port)) {
                let listener = proxy::listen(self.wire.interface(side), port)?;
                thread::spawn(move || self.accept(&listener, side, port));
            }
        }
        self.wire.filter(&config)
    }

    fn accept(&'static self, listener: &TcpListener, side: Side, port: u16) {
        let open = Arc::new(());
        for near in
            listener.incoming().flatten().filter(|_| Arc::strong_count(&open) <= MAX_CONNECTIONS)
        {
            let (config, counted) = (Arc::clone(&lock(&self.config)), Arc::clone(&open));
            let _ = thread::Builder::new().spawn(move || {
                if let Some(Err(error)) = config
                    .rules
                    .get(&(side, port))
                    .map(|rule| proxy::relay(&self.wire, side, rule, near))
                {
                    eprintln!("port {port}: {error:#}");
                }
                drop(counted);
            });
        }
    }
}
