//! The layout of an x86-64 ELF core file: headers, notes, then each run of RAM with no gaps.

use std::ops::Range;

use ssc_proto::dump::{Dump, MAX_RANGES, Registers};
use ssc_proto::spec::MAX_VCPUS;

const PAGE: u64 = 4096;
const MAX_PHYSICAL: u64 = 1 << 52;
const FILE_HEADER: u16 = 64;
const PROGRAM_HEADER: u16 = 56;
const ET_CORE: u16 = 4;
const EM_X86_64: u16 = 62;
const PT_LOAD: u32 = 1;
const PT_NOTE: u32 = 4;
const PF_RWX: u32 = 7;
const NT_PRSTATUS: u32 = 1;
/// Our own note, since `NT_PRSTATUS` has no place for control registers.
const NT_CR3: u32 = u32::from_be_bytes(*b"\0CR3");

pub struct Core {
    headers: Vec<u8>,
    /// Each run of RAM, and its offset in the file.
    segments: Vec<(Range<u64>, u64)>,
    file_size: u64,
}

impl Core {
    pub fn new(dump: &Dump) -> Result<Self, &'static str> {
        check(dump)?;
        let notes: Vec<u8> = dump.vcpus.iter().zip(1..).flat_map(vcpu_notes).collect();
        let count = 1 + dump.ram.len() as u16;
        let notes_at = u64::from(FILE_HEADER) + u64::from(count) * u64::from(PROGRAM_HEADER);
        let ram_at = (notes_at + notes.len() as u64).next_multiple_of(PAGE);

        let mut headers = file_header(count);
        headers.extend(program_header(PT_NOTE, notes_at, 0..notes.len() as u64));
        let (mut segments, mut file_size) = (Vec::new(), ram_at);
        for run in &dump.ram {
            headers.extend(program_header(PT_LOAD, file_size, run.clone()));
            segments.push((run.clone(), file_size));
            file_size += run.end - run.start;
        }
        headers.extend(notes);
        headers.resize(ram_at as usize, 0);
        Ok(Self { headers, segments, file_size })
    }

    /// All that comes before the first page of RAM.
    pub fn headers(&self) -> &[u8] {
        &self.headers
    }

    pub fn file_size(&self) -> u64 {
        self.file_size
    }

    pub fn ram_size(&self) -> u64 {
        self.file_size - self.headers.len() as u64
    }

    pub fn ram_end(&self) -> u64 {
        self.segments.last().map_or(0, |(run, _)| run.end)
    }

    /// The offset in the file of a guest-physical address, and how much of its run is left.
    pub fn locate(&self, address: u64) -> Result<(u64, u64), &'static str> {
        match self.segments.get(self.segments.partition_point(|(run, _)| run.end <= address)) {
            Some((run, at)) if run.contains(&address) => {
                Ok((at + (address - run.start), run.end - address))
            }
            _ => Err("it has bytes outside the VM's RAM"),
        }
    }
}

fn check(Dump { ram, vcpus }: &Dump) -> Result<(), &'static str> {
    let whole = |run: &Range<u64>| {
        !run.is_empty() && run.start % PAGE == 0 && run.end % PAGE == 0 && run.end <= MAX_PHYSICAL
    };
    if !(1..=MAX_RANGES).contains(&ram.len()) || vcpus.len() > MAX_VCPUS as usize {
        return Err("it has no RAM, or too many runs of RAM or vCPUs");
    }
    if !ram.iter().all(whole) || !ram.is_sorted_by(|a, b| a.end <= b.start) {
        return Err("its RAM is not in rising runs of whole pages");
    }
    Ok(())
}

fn file_header(program_headers: u16) -> Vec<u8> {
    // 64-bit, little-endian, version 1.
    let mut header = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    header.extend([ET_CORE, EM_X86_64].map(u16::to_le_bytes).concat());
    header.extend(1u32.to_le_bytes());
    // No entry point, sections or flags.
    header.extend([0, FILE_HEADER.into(), 0].map(u64::to_le_bytes).concat());
    header.extend(0u32.to_le_bytes());
    let sizes = [FILE_HEADER, PROGRAM_HEADER, program_headers, 0, 0, 0];
    header.extend(sizes.map(u16::to_le_bytes).concat());
    header
}

/// The virtual address repeats the physical one, so that a debugger can reach the memory too.
fn program_header(kind: u32, offset: u64, Range { start, end }: Range<u64>) -> Vec<u8> {
    let (flags, alignment) = if kind == PT_LOAD { (PF_RWX, PAGE) } else { (0, 4) };
    let place = [offset, start, start, end - start, end - start, alignment];
    [[kind, flags].map(u32::to_le_bytes).concat(), place.map(u64::to_le_bytes).concat()].concat()
}

/// Debuggers show each vCPU as a thread, whose id must not be 0.
fn vcpu_notes((vcpu, thread): (&Registers, u32)) -> Vec<u8> {
    let Registers { general, rip, rflags, segments, fs_base, gs_base, cr3 } = *vcpu;
    let [rax, rbx, rcx, rdx, rbp, rsi, rdi, rsp, r8, r9, r10, r11, r12, r13, r14, r15] = general;
    let [cs, ds, es, fs, gs, ss] = segments;
    let no_system_call = u64::MAX;
    #[rustfmt::skip]
    let user_regs = [
        r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi,
        no_system_call, rip, cs, rflags, rsp, ss, fs_base, gs_base, ds, es, fs, gs,
    ];
    // Linux's struct elf_prstatus, with pr_pid and pr_reg.
    let mut status = [0; 336];
    status[32..36].copy_from_slice(&thread.to_le_bytes());
    status[112..328].copy_from_slice(&user_regs.map(u64::to_le_bytes).concat());
    [note("CORE", NT_PRSTATUS, &status), note("SSC", NT_CR3, &cr3.to_le_bytes())].concat()
}

fn note(owner: &str, kind: u32, contents: &[u8]) -> Vec<u8> {
    let sizes = [owner.len() as u32 + 1, contents.len() as u32, kind];
    let mut note = sizes.map(u32::to_le_bytes).concat();
    note.extend(owner.as_bytes());
    note.resize((note.len() + 1).next_multiple_of(4), 0);
    note.extend(contents);
    note
}
