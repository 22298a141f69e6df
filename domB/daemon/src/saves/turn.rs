//! A VM has one log of writes and one set of stamps, and so one save, move or checkpoint at a time.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use ssc_init::lock;
use ssc_proto::Fault;

use super::refusal;

const TO_GIVE_WAY: Duration = Duration::from_secs(150);

#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    Departure,
    Checkpoint,
    /// A checkpoint that a departure waits for.
    Unwanted,
}

#[derive(Default)]
pub struct Turns(Mutex<Option<Holder>>);

pub struct Turn<'t>(&'t Turns);

impl Turns {
    pub fn take(&self, taker: Holder) -> Result<Turn<'_>, Fault> {
        let started = Instant::now();
        loop {
            match &mut *lock(&self.0) {
                free @ None => break *free = Some(taker),
                Some(other @ (Holder::Checkpoint | Holder::Unwanted))
                    if taker == Holder::Departure && started.elapsed() < TO_GIVE_WAY =>
                {
                    *other = Holder::Unwanted
                }
                Some(_) => return Err(refusal("the VM is being saved or moved already")),
            }
            std::thread::sleep(crate::TICK);
        }
        Ok(Turn(self))
    }
}

impl Turn<'_> {
    pub fn give_way(&self) -> Result<(), Fault> {
        match *lock(&self.0.0) {
            Some(Holder::Unwanted) => Err(refusal("it gave way to a save or a move")),
            _ => Ok(()),
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *lock(&self.0.0) = None;
    }
}

#[test]
fn only_a_checkpoint_gives_way_and_only_to_a_departure() {
    let turns = Turns::default();
    let checkpoint = turns.take(Holder::Checkpoint).unwrap();
    assert!(turns.take(Holder::Checkpoint).is_err() && checkpoint.give_way().is_ok());
    let departure = std::thread::scope(|scope| {
        let waiting = scope.spawn(|| turns.take(Holder::Departure));
        while checkpoint.give_way().is_ok() {
            std::thread::yield_now();
        }
        drop(checkpoint);
        waiting.join().unwrap().unwrap()
    });
    assert!(turns.take(Holder::Departure).is_err() && turns.take(Holder::Checkpoint).is_err());
    assert!(departure.give_way().is_ok());
}
