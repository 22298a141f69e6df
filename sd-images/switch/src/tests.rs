//! The samples are released: never change them.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use ssc_proto::tenant::Access;
use ssc_volume::Device;

use crate::{greeting, offer};

const GREETING: &str = "\0\0\0\x2c{\"read\":{\"length\":0,\"offset\":0,\"version\":1}}";
const REQUESTS: &str = "\0\0\0\x16{\"write\":{\"offset\":2}}\0\0\0\x02hi\
                        \0\0\0\x07\"flush\"\
                        \0\0\0\x20{\"read\":{\"offset\":1,\"length\":3}}";
const SIZE: &str = "\0\0\0\x08{\"Ok\":4}";
const DONE: &str = "\0\0\0\x04true\0\0\0\0";
const FAILED: &str = "\0\0\0\x05false\0\0\0\0";
const READ: &str = "\0\0\0\x04true\0\0\0\x03.hi";

struct Disk([u8; 4]);

impl Device for Disk {
    fn size(&self) -> u64 {
        4
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        (&self.0[offset as usize..]).read_exact(buffer)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        (&mut self.0[offset as usize..]).write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What `side` returns, and all that it says, when it hears `heard`.
fn given<T>(heard: &str, side: impl FnOnce(&mut UnixStream) -> T) -> (T, String) {
    let (mut near, mut far) = UnixStream::pair().unwrap();
    near.write_all(heard.as_bytes()).and(near.shutdown(Shutdown::Write)).unwrap();
    let outcome = side(&mut far);
    far.shutdown(Shutdown::Write).unwrap();
    (outcome, io::read_to_string(near).unwrap())
}

#[test]
fn a_disk_is_offered_to_the_first_version_and_to_none_but_not_to_another() {
    let replies = |greeting: &str| {
        given(&[greeting, REQUESTS].concat(), |it| offer::converse(it, &mut Disk(*b"...."))).1
    };
    assert_eq!(replies(GREETING), [SIZE, DONE, DONE, DONE, READ].concat());
    assert_eq!(replies(""), [SIZE, DONE, DONE, READ].concat());
    assert_eq!(replies(&GREETING.replace('1', "2")), [SIZE, FAILED].concat());
}

#[test]
fn the_greeting_is_an_empty_read_and_a_refusal_of_it_is_final() {
    let (size, said) = given(&[SIZE, DONE].concat(), greeting::greet);
    assert_eq!(size.unwrap(), 4);
    assert_eq!(said, GREETING);
    assert!(matches!(serde_json::from_str(&said[4..]), Ok(Access::Read { length: 0, .. })));
    let refused = given(&[SIZE, FAILED].concat(), greeting::greet).0;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Unsupported);
}
