//! A tiny made-up guest, for doing to its memory what a real one would not survive.

pub mod formats;

use std::io;
use std::ops::Range;

pub use formats::Version;

use crate::layout::Globals;
use crate::locate::{ALIGNMENT, IMAGE_REGION, STACK_END_MAGIC};
use crate::space::{Address, FRAME_MASK, LARGE, PAGE, PRESENT, WRITABLE};
use crate::tables::IDT;
use crate::text::{NOP2, NOP5};
use crate::{Kernel, Memory};

/// The fake's RAM is all mapped from here, and is 3 large pages: text, data and heap.
pub const TEXT: Address = Address(IMAGE_REGION.0 + 37 * ALIGNMENT);
pub const DATA: Address = Address(TEXT.0 + ALIGNMENT);
const HEAP: Address = Address(DATA.0 + ALIGNMENT);
/// More than the chunk that is hashed at once.
const TEXT_SIZE: u64 = (1 << 20) + 1000;
const RODATA: Address = Address(TEXT.0 + (3 << 19));
pub const GATES: Address = Address(DATA.0 + (1 << 20));
/// Static keys that jump 0x40 ahead, and a static call. The first straddles two chunks.
pub const LONG_BRANCH: Address = Address(TEXT.0 + (1 << 20) - 2);
pub const SHORT_BRANCH: Address = Address(TEXT.0 + 0x8000);
pub const STATIC_CALL: Address = Address(TEXT.0 + 0x9000);
pub const LSM_HOOK: Address = Address(TEXT.0 + 0xa000);
const SYSTEM_CALLS: u64 = 300;

pub type Meanwhile = Box<dyn FnMut(&mut Fake)>;

pub struct Fake {
    pub ram: Vec<u8>,
    /// The offset of each word that means something.
    pub written: Vec<usize>,
    /// What the guest does before each read.
    pub meanwhile: Option<Meanwhile>,
    pub revoked: bool,
    pub root: u64,
    next_table: u64,
    heap: Address,
}

impl Memory for Fake {
    fn read(&mut self, address: u64, into: &mut [u8]) -> io::Result<()> {
        if let Some(mut meanwhile) = self.meanwhile.take() {
            meanwhile(self);
            self.meanwhile = Some(meanwhile);
        }
        if self.revoked {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let bytes = self.ram.get(address as usize..).and_then(|rest| rest.get(..into.len()));
        into.copy_from_slice(bytes.ok_or(io::ErrorKind::InvalidInput)?);
        Ok(())
    }

    fn ram(&mut self) -> io::Result<Vec<Range<u64>>> {
        Ok(std::iter::once(0..self.ram.len() as u64).collect())
    }
}

pub fn handler(number: u64) -> Address {
    TEXT + 16 * number
}

impl Fake {
    /// With no process, module or socket yet.
    pub fn boot(version: Version, levels: u32) -> (Self, Kernel) {
        let root = ALIGNMENT + 0x10000;
        let mut fake = Self {
            ram: vec![0; 3 * ALIGNMENT as usize],
            written: Vec::new(),
            meanwhile: None,
            revoked: false,
            root,
            next_table: root + PAGE,
            heap: HEAP,
        };
        fake.set(DATA, Address(STACK_END_MAGIC));
        fake.map(levels, TEXT, 1, 0);
        fake.map(levels, DATA, 1, DATA.since(TEXT) | WRITABLE);
        fake.map(levels, HEAP, 1, HEAP.since(TEXT) | WRITABLE);
        fake.map(levels, IDT, 0, GATES.since(TEXT));
        fake.link_image(version);

        let kernel = Kernel::find(&mut fake).unwrap();
        let (globals, at) = (&kernel.globals, &kernel.offsets);
        for number in 0..SYSTEM_CALLS {
            fake.set(globals.sys_call_table + 8 * number, handler(number));
        }
        (0..256).for_each(|vector| fake.set_gate(vector, handler(vector)));
        let (kset, pids) = (fake.allocate(), fake.allocate());
        fake.set(globals.module_kset, kset);
        fake.set(globals.init_pid_ns + at.namespace_pids, pids + 2);
        for head in [globals.init_task + at.task_tasks, globals.modules, kset + at.kset_list] {
            fake.set(head, head);
            fake.set(head + 8, head);
        }
        for buckets in [
            globals.tcp_hashinfo + at.connected_buckets,
            globals.tcp_hashinfo + at.listening_buckets,
            globals.udp_table + at.udp_buckets,
        ] {
            let bucket = fake.allocate();
            fake.set(buckets, bucket);
        }
        (fake, kernel)
    }

