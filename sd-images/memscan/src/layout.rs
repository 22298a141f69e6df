//! Every symbol and field that memscan relies on.

use serde::{Deserialize, Serialize};

use crate::btf::Btf;
use crate::kallsyms::Symbols;
use crate::space::Address;
use crate::{Error, Result};

/// A struct whose every field is looked up by name.
macro_rules! looked_up {
    ($name:ident: $type:ty, $source:ty, $lookup:ident { $($field:ident = $key:literal,)* }) => {
        #[derive(Serialize, Deserialize)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl $name {
            #[cfg(any(test, feature = "fake"))]
            #[allow(dead_code, reason = "the made-up guest needs only some of these")]
            pub const KEYS: &[&str] = &[$($key),*];

            pub fn find(source: &$source) -> Result<Self> {
                Ok(Self { $($field: source.$lookup($key)?,)* })
            }
        }
    };
}

looked_up!(Globals: Address, Symbols, address {
    init_task = "init_task",
    init_pid_ns = "init_pid_ns",
    modules = "modules",
    mod_tree = "mod_tree",
    module_kset = "module_kset",
    socket_file_ops = "socket_file_ops",
    tcp_hashinfo = "tcp_hashinfo",
    udp_table = "udp_table",
    sys_call_table = "sys_call_table",
    system_state = "system_state",
});

looked_up!(Offsets: u64, Btf, offset {
    task_tasks = "task_struct.tasks",
    task_flags = "task_struct.flags",
    task_tgid = "task_struct.tgid",
    task_comm = "task_struct.comm",
    task_parent = "task_struct.real_parent",
    task_cred = "task_struct.real_cred",
    task_files = "task_struct.files",
    task_pid_links = "task_struct.pid_links",
    cred_euid = "cred.euid",
    namespace_pids = "pid_namespace.idr.idr_rt.xa_head",
    xa_slots = "xa_node.slots",
    pid_tasks = "pid.tasks",
    pid_numbers = "pid.numbers",

    module_list = "module.list",
    module_name = "module.name",
    module_state = "module.state",
    mod_tree_root = "mod_tree_root.root.tree",
    mod_tree_link = "mod_tree_node.node",
    mod_tree_module = "mod_tree_node.mod",
    kset_list = "kset.list",
    kobject_link = "module_kobject.kobj.entry",
    kobject_module = "module_kobject.mod",

    files_table = "files_struct.fdt",
    fd_count = "fdtable.max_fds",
    fd_array = "fdtable.fd",
    file_operations = "file.f_op",
    file_private = "file.private_data",
    socket_sock = "socket.sk",
    sock_type = "sock.sk_type",
    sock_protocol = "sock.sk_protocol",
    sock_family = "sock_common.skc_family",
    sock_state = "sock_common.skc_state",
    sock_link = "sock_common.skc_node",
    sock_local_port = "sock_common.skc_num",
    sock_remote_port = "sock_common.skc_dport",
    sock_local_v4 = "sock_common.skc_rcv_saddr",
    sock_remote_v4 = "sock_common.skc_daddr",
    sock_local_v6 = "sock_common.skc_v6_rcv_saddr",
    sock_remote_v6 = "sock_common.skc_v6_daddr",
    unix_address = "unix_sock.addr",
    unix_length = "unix_address.len",
    unix_name = "unix_address.name",
    connected_buckets = "inet_hashinfo.ehash",
    connected_mask = "inet_hashinfo.ehash_mask",
    connected_head = "inet_ehash_bucket.chain",
    listening_buckets = "inet_hashinfo.lhash2",
    listening_mask = "inet_hashinfo.lhash2_mask",
    listening_head = "inet_listen_hashbucket.nulls_head",
    udp_buckets = "udp_table.hash",
    udp_mask = "udp_table.mask",
    udp_head = "udp_hslot.head",
});

looked_up!(CallOffsets: u64, Btf, offset {
    task_pid = "task_struct.pid",
    task_mm = "task_struct.mm",
    mm_program = "mm_struct.exe_file",
    file_mount = "file.f_path.mnt",
    file_dentry = "file.f_path.dentry",
    mount_outer = "mount.mnt",
    mount_root = "mount.mnt.mnt_root",
    mount_parent = "mount.mnt_parent",
    mount_point = "mount.mnt_mountpoint",
    dentry_parent = "dentry.d_parent",
    dentry_name = "dentry.d_name.name",
    call_count = "syscall_metadata.nb_args",
    call_types = "syscall_metadata.types",
    call_names = "syscall_metadata.args",
});

looked_up!(Sizes: u64, Btf, size {
    connected_bucket = "inet_ehash_bucket",
    listening_bucket = "inet_listen_hashbucket",
    udp_bucket = "udp_hslot",
});

looked_up!(Constants: u32, Btf, enumerator {
    system_running = "SYSTEM_RUNNING",
    pidtype_tgid = "PIDTYPE_TGID",
    module_unformed = "MODULE_STATE_UNFORMED",
});

/// Where a module keeps the address of its text, and the size of each of its parts.
#[derive(Serialize, Deserialize)]
pub struct ModuleParts {
    pub base: u64,
    pub sizes: Vec<u64>,
}

impl ModuleParts {
    pub fn find(btf: &Btf) -> Result<Self> {
        let Ok(parts) = btf.offset("module.mem") else {
            // Before 6.4.
            let size = |part| btf.offset(&format!("module.{part}_layout.size"));
            let base = btf.offset("module.core_layout.base")?;
            return Ok(Self { base, sizes: vec![size("core")?, size("init")?] });
        };
        let count = btf.length("module.mem")?;
        if count > 16 {
            return Err(Error::TooMany("parts in a module"));
        }
        let (stride, size) = (btf.size("module_memory")?, btf.offset("module_memory.size")?);
        Ok(Self {
            base: parts + btf.offset("module_memory.base")?,
            sizes: (0..count).map(|part| parts + part * stride + size).collect(),
        })
    }
}
