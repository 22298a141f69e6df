use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use elf::ElfBytes;
use elf::abi::{ET_CORE, NT_PRSTATUS, PT_LOAD};
use elf::endian::LittleEndian;
use elf::note::Note;
use ssc_proto::dump::{Dump, MAX_RANGES, Registers};

use crate::tenant::Tenant;

const HIGH: u64 = 1 << 32;
const RAM: [Range<u64>; 3] = [0..0x1000, 0x1000..0xa0000, HIGH..HIGH + (16 << 20)];
const BANNER: &[u8] = b"Linux version 6.1.2 (mock)\0";

fn dumpable() -> Tenant {
    let tenant = Tenant::logged_in();
    let general = std::array::from_fn(|index| 100 + index as u64);
    let first =
        Registers { general, rip: 0xfeed, segments: [1, 2, 3, 4, 5, 6], ..Registers::default() };
    let vcpus = vec![first, Registers { cr3: 0x7000, ..Registers::default() }];
    tenant.host().delegated.dump = Some(Dump { ram: RAM.into(), vcpus });
    tenant.host().delegated.extents = vec![(0xffe, b"span".into()), (HIGH + 0x2000, BANNER.into())];
    tenant
}

#[test]
fn a_dump_is_a_private_sparse_elf_core() {
    let tenant = dumpable();
    tenant.ok("dump-core vm core");
    let metadata = fs::metadata(tenant.path("core")).unwrap();
    assert!(metadata.mode() & 0o777 == 0o600 && metadata.blocks() * 512 < 1 << 20);

    let bytes = fs::read(tenant.path("core")).unwrap();
    let core = ElfBytes::<LittleEndian>::minimal_parse(&bytes).unwrap();
    assert_eq!(core.ehdr.e_type, ET_CORE);
    let (loads, notes): (Vec<_>, Vec<_>) =
        core.segments().unwrap().iter().partition(|segment| segment.p_type == PT_LOAD);
    assert!(loads.iter().map(|load| load.p_paddr..load.p_paddr + load.p_filesz).eq(RAM));
    let [a, b, c] = [0, 1, 2].map(|index| core.segment_data(&loads[index]).unwrap());
    assert!(a.ends_with(b"sp") && b.starts_with(b"an") && c[0x2000..].starts_with(BANNER));

    let notes = core.segment_data_as_notes(&notes[0]).unwrap().map(|note| match note {
        Note::Unknown(note) => note,
        other => panic!("{other:?}"),
    });
    let notes: Vec<_> = notes.collect();
    let [first, _, second, cr3] = &notes[..] else { panic!("{notes:?}") };
    assert_eq!([first.n_type, second.n_type], [NT_PRSTATUS; 2]);
    assert_eq!(cr3.desc, 0x7000u64.to_le_bytes());
    // The order of Linux's user_regs_struct.
    let general = [115, 114, 113, 112, 104, 101, 111, 110, 109, 108, 100, 102, 103, 105, 106];
    let rest = [u64::MAX, 0xfeed, 1, 0, 107, 6, 0, 0, 2, 3, 4, 5];
    let expected: Vec<_> = general.into_iter().chain(rest).flat_map(u64::to_le_bytes).collect();
    assert_eq!(first.desc[112..328], expected);

    tenant.fails("dump-core vm core", "--replace");
    tenant.fails("dump-core vm absent/core", "cannot write");
}

#[test]
fn a_malformed_or_short_dump_leaves_the_old_file() {
    let tenant = dumpable();
    tenant.write("out/core", "old");
    let refused = |expected| {
        tenant.fails("dump-core vm out/core --replace", expected);
        assert_eq!(fs::read(tenant.path("out/core")).unwrap(), b"old");
        assert_eq!(fs::read_dir(tenant.path("out")).unwrap().count(), 1);
    };
    let set = |ram| tenant.host().delegated.dump.as_mut().unwrap().ram = ram;
    let [low, middle, high] = RAM;
    for ram in [
        vec![],
        vec![high.clone(), low.clone()],
        vec![low.clone(), 0..0x2000],
        vec![low.clone(), 0x1001..0x2000],
        vec![low.clone(), HIGH..u64::MAX - 0xfff],
        (0..=MAX_RANGES as u64).map(|page| page << 12..(page + 1) << 12).collect(),
    ] {
        set(ram);
        refused("malformed");
    }
    set(vec![low.clone(), high]);
    refused("outside the VM's RAM");
    set(vec![low, middle]);
    refused("beyond");
    set(RAM.into());
    tenant.host().delegated.cut = true;
    refused("closed early");
    tenant.host().delegated.cut = false;
    tenant.ok("dump-core vm out/core --replace");
}
