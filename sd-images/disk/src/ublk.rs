//! A block device that this process serves, by Linux's ublk, with one queue.
//!
//! libublk would bring bindgen and clang into the build for the few structures below, which are
//! those of `linux/ublk_cmd.h`.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::thread;

use io_uring::types::Fd;
use io_uring::{IoUring, cqueue, opcode, squeue};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use ssc_volume::{BLOCK, SECTOR};

use crate::uring;

const DEPTH: u16 = 32;
/// The most that blkfront asks for at once.
const MAX_REQUEST: usize = 128 << 10;

const ADD: u32 = 0x04;
const DELETE: u32 = 0x05;
const START: u32 = 0x06;
const STOP: u32 = 0x07;
const SET_PARAMETERS: u32 = 0x08;
const FETCH: u32 = 0x20;
const COMMIT_AND_FETCH: u32 = 0x21;
const READ: u8 = 0;
const WRITE: u8 = 1;
const FLUSH: u8 = 2;
/// With these, the process's death leaves requests waiting rather than failed.
const RECOVERY_AND_REISSUE: u64 = (1 << 3) | (1 << 4);
const READ_ONLY: u32 = 1 << 0;
const VOLATILE_CACHE: u32 = 1 << 2;

/// `_IOWR('u', number, size)`.
const fn command(number: u32, size: u32) -> u32 {
    (3 << 30) | (size << 16) | ((b'u' as u32) << 8) | number
}

#[derive(Default)]
#[repr(C)]
struct Info {
    queues: u16,
    depth: u16,
    state: u32,
    max_request: u32,
    id: u32,
    pid: u64,
    flags: u64,
    rest: [u64; 4],
}

