"""Schemas that providers refuse, made valid."""

import jsonschema
import pytest

from handoffs.llm.schemas import has_open_dict, portable

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
BY_ID = {"properties": {"id": NUMBER, "kind": {"const": "id"}}, "required": ["kind", "id"]}
BY_NAME = {"properties": {"name": TEXT, "kind": {"const": "name"}}, "required": ["kind", "name"]}


@pytest.mark.parametrize(
    "schema",
    [
        {"anyOf": [BY_ID, BY_NAME]},
        {"type": "object", "oneOf": [{"$ref": "#/$defs/id"}, BY_NAME], "$defs": {"id": BY_ID}},
        {"$ref": "#/$defs/one", "$defs": {"one": {"anyOf": [BY_ID, BY_NAME]}}},
        {"allOf": [{"oneOf": [BY_ID, BY_NAME]}], "not": {"required": ["x"]}},
    ],
)
def test_alternatives_become_one_object_that_allows_each_of_them(schema):
    shown = portable(schema)
    assert not shown.keys() & {"anyOf", "oneOf", "allOf", "$ref", "not"}
    assert (shown["type"], shown["required"]) == ("object", ["kind"])
    assert shown["properties"].keys() == {"id", "name", "kind"}
    for arguments in ({"kind": "id", "id": 1}, {"kind": "name", "name": "Ada"}):
        jsonschema.validate(arguments, shown)


def test_the_model_is_told_which_arguments_go_together():
    assert portable({"anyOf": [BY_ID, BY_NAME]})["description"] == "Give kind, id; or kind, name."


def test_every_array_gets_items_and_a_property_named_like_a_keyword_is_left_alone():
    schema = {"properties": {"type": {"anyOf": [{"type": "array"}, TEXT]}, "items": TEXT}}
    assert portable(schema)["properties"] == {
        "type": {"anyOf": [{"type": "array", "items": {}}, TEXT]},
        "items": TEXT,
    }


def test_a_valid_schema_is_unchanged_and_one_that_refers_to_itself_ends():
    valid = {"type": "object", **BY_ID, "additionalProperties": False}
    assert portable(valid) == valid
    assert portable({"anyOf": [{"$ref": "#"}] * 4})["properties"] == {}


def test_a_dict_is_found_at_any_depth():
    counts = {"type": "object", "additionalProperties": NUMBER}
    assert has_open_dict({"properties": {"rows": {"type": "array", "items": counts}}})
    assert not has_open_dict({"type": "object", **BY_ID, "additionalProperties": False})
