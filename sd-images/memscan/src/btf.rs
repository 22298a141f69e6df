//! The kernel's own description of its types, as far as finding a field takes.

use crate::memory::u32_at;
use crate::{Error, Result};

/// With version 1, and no flags.
pub const MAGIC: u32 = 0x0001_eb9f;
const MAX_TYPES: usize = 1 << 20;
/// Types can contain themselves, so both the depth and the breadth of a search are limited.
const MAX_DEPTH: u32 = 8;
const MAX_MEMBERS: u32 = 1 << 14;

pub mod kind {
    pub const INT: u32 = 1;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const FUNC_PROTO: u32 = 13;
    pub const VAR: u32 = 14;
    pub const DATASEC: u32 = 15;
    pub const DECL_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

pub struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// Where each type is in `types`, from id 1.
    starts: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    has_bitfields: bool,
    size_or_type: u32,
    /// Members, enumerators and the like.
    items: &'a [u8],
}

impl<'a> Type<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let info = u32_at(bytes, 4)?;
        let (kind, count) = ((info >> 24) & 0x1f, (info & 0xffff) as usize);
        let length = match kind {
            kind::INT | kind::VAR | kind::DECL_TAG => 4,
            kind::ARRAY => 12,
            kind::STRUCT | kind::UNION | kind::DATASEC | kind::ENUM64 => 12 * count,
            kind::ENUM | kind::FUNC_PROTO => 8 * count,
            _ => 0,
        };
        Some(Self {
            name: u32_at(bytes, 0)?,
            kind,
            has_bitfields: info >> 31 != 0,
            size_or_type: u32_at(bytes, 8)?,
            items: bytes.get(12..12 + length)?,
        })
    }
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        Self::index(bytes).ok_or(Error::Malformed("BTF"))
    }

    /// Of a path such as `pid_namespace.idr.idr_rt`, in bytes.
    pub fn offset(&self, path: &str) -> Result<u64> {
        self.follow(path).map(|(offset, _)| offset).ok_or_else(|| lacks(path))
    }

    /// Of the array at `path`, in elements.
    pub fn length(&self, path: &str) -> Result<u64> {
        let array = self.follow(path).and_then(|(_, id)| self.resolve(id));
        let length = array.filter(|t| t.kind == kind::ARRAY).and_then(|t| u32_at(t.items, 8));
        length.map(u64::from).ok_or_else(|| lacks(path))
    }

    pub fn size(&self, name: &str) -> Result<u64> {
        self.structure(name).map(|t| t.size_or_type.into()).ok_or_else(|| lacks(name))
    }

    pub fn enumerator(&self, name: &str) -> Result<u32> {
        (self.all(kind::ENUM).flat_map(|t| t.items.chunks_exact(8)))
            .find(|item| u32_at(item, 0).is_some_and(|at| self.is_named(at, name)))
            .and_then(|item| u32_at(item, 4))
            .ok_or_else(|| lacks(name))
    }

    fn index(bytes: &'a [u8]) -> Option<Self> {
        u32_at(bytes, 0).filter(|&magic| magic == MAGIC)?;
        let word = |at| u32_at(bytes, at).map(|word| word as usize);
        let section = |at| bytes.get(word(4)? + word(at)?..)?.get(..word(at + 4)?);
        let mut btf = Self { types: section(8)?, strings: section(16)?, starts: Vec::new() };
        let mut at = 0;
        while at < btf.types.len() && btf.starts.len() < MAX_TYPES {
            btf.starts.push(at as u32);
            at += 12 + Type::parse(&btf.types[at..])?.items.len();
        }
        Some(btf)
    }

    fn all(&self, kind: u32) -> impl Iterator<Item = Type<'a>> {
        let of_kind = move |at: &&u32| u32::from(self.types[**at as usize + 7] & 0x1f) == kind;
        self.starts.iter().filter(of_kind).filter_map(|&at| Type::parse(&self.types[at as usize..]))
    }

    fn is_named(&self, at: u32, name: &str) -> bool {
        let rest = self.strings.get(at as usize..).and_then(|s| s.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }

    fn structure(&self, name: &str) -> Option<Type<'a>> {
        self.all(kind::STRUCT).find(|t| self.is_named(t.name, name))
    }

    /// Sees through typedefs and qualifiers.
    fn resolve(&self, mut id: u32) -> Option<Type<'a>> {
        for _ in 0..MAX_DEPTH {
            let at = *self.starts.get(id.checked_sub(1)? as usize)?;
            let found = Type::parse(&self.types[at as usize..])?;
            match found.kind {
                kind::TYPEDEF | kind::VOLATILE | kind::CONST | kind::TYPE_TAG => {
                    id = found.size_or_type;
                }
                _ => return Some(found),
            }
        }
        None
    }

    /// The offset and type id of a field.
    fn follow(&self, path: &str) -> Option<(u64, u32)> {
        let mut names = path.split('.');
        let (outer, mut left) = (self.structure(names.next()?)?, MAX_MEMBERS);
        let first = self.member(outer, names.next()?, MAX_DEPTH, &mut left)?;
        names.try_fold(first, |(offset, id), name| {
            let (inner, id) = self.member(self.resolve(id)?, name, MAX_DEPTH, &mut left)?;
            Some((offset + inner, id))
        })
    }

    /// Looks inside anonymous members too.
    fn member(&self, of: Type, name: &str, depth: u32, left: &mut u32) -> Option<(u64, u32)> {
        if depth == 0 || !matches!(of.kind, kind::STRUCT | kind::UNION) {
            return None;
        }
        for item in of.items.chunks_exact(12) {
            *left = left.checked_sub(1)?;
            let (called, id, bits) = (u32_at(item, 0)?, u32_at(item, 4)?, u32_at(item, 8)?);
            let offset = u64::from(if of.has_bitfields { bits & 0xff_ffff } else { bits }) / 8;
            let found = match called {
                0 => self.resolve(id).and_then(|inner| self.member(inner, name, depth - 1, left)),
                _ => self.is_named(called, name).then_some((0, id)),
            };
            if let Some((inner, id)) = found {
                return Some((offset + inner, id));
            }
        }
        None
    }
}

fn lacks(name: &str) -> Error {
    Error::Lacks(format!("BTF for {name}"))
}
