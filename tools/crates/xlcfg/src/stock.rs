//! What `ssc` must know about the release's service images before it reaches a host.

use ssc_proto::Name;

use crate::SERVICE_MEMORY_MIB;

/// Its two rings, and the pages behind them.
const MIB_FOR_A_VIF: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Serves {
    Nothing,
    Disks,
    Vifs,
}

#[derive(Debug)]
pub struct Stock {
    pub name: &'static str,
    pub serves: Serves,
    pub memory_mib: u32,
    /// How many it serves in that memory, where that is tight.
    vifs: Option<usize>,
    /// What its `config` is, if it needs one.
    pub config: Option<&'static str>,
    /// It gets an empty one if it is given none.
    pub config_is_optional: bool,
}

const fn stock(name: &'static str, serves: Serves, config: Option<&'static str>) -> Stock {
    Stock {
        name,
        serves,
        memory_mib: SERVICE_MEMORY_MIB,
        vifs: None,
        config,
        config_is_optional: false,
    }
}

pub const STOCK: [Stock; 12] = [
    stock("memscan", Serves::Nothing, None),
    Stock { config_is_optional: true, ..stock("syscall", Serves::Nothing, Some("a policy")) },
    stock("patagonix", Serves::Nothing, Some("a database from `ssc sd hash`")),
    stock("crypt", Serves::Disks, None),
    Stock { memory_mib: 160, ..stock("vault", Serves::Disks, None) },
    Stock { memory_mib: 192, ..stock("integrity", Serves::Disks, Some("a list of paths")) },
    Stock { config_is_optional: true, ..stock("checkpoint", Serves::Disks, Some("a schedule")) },
    Stock {
        memory_mib: 64,
        vifs: Some(8),
        ..stock("firewall", Serves::Vifs, Some("a file of nftables rules"))
    },
    Stock { memory_mib: 448, ..stock("ids", Serves::Vifs, Some("a file of Snort rules")) },
    stock("tls", Serves::Vifs, Some("a folder with tls.conf")),
    stock("vmwall", Serves::Vifs, Some("a list of programs")),
    Stock { memory_mib: 160, ..stock("switch", Serves::Vifs, None) },
];

impl Stock {
    /// A later release may have others.
    pub fn named(name: &Name) -> Option<&'static Self> {
        STOCK.iter().find(|stock| stock.name == name.as_str())
    }

    /// The least memory in which it serves that many vifs. With less, its kernel may give up.
    pub fn memory_for(&self, vifs: usize) -> Option<u32> {
        let more = vifs.saturating_sub(self.vifs?) as u32;
        (more > 0).then(|| self.memory_mib + more * MIB_FOR_A_VIF)
    }
}
