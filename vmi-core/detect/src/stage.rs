//! Which stage a process or family is in, and the rules that move it.

use crate::model::CompiledModel;

/// A subject's stage, and its score there.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StageState {
    /// The stage whose forest judges it.
    pub stage: u8,
    /// Whether its traps are lifted until it next looks suspicious. It keeps its stage meanwhile,
    /// or an attack could escape by doing harmless work between two files.
    traps_lifted: bool,
    windows: u32,
    /// The mean score since it entered the stage; after a move, the mean that caused it.
    pub score: f32,
    /// Calls since the last suspicious window.
    quiet_calls: u32,
}

impl StageState {
    /// A fresh state in this stage.
    pub fn at(stage: u8) -> Self {
        Self { stage, ..Self::default() }
    }

    /// The stage at which it is monitored.
    #[inline]
    pub fn monitored_stage(&self, compiled: &CompiledModel) -> u8 {
        let polled = || compiled.stages.iter().rposition(|stage| !stage.trapped);
        match self.traps_lifted.then(polled).flatten() {
            Some(polled) => self.stage.min(polled as u8),
            None => self.stage,
        }
    }

    /// Whether the stage that it is monitored in is trapped.
    #[inline]
    pub fn trapped(&self, compiled: &CompiledModel) -> bool {
        compiled.stages[usize::from(self.monitored_stage(compiled))].trapped
    }

    fn enter(&mut self, stage: u8) {
        (self.stage, self.windows) = (stage, 0);
    }

    /// Takes one window, and says whether it raises the alarm.
    pub fn score_window(
        &mut self,
        compiled: &CompiledModel,
        may_fall: bool,
        mut score: impl FnMut(u8) -> f32,
    ) -> bool {
        let stage = &compiled.stages[usize::from(self.stage)];
        let latest = score(self.stage);
        self.windows = self.windows.saturating_add(1);
        let weight = if stage.memory == 0 { self.windows } else { self.windows.min(stage.memory) };
        self.score += (latest - self.score) / weight as f32;
        if latest >= stage.up {
            (self.traps_lifted, self.quiet_calls) = (false, 0);
        }
        if self.windows < stage.min_windows {
            return false;
        }
        let last = compiled.stages.len() as u8 - 1;
        if self.score >= stage.up {
            if self.stage == last {
                return true;
            }
            self.enter(last.min(self.stage + compiled.wire.step_up as u8));
        } else if self.score <= stage.down && may_fall {
            let below = self.stage.saturating_sub(1);
            let held =
                compiled.wire.steady && score(below) >= compiled.stages[usize::from(below)].up;
            self.enter(if held { self.stage } else { below });
        }
        false
    }

    /// Counts a call that ended no window. Enough of them in a row lift the traps.
    pub fn count_quiet_call(&mut self, compiled: &CompiledModel) {
        self.quiet_calls = self.quiet_calls.saturating_add(1);
        self.traps_lifted |=
            compiled.wire.patience > 0 && self.quiet_calls >= compiled.wire.patience;
    }

    /// Keeps the traps set after a further write of ciphertext over an original. A large file has
    /// many such writes, and they end no window.
    pub fn stay_suspicious(&mut self) {
        self.quiet_calls = 0;
    }

    /// Moves to the first trapped stage, whatever the scores say.
    pub fn raise_to_trapped(&mut self, compiled: &CompiledModel) {
        if let Some(first) = compiled.stages.iter().position(|stage| stage.trapped) {
            (self.traps_lifted, self.quiet_calls) = (false, 0);
            if usize::from(self.stage) < first {
                self.enter(first as u8);
            }
        }
    }
}