    fn link_image(&mut self, version: Version) {
        let (jumps, calls, types) = (RODATA, RODATA + 64, RODATA + PAGE);
        for (entry, code) in
            [(jumps, LONG_BRANCH), (jumps + 16, SHORT_BRANCH), (calls, STATIC_CALL)]
        {
            self.put(entry, &(code.since(entry) as u32).to_le_bytes());
            self.put(entry + 4, &((code + 0x40).since(entry + 4) as u32).to_le_bytes());
        }
        self.put(LONG_BRANCH, &NOP5);
        self.put(SHORT_BRANCH, &NOP2);
        let btf = formats::btf(version, SYSTEM_CALLS as u32);
        self.put(types, &btf);

        let globals = (0..).zip(Globals::KEYS).map(|(n, name)| (GATES + (n + 1) * PAGE, *name));
        let globals: Vec<_> = globals.collect();
        let state = globals.iter().find(|global| global.1 == "system_state").unwrap().0;
        self.put(state, &[3]);
        let others = [
            (TEXT, "_stext"),
            (LSM_HOOK, "bpf_lsm_file_open"),
            (TEXT + TEXT_SIZE, "_etext"),
            (jumps, "__start___jump_table"),
            (jumps + 32, "__stop___jump_table"),
            (calls, "__start_static_call_sites"),
            (calls + 8, "__stop_static_call_sites"),
            (types, "__start_BTF"),
            (types + btf.len() as u64, "__stop_BTF"),
            (TEXT + self.root, "init_top_pgt"),
            (HEAP - PAGE, "early_idt_handler_array"),
        ];
        let symbols = (globals.into_iter().chain(others).map(|(at, name)| (at, name.to_string())))
            .chain((0..SYSTEM_CALLS).map(|n| (handler(n), format!("__x64_sys_{n}"))))
            .chain([(TEXT + 0x7000, "long".repeat(50))]);
        self.put(RODATA + 16 * PAGE, &formats::kallsyms(version, symbols.collect()));
    }

    fn map(&mut self, levels: u32, address: Address, leaf_level: u32, leaf: u64) {
        let slot = |table, level| TEXT + table + 8 * ((address.0 >> (12 + 9 * level)) & 511);
        let mut table = self.root;
        for level in (leaf_level + 1..levels).rev() {
            if self.get(slot(table, level)).is_null() {
                self.set(slot(table, level), Address(self.next_table | PRESENT | WRITABLE));
                self.next_table += PAGE;
            }
            table = self.get(slot(table, level)).0 & FRAME_MASK;
        }
        let large = if leaf_level > 0 { LARGE } else { 0 };
        self.set(slot(table, leaf_level), Address(leaf | PRESENT | large));
    }

    pub fn put(&mut self, address: Address, bytes: &[u8]) {
        let offset = address.since(TEXT) as usize;
        self.ram[offset..][..bytes.len()].copy_from_slice(bytes);
        self.written.extend((offset..offset + bytes.len()).step_by(8));
    }

    pub fn set(&mut self, address: Address, value: Address) {
        self.put(address, &value.0.to_le_bytes());
    }

    pub fn get(&self, address: Address) -> Address {
        Address(crate::memory::u64_at(&self.ram, address.since(TEXT) as usize).unwrap())
    }

    pub fn set_gate(&mut self, vector: u64, Address(handler): Address) {
        let (low, high) = (u128::from(handler & 0xffff), u128::from(handler >> 16));
        self.put(GATES + 16 * vector, &(low | (0x8e00_0010 << 16) | (high << 48)).to_le_bytes());
    }

