//! Against made-up guests. `tests/test_memscan.py` has the real kernels.

use std::collections::VecDeque;
use std::rc::Rc;

use crate::btf::{Btf, kind};
use crate::fake::formats::BtfWriter;
use crate::fake::{self, DATA, Fake, TEXT, Version, handler};
use crate::locate::{ALIGNMENT, STACK_END_MAGIC};
use crate::space::{FRAME_MASK, PAGE, PRESENT, WRITABLE};
use crate::*;

const WILD: Address = Address(0xffff_8888_dead_0000);

struct Guest {
    fake: Fake,
    kernel: Rc<Kernel>,
    baseline: Baseline,
    tasks: [Address; 3],
    module: Address,
    sock: Address,
}

impl Guest {
    fn new() -> Self {
        Self::of(Version::V6_12, 4)
    }

    fn of(version: Version, levels: u32) -> Self {
        let (mut fake, kernel) = Fake::boot(version, levels);
        let tasks = [(); 3].map(|()| fake.allocate());
        fake.fork(&kernel, tasks[0], 1, b"init");
        fake.fork(&kernel, tasks[1], 2, b"\x1b[2J\n\xff");
        fake.fork(&kernel, tasks[2], 3, b"sixteen-bytes-ofname");
        let module = fake.load(&kernel, b"loop");
        let sock = fake.listen(&kernel, Some(tasks[0]), 80);
        fake.listen(&kernel, None, 2049);
        let baseline = Baseline::learn(&mut fake, &kernel).unwrap();
        Self { fake, kernel: kernel.into(), baseline, tasks, module, sock }
    }

    fn findings(&mut self) -> Vec<String> {
        let mut findings = scan(&mut self.fake, &self.kernel, &self.baseline).unwrap();
        name_addresses(&mut self.fake, &self.kernel, &mut findings);
        findings.iter().map(|finding| format!("{}: {}", finding.kind, finding.text)).collect()
    }

    #[track_caller]
    fn finds_only(&mut self, start: &str, end: &str) {
        let found = self.findings();
        assert!(matches!(&found[..], [f] if f.starts_with(start) && f.ends_with(end)), "{found:?}");
    }
}

