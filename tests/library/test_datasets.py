"""Logs as people save them give the same data set as a clean one, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import rlcore
from rlcore.backend import ram
from rlcore.config.dataset import DatasetSettings
from rlcore.datasets import load_dataset
from rlcore.datasets.report import report
from rlcore.envs.spaces import interface_of

COLUMNS = {"observations": ["level", "unit price"], "actions": ["pump"], "reward": "profit", "action_values": 3}
KEYS = {"episode": "batch", "time": "stamp", "terminated": "done"}


def table(rows=60):
    """Episodes of 12 rows, 10 hours apart. The level is the row's number plus a half, which shows what follows what."""
    row = np.arange(rows)
    stamps = pd.Timestamp("2024-01-02") + pd.to_timedelta(10 * row, "h")
    values = {"level": row + 0.5, "unit price": 1000.25 + 100 * row, "pump": row % 3, "profit": -row / 4}
    return pd.DataFrame({"batch": row // 12, "stamp": stamps, **values, "done": (row % 24 == 11).astype(int)})


def load(folder, content, interface=None, name="log.csv", **settings):
    if isinstance(content, pd.DataFrame):
        content = content.to_parquet() if name.endswith("parquet") else content.to_csv(index=False)
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_dataset(DatasetSettings(**{"path": folder / name, **COLUMNS, **KEYS, **settings}), interface)


def steps(dataset):
    """Each as (observation, action, reward, next level or None)."""
    states = dataset.interface.environment_states(dataset.states)["state"].tolist()
    return [
        (
            *states[i],
            dataset.actions["action"][i],
            dataset.reward[i],
            None if dataset.terminated[i] else states[i + 1][0],
        )
        for i in np.flatnonzero(dataset.is_step)
    ]


def expected(without=()):
    rows = [i for i in range(60) if i % 24 != 23 and i not in without]
    return [(i + 0.5, 1000.25 + 100 * i, i % 3, -i / 4, None if i % 24 == 11 else i + 1.5) for i in rows]


def csv(frame=None, **options):
    return (table() if frame is None else frame).to_csv(index=False, **options)


def with_cell(row, column, value):
    frame = table().astype(object)
    frame.loc[row, column] = value
    return frame


SAVED = {
    "clean": csv,
    "semicolons and decimal commas": lambda: csv(sep=";", decimal=","),
    "quoted decimal commas": lambda: csv(decimal=","),
    "tabs in UTF-16": lambda: csv(sep="\t").encode("utf-16"),
    "a mark and CRLF": lambda: csv(lineterminator="\r\n").encode("utf-8-sig"),
    "a padded title": lambda: ("Anlage Süd, März;;;;;;\n;;;;;;\n" + csv(sep=";")).encode("cp1252"),
    "CR below an empty row": lambda: "title\r\r" + csv(lineterminator="\r"),
    "a note of two lines": lambda: csv(table().assign(note="checked,\nby night")),
    "empty rows": lambda: csv().replace("\n2,", "\n\n,,,,,,\n2,") + "\n\n",
    "another header": lambda: csv(table().rename(columns=lambda name: f" {name.upper().replace(' ', '_')} ")),
    "shuffled": lambda: csv(table().sample(frac=1, random_state=0)),
    "a row twice": lambda: csv(table().iloc[[*range(60), 7]]),
    "trailing separators": lambda: csv().replace("\n", ",\n").replace(",\n", "\n", 1),
    "thousands": lambda: csv(table().assign(**{"unit price": table()["unit price"].map("{:,}".format)})),
    "words for flags": lambda: csv(table().astype({"done": bool})).upper(),
    "blank for 0": lambda: csv(table().assign(done=table().done.map({1: "1", 0: ""}))),
    "ids as text": lambda: csv(table().assign(batch=table().batch.map("run {}".format))),
    "seconds": lambda: csv(table().assign(stamp=np.arange(60) * 36_000 + 1_700_000_000)),
    **{
        spelling: lambda spelling=spelling: csv(date_format=spelling)
        for spelling in (
            *("%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M:%S", "%Y/%m/%d %H:%M", "%Y%m%d%H%M"),
            *("%a %d/%m/%Y %H:%M", "%Y%m%d%H", "%Y%m%d_%H%M", "%a %b %d %Y %H:%M:%S GMT+0200 (CEST)"),
            *("%Y-%m-%dT%H:%M:%S+02:00", "%d-%b-%Y %H:%M", "%B %d, %Y %H:%M"),
        )
    },
}


@pytest.mark.parametrize("way", SAVED)
def test_a_log_is_the_same_however_it_was_saved(way, tmp_path):
    dataset = load(tmp_path, SAVED[way]())
    assert steps(dataset) == expected()
    assert dataset.episodes.returns.tolist() == [-sum(range(i, i + 12)) / 4 for i in range(0, 60, 12)]


def test_parquet_and_a_glob_of_both_kinds_give_the_same(tmp_path):
    frame = table().astype({"batch": "category", "done": bool, "level": "float32"})
    assert steps(load(tmp_path, frame.assign(stamp=frame.stamp.dt.tz_localize("CET")), name="a.parquet")) == expected()
    (folder := tmp_path / "logs [2024]").mkdir()
    table()[:30].to_parquet(folder / "part 10.parquet")
    assert steps(load(folder, table()[30:], name="part 9.csv", path=folder / "part*")) == expected()


@pytest.mark.parametrize(
    ("frame", "settings", "without", "reason"),
    [
        (with_cell(5, "level", ""), {}, {4, 5}, "before a row whose observation is not known"),
        (with_cell(5, "profit", "NA"), {}, {5}, "with an empty cell"),
        (with_cell(5, "pump", ""), {}, {5}, "with an empty cell"),
        (with_cell(11, "done", ""), {}, {11}, "with an empty cell"),
        (with_cell(5, "stamp", ""), {}, {4, 5}, "before a gap in time"),
        (with_cell(5, "batch", ""), {"time": None}, {4, 5}, "with an empty cell"),
        (with_cell(5, "stamp", ""), {"max_gap": 80_000}, {4, 5}, "before a gap in time"),
        (with_cell(5, "stamp", table().stamp[4] + pd.Timedelta("9s")), {}, {3, 4, 5}, "that share their time"),
        (table().drop(5), {}, {4, 5}, "before a gap in time"),
        (with_cell(5, "stamp", table().stamp[4]), {}, {3, 4, 5}, "that share their time with another"),
        (table()[:54], {}, {*range(53, 60)}, "at the end of an episode or a file, with no next observation"),
    ],
)
def test_a_hole_makes_no_false_transition_and_no_false_end(frame, settings, without, reason, tmp_path):
    dataset = load(tmp_path, frame, **settings)
    assert steps(dataset) == expected(without)
    assert reason in dataset.left_out_note and dataset.steps + sum(dataset.left_out.values()) == len(frame)


def test_without_times_a_file_s_end_cuts_the_stream(tmp_path):
    table()[:30].to_csv(tmp_path / "a.csv")
    dataset = load(tmp_path, table()[30:], name="b.csv", path=tmp_path, episode=None, time=None, terminated=None)
    assert [step[0] - 0.5 for step in steps(dataset)] == [*range(29), *range(30, 59)]
    assert not dataset.terminated.any()


MASKED = table().assign(a=1, b=lambda x: (x.index != 4).astype(int), c=1)
FLOATS = {"action_values": None, "action_range": [0, 1.5]}


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("A title\n\n" + csv(with_cell(5, "level", "high")), {}, "row 9, column 'level': 'high' is no number"),
        (with_cell(5, "profit", "inf"), {}, "row 7, column 'profit'"),
        (with_cell(5, "pump", 3), {}, "row 7, column 'pump': '3' is not a whole number from 0 to 2"),
        (with_cell(5, "done", 2), {}, "row 7, column 'done'"),
        (with_cell(5, "stamp", "10:30"), {}, "row 7, column 'stamp': '10:30' is no date"),
        (table(), FLOATS, "row 4, column 'pump': '2' lies outside the action's range, 0 to 1.5"),
        (MASKED, {"mask": list("abc")}, "row 6, column 'pump': '1' is an action that the row's mask forbids"),
        (table().assign(p=0), {"propensity": "p"}, "row 2, column 'p'"),
        (csv(table(12), date_format="%d/%m/%Y %H:%M"), {}, "Set dataset.day_first"),
        (csv(date_format="%y/%m/%d %H:%M"), {"day_first": True}, "Write years with four digits"),
        (csv(date_format="%d %b %H:%M"), {}, "It needs the year"),
        (csv(table().assign(stamp=[*range(59), "late"])), {}, "row 61, column 'stamp': 'late' is no number"),
        (csv(table().assign(note="")).replace(",5.5,", ",5,5,"), {}, "row 7: it has more cells than the header"),
        (csv(table().assign(note="-")).replace("0,-\n", '0,"\n', 2), {}, "row 2: a quotation mark is not closed"),
        (csv(table().assign(profit="1.250"), decimal=","), {}, "column 'profit': '1.250' is no number with"),
        (table().assign(pump=1e6 + 9), FLOATS | {"action_range": [1e6, 1e6 + 1]}, "lies outside the action's range"),
        (csv(table().assign(level="1.234", profit=1, **{"unit price": 2}), sep=";"), {}, "Set dataset.decimal"),
        (with_cell(5, "level", "5,5"), {}, "row 7, column 'level': '5,5' is no number with the file's decimal mark"),
        (csv().replace(",5.5,", ",5,5,"), {}, "row 7: it has more cells than the header"),
        (csv(date_format="%Y-%m-%d"), {}, "is the time of another row too"),
        (table().sample(frac=1, random_state=0), {"time": None}, "Set dataset.time"),
        (table(), {"action_values": None}, "Set dataset.action_values"),
        (table(), {"reward": "profits"}, "has no column 'profits'. Did you mean 'profit'"),
        (table().assign(LEVEL=1, Level=2).drop(columns="level"), {}, "has 2 columns named 'level'"),
        (table().assign(profit=lambda x: x.index % 12 // 11), {"terminated": None}, "dataset.terminated"),
        (table()[:0], {}, "has 0 rows"),
        ("", {}, "is empty"),
        (b"PK\x03\x04", {}, "is a workbook"),
        (table().to_parquet()[:-20], {}, "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_or_ambiguous_log_is_refused_with_its_cause(content, settings, message, tmp_path):
    with pytest.raises(rlcore.InputError) as error:
        load(tmp_path, content, **settings)
    assert message in str(error.value)


def test_a_row_that_lacks_a_cell_is_left_out(tmp_path):
    assert steps(load(tmp_path, csv(table().assign(note=0)).replace(",5.5,", ","))) == expected({4, 5})


def test_the_files_together_decide_between_day_and_month(tmp_path):
    for day, rows in table().groupby(table().stamp.dt.day):
        rows.to_csv(tmp_path / f"{day}.csv", date_format="%m/%d/%Y %H:%M")
    assert steps(load(tmp_path, table()[:0], path=tmp_path)) == expected()


def test_parquet_may_have_uuids_for_ids_and_digits_for_dates(tmp_path):
    frame = table().assign(batch=lambda x: x.batch.map(lambda i: bytes([200 + i] * 16)))
    frame["stamp"] = pd.date_range("2024-01-01", periods=60).strftime("%Y%m%d").astype(int)
    assert steps(load(tmp_path, frame, name="log.parquet")) == expected()


def test_of_machines_that_run_side_by_side_the_latest_steps_are_held_out(tmp_path):
    frame = pd.concat([table(100).assign(batch=machine, done=0) for machine in range(3)])
    _, held_out = load(tmp_path, frame, episode_steps=10).split(DatasetSettings(path="-"))
    assert held_out.starts.tolist() == [80, 90, 180, 190, 280, 290]


def test_the_settings_decide_what_is_ambiguous(tmp_path):
    assert steps(load(tmp_path, csv(table(12), date_format="%d/%m/%Y %H:%M"), day_first=True)) == expected()[:12]
    content = csv(table().assign(level="1.234", profit=1, **{"unit price": 2}), sep=";")
    assert [steps(load(tmp_path, content, decimal=mark))[0][0] for mark in ",."] == pytest.approx([1234, 1.234])
    assert (4.5, 1400.25, 1, -1, 6.5) in steps(load(tmp_path, table().drop(5), max_gap=80_000))


def test_a_log_beyond_the_free_memory_is_refused_before_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(ram, "room", lambda: ram.Room(1000))
    for name in "log.csv", "log.parquet":
        with pytest.raises(rlcore.InputError, match="are free"):
            load(tmp_path, table().assign(level="never parsed"), name=name)


def test_a_column_far_from_zero_keeps_its_digits(tmp_path):
    dataset = load(tmp_path, table().assign(level=lambda x: x.level + 1e9))
    assert [step[0] - 1e9 for step in steps(dataset)[:3]] == pytest.approx([0.5, 1.5, 2.5], abs=1e-4)


def test_the_columns_fill_an_environment_s_spaces(tmp_path):
    observation = spaces.Dict(a=spaces.Box(0, 100, (1,)), b=spaces.Discrete(6, start=-1))
    interface = interface_of(observation, spaces.Discrete(3), {})
    dataset = load(tmp_path, table(), interface, observations=["level", "batch"])
    assert (dataset.states["a"][13], dataset.states["b"][13]) == (13.5, 2)
    with pytest.raises(rlcore.InputError, match="names 1 columns, but the environment needs 2"):
        load(tmp_path, table(), interface, observations=["level"])


@pytest.mark.parametrize("time", ["stamp", None])
def test_held_out_episodes_are_the_latest_and_were_never_learned_from_in_a_shorter_log(time, tmp_path):
    def split(rows, **more):
        dataset = load(tmp_path, table(rows), time=time)
        learned, held_out = dataset.split(DatasetSettings(path="-", **more))
        return set(learned // 12), set(held_out.starts // 12)

    (learned, held_out), (_, later), (tuned_on, validation) = split(240), split(480), split(240, split="validation")
    assert learned | held_out == set(range(20)) and len(held_out) == 4 and not learned & (held_out | later)
    assert (held_out == {16, 17, 18, 19}) == bool(time)
    assert tuned_on | validation == learned and not tuned_on & validation


@pytest.mark.parametrize("kind", ["int", "float"])
@pytest.mark.parametrize("noise", [0, 0.2])
def test_the_report_says_when_a_log_can_only_be_copied(kind, noise, tmp_path):
    rng = np.random.default_rng(0)
    level, price, luck = rng.random((3, 3000))
    pump = np.where(luck < noise, 2, level > 0.5) if kind == "int" else level - price / 2 + 2 * noise * luck
    frame = pd.DataFrame({"level": level, "unit price": price, "pump": pump, "profit": 1})
    settings = dict.fromkeys(KEYS) | {"action_values": 3 if kind == "int" else None}
    found = report(load(tmp_path, frame, name="log.parquet", **settings), DatasetSettings(path="-", actions=["pump"]))
    assert any("too little variety" in note for note in found.notes) == (not noise)
    assert (found.episodes, found.returns.mean, found.actions["pump"].max) == (100, 30, pytest.approx(pump.max(), 0.01))


def test_traces_and_minari_give_the_same_steps(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    from rlcore import traces

    states, actions, rewards = np.arange(12, dtype=np.float32).reshape(2, 3, 2), np.array([0, 2]), np.array([1.0, 2.0])
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    episodes = [
        EpisodeBuffer(i, None, None, states[i], actions, rewards, [False, i == 0], [False, i == 1], {}) for i in (0, 1)
    ]
    with pytest.warns(UserWarning):
        minari.create_dataset_from_buffers(
            "pumps-v0", episodes, observation_space=spaces.Box(0, 12, (2,)), action_space=spaces.Discrete(3)
        )
    arrays = {"states/state": states[:, :2].reshape(4, 2), "actions/action": np.tile(actions, 2)}
    arrays |= {"reward": np.tile(rewards, 2), "terminal": np.array([0, 1, 0, 2])}
    traces.write(tmp_path / "trace-0.npz", arrays | {"last_states/state": states[:, 2]})
    wanted = [(0, 1, 0, 1, 2), (2, 3, 2, 2, None), (6, 7, 0, 1, 8), (8, 9, 2, 2, 10)]
    for path in "minari:pumps-v0", tmp_path:
        dataset = load_dataset(DatasetSettings(path=path))
        assert steps(dataset) == wanted and dataset.interface.actions["action"].choices == 3
    traces.write(tmp_path / "trace-0.npz", arrays)
    assert steps(load_dataset(DatasetSettings(path=tmp_path))) == wanted[:3], "its last observation is unknown"
    with pytest.raises(rlcore.InputError, match="minari:other-v0 cannot be read"):
        load_dataset(DatasetSettings(path="minari:other-v0"))
