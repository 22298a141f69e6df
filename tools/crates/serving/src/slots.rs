//! Counts of who holds what.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Condvar, Mutex};

use crate::{POISONED, lock};

/// Lets at most `limit` holders share each key.
pub struct Slots<K> {
    limit: usize,
    held: Mutex<HashMap<K, usize>>,
    freed: Condvar,
}

pub struct Slot<K: Copy + Eq + Hash> {
    slots: Arc<Slots<K>>,
    key: K,
}

impl<K: Copy + Eq + Hash> Slots<K> {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, held: Mutex::default(), freed: Condvar::new() })
    }

    pub fn try_take(self: &Arc<Self>, key: K) -> Option<Slot<K>> {
        let mut held = lock(&self.held);
        (!self.is_full(&held, key)).then(|| self.count(&mut held, key))
    }

    pub fn take(self: &Arc<Self>, key: K) -> Slot<K> {
        let held = self.freed.wait_while(lock(&self.held), |held| self.is_full(held, key));
        self.count(&mut held.expect(POISONED), key)
    }

    fn is_full(&self, held: &HashMap<K, usize>, key: K) -> bool {
        held.get(&key).is_some_and(|count| *count >= self.limit)
    }

    fn count(self: &Arc<Self>, held: &mut HashMap<K, usize>, key: K) -> Slot<K> {
        *held.entry(key).or_default() += 1;
        Slot { slots: self.clone(), key }
    }
}

impl<K: Copy + Eq + Hash> Drop for Slot<K> {
    fn drop(&mut self) {
        let mut held = lock(&self.slots.held);
        if let Some(count @ 2..) = held.remove(&self.key) {
            held.insert(self.key, count - 1);
        }
        self.slots.freed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_its_own_limit_and_is_forgotten_when_free() {
        let slots = Slots::new(2);
        let (first, second) = (slots.take('a'), slots.take('a'));
        assert!(slots.try_take('a').is_none());
        assert!(slots.try_take('b').is_some());
        drop(first);
        assert!(slots.try_take('a').is_some());
        drop(second);
        assert!(lock(&slots.held).is_empty());
    }
}
