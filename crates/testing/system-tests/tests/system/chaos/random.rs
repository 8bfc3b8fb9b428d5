//! Seeded choices. A seed fixes what is chosen, but real processes keep their own time, so a run does not repeat exactly.

use std::{ops::Range, time::Duration};

use rand::{
    RngExt, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};
use tokio::time::{Instant, sleep};

pub struct Random(StdRng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    /// Dice for another task.
    pub fn fork(&mut self) -> Self {
        Self::new(self.0.random())
    }

    pub fn below(&mut self, limit: u32) -> u32 {
        self.0.random_range(..limit)
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.0).unwrap().clone()
    }

    pub async fn wait(&mut self, range: Range<Duration>) {
        sleep(self.0.random_range(range)).await;
    }

    pub async fn wait_up_to(&mut self, seconds: u64) {
        self.wait(Duration::ZERO..Duration::from_secs(seconds)).await;
    }

    /// All of `cards` in a random order, again and again until `end`. The first round is finished however late it is.
    pub fn shuffled_rounds<T: Clone>(&mut self, items: Vec<T>, end: Instant) -> impl Iterator<Item = T> + use<T> {
        let (mut random, count) = (self.fork(), items.len());
        let rounds = std::iter::repeat(items).flat_map(move |mut round| {
            round.shuffle(&mut random.0);
            round
        });
        rounds.enumerate().take_while(move |(taken, _)| *taken < count || Instant::now() < end).map(|(_, item)| item)
    }
}
