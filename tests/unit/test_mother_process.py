"""Mother superior's trio parts: her clock, links, recorder and log, and her store of commands."""

import socket
import threading

import psutil
import pytest
import trio
import trio.testing

from tests.support import until
from tm._mother import commands
from tm._mother.clients import Caller, Client
from tm._mother.process.links import Links
from tm._mother.process.log import PART_SIZE, LogService
from tm._mother.process.recorder import Recorder
from tm._native.core import Core
from tm._records import Registry, new_header
from tm._wire.calls import ReadLog
from tm._wire.frames import CONTROL, Dismissed


@pytest.fixture
async def links(nursery):
    links = Links(Core(None))
    nursery.start_soon(links.run)
    return links


@pytest.mark.trio
async def test_timers_fire_in_order_and_on_time(autojump_clock, links):
    fired, began = [], links.now()
    for delay in (30, 0.5, 7):
        links.call_later(delay, lambda: fired.append(links.now() - began))
    links.call_later(3, lambda: fired.append("cancelled")).cancel()
    await trio.sleep(60)
    assert fired == pytest.approx([0.5, 7, 30])


@pytest.mark.trio
async def test_time_that_she_stood_still_counts_against_nobody(mock_clock, links):
    fired = []
    links.call_later(30, lambda: fired.append(True))
    await trio.testing.wait_all_tasks_blocked()
    mock_clock.jump(600)
    mock_clock.autojump_threshold = 0
    await trio.sleep(25)
    assert not fired and links.absence == pytest.approx(600, abs=2)
    await trio.sleep(6)
    assert fired


@pytest.mark.trio
async def test_frames_behind_a_close_reach_nobody(nursery):
    ours, theirs = Core(None), Core(None)
    one, other = socket.socketpair()
    link, far = ours.connect_plain(one.detach()), theirs.connect_plain(other.detach())
    heard, idle = [], trio.Event()

    class Greeter:
        def on_frame(self, link, frame, body):
            heard.append((link, frame.reason))
            links.close(link)

    links = Links(ours)
    links.greeter, links.on_idle = Greeter(), idle.set
    for reason in ("first", "second"):
        theirs.send(far, CONTROL, Dismissed(reason))
    theirs.flush()
    nursery.start_soon(links.run)
    await idle.wait()
    assert heard == [(link, "first")]


@pytest.mark.trio
async def test_a_disk_that_hangs_holds_back_credit_and_nothing_else(tmp_path, nursery):
    registry = Registry(str(tmp_path))
    writer, disk = registry.create(new_header("j", None, "local"), bytes(32)), threading.Lock()
    recorder = Recorder(writer, disk, None, lambda: None)
    recorder.names = ["a"]
    nursery.start_soon(recorder.run)
    refunded = []
    with disk:
        for number in range(3):
            recorder.output(1, 0, 0, 1, b"%d" % number, lambda n=number: refunded.append(n))
            await trio.testing.wait_all_tasks_blocked()
        assert refunded == []
    await recorder.drain()
    assert refunded == [0, 1, 2]
    assert [entry[-1] for entry in registry.log("j")] == [b"0", b"1", b"2"]


@pytest.mark.trio
async def test_a_reader_that_leaves_in_mid_log_costs_no_descriptor(tmp_path):
    registry = Registry(str(tmp_path))
    writer = registry.create(new_header("j", None, "local"), bytes(32))
    for _ in range(3):
        writer.log(1, 0, "a", 1, bytes(PART_SIZE))
    answers = []
    client = Client(lambda frame, body: answers.append(frame.result), None, 0)
    async with trio.open_nursery() as nursery:
        service = LogService(registry, "j", nursery, lambda: None)
        service.handle(Caller(client, 1), ReadLog(7, False), b"")

    def is_log_open():
        return any(file.path.startswith(str(tmp_path)) for file in psutil.Process().open_files())

    assert len(answers[0].entries) == 1 and is_log_open()
    client.close()
    del client
    until(lambda: not is_log_open(), "the log to be closed")


def test_commands_come_back_from_the_file_and_leave_memory(monkeypatch):
    monkeypatch.setattr(commands, "KEPT_IN_MEMORY", 100)
    store, lines = commands.Commands(), [bytes([n]) * n for n in range(250)]
    positions = list(map(store.add, [*lines, b"last"]))
    assert list(map(store.get, positions)) == [*lines, b"last"]
    assert len(store._latest) < 100