#[derive(Default)]
#[repr(C)]
struct Parameters {
    length: u32,
    types: u32,
    attributes: u32,
    /// Of the logical, physical, optimal and least sizes.
    shifts: [u8; 4],
    max_sectors: u32,
    chunk_sectors: u32,
    sectors: u64,
    boundary: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Descriptor {
    operation: u32,
    sectors: u32,
    start: u64,
    address: u64,
}

pub enum Request<'b> {
    Read(u64, &'b mut [u8]),
    Write(u64, &'b [u8]),
    Flush,
    /// Follows the writes that arrived together, which all fail if it does.
    Settle,
}

struct Control {
    file: File,
    ring: IoUring<squeue::Entry128, cqueue::Entry>,
    id: u32,
}

impl Control {
    fn ask<T>(&mut self, number: u32, argument: &mut T, data: u64) -> io::Result<()> {
        let (any_queue, length) = (u16::MAX, size_of::<T>() as u16);
        let address = if length == 0 { 0 } else { (&raw mut *argument) as u64 };
        let fields = [
            &self.id.to_ne_bytes()[..],
            &any_queue.to_ne_bytes(),
            &length.to_ne_bytes(),
            &address.to_ne_bytes(),
            &data.to_ne_bytes(),
        ];
        let entry = opcode::UringCmd80::new(Fd(self.file.as_raw_fd()), command(number, 32))
            .cmd(padded(&fields));
        // SAFETY: `argument` is borrowed until the command has completed, just below.
        unsafe { self.ring.submission().push(&entry.build()) }.map_err(io::Error::other)?;
        uring::complete(&mut self.ring, 1).expect("io_uring may still hold the argument");
        match self.ring.completion().next().expect("it has completed").result() {
            errno @ ..0 => Err(io::Error::from_raw_os_error(-errno)),
            _ => Ok(()),
        }
    }
}

fn padded<const N: usize>(fields: &[&[u8]]) -> [u8; N] {
    let bytes = fields.concat();
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

/// The device exists, at the path that `meanwhile` is given, until that returns.
pub fn serve(
    size: u64,
    read_only: bool,
    answer: impl FnMut(Request) -> bool + Send,
    meanwhile: impl FnOnce(&str),
) -> io::Result<()> {
    let open = |path: &str| File::options().read(true).write(true).open(path);
    let mut control = Control {
        file: open("/dev/ublk-control")?,
        ring: IoUring::builder().build(4)?,
        id: u32::MAX,
    };
    let (max_request, flags) = (MAX_REQUEST as u32, RECOVERY_AND_REISSUE);
    let mut info =
        Info { queues: 1, depth: DEPTH, max_request, id: control.id, flags, ..Info::default() };
    control.ask(ADD, &mut info, 0)?;
    control.id = info.id;
    let mut parameters = Parameters {
        length: size_of::<Parameters>() as u32,
        types: 1,
        attributes: VOLATILE_CACHE | if read_only { READ_ONLY } else { 0 },
        shifts: [SECTOR, BLOCK, BLOCK, BLOCK].map(|size| size.ilog2() as u8),
        max_sectors: (MAX_REQUEST / SECTOR) as u32,
        sectors: size / SECTOR as u64,
        ..Parameters::default()
    };
    control.ask(SET_PARAMETERS, &mut parameters, 0)?;
    std::panic::set_hook(Box::new(|panic| abandon(panic)));
    let queue = open(&format!("/dev/ublkc{}", info.id))?;
    thread::scope(|scope| {
        scope.spawn(move || run_queue(&queue, answer).unwrap_or_else(|error| abandon(&error)));
        control
            .ask(START, &mut (), std::process::id().into())
            .unwrap_or_else(|error| abandon(&error));
        meanwhile(&format!("/dev/ublkb{}", info.id));
        control.ask(STOP, &mut (), 0).unwrap_or_else(|error| abandon(&error));
    });
    control.ask(DELETE, &mut (), 0)
}

/// The kernel may still refer to our buffers, and the other thread would wait for ever.
fn abandon(error: &dyn std::fmt::Display) -> ! {
    eprintln!("ublk: {error}");
    std::process::exit(1)
}

/// Returns once the device has stopped, and the kernel has given every buffer back.
fn run_queue(queue: &File, mut answer: impl FnMut(Request) -> bool) -> io::Result<()> {
    let mut ring = IoUring::new(DEPTH.into())?;
    let length = (usize::from(DEPTH) * size_of::<Descriptor>()).next_multiple_of(BLOCK);
    // SAFETY: the kernel chooses where.
    let table = unsafe { mmap(null_mut(), length, ProtFlags::READ, MapFlags::SHARED, queue, 0) }?;
    // Leaked, so that no early return can free what the kernel may yet fill.
    let mut buffers: Vec<_> = (0..DEPTH).map(|_| vec![0; MAX_REQUEST].leak()).collect();
    let hand_over = |ring: &mut IoUring, number, tag: u16, result: i32, buffer: &mut [u8]| {
        let address = buffer.as_mut_ptr() as u64;
        let fields =
            [&[0; 2][..], &tag.to_ne_bytes(), &result.to_ne_bytes(), &address.to_ne_bytes()];
        let entry = opcode::UringCmd16::new(Fd(queue.as_raw_fd()), command(number, 16))
            .cmd(padded(&fields));
        // SAFETY: the buffer lasts for ever, and is not touched until this command completes.
        unsafe { ring.submission().push(&entry.build().user_data(tag.into())) }
            .map_err(io::Error::other)
    };
    for (buffer, tag) in buffers.iter_mut().zip(0..) {
        hand_over(&mut ring, FETCH, tag, 0, buffer)?;
    }
    let mut live = DEPTH;
    while live > 0 {
        uring::complete(&mut ring, 1)?;
        let mut answers = Vec::new();
        for done in ring.completion().collect::<Vec<_>>() {
            if done.result() == -Errno::NODEV.raw_os_error() {
                live -= 1;
                continue;
            } else if done.result() < 0 {
                return Err(io::Error::from_raw_os_error(-done.result()));
            }
            let tag = done.user_data() as usize;
            // SAFETY: the tag is one of ours, so its descriptor is within the mapping.
            let asked = unsafe { table.cast::<Descriptor>().add(tag).read_volatile() };
            // A flush starts at the highest sector.
            let offset = asked.start.wrapping_mul(SECTOR as u64);
            let bytes = asked.sectors as usize * SECTOR;
            let answered = match asked.operation as u8 {
                READ => answer(Request::Read(offset, &mut buffers[tag][..bytes])),
                WRITE => answer(Request::Write(offset, &buffers[tag][..bytes])),
                FLUSH => answer(Request::Flush),
                _ => false,
            };
            answers.push((tag, bytes, answered, answered && asked.operation as u8 == WRITE));
        }
        let settled = !answers.iter().any(|(.., is_queued)| *is_queued) || answer(Request::Settle);
        for (tag, bytes, answered, is_queued) in answers {
            let answered = if is_queued { settled } else { answered };
            let result = if answered { bytes as i32 } else { -Errno::IO.raw_os_error() };
            hand_over(&mut ring, COMMIT_AND_FETCH, tag as u16, result, buffers[tag])?;
        }
    }
    // SAFETY: it is the mapping from above, to which nothing refers.
    Ok(unsafe { munmap(table, length) }?)
}
