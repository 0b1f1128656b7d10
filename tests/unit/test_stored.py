"""Collections that move to a temporary file, and the job log that keeps its successes in them."""

import gc
import json
import random
import tracemalloc

from tm._cli.sweeps.results import Results
from tm._client.items import Item
from tm._client.joblog import JobLog
from tm._files import stored
from tm._wire.launch import Command


def test_a_bag_is_the_same_in_memory_and_in_its_file(monkeypatch):
    monkeypatch.setattr(stored, "VALUES_IN_MEMORY", 10)
    bag, model, chance = stored.Bag(), {key << 100: [] for key in range(20)}, random.Random(1)
    for step in range(2000):
        key, values = chance.choice(list(model.items()))
        if chance.random() < (0.6 if step < 1000 else 0.3):
            bag.add(key, ("value", step))
            values.append(("value", step))
        else:
            assert bag.pop(key) == (values.pop() if values else None)
        assert (bag.values(key), key in bag) == (values, bool(values))
        assert len(bag) == sum(map(len, model.values()))


def test_a_resume_holds_nothing_for_each_success(monkeypatch, tmp_path):
    monkeypatch.setattr(stored, "VALUES_IN_MEMORY", 10)
    count, path, table = 1000, tmp_path / "log", tmp_path / "done.csv"
    rows = [{"n": str(n), "tm_cpus": "1"} for n in range(count + 1)]
    entry = {"command": "run", "returncode": 0, "host": "h", "attempts": 1, "started": 1.5}
    entries = (entry | {"parameters": row, "output": row["n"]} for row in rows[:count])
    path.write_text("".join(json.dumps(each) + "\n" for each in entries))
    before = "n,tm_cpus,returncode,host,attempts,started,seconds,max_rss\n"
    before += "".join(f"{n},1,0,h,1,1.5,,\n" for n in range(count))
    table.write_text(before)
    items = (
        Item(Command(rank, b"", b"", b"", b"", None, False), "run", row)
        for rank, row in enumerate(rows)
    )
    tracemalloc.start()
    try:
        log = JobLog(str(path), resume=True)
        results = Results(str(table), ["n", "tm_cpus"], [], resume=True)
        gc.collect()
        snapshot = tracemalloc.take_snapshot()
    finally:
        tracemalloc.stop()
    ours = snapshot.filter_traces([tracemalloc.Filter(True, "*/tm/*")])
    assert sum(trace.size for trace in ours.traces) < 100 * count

    to_run = []
    for item in log.look_up_all(items):
        if item.earlier:
            results.add(item)
        else:
            to_run.append(item.parameters)
    results.close(True)
    log.close()
    assert (to_run, table.read_text()) == (rows[count:], before)
