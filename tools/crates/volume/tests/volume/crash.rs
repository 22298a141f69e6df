//! A crash after any write or flush loses nothing that was promised, and raises no alarm.

use crate::disk::Loss;
use crate::*;

/// Without a vault, a sector must be written whole or not at all, as on a plain disk.
fn losses(kinds: &[Kind]) -> &'static [Loss] {
    let all =
        &[Loss::Nothing, Loss::Everything, Loss::SomeWrites, Loss::SomeSectors, Loss::TornSectors];
    if kinds.contains(&Kind::Vault) { all } else { &all[..4] }
}

#[test]
fn a_running_volume_keeps_what_was_flushed() {
    // The workload straddles two nodes of the tree, and reaches a last block that is not whole.
    const FROM: u64 = 136 * BLOCK as u64;
    const LENGTH: usize = 9 * BLOCK + 3 * SECTOR;
    struct Step {
        time: usize,
        is_flush: bool,
        stack: Stack,
        model: Vec<u8>,
    }
    for kinds in STACKS {
        let (mut stack, mut random, mut model) = (Stack::new(kinds, 1), Random(3), vec![0; LENGTH]);
        let (disk, _) = stack.format(FROM + LENGTH as u64);
        let mut volume = stack.open(&disk, Access::Journalled).unwrap();
        let mut steps = Vec::new();
        for step in 0..24 {
            if step == 14 {
                volume = stack.open(&disk, Access::Journalled).unwrap();
            }
            let (is_flush, (offset, length)) = (step % 5 == 0, random.span(LENGTH, 4 * BLOCK));
            if is_flush {
                volume.flush().unwrap();
            } else {
                model[offset..][..length].copy_from_slice(&random.bytes(length));
                volume.write(FROM + offset as u64, &model[offset..][..length]).unwrap();
            }
            stack.record(&volume.anchors());
            steps.push(Step {
                time: disk.time(),
                is_flush,
                stack: stack.clone(),
                model: model.clone(),
            });
        }
        assert!(!kinds.contains(&Kind::Vault) || disk.time() > 70, "it must span several commits");

        for (time, &loss) in (steps[0].time..=disk.time())
            .flat_map(|time| losses(kinds).iter().map(move |loss| (time, loss)))
        {
            let done = steps.partition_point(|step| step.time <= time);
            let promised = steps[..done]
                .iter()
                .rposition(|step| step.is_flush || loss == Loss::Nothing)
                .unwrap();
            let (mut stack, disk) =
                (steps[done - 1].stack.clone(), disk.crashed(time, loss, &mut random));
            let mut volume = stack.open(&disk, Access::Journalled).unwrap();
            let mut found = read(&mut volume, FROM, LENGTH).unwrap();
            for sector in (0..LENGTH).step_by(SECTOR).map(|start| start..start + SECTOR) {
                let mut allowed = steps.iter().take(done + 1).skip(promised);
                assert!(
                    allowed.any(|step| step.model[sector.clone()] == found[sector.clone()]),
                    "{kinds:?} {time} {loss:?}"
                );
            }

            // What has been recovered and flushed outlives a second crash, in the next commit.
            volume.flush().unwrap();
            stack.record(&volume.anchors());
            let start = disk.time();
            volume.write(FROM, &[1; SECTOR]).unwrap();
            let disk =
                disk.crashed(start + random.below(disk.time() - start + 1), loss, &mut random);
            let mut volume = stack.open(&disk, Access::Journalled).unwrap();
            assert!(
                read(&mut volume, FROM + SECTOR as u64, LENGTH - SECTOR).unwrap()
                    == found.split_off(SECTOR)
            );
        }
    }
}

#[derive(Clone)]
struct Checkpoint {
    time: usize,
    offset: usize,
    stack: Stack,
}

/// Fills a volume as `ssc` does, and returns each checkpoint, from the one that it was given.
fn fill(disk: &Disk, mut last: Checkpoint, image: &[u8]) -> Vec<Checkpoint> {
    const CHUNK: usize = 64 << 10;
    let mut volume = last.stack.open(disk, Access::Direct).unwrap();
    let mut checkpoints = vec![Checkpoint { time: 0, ..last.clone() }];
    for interval in image[last.offset..].chunks(2 * CHUNK) {
        for chunk in interval.chunks(CHUNK) {
            volume.write(last.offset as u64, chunk).unwrap();
            last.offset += chunk.len();
        }
        volume.flush().unwrap();
        last.stack.record(&volume.anchors());
        // A crash can fall between a flush and its record.
        checkpoints.push(Checkpoint { time: disk.time() + 1, ..last.clone() });
    }
    checkpoints
}

#[test]
fn filling_resumes_from_its_checkpoint_after_two_crashes() {
    let mut random = Random(4);
    let image = random.bytes((192 << 10) + 3 * SECTOR);
    let latest = |all: &[Checkpoint], time| all.iter().rfind(|it| it.time <= time).unwrap().clone();
    for kinds in STACKS {
        let mut stack = Stack::new(kinds, 1);
        let (disk, volume) = stack.format(image.len() as u64);
        stack.record(&volume.anchors());
        let disk = disk.crashed(disk.time(), Loss::Everything, &mut random);
        let first = fill(&disk, Checkpoint { time: 0, offset: 0, stack }, &image);
        for (time, &loss) in (0..=disk.time()).zip(losses(kinds).iter().cycle()) {
            let disk = disk.crashed(time, loss, &mut random);
            let second = fill(&disk, latest(&first, time), &image);
            let time = random.below(disk.time() + 1);
            let disk = disk.crashed(time, loss, &mut random);
            let stack = fill(&disk, latest(&second, time), &image).pop().unwrap().stack;
            let mut volume = stack.open(&disk, Access::Journalled).unwrap();
            assert!(read(&mut volume, 0, image.len()).unwrap() == image, "{kinds:?} {loss:?}");
        }
    }
}

#[test]
fn a_full_disk_stops_writes_but_not_reads() {
    let stack = Stack::new(&[Kind::Vault], 1);
    for (access, more) in
        (0..8).flat_map(|more| [(Access::Direct, more), (Access::Journalled, more)])
    {
        let (disk, _) = stack.format(at(2));
        let mut vault =
            vault::Vault::open(disk.clone(), &vault::Key([1; 32]), None, access).unwrap();
        vault.write(0, &[1; BLOCK]).unwrap();
        let (anchors, time) = (vault.anchors(), disk.time());
        disk.0.borrow_mut().full_at = Some(time + more);
        assert!(!is_tampering(&vault.close().unwrap_err()));
        disk.0.borrow_mut().full_at = None;
        assert!(vault.write(at(1), &[2; BLOCK]).is_err() && vault.flush().is_err());
        assert_eq!(vault.anchors(), anchors);
        assert!(read(&mut vault, 0, BLOCK).unwrap() == [1; BLOCK]);
    }
}
