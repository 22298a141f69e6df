//! One system call, as the tenant is shown it.

use std::fmt;

use serde::Serialize;
use ssc_memscan::{Address, Caller, Parameter};
use ssc_proto::Name;
use ssc_xen::{Event, GuestMemory, PAGE_SIZE};
use syscalls::Sysno;

const PATH_MAX: usize = 4096;
/// What Linux calls those of its string parameters that are paths.
const PATHS: &str = "filename pathname path oldname newname dev_name dir_name new_root put_old \
                     special specialfile from_pathname to_pathname library";

#[derive(Serialize)]
pub struct Call {
    pub vm: Name,
    pub vcpu: u32,
    pub process: Option<Caller>,
    pub name: String,
    pub arguments: Vec<Argument>,
}

#[derive(Serialize)]
pub struct Argument {
    name: String,
    /// The whole register.
    value: Address,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    #[serde(skip)]
    kind: String,
}

/// Linux reads only eax.
pub fn number(event: &Event) -> u32 {
    event.data[0] as u32
}

/// None for one of another ABI's, or of a later kernel's.
pub fn known(event: &Event) -> Option<Sysno> {
    Sysno::new(number(event) as usize).filter(|_| event.is_64_bit())
}

pub fn name(event: &Event) -> String {
    let abi = if event.is_64_bit() { "syscall" } else { "syscall32" };
    known(event).map_or_else(|| format!("{abi}_{:#x}", number(event)), |call| call.name().into())
}

/// With no `parameters`, all six registers.
pub fn arguments(
    memory: &mut GuestMemory,
    event: &Event,
    parameters: Option<&[Parameter]>,
) -> Vec<Argument> {
    let count = parameters.map_or(6, <[_]>::len);
    let argument = |(index, &value): (usize, &u64)| {
        let (name, kind) = match parameters {
            Some(all) => (all[index].name.clone(), all[index].kind.clone()),
            None => (format!("arg{}", index + 1), "void *".into()),
        };
        let is_path = kind.ends_with("char *")
            && (PATHS.split(' ').any(|path| path == name)
                || matches!(known(event), Some(Sysno::umount2 | Sysno::acct)));
        let path = is_path.then(|| read_path(memory, event.vcpu, value)).flatten();
        Argument { name, value: Address(value), path, kind }
    };
    event.data[1..=count].iter().enumerate().map(argument).collect()
}

/// None without USER_MEM, or if the process has yet to touch that page.
fn read_path(memory: &mut GuestMemory, vcpu: u32, mut address: u64) -> Option<String> {
    let mut path = Vec::new();
    while path.len() < PATH_MAX {
        let length = PAGE_SIZE - address % PAGE_SIZE;
        let bytes = memory.read_user(vcpu, address, length as usize).ok()?;
        let end = bytes.iter().position(|byte| *byte == 0);
        path.extend_from_slice(&bytes[..end.unwrap_or(bytes.len())]);
        if end.is_some() {
            return Some(path.escape_ascii().to_string());
        }
        address = address.checked_add(length)?;
    }
    None
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, value) = (&self.name, self.value.0);
        match (&self.path, self.kind.trim_start_matches("const ")) {
            (Some(path), _) => write!(f, "{name}=\"{path}\""),
            (_, "umode_t") => write!(f, "{name}=0{:o}", value as u16),
            (_, "int" | "pid_t" | "clockid_t") if !name.contains("flag") => {
                write!(f, "{name}={}", value as i32)
            }
            (_, "unsigned int") if !name.contains("flag") => write!(f, "{name}={}", value as u32),
            (_, "size_t") => write!(f, "{name}={value}"),
            _ => write!(f, "{name}={value:#x}"),
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.process {
            Some(Caller { pid, program, .. }) => write!(f, "{pid} {program}")?,
            None => write!(f, "? ?")?,
        }
        let arguments: Vec<_> = self.arguments.iter().map(Argument::to_string).collect();
        write!(f, " {}({})", self.name, arguments.join(", "))
    }
}
