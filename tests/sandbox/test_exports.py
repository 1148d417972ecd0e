"""stix.json and misp.json, as those projects' own libraries read them."""

import json
from pathlib import Path

import jsonschema
import pymisp
import pytest
import stix2
import stix2validator


def exported(done, name):
    return json.loads((done.folder / name).read_bytes())


@pytest.mark.parametrize("case", ["dropper", "hostile", "tar"])
def test_the_stix_bundle_is_valid_and_has_each_indicator_of_a_harmful_sample(request, case):
    done = request.getfixturevalue(case)
    bundle = exported(done, "stix.json")
    options = stix2validator.ValidationOptions(version="2.1")
    result = stix2validator.validate_parsed_json(bundle, options)
    assert result.is_valid, list(map(str, result.errors))
    objects = stix2.parse(bundle, allow_custom=False).objects
    named = {it.name for it in objects if it.type == "indicator"}
    assert named == ({value for _, value in done.indicators} if case != "tar" else set())
    for it in bundle["objects"]:
        if "created" not in it:
            fields = {key: value for key, value in it.items() if key != "id"}
            assert stix2.parse(fields, version="2.1").id == it["id"]


@pytest.mark.parametrize("case", ["dropper", "hostile", "tar"])
def test_the_misp_event_is_valid_and_marks_only_a_harmful_samples_indicators(request, case):
    done = request.getfixturevalue(case)
    written = exported(done, "misp.json")
    schema = json.loads(
        Path(pymisp.__file__).with_name("data").joinpath("schema.json").read_bytes()
    )
    jsonschema.validate(written, schema)
    event = pymisp.MISPEvent(strict_validation=True)
    event.load(written)
    values = {it.value: it.to_ids for it in event.attributes if it.type != "text"}
    assert values == {value: case != "tar" for _, value in done.indicators}
    assert (event.published, event.distribution) == (False, 0)
