use std::panic;

use crate::TARGETS;

const EDGES: [&[u8]; 6] = [b"\0", b"\xff\xff\xff\xff", b"\x80", b"99999999999", b"\x1b[", b"\""];

struct Xorshift(u64);

impl Xorshift {
    fn below(&mut self, limit: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 8) as usize % limit
    }

    fn mutate(&mut self, seeds: &[Vec<u8>]) -> Vec<u8> {
        let mut input = seeds[self.below(seeds.len())].clone();
        for _ in 0..=self.below(3) {
            let (at, other) = (self.below(input.len() + 1), &seeds[self.below(seeds.len())]);
            let new: Vec<u8> = match self.below(4) {
                0 => vec![self.below(256) as u8],
                1 => input.get(at).map(|byte| byte ^ (1 << self.below(8))).into_iter().collect(),
                2 => EDGES[self.below(EDGES.len())].into(),
                _ => other.iter().skip(self.below(other.len())).take(24).copied().collect(),
            };
            let old = if self.below(4) == 0 { self.below(16) } else { new.len() };
            input.splice(at..input.len().min(at + old), new);
        }
        input
    }
}

fn holds(name: &str, rounds: usize) {
    let target = TARGETS.iter().find(|target| target.name == name).unwrap();
    let run = |input: &[u8]| {
        let outcome = panic::catch_unwind(|| (target.run)(input));
        outcome.unwrap_or_else(|_| panic!("{name} broke on b\"{}\"", input.escape_ascii()))
    };
    let (seeds, mut random) = ((target.seeds)(), Xorshift(0x5353_4300));
    for seed in &seeds {
        assert!(run(seed), "{name} refuses its seed b\"{}\"", seed.escape_ascii());
    }
    for case in target.cases() {
        run(&case);
    }
    let accepted = (0..rounds).filter(|_| run(&random.mutate(&seeds))).count();
    assert!(0 < accepted && accepted < rounds, "{name} accepted {accepted} of {rounds}");
}

macro_rules! properties {
    ($($name:ident: $rounds:literal),*) => {$(
        #[test]
        fn $name() {
            holds(stringify!($name), $rounds);
        }
    )*};
}
properties!(
    kernel: 10_000, domb: 20_000, udom0: 20_000, save: 10_000, vault: 2_000, memory: 300,
    quote: 2_000, cfg: 10_000, ssc: 5_000, parcels: 10_000, peers: 10_000
);
