"""A file that is not exactly a sound model gets a clear error, and never reaches a kernel."""

import pickle

import numpy as np
import pytest
import safetensors.numpy
from file_fuzzer import fuzz, take_apart
from model_zoo import fitted

import weald
from weald.export.container import write_file
from weald.model.nodes import CATEGORY, LEAF, NODE, WIDE


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.weald"


def assert_refused(path, message):
    for mmap in (False, True):
        with pytest.raises(weald.ModelFileError, match=message):
            weald.load(path, mmap=mmap)


def test_a_file_cut_anywhere_is_refused(path):
    weald.save(fitted("extra_tree_classifier"), path)
    whole = path.read_bytes()
    for length in (*range(12), *range(12, len(whole), 13), len(whole) - 1):
        path.write_bytes(whole[:length])
        assert_refused(path, "cut short")
    path.write_bytes(whole + b"\0")
    assert_refused(path, "checksum")


def test_a_change_to_any_byte_is_refused(path):
    weald.save(fitted("extra_tree_classifier"), path)
    whole = path.read_bytes()
    for place in (*range(200), *range(200, len(whole), 7)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
        with pytest.raises(weald.ModelFileError, match=r"model\.weald"):
            weald.load(path)


def test_other_kinds_of_file_are_named(path):
    path.write_bytes(pickle.dumps(fitted("hard_vote")))
    assert_refused(path, "looks like a pickle")
    path.write_text("size,age\n1,2\n")
    assert_refused(path, "not a weald model file")
    safetensors.numpy.save_file({"weights": np.ones(3)}, path)
    assert_refused(path, "describes no model")
    with pytest.raises(FileNotFoundError):
        weald.load(path.with_name("absent"))


def test_a_newer_file_asks_for_a_newer_release(path):
    write_file(path, {"format_version": 99, "weald_version": "8.0"}, {})
    assert_refused(path, r"format version 99, from weald 8\.0.*Upgrade weald")


class Parts:
    """A saved model's arrays and entries by name, to be changed in place."""

    def __init__(self, name, path):
        self.document, self.tensors = take_apart(fitted(name), path)
        self.entry = self.document["objects"][-1]
        self.state = self.entry["state"]
        self.fields = {
            key: each["fields"] for each in self.document["objects"] if (key := each.get("record"))
        }
        self.borrowed = next((each["state"] for each in self.document["objects"] if "borrowed" in each), None)
        self.trees = self.fields["Trees"]
        self.nodes = self.tensors[self.trees["nodes"]["nodes"]["array"]].view(NODE)[:, 0]

    def array(self, name):
        named = self.state | self.trees | self.fields.get("BagPlan", {})
        return self.tensors[named[name]["array"]]

    def node(self, flags, skip=0):
        return self.nodes[np.flatnonzero(self.nodes["tag"] & (LEAF | CATEGORY) == flags)[skip]]


def put(holder, key, value):
    holder[key] = value


FOREST_FLAWS = [
    ("not a pair of later nodes", lambda parts: put(parts.nodes[0], "link", 0)),
    ("not a pair of later nodes", lambda parts: put(parts.node(0, -1), "link", 1)),
    ("not a pair of later nodes", lambda parts: put(parts.nodes[0], "link", 2**32 - 1)),
    ("shares its children", lambda parts: put(parts.nodes[0], "link", 5)),
    ("column that the model lacks", lambda parts: put(parts.node(0), "tag", 4 << 3)),
    ("no threshold", lambda parts: put(parts.node(0), "number", np.nan)),
    ("categories of a number column", lambda parts: put(parts.node(CATEGORY), "tag", CATEGORY)),
    ("set that is out of place", lambda parts: put(parts.node(CATEGORY), "number", -1)),
    ("set that is out of place", lambda parts: put(parts.array("category_sets"), 0, 2**31)),
    (
        "categories that its column lacks",
        lambda parts: put(parts.fields["Schema"]["categories"]["dict"][0], 1, {"tuple": ["a"]}),
    ),
    ("entries that are out of place", lambda parts: put(parts.node(LEAF | WIDE), "number", 1e9)),
    ("entries that are out of place", lambda parts: put(parts.node(LEAF | WIDE), "link", 0)),
    ("slot that the output lacks", lambda parts: put(parts.node(LEAF), "link", 3)),
    ("slot that the output lacks", lambda parts: put(parts.array("entry_slots"), -1, 3)),
    ("more or less than its nodes use", lambda parts: put(parts.node(LEAF), "tag", LEAF | 1)),
    ("do not divide up", lambda parts: put(parts.array("starts"), (1, 0), 10**6)),
    ("weights are absent, negative", lambda parts: put(parts.array("tree_weights"), 0, np.nan)),
    ("median of several slots", lambda parts: put(parts.trees, "combine", "median")),
    ("differ in columns", lambda parts: put(parts.trees, "n_columns", 5)),
    ("name for each column", lambda parts: parts.fields["Schema"]["column_names"]["tuple"].pop()),
    ("slot for each class", lambda parts: put(parts.state, "classes_", {"items": ["|O", [1], ["a"]]})),
    ("each row a chance", lambda parts: put(parts.array("chances"), 0, -1)),
    ("each row a chance", lambda parts: put(parts.fields["BagPlan"], "n_rows", 151)),
    ("lacks bags_", lambda parts: parts.state.pop("bags_")),
    ("malformed or unknown 'object'", lambda parts: put(parts.state, "model_", {"object": 99})),
    ("holds a Forest, which this release", lambda parts: put(parts.entry, "estimator", "Forest")),
    ("speed", lambda parts: put(parts.entry["parameters"], "speed", 1)),
    ("hide its own", lambda parts: put(parts.entry, "extras", {"predict": 1})),
    ("trusted=.'os.system'.", lambda parts: put(parts.entry, "subclass", "os.system")),
]
FLAWS = [
    *(("forest_classifier", *flaw) for flaw in FOREST_FLAWS),
    ("forest_regressor", "a class or a group", lambda parts: put(parts.array("groups"), 0, -1)),
    ("histogram_regressor", "the link 'softmax'", lambda parts: put(parts.trees, "link", "softmax")),
    ("histogram_regressor", "seed_ is malformed", lambda parts: put(parts.state, "seed_", 2**64)),
    ("bagging_classifier", "counted differently", lambda parts: parts.state["estimators_features_"].pop()),
    (
        "bagging_classifier",
        "did not draw",
        lambda parts: parts.tensors[parts.state["estimators_features_"][0]["array"]].fill(0),
    ),
    ("quantile_forest", "unknown target", lambda parts: put(parts.array("leaf_entries_"), 0, 2**50)),
    ("quantile_forest", "rise to the whole", lambda parts: put(parts.array("leaf_entries_"), -1, 1)),
    ("quantile_forest", "divide up their targets", lambda parts: put(parts.array("leaf_starts_"), 3, -1)),
    ("quantile_forest", "levels_ do not rise", lambda parts: put(parts.array("levels_"), (0, 9), np.nan)),
    (
        "stack_classifier",
        "slopes for each class",
        lambda parts: parts.borrowed["classes_"].update(items=["|O", [1], ["a"]]),
    ),
    ("hard_vote", "counted differently", lambda parts: parts.state["estimators_"].pop()),
]


@pytest.mark.parametrize(("name", "message", "spoil"), FLAWS, ids=[message for _, message, _ in FLAWS])
def test_an_inconsistent_file_with_a_sound_checksum_is_refused(name, message, spoil, path):
    spoil(parts := Parts(name, path))
    write_file(path, parts.document, parts.tensors)
    assert_refused(path, message)


def test_a_spoilt_file_is_refused_or_safe_to_use(tmp_path):
    outcomes = fuzz(480, tmp_path)
    assert outcomes.keys() == {"refused", "loaded"}
    assert min(outcomes.values()) > 50
