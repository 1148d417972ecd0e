//! A validated model.

use std::path::Path;
use std::sync::Arc;

use uw_record::Escaped;

use crate::features::MIX;
use crate::forest::{Forest, require};
use crate::mix::Mix;
use crate::{FEATURES, Features, Levels, ModelError, ModelProblem, model_file, wire};

/// The stages and their forests. It is cheap to clone, and shared between threads.
#[derive(Clone, Debug)]
pub struct Model(pub(crate) Arc<CompiledModel>);

/// A model laid out for scoring.
#[derive(Debug)]
pub(crate) struct CompiledModel {
    pub wire: wire::Model,
    pub stages: Vec<Stage>,
    pub spec: WindowSpec,
    suppressors: Vec<(Forest, f32)>,
}

/// When a window ends, whose operations it holds, and how much is kept of each.
#[derive(Clone, Debug)]
pub(crate) struct WindowSpec {
    pub windows: wire::Windows,
    /// By stage; never empty.
    pub levels: Vec<Levels>,
    pub start: u8,
    pub families: bool,
    pub hindsight: bool,
    /// Whether anything asks for the call mix.
    pub mix: bool,
}

/// A forest, what it monitors, and the scores that move a subject up or down.
#[derive(Debug)]
pub(crate) struct Stage {
    pub levels: Levels,
    pub trapped: bool,
    pub up: f32,
    pub down: f32,
    pub min_windows: u32,
    pub memory: u32,
    forest: Forest,
}

impl Model {
    /// Reads a model file.
    pub fn load(path: &Path) -> Result<Self, ModelError> {
        model_file::read(path)
            .and_then(|bytes| Self::decode(&bytes))
            .map_err(|flaw| ModelError { path: path.into(), flaw })
    }

    /// Parses the bytes of a model file.
    pub fn decode(bytes: &[u8]) -> Result<Self, ModelProblem> {
        Self::new(model_file::decode(bytes)?)
    }

    /// Validates a model's message.
    pub fn new(wire: wire::Model) -> Result<Self, ModelProblem> {
        let compiled = CompiledModel::new(wire).map_err(ModelProblem::Invalid)?;
        Ok(Self(Arc::new(compiled)))
    }

    /// The bytes of a model file.
    pub fn encode(&self) -> Vec<u8> {
        model_file::encode(&self.0.wire)
    }

    /// The message that it was made from.
    pub fn wire(&self) -> &wire::Model {
        &self.0.wire
    }

    /// The same model, except that every move up to a stage that uses content asks for traps.
    pub fn trapping_for_content(&self) -> Self {
        let mut wire = self.0.wire.clone();
        let above_start = wire.stages.iter_mut().zip(&self.0.stages).skip(wire.start as usize + 1);
        for (stage, compiled) in above_start {
            stage.trapped |= compiled.levels.have_content();
        }
        Self::new(wire).expect("a stage monitors all that the one below it does")
    }

    /// What a stage makes of one window.
    ///
    /// # Panics
    /// If the model has no such stage.
    pub fn score(&self, stage: u8, features: &Features) -> f32 {
        let stage = &self.0.stages[usize::from(stage)];
        let suppresses = |(forest, threshold): &(Forest, f32)| {
            forest.unavailable_feature(stage.levels).is_none()
                && forest.score(features) >= *threshold
        };
        if self.0.suppressors.iter().any(suppresses) { 0.0 } else { stage.forest.score(features) }
    }
}

impl CompiledModel {
    fn new(wire: wire::Model) -> Result<Self, String> {
        let position = |name: &String| {
            let at = FEATURES.iter().position(|feature| feature.name == name);
            at.map(|at| at as u8).ok_or_else(|| {
                let name = &name.as_bytes()[..name.len().min(40)];
                format!("this underwatch knows no feature \"{}\"", Escaped(name))
            })
        };
        let features = wire.features.iter().map(position).collect::<Result<Vec<_>, _>>()?;
        require((1..=16).contains(&wire.stages.len()), "it must have 1 to 16 stages")?;
        require((wire.start as usize) < wire.stages.len(), "it starts in a stage that it lacks")?;
        require((1..=16).contains(&wire.step_up), "a move up must climb 1 to 16 stages")?;
        require(wire.suppressions.len() <= 256, "it may hold at most 256 suppression models")?;
        let windows = wire.windows.ok_or("it defines no windows")?;
        require((1..=Mix::MAX_CALLS).contains(&windows.calls), "a window is 1 to 65,536 calls")?;

        let stages = wire.stages.iter().map(|stage| Stage::new(stage, &features));
        let stages = stages.collect::<Result<Vec<_>, _>>()?;
        let rises = |s: &[Stage]| s[1].levels.cover(s[0].levels) && s[1].trapped >= s[0].trapped;
        require(stages.windows(2).all(rises), "a stage monitors less than the one below it")?;

        let suppressor = |suppressor: &wire::SuppressionModel| {
            let is_score = (0.0..=1.0).contains(&suppressor.threshold);
            require(is_score, "a suppression model's threshold is no score")?;
            Ok((Forest::new(suppressor.forest.as_ref(), &features)?, suppressor.threshold))
        };
        let suppressors =
            wire.suppressions.iter().map(suppressor).collect::<Result<Vec<_>, String>>()?;

        let mut forests = stages.iter().map(|s| &s.forest).chain(suppressors.iter().map(|l| &l.0));
        let spec = WindowSpec {
            windows,
            levels: stages.iter().map(|stage| stage.levels).collect(),
            start: wire.start as u8,
            families: wire.families,
            hindsight: wire.hindsight,
            mix: forests.any(|forest| (0..MIX).any(|feature| forest.tests(feature))),
        };
        Ok(Self { wire, stages, spec, suppressors })
    }
}

impl Stage {
    fn new(stage: &wire::Stage, features: &[u8]) -> Result<Self, String> {
        let &wire::Stage { trapped, up, down, min_windows, memory, .. } = stage;
        let levels = Levels::new(&stage.levels).ok_or("a stage must have six levels of 0 to 3")?;
        require(0.0 <= down && down < up && up <= 1.0, "thresholds must be 0 <= down < up <= 1")?;
        require(min_windows > 0, "a stage must wait for at least one window")?;
        let forest = Forest::new(stage.forest.as_ref(), features)?;
        match forest.unavailable_feature(levels) {
            Some(name) => Err(format!("a stage tests {name}, which its levels do not give")),
            None => Ok(Self { levels, trapped, up, down, min_windows, memory, forest }),
        }
    }
}
