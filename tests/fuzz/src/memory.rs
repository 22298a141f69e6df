//! A guest's memory. The input is a list of changes to a small kernel, twelve bytes for each. The
//! bytes that are left over choose the kernel, and what is done with it.

use std::cell::RefCell;

use ssc_memscan::fake::{Fake, TEXT, Version};
use ssc_memscan::{
    Address, Baseline, Kernel, Result, modules, name_addresses, processes, scan, sockets,
};

use crate::assert_printable;

struct Guest {
    fake: Fake,
    kernel: Kernel,
    baseline: Baseline,
}

thread_local! {
    static GUESTS: RefCell<[Guest; 2]> =
        RefCell::new([guest(Version::V6_12, 4), guest(Version::V6_1, 5)]);
}

fn guest(version: Version, levels: u32) -> Guest {
    let (mut fake, kernel) = Fake::boot(version, levels);
    for pid in 1..4 {
        let task = fake.allocate();
        fake.fork(&kernel, task, pid, b"init");
        fake.listen(&kernel, Some(task), 80 + pid as u16);
        fake.load(&kernel, b"loop");
    }
    // Far more words are in its image than in its structures, which so come first.
    fake.written.sort_by_key(|at| std::cmp::Reverse(*at));
    fake.written.dedup();
    let baseline = Baseline::learn(&mut fake, &kernel).unwrap();
    Guest { fake, kernel, baseline }
}

/// Listing is by far the quickest, and would get few turns if each input did all three.
fn inspect(fake: &mut Fake, kernel: &Kernel, baseline: &Baseline, job: usize) -> Result<()> {
    match job {
        0 => Kernel::find(fake).and_then(|found| Baseline::learn(fake, &found)).map(drop),
        1 => {
            let mut findings = scan(fake, kernel, baseline)?;
            name_addresses(fake, kernel, &mut findings);
            findings.iter().for_each(|finding| assert_printable(&finding.text));
            Ok(())
        }
        _ => {
            processes(fake, kernel)?.iter().for_each(|process| assert_printable(&process.name));
            modules(fake, kernel)?.iter().for_each(|module| assert_printable(&module.name));
            sockets(fake, kernel).map(drop)
        }
    }
}

pub fn run(changes: &[u8]) -> bool {
    GUESTS.with_borrow_mut(|guests| {
        let Guest { fake, kernel, baseline } = &mut guests[changes.len() % 2];
        let (count, mut undo) = (fake.written.len(), Vec::new());
        for change in changes.chunks_exact(12).take(64) {
            let word = |n: u64| TEXT + fake.written[n as usize % count] as u64;
            let value = u64::from_le_bytes(change[4..].try_into().unwrap());
            let index = u16::from_le_bytes([change[2], change[3]]) >> (change[1] % 16);
            let at = word(index.into());
            let new = match change[0] % 4 {
                0 => Address(fake.get(at).0 ^ value),
                1 => Address(value),
                2 => fake.get(word(value)),
                _ => word(value),
            };
            undo.push((at, fake.get(at)));
            fake.set(at, new);
        }
        let outcome = inspect(fake, kernel, baseline, changes.len() % 12 / 2);
        undo.into_iter().rev().for_each(|(at, old)| fake.set(at, old));
        fake.written.truncate(count);
        outcome.inspect_err(|error| assert_printable(error)).is_ok()
    })
}

pub fn seeds() -> Vec<Vec<u8>> {
    (48..60).map(|length| vec![0; length]).collect()
}
