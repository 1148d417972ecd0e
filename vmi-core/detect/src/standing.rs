//! Which stage a process or family is in, and the rules that move it.

use crate::model::Rules;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Standing {
    /// The stage whose forest judges it.
    pub stage: u8,
    /// Whether its traps are lifted until it next looks suspicious. It keeps its stage meanwhile,
    /// or an attack could escape by doing harmless work between two files.
    resting: bool,
    windows: u32,
    /// The mean score since it entered the stage; after a move, the mean that caused it.
    pub score: f32,
    /// Calls since the last suspicious window.
    calm: u32,
}

impl Standing {
    pub fn at(stage: u8) -> Self {
        Self { stage, ..Self::default() }
    }

    /// The stage at which it is monitored.
    #[inline]
    pub fn shown(&self, rules: &Rules) -> u8 {
        let polled = || rules.stages.iter().rposition(|stage| !stage.trapped);
        match self.resting.then(polled).flatten() {
            Some(polled) => self.stage.min(polled as u8),
            None => self.stage,
        }
    }

    #[inline]
    pub fn trapped(&self, rules: &Rules) -> bool {
        rules.stages[usize::from(self.shown(rules))].trapped
    }

    fn enter(&mut self, stage: u8) {
        (self.stage, self.windows) = (stage, 0);
    }

    /// Takes one window, and says whether it raises the alarm.
    pub fn judge(
        &mut self,
        rules: &Rules,
        may_fall: bool,
        mut score: impl FnMut(u8) -> f32,
    ) -> bool {
        let stage = &rules.stages[usize::from(self.stage)];
        let latest = score(self.stage);
        self.windows = self.windows.saturating_add(1);
        let weight = if stage.memory == 0 { self.windows } else { self.windows.min(stage.memory) };
        self.score += (latest - self.score) / weight as f32;
        if latest >= stage.up {
            (self.resting, self.calm) = (false, 0);
        }
        if self.windows < stage.min_windows {
            return false;
        }
        let last = rules.stages.len() as u8 - 1;
        if self.score >= stage.up {
            if self.stage == last {
                return true;
            }
            self.enter(last.min(self.stage + rules.wire.step_up as u8));
        } else if self.score <= stage.down && may_fall {
            let below = self.stage.saturating_sub(1);
            let held = rules.wire.steady && score(below) >= rules.stages[usize::from(below)].up;
            self.enter(if held { self.stage } else { below });
        }
        false
    }

    /// Takes one call that ended no window.
    pub fn pass(&mut self, rules: &Rules) {
        self.calm = self.calm.saturating_add(1);
        self.resting |= rules.wire.patience > 0 && self.calm >= rules.wire.patience;
    }

    /// Moves to the first trapped stage, whatever the scores say.
    pub fn look_closer(&mut self, rules: &Rules) {
        if let Some(first) = rules.stages.iter().position(|stage| stage.trapped) {
            (self.resting, self.calm) = (false, 0);
            if usize::from(self.stage) < first {
                self.enter(first as u8);
            }
        }
    }
}
