//! The thread that moves bytes between a channel and its streams' sockets.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::frame::{Breach, Frame, GREETING, HEADER, MAX_DATA, VERSION, WINDOW};
use crate::{Channel, MAX_STREAMS, Side};

/// Only a peer that sends without ever reading can make us queue this much.
const MAX_BACKLOG: usize = 2 * MAX_STREAMS * (MAX_DATA + 4 * HEADER);

pub enum Order {
    Open(UnixStream),
    /// The sender is dropped after the channel.
    Close(#[expect(dead_code)] mpsc::Sender<()>),
}

pub struct Mailbox {
    orders: mpsc::Sender<Order>,
    bell: OwnedFd,
}

impl Mailbox {
    pub fn post(&self, order: Order) -> io::Result<()> {
        self.orders.send(order).map_err(|_| ErrorKind::NotConnected)?;
        rustix::io::write(&self.bell, &1u64.to_ne_bytes())?;
        Ok(())
    }
}

pub fn start(
    channel: impl Channel,
    side: Side,
    accepted: mpsc::SyncSender<UnixStream>,
) -> io::Result<Arc<Mailbox>> {
    let (orders, inbox) = mpsc::channel();
    let mailbox = Arc::new(Mailbox { orders, bell: eventfd(0, EventfdFlags::CLOEXEC)? });
    let mut pump = Pump {
        channel,
        mailbox: Arc::clone(&mailbox),
        accepted,
        streams: BTreeMap::new(),
        next_number: side as u32,
        is_first_frame: true,
        arrived: Vec::new(),
        backlog: Vec::new(),
    };
    Frame::Credit(VERSION).encode(GREETING, &mut pump.backlog);
    std::thread::Builder::new().spawn(move || drop(pump.run(&inbox)))?;
    Ok(mailbox)
}

struct Stream {
    socket: UnixStream,
    /// From the peer, and not yet taken by the socket.
    inbound: VecDeque<u8>,
    /// Taken by the socket, and not yet credited to the peer.
    owed: usize,
    credit: usize,
    we_finished: bool,
    peer_finished: bool,
    peer_closed: bool,
}

impl Stream {
    fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            inbound: VecDeque::new(),
            owed: 0,
            credit: WINDOW,
            we_finished: false,
            peer_finished: false,
            peer_closed: false,
        })
    }

    fn take(&mut self, frame: Frame) -> Result<(), Breach> {
        match frame {
            Frame::Data(data)
                if !self.peer_finished && self.inbound.len() + self.owed + data.len() <= WINDOW =>
            {
                self.inbound.extend(data);
            }
            Frame::Credit(amount) if self.credit + amount <= WINDOW => self.credit += amount,
            Frame::Finish => self.peer_finished = true,
            Frame::Close => (self.peer_finished, self.peer_closed) = (true, true),
            _ => return Err(Breach),
        }
        Ok(())
    }

    /// Gives the socket what it will take of the peer's bytes.
    fn deliver(&mut self, number: u32, backlog: &mut Vec<u8>) {
        while !self.inbound.is_empty() {
            let taken = match self.socket.write(self.inbound.as_slices().0) {
                Ok(taken) => taken,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => self.inbound.len(),
            };
            self.inbound.drain(..taken);
            self.owed += taken;
        }
        if self.owed >= WINDOW / 2 {
            Frame::Credit(std::mem::take(&mut self.owed)).encode(number, backlog);
        }
        if self.peer_finished && self.inbound.is_empty() {
            let _ = self.socket.shutdown(Shutdown::Write);
        }
    }

    fn may_send(&self) -> bool {
        !self.we_finished && !self.peer_closed && self.credit > 0
    }

    /// Queues the socket's next bytes for the peer.
    fn collect(&mut self, number: u32, buffer: &mut [u8], backlog: &mut Vec<u8>) {
        match self.socket.read(&mut buffer[..self.credit.min(MAX_DATA)]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => {
                self.we_finished = true;
                Frame::Finish.encode(number, backlog);
            }
            Ok(length) => {
                self.credit -= length;
                Frame::Data(&buffer[..length]).encode(number, backlog);
            }
        }
    }

    /// What to poll for. A hang-up is always reported, so it must wait until all has been read.
    fn interest(&self, room: bool) -> Option<PollFlags> {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, room && self.may_send());
        flags.set(PollFlags::OUT, !self.inbound.is_empty());
        (self.we_finished || !flags.is_empty()).then_some(flags)
    }
}

struct Pump<C> {
    channel: C,
    mailbox: Arc<Mailbox>,
    accepted: mpsc::SyncSender<UnixStream>,
    streams: BTreeMap<u32, Stream>,
    /// Ours are all even or all odd, by our side.
    next_number: u32,
    is_first_frame: bool,
    arrived: Vec<u8>,
    backlog: Vec<u8>,
}

