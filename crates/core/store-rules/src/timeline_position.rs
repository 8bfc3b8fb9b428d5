//! The order of a timeline. A position, as text, is also the timeline's page token.

use muster_api::Time;

/// An entry's place in the order of all entries.
#[derive(Debug, PartialEq)]
pub struct TimelinePosition {
    /// When it happened.
    pub time: Time,
    /// The commit that wrote it.
    pub revision: i64,
    /// Its record's UID.
    pub id: String,
    /// Zero for a transition. The Events of one write are numbered from 1.
    pub ordinal: i16,
}

impl TimelinePosition {
    /// Text that sorts as the positions do. Flipping the sign bit puts the times before 1970 first.
    pub fn encode(&self) -> String {
        let Self { time, revision, id, ordinal } = self;
        format!("{:016x}_{revision:016x}_{id}_{ordinal:04x}", time.micros() ^ i64::MIN)
    }

    /// Reads what [`encode`](Self::encode) wrote, and nothing else.
    pub fn decode(text: &str) -> Option<Self> {
        let [time, revision, id, ordinal] = text.split('_').collect::<Vec<_>>().try_into().ok()?;
        let position = Self {
            time: Time::from_micros(u64::from_str_radix(time, 16).ok()?.cast_signed() ^ i64::MIN),
            revision: i64::from_str_radix(revision, 16).ok()?,
            id: muster_text::without_nul(id).into_owned(),
            ordinal: i16::from_str_radix(ordinal, 16).ok()?,
        };
        // Positions are also compared as text, where another spelling of the same numbers would sort elsewhere.
        (position.encode() == text).then_some(position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_sort_as_text_and_are_read_back() {
        let position = |(micros, revision, id, ordinal): (i64, i64, &str, i16)| TimelinePosition {
            time: Time::from_micros(micros),
            revision,
            id: id.to_owned(),
            ordinal,
        };
        let in_order = [(-5, 99, "b", 0), (3, 9, "b", 0), (3, 16, "a", 0), (3, 16, "b", 2), (3, 16, "b", 17)];
        let texts = in_order.map(|parts| position(parts).encode());
        assert!(texts.is_sorted());
        assert_eq!(texts.map(|text| TimelinePosition::decode(&text)), in_order.map(|parts| Some(position(parts))));
        let good = position(in_order[1]).encode();
        for bad in ["1_2_3", "1_2_b_0", &good.replace("_0", "_-"), &good.replace("_b_", "_\0_")] {
            assert_eq!(TimelinePosition::decode(bad), None, "{bad}");
        }
    }
}
