"""Stories and playgrounds, as the tests use them."""

import contextlib
import functools
import threading

from broker.playground.server import Playground
from broker.playground.session import Session
from broker.playground.story import shipped_story


def session_of(*moves):
    session = Session("\n".join(moves).encode())
    assert session.problem is None
    return session


@functools.cache
def shipped(name):
    """Shared between tests, so not to be changed."""
    return Session(shipped_story(name))


def recording_of(session):
    return session.stage.recorder.recording


def nodes_of(session):
    """Each node after the last step, by its id."""
    return {node.node: node for node in recording_of(session).steps[-1].nodes}


def labels(log):
    return " ".join(cell.label for cell in log.cells())


def answers(flight):
    """What each rule said when this message was handled."""
    return {call.name: call.answer for call in flight.calls}


@contextlib.contextmanager
def serving(session):
    with Playground(session, 0) as playground:
        thread = threading.Thread(target=playground.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield playground
        finally:
            playground.shutdown()
            thread.join()
