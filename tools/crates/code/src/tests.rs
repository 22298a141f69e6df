use std::io::Write;

use elf::ElfBytes;

use crate::image::Elf;
use crate::page::{self, Page};
use crate::{Counts, Database, MAGIC, Mode, PAGE, Writer};

/// A real program, and the page that has its first instruction.
fn program() -> (Vec<u8>, [u8; PAGE]) {
    let file = std::fs::read("/bin/sh").unwrap();
    let elf: Elf = ElfBytes::minimal_parse(&file).unwrap();
    let page = file[elf.ehdr.e_entry as usize / PAGE * PAGE..][..PAGE].try_into().unwrap();
    (file, page)
}

fn cpio(name: &str, body: &[u8]) -> Vec<u8> {
    let header =
        format!("070701{:048}{:08x}{:032}{:08x}{:08}{name}\0", 0, body.len(), 0, name.len() + 1, 0);
    let padded = |bytes: &[u8]| [bytes, &[0; 3][..bytes.len().wrapping_neg() % 4]].concat();
    [padded(header.as_bytes()), padded(body)].concat()
}

fn written(name: &str, file: &[u8]) -> Vec<u8> {
    let mut writer = Writer::default();
    writer.add(name, file).unwrap();
    assert_eq!(writer.counts, Counts { programs: 1, ..Counts::default() });
    writer.finish().unwrap()
}

fn read(file: &[u8]) -> anyhow::Result<Database> {
    let mut database = Database::default();
    database.add(file).map(|()| database)
}

#[test]
fn a_programs_page_is_known_only_whole_and_only_in_user_mode() {
    let (file, page) = program();
    let database = read(&written("/bin/sh", &file)).unwrap();
    assert_eq!(database.identify(&page, Mode::User), Some("/bin/sh"));
    assert_eq!(database.identify(&page, Mode::Kernel), None);
    for at in 0..PAGE {
        let mut changed = page;
        changed[at] ^= 1;
        assert_eq!(database.identify(&changed, Mode::User), None, "{at}");
    }
}

#[test]
fn just_the_bytes_that_vary_are_left_out() {
    let (_, page) = program();
    let varies: Vec<_> = (0..PAGE).map(|at| matches!(at, 0 | 9..14 | 900..1500 | 4094..)).collect();
    let known = Page::new(Mode::Kernel, &page, &varies).unwrap();
    for at in 0..PAGE {
        let mut changed = page;
        changed[at] ^= 0x80;
        let is_found = page::keys(&changed).any(|key| key == known.key);
        let is_same = page::digest(&changed, &known.runs) == Some(known.digest);
        assert_eq!(is_found && is_same, varies[at], "{at}");
    }
}

#[test]
fn a_page_needs_no_fixed_word_but_does_need_fixed_bytes() {
    let (_, page) = program();
    let varies: Vec<_> = (0..PAGE).map(|at| at % 8 < 5).collect();
    let known = Page::new(Mode::Kernel, &page, &varies).unwrap();
    assert!(page::keys(&[0xcc; PAGE]).any(|key| key == known.key));
    assert!(Page::new(Mode::Kernel, &page, &[true; PAGE]).is_none());
}

#[test]
fn every_part_of_an_initramfs_is_read() {
    let (file, page) = program();
    let archive = cpio("./bin/sh", &file);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut xz = xz2::write::XzEncoder::new(Vec::new(), 0);
    gzip.write_all(&archive).unwrap();
    xz.write_all(&archive).unwrap();
    let zstd = zstd::encode_all(&archive[..], 1).unwrap();
    for packed in [gzip.finish().unwrap(), xz.finish().unwrap(), zstd, archive] {
        let other = cpio("microcode", b"odd");
        let whole = [&other[..], &[0; 512], &packed, &[0; 3], &other].concat();
        let database = read(&written("initrd", &whole)).unwrap();
        assert_eq!(database.identify(&page, Mode::User), Some("initrd:/bin/sh"));
        assert!(Writer::default().add("initrd", &packed[..packed.len() / 2]).is_err());
    }
}

#[test]
fn a_damaged_or_later_database_is_refused() {
    let good = written("/bin/sh", &program().0);
    let changed = |at: usize| [&good[..at], &[good[at] + 1], &good[at + 1..]].concat();
    let error = |file: &[u8]| read(file).err().unwrap().to_string();
    assert!(error(&good[..good.len() - 1]).contains("cut short"));
    assert!(
        error(&[&good[..good.len() - 1], &[!good[good.len() - 1]]].concat()).contains("damaged")
    );
    assert!(error(&changed(MAGIC.len())).contains("later release"));
}

#[test]
fn a_database_of_version_1_still_opens() {
    let page = std::array::from_fn(|at| (at * at / 7) as u8);
    let database = read(include_bytes!("../tests/version-1.code")).unwrap();
    assert_eq!(database.identify(&page, Mode::Kernel), Some("fixture"));
}
