//! Random forests, laid out for scoring.

use crate::{FEATURES, Features, Levels, wire};

#[derive(Clone, Copy, Debug)]
struct ForestNode {
    value: f32,
    /// How far ahead the right child lies; 0 for a leaf.
    right: u16,
    feature: u8,
}

/// Decision trees whose mean is a score.
#[derive(Debug)]
pub(crate) struct Forest {
    nodes: Vec<ForestNode>,
    roots: Vec<usize>,
    /// One bit for each feature that some branch tests.
    tested: u64,
}

/// Fails with the rule of a model file that does not hold.
pub(crate) fn require(holds: bool, rule: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(rule) }
}

impl Forest {
    const MAX_TREES: usize = 1000;

    /// Validates a stored forest. `features` leads from the file's numbering to ours.
    pub fn new(forest: Option<&wire::Forest>, features: &[u8]) -> Result<Self, &'static str> {
        let trees = forest.map_or(&[][..], |forest| &forest.trees);
        let is_sized = (1..=Self::MAX_TREES).contains(&trees.len());
        require(is_sized, "a forest must have 1 to 1,000 trees")?;
        let mut forest = Self { nodes: Vec::new(), roots: Vec::new(), tested: 0 };
        trees.iter().try_for_each(|tree| forest.add_tree(tree, features))?;
        Ok(forest)
    }

    fn add_tree(&mut self, tree: &wire::Tree, features: &[u8]) -> Result<(), &'static str> {
        let length = tree.value.len();
        require((1..=u16::MAX.into()).contains(&length), "a tree must have 1 to 65,535 nodes")?;
        let lists_agree = tree.right.len() == length && tree.feature.len() == length;
        require(lists_agree, "a tree's lists differ in length")?;
        self.roots.push(self.nodes.len());
        for (at, &value) in tree.value.iter().enumerate() {
            let right = tree.right[at] as usize;
            if right == 0 {
                require((0.0..=1.0).contains(&value), "a leaf holds no probability")?;
                self.nodes.push(ForestNode { value, right: 0, feature: 0 });
                continue;
            }
            // Children lie ahead of their parent and inside the tree, so every walk ends.
            require(right > at + 1 && right < length && !value.is_nan(), "a branch leads nowhere")?;
            let feature = features.get(tree.feature[at] as usize);
            let feature = *feature.ok_or("a branch tests a feature that is not listed")?;
            self.tested |= 1 << feature;
            self.nodes.push(ForestNode { value, right: (right - at) as u16, feature });
        }
        Ok(())
    }

    /// Whether any node tests this feature.
    pub fn tests(&self, feature: usize) -> bool {
        self.tested >> feature & 1 == 1
    }

    /// The first feature that it tests and that `levels` do not give.
    pub fn unavailable_feature(&self, levels: Levels) -> Option<&'static str> {
        let mut tested = FEATURES.iter().enumerate().filter(|(at, _)| self.tests(*at));
        tested.find(|(_, feature)| !levels.cover(feature.needs)).map(|(_, feature)| feature.name)
    }

    /// The forest's score for a window's features.
    pub fn score(&self, features: &Features) -> f32 {
        let leaf = |&root: &usize| {
            let mut at = root;
            loop {
                let node = self.nodes[at];
                if node.right == 0 {
                    return f64::from(node.value);
                }
                let left = features[usize::from(node.feature)] <= node.value;
                at += if left { 1 } else { usize::from(node.right) };
            }
        };
        (self.roots.iter().map(leaf).sum::<f64>() / self.roots.len() as f64) as f32
    }
}