impl From<Breach> for io::Error {
    fn from(_: Breach) -> Self {
        ErrorKind::InvalidData.into()
    }
}

impl<C: Channel> Pump<C> {
    fn run(mut self, inbox: &mpsc::Receiver<Order>) -> io::Result<Order> {
        let mut buffer = vec![0; 2 * MAX_DATA];
        loop {
            for order in inbox.try_iter() {
                match order {
                    Order::Open(socket) => self.open(socket)?,
                    close @ Order::Close(_) => return Ok(close),
                }
            }
            // A channel promises a wake-up only after a call that moved nothing.
            let busy = self.receive(&mut buffer)? | self.send()?;
            self.wait(busy, &mut buffer)?;
        }
    }

    fn has_room_for(&self, number: u32) -> bool {
        self.streams.keys().filter(|other| *other % 2 == number % 2).count() < MAX_STREAMS
    }

    fn open(&mut self, socket: UnixStream) -> io::Result<()> {
        while self.streams.contains_key(&self.next_number) {
            self.next_number = self.next_number.wrapping_add(2);
        }
        if self.has_room_for(self.next_number) {
            self.streams.insert(self.next_number, Stream::new(socket)?);
            Frame::Open.encode(self.next_number, &mut self.backlog);
            self.next_number = self.next_number.wrapping_add(2);
        }
        Ok(())
    }

    fn accept(&mut self, number: u32) -> io::Result<()> {
        if number % 2 == self.next_number % 2 || self.streams.contains_key(&number) {
            return Err(Breach.into());
        }
        let (ours, theirs) = UnixStream::pair()?;
        if self.has_room_for(number) && self.accepted.try_send(theirs).is_ok() {
            self.streams.insert(number, Stream::new(ours)?);
        } else {
            Frame::Close.encode(number, &mut self.backlog);
        }
        Ok(())
    }

    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<bool> {
        let length = self.channel.receive(buffer)?;
        let mut arrived = std::mem::take(&mut self.arrived);
        arrived.extend(&buffer[..length]);
        let mut rest = arrived.as_slice();
        while let Some((number, frame)) = Frame::decode(&mut rest)? {
            let is_greeting = std::mem::take(&mut self.is_first_frame) && number == GREETING;
            match (frame, self.streams.get_mut(&number)) {
                (Frame::Credit(VERSION), _) if is_greeting => {}
                _ if is_greeting => return Err(Breach.into()),
                (Frame::Open, _) => self.accept(number)?,
                (frame, Some(stream)) => {
                    stream.take(frame)?;
                    stream.deliver(number, &mut self.backlog);
                }
                // It crossed our Close.
                (_, None) => {}
            }
        }
        arrived.drain(..arrived.len() - rest.len());
        self.arrived = arrived;
        Ok(length > 0)
    }

    fn send(&mut self) -> io::Result<bool> {
        if self.backlog.len() > MAX_BACKLOG {
            return Err(Breach.into());
        }
        if self.backlog.is_empty() {
            return Ok(false);
        }
        let sent = self.channel.send(&self.backlog)?;
        self.backlog.drain(..sent);
        Ok(sent > 0)
    }

    /// Sleeps, unless `busy`, until something can move, and then serves the ready sockets.
    fn wait(&mut self, busy: bool, buffer: &mut [u8]) -> io::Result<()> {
        self.streams.retain(|_, stream| !(stream.peer_closed && stream.inbound.is_empty()));
        let room = self.backlog.len() < MAX_DATA;
        let mut numbers = Vec::new();
        let mut fds = vec![
            PollFd::new(&self.channel, PollFlags::IN),
            PollFd::new(&self.mailbox.bell, PollFlags::IN),
        ];
        for (number, stream) in &self.streams {
            if let Some(flags) = stream.interest(room) {
                numbers.push(*number);
                fds.push(PollFd::new(&stream.socket, flags));
            }
        }
        rustix::io::retry_on_intr(|| poll(&mut fds, busy.then_some(&Timespec::default())))?;
        let ready: Vec<_> = fds.iter().map(PollFd::revents).collect();

        if !ready[0].is_empty() {
            self.channel.acknowledge()?;
        }
        if !ready[1].is_empty() {
            rustix::io::read(&self.mailbox.bell, &mut [0; 8])?;
        }
        for (number, events) in numbers.into_iter().zip(&ready[2..]) {
            let Some(stream) = self.streams.get_mut(&number).filter(|_| !events.is_empty()) else {
                continue;
            };
            stream.deliver(number, &mut self.backlog);
            if room && stream.may_send() {
                stream.collect(number, buffer, &mut self.backlog);
            }
            if stream.we_finished && events.contains(PollFlags::HUP) {
                Frame::Close.encode(number, &mut self.backlog);
                self.streams.remove(&number);
            }
        }
        Ok(())
    }
}
