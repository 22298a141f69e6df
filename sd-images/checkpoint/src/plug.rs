//! Serves one disk, and gives the daemon its blocks.
//!
//! ```text
//! plug                 daemon
//! Greeting ---------->
//!   <----------------- Order
//! () ---------------->           The cut is made.
//! blocks, an end ---->           Each is a frame: its number and, unless all zero, its bytes.
//! ```

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use ssc_crypto::Nonce;
use ssc_init::lock;
use ssc_migration::disks::{BLOCK, Block, Disk};
use ssc_proto::wire;
use ssc_sd::plug::{is_read_only, variable};
use ssc_sd_disk::Outer;
use ssc_volume::{Device, is_zero};

use crate::snapshot::{Sink, Tracked, Tracker};

/// The longest that a guest's write waits for a checkpoint's storage.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
struct Greeting {
    disk: Disk,
    latest: Option<Nonce>,
}

#[derive(Serialize, Deserialize)]
struct Order {
    checkpoint: Nonce,
    is_full: bool,
}

fn folder(domid: impl std::fmt::Display) -> String {
    format!("/run/disks/{domid}")
}

impl Sink for UnixStream {
    fn put(&mut self, number: u64, bytes: io::Result<&[u8]>) -> io::Result<()> {
        let frame =
            |bytes| [&number.to_be_bytes()[..], if is_zero(bytes) { &[] } else { bytes }].concat();
        (bytes.and_then(|bytes| wire::write_frame(self, &frame(bytes))))
            .inspect_err(|_| drop(self.shutdown(Shutdown::Both)))
    }
}

pub fn serve() -> Result<()> {
    variable("SD_VOLUME")?;
    let (path, vdev, folder) =
        (variable("SD_OUTER")?, variable("SD_DEVICE")?, folder(variable("SD_DOMID")?));
    let (outer, socket) = (Outer::open(&path)?, format!("{folder}/{vdev}"));
    let disk = Disk { vdev: vdev.parse().ok().context("it is no disk")?, size: outer.size() };
    let tracker = Arc::new(Tracker::new(disk.size));
    if !is_read_only() {
        fs::create_dir_all(&folder)?;
        let (daemon, tracker) = (ssc_sd::daemon::listen(&socket)?, Arc::clone(&tracker));
        let (mut outer, mut latest) = (Outer::open(&path)?, None);
        let mut answer = move |mut daemon: UnixStream| {
            daemon.set_write_timeout(Some(PATIENCE))?;
            wire::send(&mut daemon, &Greeting { disk, latest })?;
            let Order { checkpoint, is_full } = wire::receive(&mut daemon)?;
            let cut = tracker.cut(is_full, daemon, |daemon| drop(wire::send(daemon, &())));
            latest = Some(checkpoint);
            tracker.copy(&cut, &mut outer)?;
            wire::write_frame(&mut *lock(&cut.sink), &[])
        };
        thread::spawn(move || daemon.incoming().flatten().for_each(|daemon| drop(answer(daemon))));
    }
    let served = ssc_sd_disk::serve(&mut Tracked(outer, &tracker), "disk-failed", |_| {});
    let _ = fs::remove_file(socket).and_then(|()| fs::remove_dir(folder));
    Ok(served?)
}

/// The daemon's end.
pub struct Plug {
    pub disk: Disk,
    /// The checkpoint since which it has seen every write.
    pub latest: Option<Nonce>,
    stream: UnixStream,
}

impl Plug {
    pub fn all_of(domid: u16) -> Result<Vec<Self>> {
        let greet = |socket: fs::DirEntry| {
            let mut stream = UnixStream::connect(socket.path())?;
            stream.set_read_timeout(Some(4 * PATIENCE))?;
            let Greeting { disk, latest } = wire::receive(&mut stream)?;
            Ok(Self { disk, latest, stream })
        };
        fs::read_dir(folder(domid)).into_iter().flatten().flatten().map(greet).collect()
    }

    pub fn cut(&mut self, checkpoint: Nonce, is_full: bool) -> io::Result<()> {
        wire::send(&mut self.stream, &Order { checkpoint, is_full })?;
        wire::receive(&mut self.stream)
    }

    pub fn drain(mut self, disk: u8, put: impl Fn(Block) -> Result<()>) -> Result<()> {
        loop {
            let frame = wire::read_frame(&mut self.stream, 8 + BLOCK as usize)
                .with_context(|| format!("{} cannot be read", self.disk.vdev))?;
            let Some((number, bytes)) = frame.split_first_chunk() else { return Ok(()) };
            put(Block { disk, number: u64::from_be_bytes(*number), bytes })?;
        }
    }
}
