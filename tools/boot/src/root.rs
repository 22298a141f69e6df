//! After the latch: finds the operator's root file system and starts it.

use std::convert::Infallible;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_move, unmount};

const PARTITION: &str = "ssc-root";
const PATIENCE: Duration = Duration::from_secs(60);

pub fn start() -> Result<Infallible> {
    ssc_init::load_modules(Path::new("/disk-modules")).context("cannot load the disk drivers")?;
    let device = wait_for_partition()?;
    fs::create_dir_all("/root")?;
    mount(&device, "/root", "ext4", MountFlags::empty(), None)
        .with_context(|| format!("cannot mount {} as ext4", device.display()))?;

    // The initramfs stays in memory for good, so empty it.
    for folder in ["/domb", "/modules", "/disk-modules"] {
        fs::remove_dir_all(folder)?;
    }
    mount_move("/dev", "/root/dev")?;
    unmount("/proc", UnmountFlags::DETACH)?;
    unmount("/sys", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/root")?;
    mount_move(".", "/")?;
    std::os::unix::fs::chroot(".")?;
    Err(Command::new("/sbin/init").exec()).context("cannot start /sbin/init")
}

fn wait_for_partition() -> Result<PathBuf> {
    let started = Instant::now();
    loop {
        for entry in fs::read_dir("/sys/class/block")? {
            let entry = entry?;
            let facts = fs::read_to_string(entry.path().join("uevent")).unwrap_or_default();
            let device = Path::new("/dev").join(entry.file_name());
            let named = |line: &str| line.strip_prefix("PARTNAME=") == Some(PARTITION);
            if facts.lines().any(named) && device.exists() {
                return Ok(device);
            }
        }
        ensure!(started.elapsed() < PATIENCE, "no disk has a GPT partition named {PARTITION}");
        std::thread::sleep(Duration::from_millis(100));
    }
}
