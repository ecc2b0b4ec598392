"""Spares the tests work that nova's harness repeats and that proves nothing.

Benchmarks go without, so that they time nova and placement as they are.
"""

import functools
import gc
import sys

from futurist import _thread
import jsonschema
import sqlalchemy as sa


class StatementCache(sa.util.LRUCache):
    """Outlives an engine, whose own dialect object would begin each key."""

    def get(self, key, default=None):
        return super().get((type(key[0]), *key[1:]), default)

    def __setitem__(self, key, value):
        super().__setitem__((type(key[0]), *key[1:]), value)


def _waking_every(seconds, initialise):
    def initialise_worker(worker, *arguments):
        initialise(worker, *arguments)
        worker.MAX_IDLE_FOR = seconds

    return initialise_worker


@functools.cache
def take(idle=0.2):
    """Call this once the tests are imported. Stopping a service waits ``idle`` s."""
    statements = StatementCache(5000)

    # Each test has new databases, and would compile every statement again.
    @sa.event.listens_for(sa.engine.Engine, "engine_connect")
    def share_statements(connection, *_):
        # SQLAlchemy 1.4 would set them on a copy.
        shared = connection.execution_options(compiled_cache=statements)
        connection._execution_options = shared._execution_options

    # Placement checks its own schema on each request. Requests are still validated.
    jsonschema.validators.validator_for({}).check_schema = lambda schema: None
    # Nova's harness has every idle thread wake 100 times a second.
    _thread.ThreadWorker.__init__ = _waking_every(idle, _thread.ThreadWorker.__init__)
    # Nova 34's harness does not wait for a service to stop. One that is slow about it
    # would close the thread pools of every later test.
    if factory := sys.modules.get("nova.thread_pool_factory"):
        factory.shutdown_all_executors = lambda: None
    # Full collections would walk all of nova's modules many times in each test.
    gc.freeze()
    gc.set_threshold(500_000, 20, 20)
