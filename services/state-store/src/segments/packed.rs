//! A list of numbers in few bytes, which is quick to unpack.
//!
//! Each number is stored as its distance from the smallest, divided by what all distances have in common. Kubernetes
//! gives times in whole seconds, so a duration in microseconds usually takes two bytes.

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Packed {
    #[prost(sint64, tag = "1")]
    smallest: i64,
    /// The greatest common divisor of the distances. Zero if all numbers are the same.
    #[prost(uint64, tag = "2")]
    step: u64,
    /// The number of steps for each number, in 0, 1, 2, 4 or 8 bytes, little-endian.
    #[prost(bytes = "vec", tag = "3")]
    steps: Vec<u8>,
}

impl Packed {
    pub(super) fn new(numbers: &[i64]) -> Self {
        let smallest = numbers.iter().copied().min().unwrap_or(0);
        let distances = || numbers.iter().map(|number| number.abs_diff(smallest));
        let step = distances().fold(0, greatest_common_divisor);
        let steps = || distances().filter_map(|distance| distance.checked_div(step));
        let width = match steps().max().unwrap_or(0) {
            0..=0xff => 1,
            0x100..=0xffff => 2,
            0x1_0000..=0xffff_ffff => 4,
            _ => 8,
        };
        Self { smallest, step, steps: steps().flat_map(|count| count.to_le_bytes().into_iter().take(width)).collect() }
    }

    /// The number, if all are the same.
    pub(super) fn only(&self) -> Option<i64> {
        (self.step == 0).then_some(self.smallest)
    }

    /// The numbers, given how many there are.
    pub(super) fn unpack(&self, count: usize) -> Vec<i64> {
        let mut numbers = match self.steps.len().checked_div(count) {
            Some(1) => self.unpack_width(|bytes| u8::from_le_bytes(bytes).into()),
            Some(2) => self.unpack_width(|bytes| u16::from_le_bytes(bytes).into()),
            Some(4) => self.unpack_width(|bytes| u32::from_le_bytes(bytes).into()),
            _ => self.unpack_width(u64::from_le_bytes),
        };
        numbers.resize(count, self.smallest);
        numbers
    }

    fn unpack_width<const WIDTH: usize>(&self, read: impl Fn([u8; WIDTH]) -> u64) -> Vec<i64> {
        let number = |bytes: &[u8; WIDTH]| self.smallest.wrapping_add_unsigned(read(*bytes).wrapping_mul(self.step));
        self.steps.as_chunks().0.iter().map(number).collect()
    }
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_come_back_as_they_were_in_the_fewest_bytes() {
        for (numbers, bytes_each) in [
            (&[][..], 0),
            (&[-7, -7, -7], 0),
            (&[3_000_000, 258_000_000, 4_000_000], 1),
            (&[0, 1, 256], 2),
            (&[-1, 0, 65_535], 4),
            (&[i64::MAX, 0, i64::MIN], 8),
        ] {
            let packed = Packed::new(numbers);
            assert_eq!(packed.unpack(numbers.len()), numbers);
            assert_eq!(packed.steps.len(), bytes_each * numbers.len(), "{numbers:?}");
        }
    }
}
