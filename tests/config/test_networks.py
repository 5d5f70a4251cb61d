"""Lists of layers and of preprocessing steps, as people type them."""

import pytest

from flows.experiment import load_experiment, parse_overrides
from rlcore import InputError
from rlcore.config import Settings, resolve

pytestmark = pytest.mark.quick


def agent_for(*assignments):
    overrides = parse_overrides([f"agent.{assignment}" for assignment in assignments])
    return resolve(Settings, {"environment": "A-v0", "agent": "c51"}, *overrides).agent


@pytest.mark.parametrize(
    ("assignment", "key", "words"),
    [
        ("network=[dense]", "network.layers[0].size", "is required"),
        ("network=[flatten, flaten]", "network.layers[1].type", "did you mean flatten?"),
        ("network=[{size: 3}]", "network.layers[0].type", "is required: dense, conv1d"),
        ("network=[{type: Dense, size: 2, activation: rleu}]", "network.layers[0].activation", "did you mean relu?"),
        ("network=[{type: lstm, activation: relu}]", "network.layers[0].activation", "are type, size, initializer"),
        ("network=[{type: gru, sise: 2}]", "network.layers[0].sise", "did you mean agent.network.layers[0].size?"),
        ("network=[{type: gru, initializer: glorot}]", "network.layers[0].initializer", "normal-relu, orthogonal"),
        ("network=[{type: gru, initializer: [[1], [1, 2]]}]", "network.layers[0].initializer", "different lengths"),
        ("network=[{type: gru, initializer: [a]}]", "network.layers[0].initializer", "of numbers, not ['a']"),
        ("network=[{type: gru, initializer: 1e39}]", "network.layers[0].initializer", "finite"),
        ("network=[{type: dropout, rate: 1}]", "network.layers[0].rate", "below 1"),
        ("network=[{type: pooling, stride: 2}]", "network.layers[0]", "needs a window"),
        ("network.layers={type: gru}", "network.layers", "must be a list"),
        ("network.branches.a=[conv2d]", "network.branches.a[0].size", "is required"),
        ("network.keras=build", "network.keras", "file.py:function"),
        ("network={keras: 'a.py:b', layers: []}", "network", "either keras, or layers"),
        ("preprocessing=[greyscale]", "preprocessing[0].type", "did you mean grayscale?"),
        ("preprocessing={type: delta}", "preprocessing.type", "must be a list"),
        ("preprocessing.a=[sequence]", "preprocessing.a[0].length", "is required"),
        ("preprocessing=[{type: linear_normalization, low: 1}]", "preprocessing[0]", "must be below high"),
        ("atoms=1", "atoms", "a whole number that is at least 2 and at most 1024"),
        ("value_range=[1, 1]", "value_range", "must be below"),
    ],
)
def test_a_mistake_gets_one_line_with_its_key_and_the_fix(assignment, key, words):
    with pytest.raises(InputError) as caught:
        agent_for(assignment)
    (line,) = str(caught.value).splitlines()
    assert line.startswith(f"agent.{key}: ") and words in line


def test_a_plain_list_merges_with_other_network_settings_in_either_order():
    assignments = ["network=[Flatten, {type: DENSE, size: 1e2}]", "network.recurrent=gru"]
    network = agent_for(*assignments).network
    assert network == agent_for(*reversed(assignments)).network
    assert (network.recurrent, network.layers[0].type, network.layers[1].size) == ("gru", "flatten", 100)


def test_settings_survive_being_written_as_json():
    agent = agent_for("network=[{type: dense, size: 1, initializer: [[1e-3], [2]]}]", "preprocessing.a=[delta]")
    assert agent.network.layers[0].initializer == [[0.001], [2]]
    assert resolve(Settings, {"environment": "A-v0", "agent": agent.model_dump(mode="json")}).agent == agent


def test_a_file_names_itself_and_the_layer_at_fault(tmp_path):
    file = tmp_path / "net.yaml"
    file.write_text("environment: CartPole-v1\nagent:\n  network:\n    - layer_norm\n    - dropout\n")
    with pytest.raises(InputError, match=r"net\.yaml.*agent\.network\.layers\[1\]\.rate: is required"):
        load_experiment(str(file))


def test_a_keras_function_is_looked_for_beside_the_file(tmp_path):
    (tmp_path / "models.py").touch()
    (tmp_path / "net.yaml").write_text("environment: CartPole-v1\nagent: {network: {keras: 'models.py:build'}}\n")
    assert load_experiment(str(tmp_path / "net.yaml")).environment.path == str(tmp_path.resolve())
