import threading
from queue import SimpleQueue

from trialkit.runner.threads import ElasticThreadPool


def test_work_that_blocks_holds_up_no_other_work():
    threads, everyone, done = ElasticThreadPool(), threading.Barrier(50, timeout=60), SimpleQueue()
    for _ in range(3):  # New threads, and then idle ones.
        for _ in range(50):
            threads.put(lambda: done.put(everyone.wait()))
        assert sorted(done.get(timeout=60) for _ in range(50)) == list(range(50))
    threads.close()


def test_each_piece_of_work_runs_once_and_closing_does_not_wait_for_one_that_hangs():
    threads, hang, done = ElasticThreadPool(), threading.Event(), SimpleQueue()
    threads.put(hang.wait)
    for number in range(5000):
        threads.put(lambda number=number: done.put(number))
    assert sorted(done.get(timeout=60) for _ in range(5000)) == list(range(5000))
    threads.close()
    hang.set()
    assert done.empty()
