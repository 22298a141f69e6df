use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::SystemTime;

use ssc_proto::admin::{Quota, Terms};
use ssc_proto::spec::MAX_RAMDISK;
use ssc_proto::{DomId, extents, wire};

use super::*;
use crate::ledger::tests::{ALICE, BOB, Books, cause, name, vm};
use crate::sync::lock;

const MIB: u64 = 1 << 20;

/// A peer that has sent all it will, and ignores replies.
struct Sent<'a>(&'a [u8]);

impl Read for Sent<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Sent<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn packed(offset: u64, bytes: &[u8]) -> Vec<u8> {
    let mut stream = Vec::new();
    let mut sender = extents::Sender::new(&mut stream, 1).unwrap();
    sender.send(offset, bytes).and_then(|()| sender.finish()).unwrap();
    stream
}

fn exported(shelf: Shelf, volume: &str) -> Vec<u8> {
    let mut stream = Vec::new();
    shelf.export(&name(volume), &mut stream).unwrap();
    let stream = &mut &stream[..];
    let size: u64 = wire::outcome(stream).unwrap();
    let mut contents = vec![0; size as usize];
    extents::receive(stream, size, |at, bytes| (&mut contents[at as usize..]).write_all(bytes))
        .unwrap();
    contents
}

fn put(shelf: Shelf, image: u8, size: u64) -> Result<(), Fault> {
    shelf.put_image(Digest([image; 32]), size, &mut Sent(&vec![image; size as usize]))
}

fn limit(books: &Books, bytes: u64) {
    books.set(ALICE, Terms { disk_bytes: Some(Quota::AtMost(bytes)), ..Terms::default() }).unwrap();
}

fn incoming(books: &Books) -> usize {
    fs::read_dir(books.folder.path().join("storage").join(INCOMING)).unwrap().count()
}

#[test]
fn an_import_is_sparse_and_exports_as_it_came() {
    let books = Books::new();
    let (shelf, origin) = (books.shelf(ALICE), Some(Digest([7; 32])));
    let mut contents = vec![0; 8 * MIB as usize + 513];
    for at in [70_000, 5 * MIB as usize, contents.len() - 1] {
        contents[at] = 9;
    }
    let (size, stream) = (contents.len() as u64, packed(0, &contents));
    shelf.import(&name("root"), size, origin, false, &mut Sent(&stream)).unwrap();

    let listed = shelf.volumes().unwrap().remove(0);
    assert_eq!((listed.size, listed.origin, listed.in_use), (size, origin, false));
    assert!(listed.allocated < MIB, "{}", listed.allocated);
    assert!(exported(shelf, "root") == contents);
    assert_eq!(cause(books.shelf(BOB).export(&name("root"), &mut Vec::new())), Cause::NotFound);
}

#[test]
fn a_cut_off_import_leaves_the_old_volume_and_nothing_else() {
    let books = Books::new();
    let shelf = books.shelf(ALICE);
    let import = |volume, stream: &[u8], replace| {
        shelf.import(&name(volume), 512, None, replace, &mut Sent(stream))
    };
    let (old, new) = (packed(0, &[1; 512]), packed(0, &[2; 512]));
    import("root", &old, false).unwrap();
    assert_eq!(cause(import("root", &new, false)), Cause::DuplicateName);
    assert_eq!(cause(import("root", &new[..new.len() - 4], true)), Cause::Unreachable);
    assert_eq!(cause(import("other", &packed(1, &[2; 512]), false)), Cause::BadRequest);
    assert_eq!((shelf.volumes().unwrap().len(), incoming(&books)), (1, 0));
    assert_eq!(exported(shelf, "root"), [1; 512]);
    import("root", &new, true).unwrap();
    assert_eq!(exported(shelf, "root"), [2; 512]);
}

#[test]
fn a_restart_sweeps_what_was_arriving() {
    let books = Books::new();
    lock(&books.ledger).folder((&ALICE).into()).unwrap().draft().unwrap().keep().unwrap();
    assert_eq!(incoming(&books), 1);
    sweep(&books.folder.path().join("storage")).unwrap();
    assert_eq!(incoming(&books), 0);
}

