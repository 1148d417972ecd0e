use std::path::Path;

use proptest::prelude::*;
use uw_detect::{FEATURES, Model, ModelProblem, wire};

use crate::scenario::Payload::*;
use crate::scenario::*;
use crate::streams::seeded;

const VERSION_1: &[u8] = include_bytes!("../samples/version-1.uwm");

#[test]
fn a_version_1_file_still_loads_and_detects() {
    let model = Model::decode(VERSION_1).unwrap();
    assert_eq!(model.encode(), VERSION_1);
    let scenario = for_each_document(|s, n| s.overwrite(SCRIPT, n, Text, Random));
    assert_eq!(scenario.verdicts_of(model.wire().clone()).1.len(), 1);
}

#[test]
fn a_file_cut_off_anywhere_is_called_cut_off() {
    for length in 0..VERSION_1.len() {
        assert!(
            matches!(Model::decode(&VERSION_1[..length]), Err(ModelProblem::Damaged)),
            "{length}"
        );
    }
}

#[test]
fn no_flipped_bit_goes_unnoticed() {
    for bit in 0..VERSION_1.len() * 8 {
        let mut bytes = VERSION_1.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert!(Model::decode(&bytes).is_err(), "{bit}");
    }
}

#[test]
fn other_files_later_versions_and_endless_ones_are_named_as_such() {
    let mut later = VERSION_1.to_vec();
    later[19] = 2;
    assert!(matches!(Model::decode(&later), Err(ModelProblem::Version(2))));
    assert!(matches!(Model::decode(b"\x80\x04pickle"), Err(ModelProblem::Foreign)));
    assert!(matches!(
        Model::load(Path::new("/dev/zero")).unwrap_err().flaw,
        ModelProblem::TooLarge
    ));
}

fn tree(model: &mut wire::Model) -> &mut wire::Tree {
    &mut model.stages[0].forest.as_mut().unwrap().trees[0]
}

#[test]
fn a_model_that_breaks_a_rule_is_refused_with_that_rule() {
    type Damage = fn(&mut wire::Model);
    let cases: [(&str, Damage); 8] = [
        ("no feature \"pid\"", |model| model.features[0] = "pid".into()),
        ("starts in a stage", |model| model.start = 5),
        ("thresholds", |model| model.stages[1].up = f32::NAN),
        ("monitors less", |model| model.stages[4].trapped = false),
        ("leads nowhere", |model| tree(model).right[0] = 3),
        ("no probability", |model| tree(model).value[1] = 2.0),
        ("not listed", |model| tree(model).feature[0] = 99),
        ("write_entropy, which its levels do not give", |model| tree(model).feature[0] = 11),
    ];
    for (rule, damage) in cases {
        let mut model = plain_model();
        damage(&mut model);
        let message = Model::new(model).unwrap_err().to_string();
        assert!(message.contains(rule), "{message}");
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_tree_is_refused_or_gives_a_probability(
        nodes in prop::collection::vec((prop_oneof![Just(0u32), 0..7u32], 11..19u32, -0.1..1.1f32), 0..7),
        value in any::<f32>(),
    ) {
        let mut model = plain_model();
        let (right, feature, values) = nodes.into_iter().collect();
        *tree(&mut model) = wire::Tree { right, feature, value: values };
        if let Ok(model) = Model::new(model) {
            prop_assert!((0.0..=1.0).contains(&model.score(0, &[value; FEATURES.len()])));
        }
    }
}
