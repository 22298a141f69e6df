//! Kernels and ramdisks, which come from Sdom0's disk and are checked on every use.

use std::collections::BTreeMap;
use std::io::{self, Read, Take};
use std::os::unix::net::UnixStream;

use serde::Deserialize;
use ssc_crypto::{Hasher, ImageKey, Keystream};
use ssc_proto::mtsd::{self, Reference};
use ssc_proto::node::{File, FromDomb};
use ssc_proto::spec::Image;
use ssc_proto::{Cause, Fault, Name, RequestId, TenantId};

use crate::host::Host;

/// The release's files that live outside the measured image. This list is inside it.
#[derive(Deserialize)]
pub struct Release {
    pub udom0_kernel: Reference,
    pub udom0_ramdisk: Reference,
    pub dashboard: Reference,
    pub grub: Reference,
    pub sd_kernel: Reference,
    pub sd_agent: Reference,
    stock_sds: BTreeMap<Name, Reference>,
    mtsds: BTreeMap<mtsd::Image, Reference>,
}

impl Release {
    pub fn mtsd(&self, image: mtsd::Image) -> Result<Source, Fault> {
        let absent = || Fault::new(Cause::NotFound, format!("this release has no mtsd:{image}"));
        let reference = self.mtsds.get(&image).ok_or_else(absent)?;
        Ok(Source::released("MTSD image", File::Mtsd(image), *reference))
    }

    pub fn stock_sd(&self, name: &Name) -> Result<Source, Fault> {
        let reference = self.stock_sds.get(name).ok_or_else(|| {
            let known: Vec<_> = self.stock_sds.keys().map(|name| format!("sd:{name}")).collect();
            let detail = format!("this release has no sd:{name}, only {}", known.join(", "));
            Fault::new(Cause::NotFound, detail)
        })?;
        Ok(Source::released("SD image", File::StockSd(name.clone()), *reference))
    }
}

pub struct Source {
    pub reference: Reference,
    what: &'static str,
    file: File,
    key: Option<ImageKey>,
}

impl Source {
    pub fn released(what: &'static str, file: File, reference: Reference) -> Self {
        Self { reference, what, file, key: None }
    }

    pub fn cached(what: &'static str, tenant: TenantId, image: &Image) -> Self {
        Self {
            reference: Reference { sha256: image.sha256, size: image.size },
            what,
            file: File::Cached { tenant, name: image.key.cache_name() },
            key: Some(image.key.clone()),
        }
    }

    /// Asking also keeps it in the cache.
    pub fn is_present(&self, host: &Host, id: RequestId) -> bool {
        host.node.call(id, &FromDomb::Fetch(self.file.clone())) == Ok(self.reference.size)
    }

    /// Hands the plain bytes to `consume`, which must act on none of them: they are known to be
    /// right only once this has returned.
    pub fn fetch(
        &self,
        host: &Host,
        id: RequestId,
        consume: impl FnOnce(&mut Fetched) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Reference { sha256, size } = self.reference;
        let (offered, stream): (u64, _) =
            host.node.open(id, &FromDomb::Fetch(self.file.clone()))?;
        if offered != size {
            return Err(self.changed(host, id, format!("it has {offered} bytes, not {size}")));
        }
        let keystream = self.key.as_ref().map(ImageKey::keystream);
        let mut fetched =
            Fetched { stream: stream.take(size), keystream, hasher: Hasher::default() };
        consume(&mut fetched)?;
        if fetched.stream.limit() != 0 {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        match fetched.hasher.finish() {
            actual if actual == sha256 => Ok(()),
            actual => Err(self.changed(host, id, format!("its SHA-256 is {actual}, not {sha256}"))),
        }
    }

    fn changed(&self, host: &Host, id: RequestId, how: String) -> Fault {
        let (whose, next) = match self.file {
            File::Cached { tenant, name } => {
                host.node.tell(id, &FromDomb::Discard { tenant, name });
                ("yours", "It is being dropped from the cache: create the VM again to send it anew")
            }
            File::Database(_) => ("the offer's", "The operator must restore it"),
            _ => ("the release's", "The operator must reinstall the release's files"),
        };
        let detail = format!("the {} on the host's disk is not {whose}: {how}. {next}", self.what);
        Fault::new(Cause::ImageChanged, detail)
    }
}

pub struct Fetched {
    stream: Take<UnixStream>,
    keystream: Option<Keystream>,
    hasher: Hasher,
}

impl Read for Fetched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.read(buffer)?;
        if let Some(keystream) = &mut self.keystream {
            keystream.apply(&mut buffer[..length]);
        }
        self.hasher.update(&buffer[..length]);
        Ok(length)
    }
}
