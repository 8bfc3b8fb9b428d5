//! Charts, as inline SVG. Positions are percentages, so a chart fits any width with no script and no inline style.

mod axis;
mod lanes;
mod plots;

pub(super) use self::{
    axis::Period,
    lanes::{Bar, Lane, Mark, Shape, group_heading, lane, lanes, legend},
    plots::{Point, counts_over_time, durations_over_time},
};