fn random(mut state: u64) -> impl FnMut() -> u64 {
    move || {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        (state ^ (state >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
    }
}

#[test]
fn lists_a_clean_guest_of_each_layout() {
    for (version, levels) in [(Version::V6_12, 4), (Version::V6_12, 5), (Version::V6_1, 4)] {
        let mut guest = Guest::of(version, levels);
        assert_eq!(guest.findings(), [""; 0]);
        let Guest { fake, kernel, module, .. } = &mut guest;
        assert_eq!(kernel.paging.levels, levels);
        let names: Vec<_> = processes(fake, kernel).unwrap().into_iter().map(|p| p.name).collect();
        assert_eq!(names, ["init", r"\x1b[2J\n\xff", "sixteen-bytes-of"]);
        let module = Module { name: "loop".into(), address: *module, size: 8192, hidden: false };
        assert_eq!(modules(fake, kernel).unwrap(), [module]);
        let sockets = sockets(fake, kernel).unwrap();
        let seen: Vec<_> = sockets.iter().map(|s| (s.local.as_deref(), s.owners.len())).collect();
        assert_eq!(seen, [(Some("127.0.0.1:2049"), 0), (Some("127.0.0.1:80"), 1)]);
    }
}

#[test]
fn waits_for_the_boot_to_end() {
    let Guest { mut fake, kernel, .. } = Guest::new();
    fake.put(kernel.globals.system_state, &[2]);
    assert!(matches!(Kernel::find(&mut fake), Err(Error::Booting)));
    fake.put(kernel.globals.system_state, &[3]);
    let text_entry = TEXT + fake.root + 2 * PAGE + 8 * 37;
    fake.set(text_entry, fake.get(text_entry) + WRITABLE);
    assert!(matches!(Kernel::find(&mut fake), Err(Error::Booting)));
    fake.set(DATA, Address(0));
    assert!(matches!(Kernel::find(&mut fake), Err(Error::NoKernel)));
}

#[test]
fn a_read_only_page_in_the_freed_gap_is_not_taken_for_rodata() {
    let Guest { mut fake, .. } = Guest::new();
    let (text_entry, table) = (TEXT + fake.root + 2 * PAGE + 8 * 37, fake.allocate());
    for page in 0..512 {
        let access = if page == 510 { WRITABLE } else { 0 };
        fake.set(table + 8 * page, Address((page * PAGE) | PRESENT | access));
    }
    fake.set(text_entry, Address(table.since(TEXT) | PRESENT | WRITABLE));
    Kernel::find(&mut fake).unwrap();
}

#[test]
fn ignores_a_copy_of_the_kernel_and_refuses_a_working_forgery() {
    let Guest { mut fake, kernel, .. } = Guest::new();
    let (size, root) = (fake.ram.len() as u64, fake.root);
    fake.ram.extend_from_within(..);
    assert_eq!(fake.get(DATA + size).0, STACK_END_MAGIC);
    assert_eq!(Kernel::find(&mut fake).unwrap().paging, kernel.paging);

    for entry in (root..root + 3 * PAGE).step_by(8).map(|entry| TEXT + size + entry) {
        if fake.get(entry).0 & FRAME_MASK != 0 {
            fake.set(entry, fake.get(entry) + size);
        }
    }
    assert!(matches!(Kernel::find(&mut fake), Err(Error::TwoKernels(ALIGNMENT, _))));
}

#[test]
fn finds_hooked_tables() {
    let mut guest = Guest::new();
    let entry = guest.kernel.globals.sys_call_table + 8 * 59;
    guest.fake.set(entry, handler(60));
    guest.finds_only("syscall-hook: system call 59 ", "(__x64_sys_60+0x0)");
    guest.fake.set(entry, handler(59));
    guest.fake.set_gate(14, handler(15));
    guest.finds_only("idt-hook: the gate of interrupt 14 ", "(__x64_sys_15+0x0)");
}

#[test]
fn finds_hooks_that_came_before_the_first_look_until_they_go() {
    let mut guest = Guest::new();
    let entry = guest.kernel.globals.sys_call_table + 8 * 299;
    guest.fake.set(entry, WILD);
    guest.fake.set_gate(255, WILD);
    guest.baseline = Baseline::learn(&mut guest.fake, &guest.kernel).unwrap();
    assert_eq!(guest.findings().len(), 2);
    guest.fake.set(entry, handler(299));
    guest.finds_only("idt-hook", "(outside the kernel)");
}

#[test]
fn allows_only_the_kernels_own_patches_of_text() {
    let mut guest = Guest::new();
    for (site, honest) in [
        (fake::LONG_BRANCH, &[0xe9, 0x3b, 0, 0, 0][..]),
        (fake::LONG_BRANCH, &[0xcc]),
        (fake::SHORT_BRANCH, &[0xeb, 0x3e]),
        (fake::STATIC_CALL, &[0xe8, 1, 2, 3, 4]),
        (fake::LSM_HOOK, &[0xe8, 1, 2, 3, 4]),
    ] {
        guest.fake.put(site, honest);
        assert_eq!(guest.findings(), [""; 0]);
    }
    for (site, byte) in [
        (fake::LONG_BRANCH + 4, 1),
        (fake::SHORT_BRANCH + 1, 0x3f),
        (fake::SHORT_BRANCH + 2, 1),
        (fake::STATIC_CALL + 5, 1),
        (TEXT + (1 << 20) + 999, 1),
    ] {
        let before = guest.fake.get(site);
        guest.fake.put(site, &[byte]);
        guest.finds_only("text-changed", ")");
        guest.fake.set(site, before);
    }
}

#[test]
fn a_flood_of_findings_is_cut_short() {
    let mut guest = Guest::new();
    (0..100).for_each(|vector| guest.fake.set_gate(vector, WILD));
    assert_eq!(guest.findings()[16..], ["idt-hook: and 84 more of this kind"]);
}

#[test]
fn finds_a_hidden_process_and_still_lists_its_sockets() {
    let mut guest = Guest::new();
    guest.fake.unlink(guest.tasks[0] + guest.kernel.offsets.task_tasks);
    guest.finds_only("hidden-process: process 1 (init)", "");
    assert!(processes(&mut guest.fake, &guest.kernel).unwrap()[0].hidden);
    assert_eq!(sockets(&mut guest.fake, &guest.kernel).unwrap()[1].owners[0].pid, 1);
}

#[test]
fn finds_a_hidden_module_by_either_view() {
    let mut guest = Guest::new();
    guest.fake.put(guest.module + guest.kernel.offsets.module_state, &[3]);
    guest.finds_only("hidden-module: module loop ", "");

    let mut guest = Guest::new();
    guest.fake.unlink(guest.module + guest.kernel.offsets.module_list);
    guest.fake.unlink(guest.module + 3072 + guest.kernel.offsets.kobject_link);
    guest.finds_only("hidden-module: module loop ", "");
}

#[test]
fn processes_that_come_and_go_between_reads_are_not_hidden() {
    let mut guest = Guest::new();
    let kernel = guest.kernel.clone();
    let mut free: Vec<_> = (0..8).map(|_| guest.fake.allocate()).collect();
    let (mut next, mut live, mut pid) = (random(1), VecDeque::new(), 0);
    guest.fake.meanwhile = Some(Box::new(move |fake| match next() % 16 {
        0 if !free.is_empty() => {
            pid += 1;
            live.push_back(free.pop().unwrap());
            fake.fork(&kernel, live[live.len() - 1], 64 * pid + 8 + pid % 32, b"brief");
        }
        1 if !live.is_empty() => {
            free.extend(live.pop_front());
            fake.exit(&kernel, free[free.len() - 1]);
        }
        _ => {}
    }));
    let mut most = 0;
    for _ in 0..2000 {
        let listed = processes(&mut guest.fake, &guest.kernel).unwrap();
        assert!(listed.iter().map(|p| p.pid).take(3).eq([1, 2, 3]));
        assert!(listed.iter().all(|p| !p.hidden), "{listed:?}");
        most = most.max(listed.len());
    }
    assert!(most > 8);
}

#[test]
fn loops_and_wild_pointers_are_errors_and_leave_the_other_checks_working() {
    let Guest { kernel, tasks, module, sock, fake, .. } = Guest::new();
    let at = &kernel.offsets;
    let pid_node = fake.get(kernel.globals.init_pid_ns + at.namespace_pids);
    let tree_node = module + 2048 + at.mod_tree_link;
    for (field, back) in [
        (tasks[2] + at.task_tasks, tasks[1] + at.task_tasks),
        (fake.pid_slot(&kernel, 9), pid_node),
        (module + at.module_list, module + at.module_list),
        (tree_node + 16, tree_node),
        (sock + at.sock_link, sock + at.sock_link),
    ] {
        for (value, complaint) in [(back, "loops"), (WILD, "not mapped")] {
            let mut guest = Guest::new();
            guest.fake.set(field, value);
            let fake = &mut guest.fake;
            let error = sockets(fake, &kernel).and_then(|_| modules(fake, &kernel)).unwrap_err();
            assert!(error.to_string().contains(complaint), "{error}");
            guest.fake.set_gate(3, WILD);
            let found = guest.findings();
            assert!(found[0].starts_with("idt-hook"));
            assert!(field == sock + at.sock_link || found[1].starts_with("unreadable"));
        }
    }
}

#[test]
fn huge_counts_and_endless_lists_are_errors() {
    let Guest { mut fake, kernel, .. } = Guest::new();
    let at = &kernel.offsets;
    fake.set(kernel.globals.udp_table + at.udp_mask, Address(u32::MAX.into()));
    assert!(matches!(sockets(&mut fake, &kernel), Err(Error::TooMany("hash buckets"))));

    let start = DATA + ALIGNMENT + (1 << 19);
    for node in 0..70_000 {
        fake.link(kernel.globals.modules, start + 16 * node);
    }
    assert!(matches!(modules(&mut fake, &kernel), Err(Error::TooMany(_))));
}

#[test]
fn work_that_is_within_each_limit_is_still_bounded_in_all() {
    let Guest { mut fake, kernel, tasks, .. } = Guest::new();
    let at = &kernel.offsets;
    let files = fake.get(tasks[0] + at.task_files);
    let table = fake.get(files + at.files_table);
    fake.set(table + at.fd_array, DATA + ALIGNMENT + (1 << 20));
    fake.set(table + at.fd_count, Address(1 << 17));
    for pid in 4..200 {
        let task = fake.allocate();
        fake.fork(&kernel, task, pid, b"many");
        fake.set(task + at.task_files, files);
    }
    assert!(matches!(sockets(&mut fake, &kernel), Err(Error::Exhausted)));
}

#[test]
fn types_that_contain_themselves_are_errors() {
    let mut writer = BtfWriter::default();
    writer.structure("fan", &[("", 1, 0); 1000]);
    writer.add("ring", kind::TYPEDEF, 0, &[2]);
    writer.structure("holder", &[("ring", 2, 4)]);
    let bytes = writer.finish();
    let btf = Btf::parse(&bytes).unwrap();
    assert_eq!(btf.offset("holder.ring").unwrap(), 4);
    assert!(btf.offset("fan.missing").is_err() && btf.offset("holder.ring.inner").is_err());
}

#[test]
fn a_revocation_is_an_error_and_no_finding() {
    let mut guest = Guest::new();
    guest.fake.revoked = true;
    assert!(matches!(scan(&mut guest.fake, &guest.kernel, &guest.baseline), Err(Error::Access(_))));
    assert!(matches!(Kernel::find(&mut guest.fake), Err(Error::Access(_))));
}

#[test]
fn random_corruption_never_panics() {
    let Guest { mut fake, .. } = Guest::new();
    let (mut next, clean, written) = (random(2), fake.ram.clone(), fake.written.clone());
    // The image has far more words than the structures, so each gets half of the rounds.
    let parts: (Vec<_>, Vec<_>) = written.iter().partition(|&&at| at < ALIGNMENT as usize);
    let (mut worked, mut failed) = (0, 0);
    for round in 0..600 {
        fake.ram.copy_from_slice(&clean);
        let words: &[usize] = if round % 2 == 0 { &parts.0 } else { &parts.1 };
        for _ in 0..1 + next() % 24 {
            let [word, other] =
                [next(), next()].map(|n| TEXT + words[n as usize % words.len()] as u64);
            let value = match next() % 5 {
                0 => Address(next()),
                1 => Address(u64::MAX >> (next() % 64)),
                2 => Address(fake.get(word).0 ^ (1 << (next() % 64))),
                3 => fake.get(other),
                _ => other,
            };
            fake.set(word, value);
        }
        let outcome = Kernel::find(&mut fake).and_then(|kernel| {
            let baseline = Baseline::learn(&mut fake, &kernel)?;
            let mut findings = scan(&mut fake, &kernel, &baseline)?;
            name_addresses(&mut fake, &kernel, &mut findings);
            processes(&mut fake, &kernel)?;
            modules(&mut fake, &kernel)?;
            sockets(&mut fake, &kernel)
        });
        *(if outcome.is_ok() { &mut worked } else { &mut failed }) += 1;
    }
    assert!(worked > 50 && failed > 50, "{worked} worked and {failed} failed");
}