    pub fn allocate(&mut self) -> Address {
        self.heap = self.heap + PAGE;
        self.heap
    }

    pub fn link(&mut self, head: Address, node: Address) {
        let last = self.get(head + 8);
        for (field, value) in [(node, head), (node + 8, last), (last, node), (head + 8, node)] {
            self.set(field, value);
        }
    }

    pub fn unlink(&mut self, node: Address) {
        let (next, previous) = (self.get(node), self.get(node + 8));
        self.set(previous, next);
        self.set(next + 8, previous);
    }

    /// The task's own page also serves as its `struct pid` and its credentials.
    pub fn fork(&mut self, kernel: &Kernel, task: Address, pid: u64, name: &[u8]) {
        let (at, own) = (&kernel.offsets, task + 2048);
        self.set(task + at.task_tgid, Address(pid));
        self.put(task + at.task_comm, name);
        self.set(task + at.task_parent, kernel.globals.init_task);
        self.set(task + at.task_cred, own);
        self.link(kernel.globals.init_task + at.task_tasks, task + at.task_tasks);
        self.set(own + at.pid_numbers, Address(pid));
        self.set(own + at.pid_tasks + 8, task + at.task_pid_links + 16);
        self.set(self.pid_slot(kernel, pid), own);
    }

    pub fn exit(&mut self, kernel: &Kernel, task: Address) {
        let pid = self.get(task + kernel.offsets.task_tgid).0;
        self.set(self.pid_slot(kernel, pid), Address(0));
        self.unlink(task + kernel.offsets.task_tasks);
    }

    pub fn pid_slot(&self, kernel: &Kernel, pid: u64) -> Address {
        let node = self.get(kernel.globals.init_pid_ns + kernel.offsets.namespace_pids) - 2;
        node + kernel.offsets.xa_slots + 8 * (pid % 64)
    }

    /// Its tree node is 2048 bytes in, and its sysfs entry 3072.
    pub fn load(&mut self, kernel: &Kernel, name: &[u8]) -> Address {
        let (at, module) = (&kernel.offsets, self.allocate());
        self.put(module + at.module_name, name);
        self.set(module + kernel.module_parts.base, module);
        for &size in &kernel.module_parts.sizes {
            self.set(module + size, Address(PAGE));
        }
        self.link(kernel.globals.modules, module + at.module_list);
        let (root, node) = (kernel.globals.mod_tree + at.mod_tree_root, module + 2048);
        self.set(node + at.mod_tree_module, module);
        self.set(node + at.mod_tree_link + 8, self.get(root));
        self.set(root, node + at.mod_tree_link);
        let (kset, entry) = (self.get(kernel.globals.module_kset), module + 3072);
        self.set(entry + at.kobject_module, module);
        self.link(kset + at.kset_list, entry + at.kobject_link);
        module
    }

    /// A TCP socket on 127.0.0.1, in the table of listeners, and open in `task` if there is one.
    pub fn listen(&mut self, kernel: &Kernel, task: Option<Address>, port: u16) -> Address {
        let (at, sock) = (&kernel.offsets, self.allocate());
        for (field, value) in [
            (at.sock_family, 2),
            (at.sock_type, 1),
            (at.sock_protocol, 6),
            (at.sock_state, 10),
            (at.sock_local_port, port.into()),
            (at.sock_local_v4, 0x0100_007f),
        ] {
            self.set(sock + field, Address(value));
        }
        let head = self.get(kernel.globals.tcp_hashinfo + at.listening_buckets) + at.listening_head;
        self.set(sock + at.sock_link, self.get(head));
        self.set(head, sock + at.sock_link);
        if let Some(task) = task {
            let [files, table, array, file, socket] = [(); 5].map(|()| self.allocate());
            for (field, value) in [
                (task + at.task_files, files),
                (files + at.files_table, table),
                (table + at.fd_count, Address(4)),
                (table + at.fd_array, array),
                (array + 24, file),
                (file + at.file_operations, kernel.globals.socket_file_ops),
                (file + at.file_private, socket),
                (socket + at.socket_sock, sock),
            ] {
                self.set(field, value);
            }
        }
        sock
    }
}
