//! Writers of kallsyms and BTF.

use std::collections::BTreeMap;

use crate::btf::{MAGIC, kind};
use crate::layout::{Constants, Offsets};
use crate::space::Address;

#[derive(Clone, Copy)]
pub enum Version {
    V6_1,
    V6_12,
}

fn words(values: impl IntoIterator<Item = u32>) -> Vec<u8> {
    values.into_iter().flat_map(u32::to_le_bytes).collect()
}

/// Every byte is its own token.
pub fn kallsyms(version: Version, mut symbols: Vec<(Address, String)>) -> Vec<u8> {
    symbols.sort();
    let base = symbols[0].0;
    let (mut names, mut markers) = (Vec::new(), Vec::new());
    for (number, (_, name)) in symbols.iter().enumerate() {
        if number % 256 == 0 {
            markers.push(names.len() as u32);
        }
        match name.len() + 1 {
            short @ ..0x80 => names.push(short as u8),
            long => names.extend([long as u8 | 0x80, (long >> 7) as u8]),
        }
        names.push(b'T');
        names.extend(name.bytes());
    }
    let (count, markers) = (words([symbols.len() as u32]), words(markers));
    let tokens = (0..=u8::MAX).flat_map(|byte| [byte.max(1), 0]).collect();
    let index = (0..256u16).flat_map(|token| (2 * token).to_le_bytes()).collect();
    let offsets = words(symbols.iter().map(|symbol| !(symbol.0.since(base) as u32)));
    let (base, order) = (base.0.to_le_bytes().to_vec(), vec![1; 3 * symbols.len()]);
    let mut parts = match version {
        Version::V6_1 => [offsets, base, count, names, markers, order, tokens, index],
        Version::V6_12 => [count, names, markers, tokens, index, offsets, base, order],
    };
    parts.iter_mut().for_each(|part| part.resize(part.len().next_multiple_of(8), 0));
    parts.concat()
}

#[derive(Default)]
pub struct BtfWriter {
    types: Vec<u32>,
    strings: Vec<u8>,
    count: u32,
}

impl BtfWriter {
    fn string(&mut self, text: &str) -> u32 {
        if text.is_empty() {
            return 0;
        }
        let at = self.strings.len() + 1;
        self.strings.extend(text.bytes().chain([0]));
        at as u32
    }

    /// Returns its id.
    pub fn add(&mut self, name: &str, kind: u32, count: usize, rest: &[u32]) -> u32 {
        let name = self.string(name);
        self.types.extend([name, (kind << 24) | count as u32].iter().chain(rest));
        self.count += 1;
        self.count
    }

    /// Each member is a name, a type and an offset in bytes.
    pub fn structure(&mut self, name: &str, members: &[(&str, u32, u32)]) -> u32 {
        let mut rest = vec![16];
        for &(name, id, offset) in members {
            rest.extend([self.string(name), id, 8 * offset]);
        }
        self.add(name, kind::STRUCT, members.len(), &rest)
    }

    pub fn finish(self) -> Vec<u8> {
        let (types, strings) = (4 * self.types.len() as u32, self.strings.len() as u32 + 1);
        let header = words([MAGIC, 24, 0, types, types, strings]);
        [header, words(self.types), vec![0], self.strings].concat()
    }
}

/// Has every field that memscan asks for, 128 bytes apart.
pub fn btf(version: Version, system_calls: u32) -> Vec<u8> {
    let mut btf = BtfWriter::default();
    let int = btf.add("int", kind::INT, 0, &[4, 32]);
    let mut structs: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    let mut used: BTreeMap<&str, u32> = BTreeMap::new();
    for path in Offsets::KEYS {
        let names: Vec<_> = path.split('.').collect();
        let inner = names[2..].iter().rfold(int, |id, name| btf.structure("", &[(name, id, 8)]));
        // These begin with one another.
        let family =
            if ["sock_common", "unix_sock"].contains(&names[0]) { "sock" } else { names[0] };
        let offset = used.entry(family).or_default();
        let anonymous = btf.structure("", &[(names[1], inner, 0)]);
        structs.entry(names[0]).or_default().push(("", anonymous, *offset));
        *offset += 128;
    }
    let part = btf.structure("module_memory", &[("base", int, 0), ("size", int, 8)]);
    let parts = btf.add("", kind::ARRAY, 0, &[0, part, int, 2]);
    structs.entry("module").or_default().extend(match version {
        Version::V6_1 => vec![("core_layout", part, 1024), ("init_layout", part, 1040)],
        Version::V6_12 => vec![("mem", parts, 1024)],
    });
    let files = btf.add("", kind::ARRAY, 0, &[0, int, int, system_calls]);
    structs.insert("trace_array", vec![("enter_syscall_files", files, 0)]);
    for (name, members) in structs {
        btf.structure(name, &members);
    }
    for (name, value) in Constants::KEYS.iter().zip([3, 1, 3]) {
        let name = btf.string(name);
        btf.add("", kind::ENUM, 1, &[4, name, value]);
    }
    btf.finish()
}