#[test]
fn an_import_under_way_holds_its_name_and_its_share_of_the_quota() {
    let books = Books::new();
    let (shelf, root) = (books.shelf(ALICE), name("root"));
    limit(&books, 3 * MIB);
    shelf.create(&root, MIB).unwrap();
    thread::scope(|scope| {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        scope.spawn(move || shelf.import(&name("root"), 3 * MIB, None, true, &mut far));
        wire::outcome::<()>(&mut near).unwrap();
        assert_eq!(cause(shelf.create(&name("other"), MIB)), Cause::OverQuota);
        assert_eq!(cause(shelf.delete(&root)), Cause::InUse);
        assert_eq!(cause(books.admit(vm(ALICE, 2, &[("root", false)]))), Cause::InUse);
    });
    shelf.create(&name("other"), MIB).unwrap();
    books.admit(vm(ALICE, 2, &[("root", false)])).unwrap();
}

#[test]
fn each_copy_of_an_image_under_way_counts_against_the_quota() {
    let books = Books::new();
    let shelf = books.shelf(ALICE);
    limit(&books, 3 * MIB);
    thread::scope(|scope| {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        scope.spawn(move || shelf.put_image(Digest([1; 32]), 2 * MIB, &mut far));
        assert_eq!(wire::outcome(&mut near), Ok(true));
        assert_eq!(cause(put(shelf, 1, 2 * MIB)), Cause::OverQuota);
    });
    put(shelf, 1, 2 * MIB).unwrap();
}

#[test]
fn a_volume_only_grows_and_changes_only_while_no_vm_has_it() {
    let books = Books::new();
    let (shelf, root) = (books.shelf(ALICE), name("root"));
    limit(&books, 4 * MIB);
    shelf.create(&root, 2 * MIB).unwrap();
    books.admit(vm(ALICE, 2, &[("root", true)])).unwrap();
    assert!(shelf.volumes().unwrap()[0].in_use);
    assert_eq!(cause(shelf.resize(&root, 4 * MIB)), Cause::InUse);
    assert_eq!(cause(shelf.delete(&root)), Cause::InUse);
    assert_eq!(cause(shelf.export(&root, &mut Vec::new())), Cause::InUse);
    assert_eq!(cause(shelf.import(&root, MIB, None, true, &mut Sent(&[0; 4]))), Cause::InUse);

    lock(&books.ledger).release(DomId(2)).unwrap();
    assert_eq!(cause(shelf.resize(&root, MIB)), Cause::BadRequest);
    assert_eq!(cause(shelf.resize(&root, 5 * MIB)), Cause::OverQuota);
    assert_eq!(cause(shelf.resize(&root, u64::MAX)), Cause::OverLimit);
    shelf.resize(&root, 4 * MIB).unwrap();
    assert_eq!(shelf.volumes().unwrap()[0].size, 4 * MIB);
    shelf.delete(&root).unwrap();
    assert_eq!(cause(shelf.delete(&root)), Cause::NotFound);
}

#[test]
fn an_image_is_cached_whole_or_not_at_all_and_for_its_tenant_alone() {
    let books = Books::new();
    let (shelf, image) = (books.shelf(ALICE), Digest([1; 32]));
    assert_eq!(cause(shelf.put_image(image, 9, &mut Sent(&[1; 8]))), Cause::Unreachable);
    assert_eq!(cause(shelf.put_image(image, MAX_RAMDISK + 1, &mut Sent(&[]))), Cause::OverLimit);
    assert_eq!((cause(shelf.image(image)), incoming(&books)), (Cause::ImageMissing, 0));
    put(shelf, 1, 9).unwrap();
    assert!(shelf.has_image(image, 9) && !shelf.has_image(image, 8));
    assert_eq!(cause(books.shelf(BOB).image(image)), Cause::ImageMissing);
    shelf.discard_image(image).and(shelf.discard_image(image)).unwrap();
    assert!(!shelf.has_image(image, 9));
}

#[test]
fn a_full_cache_drops_the_least_recently_used() {
    let books = Books::new();
    let shelf = books.shelf(ALICE);
    let folder = lock(&books.ledger).folder(shelf.tenant).unwrap();
    for image in 1..=4 {
        put(shelf, image, 1).unwrap();
        let file = File::create(folder.image(Digest([image; 32]))).unwrap();
        file.set_len(images::MAX_CACHE_BYTES / 4).unwrap();
    }
    for image in [2, 1, 3, 4] {
        shelf.image(Digest([image; 32])).unwrap();
    }
    put(shelf, 5, 1).unwrap();
    let kept: Vec<_> = folder.images_by_age().unwrap().iter().map(|kept| kept.name.0[0]).collect();
    assert_eq!(kept, [1, 3, 4, 5]);
}

