//! Packs columns of integers into bits. `docs/formats.md` has the layout.
//!
//! A column is divided by a common unit, replaced by its differences if those are smaller, and each number
//! then takes as many bits as it has, and a few more that say how its length differs from the last.

/// Those in which the kernel and xjob count: clock ticks, pages, KiB and microseconds.
const UNITS: [i64; 5] = [10_000_000, 4096, 1024, 1000, 1];
/// A division by a constant is several times as fast as any other.
const DIVISIONS: [Division; UNITS.len()] =
    [divide::<0>, divide::<1>, divide::<2>, divide::<3>, divide::<4>];
const UNIT_BITS: u32 = 3;
const ORDERS: usize = 3;
const ORDER_BITS: u32 = 2;
const LENGTH_BITS: u32 = 7;

type Division = fn(&[i64]) -> Option<Vec<i64>>;

fn divide<const UNIT: usize>(numbers: &[i64]) -> Option<Vec<i64>> {
    let is_whole = numbers.iter().all(|number| number % UNITS[UNIT] == 0);
    is_whole.then(|| numbers.iter().map(|number| number / UNITS[UNIT]).collect())
}

fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

fn length(number: u64) -> u32 {
    u64::BITS - number.leading_zeros()
}

/// Each number as it is, as the difference from the last, and as the difference of that from the last difference.
fn residues(numbers: impl Iterator<Item = i64>) -> impl Iterator<Item = [u64; ORDERS]> {
    numbers.scan(None, |last: &mut Option<(i64, i64)>, number| {
        let step = last.map_or(0, |(last, _)| number.wrapping_sub(last));
        Some(match last.replace((number, step)) {
            None => [number as u64; ORDERS],
            Some((_, before)) => [number as u64, zigzag(step), zigzag(step.wrapping_sub(before))],
        })
    })
}

#[derive(Default)]
pub(crate) struct Packer {
    bytes: Vec<u8>,
    pending: u128,
    held: u32,
}

impl Packer {
    /// The lowest `count` of them, up to 64, the lowest first.
    pub(crate) fn bits(&mut self, bits: u64, count: u32) {
        self.pending |= (u128::from(bits) & ((1 << count) - 1)) << self.held;
        self.held += count;
        if self.held >= 64 {
            self.bytes.extend_from_slice(&(self.pending as u64).to_le_bytes());
            (self.pending, self.held) = (self.pending >> 64, self.held - 64);
        }
    }

    /// Elias's gamma code of one more than it.
    pub(crate) fn count(&mut self, count: u32) {
        let number = u64::from(count) + 1;
        let rest = length(number) - 1;
        self.bits(1 << rest, rest + 1);
        self.bits(number, rest);
    }

    pub(crate) fn column(&mut self, numbers: &[i64]) {
        let (unit, quotients) = (DIVISIONS.iter().enumerate())
            .find_map(|(unit, divide)| Some((unit, divide(numbers)?)))
            .expect("1 divides all");
        let scaled = || quotients.iter().copied();
        let mut costs = [0; ORDERS];
        for residue in residues(scaled()) {
            (0..ORDERS).for_each(|order| costs[order] += u64::from(length(residue[order])));
        }
        let order = (0..ORDERS).min_by_key(|&order| costs[order]).expect("there are some");
        self.bits(unit as u64, UNIT_BITS);
        self.bits(order as u64, ORDER_BITS);
        let mut last = None;
        for residue in residues(scaled()).map(|residue| residue[order]) {
            let length = length(residue);
            match last.replace(length) {
                None => self.bits(length.into(), LENGTH_BITS),
                Some(last) => self.count(zigzag(i64::from(length) - i64::from(last)) as u32),
            }
            self.bits(residue, length.saturating_sub(1));
        }
    }

    pub(crate) fn finish(mut self) -> Vec<u8> {
        self.bytes.extend(&self.pending.to_le_bytes()[..self.held.div_ceil(8) as usize]);
        self.bytes
    }
}

/// Each method gives `None` if the bytes end too soon, or are not what a [`Packer`] writes.
pub(crate) struct Unpacker<'a> {
    bytes: &'a [u8],
    /// In bits.
    at: usize,
}

impl<'a> Unpacker<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    fn left(&self) -> usize {
        8 * self.bytes.len() - self.at
    }

    /// The next 64 bits, with zeros past the end.
    fn peek(&self) -> u64 {
        let rest = &self.bytes[self.at / 8..];
        let window = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 16];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        (u128::from_le_bytes(window) >> (self.at % 8)) as u64
    }

    pub(crate) fn bits(&mut self, count: u32) -> Option<u64> {
        let bits = self.peek() & ((1_u128 << count) - 1) as u64;
        self.skip(count).map(|()| bits)
    }

    fn skip(&mut self, count: u32) -> Option<()> {
        (count as usize <= self.left()).then(|| self.at += count as usize)
    }

    pub(crate) fn count(&mut self) -> Option<u32> {
        let bits = self.peek();
        let rest = Some(bits.trailing_zeros()).filter(|&rest| rest <= u32::BITS)?;
        let low = if rest < u32::BITS {
            self.skip(2 * rest + 1).map(|()| bits >> (rest + 1) & ((1 << rest) - 1))
        } else {
            self.skip(rest + 1).and_then(|()| self.bits(rest))
        };
        ((1 << rest | low?) - 1).try_into().ok()
    }

    pub(crate) fn column(&mut self, count: usize) -> Option<Vec<i64>> {
        let unit = *UNITS.get(self.bits(UNIT_BITS)? as usize)?;
        let order = self.bits(ORDER_BITS).filter(|&order| order < ORDERS as u64)?;
        let mut numbers = Vec::with_capacity(count.min(self.left()));
        let (mut length, mut number, mut step) = (0, 0_i64, 0_i64);
        for index in 0..count {
            length = match index {
                0 => self.bits(LENGTH_BITS)? as i64,
                _ => length + unzigzag(self.count()?.into()),
            };
            let residue = match length {
                0 => 0,
                1..=64 => 1 << (length - 1) | self.bits(length as u32 - 1)?,
                _ => return None,
            };
            if index == 0 || order == 0 {
                number = residue as i64;
            } else {
                step = unzigzag(residue).wrapping_add(if order == 2 { step } else { 0 });
                number = number.wrapping_add(step);
            }
            numbers.push(number.wrapping_mul(unit));
        }
        Some(numbers)
    }
}
