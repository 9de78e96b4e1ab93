import pytest

from storage import producers
from storage.cleaning.cleaner import Cleaner
from storage.errors import SequenceError, StaleProducerError
from storage.record import Origin
from tests.storage.logs import NOW, batch, offsets, put, remove_derived


def send(log, sequence, producer=7, producer_epoch=0, count=2):
    return put(log, *[b"x"] * count, origin=Origin(producer, producer_epoch, sequence))


def test_each_of_the_last_five_batches_gets_its_first_offset_again(open_log):
    log = open_log()
    for sequence in range(0, 12, 2):
        send(log, sequence)
    assert [send(log, sequence) for sequence in range(2, 12, 2)] == [2, 4, 6, 8, 10]
    for sequence, count in [(0, 2), (14, 2), (11, 2), (10, 3)]:
        with pytest.raises(SequenceError, match="must have sequence=12"):
            send(log, sequence, count=count)
    assert log.log_end == 12


def test_batches_in_one_call_are_judged_in_order(open_log):
    batches = [batch(b"x", origin=Origin(7, 0, sequence)) for sequence in (0, 0, 5, 1)]
    first, repeat, gap, second, anonymous = open_log().append_batches([*batches, batch(b"y")], 0)
    assert (first, repeat, second, anonymous) == (0, 0, 1, 2)
    assert isinstance(gap, SequenceError)


def test_a_new_producer_epoch_starts_at_zero_and_fences_the_old(open_log):
    log = open_log()
    send(log, 0)
    with pytest.raises(SequenceError, match="sequence=0"):
        send(log, 2, producer_epoch=1)
    assert send(log, 0, producer_epoch=1) == 2
    with pytest.raises(StaleProducerError):
        send(log, 2)


@pytest.mark.parametrize("event", ["restart", "roll", "rebuild", "retention"])
def test_a_retry_is_recognised_after(open_log, directory, event):
    with open_log(retention_ms=1) as log:
        send(log, 0)
        send(log, 2)
        if event != "restart":
            log.roll()
        if event == "retention":
            Cleaner(log).clean(4, 2 * NOW, lambda: False)
            assert offsets(log) == []
    if event == "rebuild":
        remove_derived(directory)
    log = open_log()
    assert (send(log, 2), send(log, 4)) == (2, 4)


def test_after_truncation_a_dropped_batch_is_new_again(open_log):
    log = open_log(segment_bytes=400)
    for sequence in range(0, 16, 2):
        send(log, sequence)
    log.truncate(4)
    put(log, b"from the new leader")
    assert (send(log, 2), send(log, 4)) == (2, 5)


def test_a_refused_write_does_not_use_up_its_sequence(open_log, disk):
    log = open_log()
    disk.full = True
    assert not isinstance(log.append_batches([batch(b"x", b"x", origin=Origin(7, 0, 0))], 0)[0], int)
    disk.full = False
    assert (send(log, 0), offsets(log)) == (0, [0, 1])


def test_the_table_is_bounded_and_a_forgotten_producer_may_go_on(open_log, monkeypatch):
    monkeypatch.setattr(producers, "REMEMBERED_PRODUCERS", 3)
    with open_log(segment_bytes=1) as log:
        with pytest.raises(SequenceError):
            send(log, 2)
        for producer in range(5):
            send(log, 0, producer)
    log = open_log()
    with log.segments() as segments:
        assert list(segments.active.state.producers.recent) == [2, 3, 4]
    assert send(log, 2, producer=0) == 10
