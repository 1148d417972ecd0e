//! The detector's score and stage over time.

use serde::Serialize;

const MAX_POINTS: usize = 1024;

/// The stage and score at one time.
#[derive(Clone, Copy, Serialize)]
pub struct ScorePoint {
    time: f64,
    stage: u8,
    score: f64,
}

/// The points of the chart of scores.
#[derive(Default)]
pub struct Scores {
    pub points: Vec<ScorePoint>,
    /// How often the points have been halved. Each stands for 2 to this power of changes.
    halvings: u32,
    /// How many more changes the last point can take.
    room: u32,
    last: (u8, f32),
}

impl Scores {
    /// Notes the stage and score, if they have changed.
    pub fn add(&mut self, time: f64, stage: u8, score: f32) {
        if std::mem::replace(&mut self.last, (stage, score)) == (stage, score) {
            return;
        }
        let point = ScorePoint { time, stage, score: (f64::from(score) * 1e4).round() / 1e4 };
        if let Some(last) = self.points.last_mut().filter(|_| self.room > 0) {
            (*last, self.room) = (higher(*last, point), self.room - 1);
            return;
        }
        if self.points.len() == MAX_POINTS {
            self.points = self.points.chunks(2).map(|pair| higher(pair[0], pair[1])).collect();
            self.halvings += 1;
        }
        self.points.push(point);
        self.room = (1 << self.halvings) - 1;
    }
}

/// The higher of two points. Thinning keeps the peaks, which are what a reader looks for.
fn higher(a: ScorePoint, b: ScorePoint) -> ScorePoint {
    if (b.stage, b.score) >= (a.stage, a.score) { b } else { a }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_single_peak_survives_any_number_of_changes() {
        let mut scores = Scores::default();
        for at in 0..100_000u32 {
            scores.add(at.into(), if at == 31_337 { 4 } else { 1 }, (at % 7) as f32 / 10.0);
        }
        assert!(scores.points.len() <= MAX_POINTS);
        assert!(scores.points.iter().any(|point| (point.stage, point.time) == (4, 31_337.0)));
    }
}