#[test]
fn cached_images_count_against_the_quota_until_they_are_idle() {
    let books = Books::new();
    let shelf = books.shelf(ALICE);
    limit(&books, 3 * MIB);
    put(shelf, 1, MIB).and(put(shelf, 2, MIB)).unwrap();
    assert_eq!(cause(shelf.create(&name("root"), 2 * MIB)), Cause::OverQuota);
    assert_eq!(cause(put(shelf, 3, 2 * MIB)), Cause::OverQuota);

    let long_ago = SystemTime::now() - 2 * claims::UPLOAD_LEAD;
    shelf.image(Digest([1; 32])).unwrap().set_modified(long_ago).unwrap();
    assert_eq!(cause(shelf.create(&name("root"), 3 * MIB)), Cause::OverQuota);
    assert_eq!(lock(&books.ledger).disk_used(shelf.tenant).unwrap(), 2 * MIB);
    shelf.create(&name("root"), 2 * MIB).unwrap();
    assert!(!shelf.has_image(Digest([1; 32]), MIB) && shelf.has_image(Digest([2; 32]), MIB));
}

#[test]
fn storage_that_is_not_mounted_is_not_taken_for_empty() {
    let books = Books::new();
    books.shelf(ALICE).volumes().unwrap();
    fs::remove_file(books.folder.path().join("storage").join(MARKER)).unwrap();
    assert_eq!(cause(books.shelf(ALICE).volumes()), Cause::HostNotReady);
    assert_eq!(cause(books.shelf(ALICE).create(&name("root"), MIB)), Cause::HostNotReady);
}

#[test]
fn a_checkpoint_counts_against_the_quota_as_it_arrives_and_appears_only_whole() {
    let books = Books::new();
    let (shelf, tag) = (books.shelf(ALICE), ssc_proto::checkpoint::Tag([1; 8]));
    let put = |number, mib: usize, end: &[u8]| {
        let mut frame = Vec::new();
        wire::write_frame(&mut frame, &vec![1; 1 << 19]).unwrap();
        let frames = [&frame.repeat(2 * mib), end].concat();
        shelf.put_piece(Piece { tag, number, base: 1 }, &mut Sent(&frames)).map_err(|it| it.cause)
    };
    limit(&books, 14 * MIB);
    assert_eq!(put(1, 5, &[]), Err(Cause::Unreachable));
    assert_eq!(put(1, 5, &[0; 4]), Ok(()));
    assert_eq!(put(1, 1, &[0; 4]), Err(Cause::DuplicateName));
    assert_eq!(put(2, 9, &[0; 4]), Err(Cause::OverQuota));
    assert_eq!(lock(shelf.ledger).disk_used(shelf.tenant), Ok(5 * MIB));
    assert_eq!(books.shelf(BOB).pieces(), Ok(vec![]));
    shelf.delete_piece(shelf.pieces().unwrap()[0].piece).unwrap();
    assert_eq!(put(2, 9, &[0; 4]), Ok(()));
}

#[test]
fn the_first_layout_and_its_attributes_are_found() {
    use rustix::fs::{XattrFlags, getxattr, setxattr};

    let books = Books::new();
    let (shelf, root) = (books.shelf(ALICE), books.folder.path().join("storage"));
    fs::write(root.join("ssc-storage.json"), "{\n  \"version\": 1\n}\n").unwrap();
    let (own, image) = (root.join(shelf.tenant.to_string()), format!("images/{}", "07".repeat(32)));
    for file in ["volumes/root", &image, "checkpoints/75841354cab2fb80.2.1", "dashboard/books"] {
        let path = own.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, [9u8; 512]).unwrap();
    }
    let volume = own.join("volumes/root");
    for attribute in ["user.ssc.origin.v1", "user.ssc.stamp.v1"] {
        setxattr(&volume, attribute, &[5; 32], XattrFlags::empty()).unwrap();
    }

    assert_eq!(shelf.volumes().unwrap()[0].origin, Some(Digest([5; 32])));
    assert_eq!(exported(shelf, "root"), [9u8; 512]);
    assert!(shelf.has_image(Digest([7; 32]), 512));
    assert_eq!(shelf.pieces().unwrap()[0].piece.number, 2);
    assert_eq!(shelf.books().unwrap(), [9u8; 512]);
    unstamp(&File::open(&volume).unwrap()).unwrap();
    let mut stamp = [0u8; 32];
    assert!(getxattr(&volume, "user.ssc.stamp.v1", &mut stamp).is_err());
}
