//! Linux's containers, walked without their locks.

use std::collections::{BTreeMap, BTreeSet};

use crate::space::{Address, Space};
use crate::{Error, Result};

/// In any one container or listing.
pub const MAX_ITEMS: usize = 1 << 16;
const XARRAY_SLOTS: u64 = 64;
/// Threads have pids too.
const MAX_PIDS: usize = 4 * MAX_ITEMS;
const ROUNDS: u32 = 3;

/// Refuses a node that was met before, or one too many.
#[derive(Default)]
struct Visited(BTreeSet<Address>);

impl Visited {
    fn add(&mut self, node: Address) -> Result<()> {
        if self.0.len() == MAX_ITEMS {
            return Err(Error::TooMany("entries in a list or tree"));
        }
        self.0.insert(node).then_some(()).ok_or(Error::Loop(node))
    }
}

/// The nodes of a `list_head` ring.
pub fn list(space: &mut Space, head: Address) -> Result<Vec<Address>> {
    let (mut nodes, mut visited, mut doubted) = (Vec::new(), Visited::default(), BTreeSet::new());
    loop {
        let last = *nodes.last().unwrap_or(&head);
        let next = space.pointer(last)?;
        // A link that is not returned means that `last` may have left, and point anywhere: step
        // back, and look again. If it is still so, follow it as the kernel's own readers do.
        if space.pointer(next + 8)? != last && doubted.insert((last, next)) {
            space.forget();
            nodes.pop();
            visited.0.remove(&last);
        } else if next == head {
            return Ok(nodes);
        } else {
            visited.add(next)?;
            nodes.push(next);
        }
    }
}

/// The nodes of an `hlist`, or of an `hlist_nulls`, which ends in an odd value.
pub fn chain(space: &mut Space, head: Address) -> Result<BTreeSet<Address>> {
    let mut visited = Visited::default();
    let mut node = space.pointer(head)?;
    while !node.is_null() && node.0 & 1 == 0 {
        visited.add(node)?;
        node = space.pointer(node)?;
    }
    Ok(visited.0)
}

/// The nodes of a red-black tree.
pub fn tree(space: &mut Space, root: Address) -> Result<BTreeSet<Address>> {
    let (mut visited, mut links) = (Visited::default(), vec![root]);
    while let Some(link) = links.pop() {
        let node = space.pointer(link)?;
        if !node.is_null() {
            visited.add(node)?;
            links.extend([node + 8, node + 16]);
        }
    }
    Ok(visited.0)
}

/// The pointers stored in an XArray whose nodes have their slots at offset `slots`.
pub fn xarray(space: &mut Space, head: Address, slots: u64) -> Result<Vec<Address>> {
    let (mut visited, mut stored, mut rows) = (Visited::default(), Vec::new(), vec![(head, 1)]);
    while let Some((row, length)) = rows.pop() {
        for slot in 0..length {
            match space.pointer(row + 8 * slot)? {
                // Null, or one of the array's own marks.
                Address(..4096) => {}
                entry if entry.0 & 3 == 2 => {
                    visited.add(entry)?;
                    rows.push((entry - 2 + slots, XARRAY_SLOTS));
                }
                _ if stored.len() == MAX_PIDS => return Err(Error::TooMany("threads")),
                entry => stored.push(entry),
            }
        }
    }
    Ok(stored)
}

/// What a list holds, and what it should hold but does not.
pub struct Census {
    pub listed: Vec<Address>,
    pub hidden: Vec<Address>,
}

impl Census {
    /// Whatever `index` finds must be in `list`: the kernel lists a thing before it indexes it, and
    /// unlists it after. So a thing is hidden if it is indexed both before and after a walk that
    /// misses it. Its `T` tells it from a later thing at the same address.
    pub fn take<T: PartialEq>(
        space: &mut Space,
        list: impl Fn(&mut Space) -> Result<Vec<Address>>,
        index: impl Fn(&mut Space) -> Result<BTreeMap<Address, T>>,
    ) -> Result<Self> {
        let mut suspects = space.steadily(&index)?;
        let mut listed = Vec::new();
        for _ in 0..ROUNDS {
            space.forget();
            listed = space.steadily(&list)?;
            for thing in &listed {
                suspects.remove(thing);
            }
            if suspects.is_empty() {
                break;
            }
            space.forget();
            let again = space.steadily(&index)?;
            suspects.retain(|thing, identity| again.get(thing) == Some(identity));
        }
        Ok(Self { listed, hidden: suspects.into_keys().collect() })
    }

    /// Each thing, and whether it is hidden.
    pub fn all(&self) -> impl Iterator<Item = (Address, bool)> {
        let listed = self.listed.iter().map(|&thing| (thing, false));
        listed.chain(self.hidden.iter().map(|&thing| (thing, true)))
    }
}
