//! One run of `/sd/plug`, the service's program that joins a pipe's two ends.

use std::fs;
use std::io::{self, BufRead, BufReader, Lines};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use ssc_proto::sd::Pipe;
use ssc_proto::spec::Device;

use crate::{Agent, parcels};

const PLUG: &str = "/sd/plug";
/// Enough for why it failed.
const LAST_WORDS: usize = 8;

pub enum Refusal {
    NotYet(&'static str),
    Failed(String),
}

/// As Linux names them.
pub struct Ends {
    inner: Option<String>,
    outer: Option<String>,
}

impl Ends {
    /// None until the kernel has made them.
    pub fn find(pipe: &Pipe) -> Option<Self> {
        let only = |folder: String| {
            fs::read_dir(folder).ok()?.next()?.ok()?.file_name().into_string().ok()
        };
        let outer = |number| match pipe.device {
            Device::Vif(_) => only(format!("/sys/bus/xen/devices/vif-{number}/net")),
            Device::Disk(_) => {
                let name = only(format!("/sys/bus/xen/devices/vbd-{number}/block"))?;
                // It is listed a moment before it can be opened.
                Some(format!("/dev/{name}")).filter(|path| fs::File::open(path).is_ok())
            }
        };
        let inner = |backend: &String| {
            only(format!("/sys/bus/xen-backend/devices/vif-{}/net", backend.replace('/', "-")))
        };
        let backend = pipe.inner.as_ref().filter(|_| pipe.volume.is_none());
        match (backend.map(inner), pipe.outer.map(outer)) {
            (Some(None), _) | (_, Some(None)) => None,
            (inner, outer) => Some(Self { inner: inner.flatten(), outer: outer.flatten() }),
        }
    }
}

pub struct Plugged {
    program: Child,
    lines: Lines<BufReader<ChildStdout>>,
    /// Its first line: for a disk, the device to serve.
    ready: String,
}

pub fn start(agent: &Agent, slot: u16, pipe: &Pipe, ends: &Ends) -> Result<Plugged, Refusal> {
    if !Path::new(PLUG).exists() {
        return Err(Refusal::Failed("its image serves no devices".into()));
    } else if parcels::lacks_config() {
        return Err(Refusal::NotYet("it has no configuration yet"));
    }
    let key = pipe.volume.as_ref().map(parcels::key_file).filter(|file| file.exists());
    let text = |value: &dyn ToString| Some(value.to_string());
    let variables = [
        ("SD_KIND", text(&if pipe.volume.is_some() { "disk" } else { "vif" })),
        ("SD_VM", text(&pipe.vm)),
        ("SD_DOMID", pipe.domid.and_then(|domid| text(&domid))),
        ("SD_DEVICE", text(&pipe.device)),
        ("SD_SLOT", text(&slot)),
        ("SD_INNER", ends.inner.clone()),
        ("SD_OUTER", ends.outer.clone()),
        ("SD_NETWORK", pipe.network.as_ref().and_then(|name| text(name))),
        ("SD_TRANSIT", pipe.transit.and_then(|number| text(&number))),
        ("SD_VOLUME", pipe.volume.as_ref().and_then(|name| text(name))),
        ("SD_READ_ONLY", (!pipe.writable).then(|| "1".into())),
        ("SD_KEY", key.and_then(|file| text(&file.display()))),
        ("SD_NOTE", pipe.volume.as_ref().and_then(|volume| agent.parcels.note(volume))),
    ];
    let failed = |error: io::Error| Refusal::Failed(format!("{PLUG} cannot be run: {error}"));
    let mut program = Command::new(PLUG)
        .envs(variables.into_iter().filter_map(|(name, value)| Some((name, value?))))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(failed)?;
    let errors = BufReader::new(program.stderr.take().expect("it is piped"));
    let said = thread::spawn(move || {
        let lines = errors.lines().map_while(Result::ok).inspect(|line| eprintln!("{line}"));
        lines.fold(Vec::new(), |mut kept, line| {
            kept.extend((kept.len() < LAST_WORDS).then_some(line));
            kept
        })
    });
    let mut lines = BufReader::new(program.stdout.take().expect("it is piped")).lines();
    if let Some(Ok(ready)) = lines.next() {
        return Ok(Plugged { program, lines, ready });
    }
    Err(match program.wait().map_err(failed)? {
        status if status.code() == Some(ssc_sd::NOT_YET.into()) => {
            Refusal::NotYet("it has no key for the volume: run `ssc login`")
        }
        status => {
            let said = said.join().unwrap_or_default().join("; ");
            Refusal::Failed(if said.is_empty() {
                format!("{PLUG} ended with {status}")
            } else {
                said
            })
        }
    })
}

impl Plugged {
    /// Lets the backend connect, and has the program end once `withdrawal` has returned.
    pub fn serve(
        mut self,
        agent: &Agent,
        slot: u16,
        pipe: &Pipe,
        withdrawal: impl FnOnce(),
    ) -> io::Result<()> {
        // It may have been withdrawn already, and its backend be a later pipe's.
        if ssc_sd::pipe(&agent.store, slot)?.as_ref() == Some(pipe) {
            let _ = self.connect(agent, pipe);
        }
        let (withdrawn, stdin) = (AtomicBool::new(false), self.program.stdin.take());
        thread::scope(|scope| {
            scope.spawn(|| {
                for line in self.lines.map_while(Result::ok) {
                    pipe.volume.as_ref().inspect(|volume| agent.parcels.set_note(volume, line));
                }
                // Its device may hold requests that only a restart of the SD will take up again.
                if !withdrawn.load(Ordering::Acquire) {
                    crate::fail(format_args!("{PLUG} ended while it served {}", pipe.vm));
                }
            });
            withdrawal();
            withdrawn.store(true, Ordering::Release);
            drop(stdin);
        });
        self.program.wait().map(drop)
    }

    fn connect(&self, agent: &Agent, pipe: &Pipe) -> io::Result<()> {
        let Some(inner) = &pipe.inner else { return Ok(()) };
        let write = |bus, node, value: &str| {
            agent.store.write(&format!("backend/{bus}/{inner}/{node}"), value)
        };
        if pipe.volume.is_none() {
            return write("vif", "hotplug-status", "connected");
        }
        let number = (fs::metadata(&self.ready).map(|device| device.rdev()))
            .inspect_err(|error| eprintln!("{PLUG} named {}: {error}", self.ready))?;
        let (major, minor) = (rustix::fs::major(number), rustix::fs::minor(number));
        write("vbd", "physical-device", &format!("{major:x}:{minor:x}"))
    }
}
