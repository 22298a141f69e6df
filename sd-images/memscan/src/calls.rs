//! Which program is running or has a socket, and what its kernel says that a system call takes.

use serde::Serialize;

use crate::layout::CallOffsets;
use crate::memory::escaped;
use crate::processes::{census, identify};
use crate::sockets::{Socket, open_sockets};
use crate::space::{Address, Space};
use crate::walk::MAX_ITEMS;
use crate::{Error, Kernel, Memory, Result};

const MAX_DEPTH: usize = 256;
const MAX_NAME: u64 = 255;

/// Its ids are those of the guest's first namespace, and its path is within its own.
#[derive(Debug, Serialize)]
pub struct Caller {
    pub pid: u32,
    pub tid: u32,
    /// A process can choose this.
    pub name: String,
    /// For a kernel thread, its name in square brackets.
    pub program: String,
}

pub struct Parameter {
    pub name: String,
    /// As in C.
    pub kind: String,
}

/// Good until the guest reboots.
pub struct Calls {
    kernel: Kernel,
    at: CallOffsets,
    /// Within each CPU's own data.
    current_task: Address,
    metadata: Address,
}

impl Calls {
    pub fn find(memory: &mut dyn Memory) -> Result<Self> {
        let (kernel, (at, current_task, metadata)) = Kernel::find_with(memory, |symbols, btf| {
            // From 6.2 to 6.14.
            let current_task = match symbols.address("pcpu_hot") {
                Ok(hot) => hot + btf.offset("pcpu_hot.current_task")?,
                Err(_) => symbols.address("current_task")?,
            };
            Ok((CallOffsets::find(btf)?, current_task, symbols.address("syscalls_metadata")?))
        })?;
        Ok(Self { kernel, at, current_task, metadata })
    }

    /// The task on the stopped vCPU whose kernel has this GS base.
    pub fn caller(&self, memory: &mut dyn Memory, gs_base: u64) -> Result<Caller> {
        self.kernel.space(memory).steadily(|space| {
            let task = space.pointer(self.current_task + gs_base)?;
            self.describe(space, task)
        })
    }

    /// Each open socket that is `wanted`, once for each process that has it.
    pub fn holders(
        &self,
        memory: &mut dyn Memory,
        wanted: impl Fn(&Socket) -> bool,
    ) -> Result<Vec<(Socket, Caller)>> {
        self.kernel.space(memory).steadily(|space| {
            let mut found = Vec::new();
            for (task, _) in census(space, &self.kernel)?.all() {
                for (_, socket) in open_sockets(space, &self.kernel, task)? {
                    if wanted(&socket) {
                        found.push((socket, self.describe(space, task)?));
                    }
                }
                if found.len() > MAX_ITEMS {
                    return Err(Error::TooMany("sockets"));
                }
            }
            Ok(found)
        })
    }

    fn describe(&self, space: &mut Space, task: Address) -> Result<Caller> {
        let (pid, name) = identify(space, &self.kernel, task)?;
        let (tid, mm) =
            (space.u32(task + self.at.task_pid)?, space.pointer(task + self.at.task_mm)?);
        if mm.is_null() {
            return Ok(Caller { pid, tid, program: format!("[{name}]"), name });
        }
        let file = space.pointer(mm + self.at.mm_program)?;
        Ok(Caller { pid, tid, name, program: self.path(space, file)? })
    }

    /// One that is in no folder, such as a memfd, starts with a name in brackets.
    fn path(&self, space: &mut Space, file: Address) -> Result<String> {
        let (at, mut path) = (&self.at, String::new());
        let mut mount = space.pointer(file + at.file_mount)? - at.mount_outer;
        let mut dentry = space.pointer(file + at.file_dentry)?;
        for _ in 0..MAX_DEPTH {
            if dentry == space.pointer(mount + at.mount_root)? {
                let parent = space.pointer(mount + at.mount_parent)?;
                if parent == mount {
                    return Ok(path);
                }
                (dentry, mount) = (space.pointer(mount + at.mount_point)?, parent);
                continue;
            }
            let (name, parent) =
                (dentry + at.dentry_name, space.pointer(dentry + at.dentry_parent)?);
            let name = text(space, name)?;
            if parent == dentry {
                return Ok(format!("({name}){path}"));
            }
            (path, dentry) = (format!("/{name}{path}"), parent);
        }
        Err(Error::TooMany("folders above a program"))
    }

    /// None for a call that this kernel lacks.
    pub fn parameters(&self, memory: &mut dyn Memory, call: u64) -> Result<Option<Vec<Parameter>>> {
        let space = &mut self.kernel.space(memory);
        if call >= self.kernel.system_calls {
            return Ok(None);
        }
        let table = space.pointer(self.metadata)?;
        let entry = space.pointer(table + 8 * call)?;
        if entry.is_null() {
            return Ok(None);
        }
        let count = space.u32(entry + self.at.call_count)?.min(6);
        let names = space.pointer(entry + self.at.call_names)?;
        let kinds = space.pointer(entry + self.at.call_types)?;
        let parameter = |index: u64| {
            let name = text(space, names + 8 * index)?;
            Ok(Parameter { name, kind: text(space, kinds + 8 * index)? })
        };
        (0..count.into()).map(parameter).collect::<Result<_>>().map(Some)
    }
}

/// The string that the pointer at `address` leads to.
fn text(space: &mut Space, address: Address) -> Result<String> {
    let start = space.pointer(address)?;
    Ok(escaped(&space.string(start, MAX_NAME)?))
}
