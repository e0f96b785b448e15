"""Start a shard on each worker, as a Dask actor, and give them all the same orders."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from distributed import Client, Future

from weald.distributed.cluster import POLL_SECONDS, Parcel, WorkerLost, result_of, submit
from weald.distributed.shard import Brief, Shard
from weald.runtime.arrays import FloatMatrix, Ints
from weald.runtime.pool import raise_if_cancelled

# A partition stays on its worker unless that would put it this far above an equal share of the rows.
_MOST_OF_A_SHARE = 1.05


class Shards:
    """Orders that need no answer wait, and travel with the next that does."""

    def __init__(self, client: Client, futures: list[Future], owned: list[Ints]) -> None:
        self._client, self._futures, self._orders = client, futures, list[tuple[str, tuple[Any, ...]]]()
        self._places = np.argsort(np.concatenate(owned))
        self._actors = [result_of(future) for future in futures]
        self._homes = client.who_has(futures)

    @classmethod
    @contextmanager
    def started(
        cls,
        client: Client,
        brief: Brief,
        roles: Future,
        tables: list[Future],
        answers: list[Future],
        n_jobs: int | None,
    ) -> Iterator[Shards]:
        threads, futures = client.nthreads(), []
        owned = _share_out(
            client, tables, np.diff(brief.starts), dict(list(threads.items())[: brief.is_small or None])
        )
        try:
            for worker, numbers in owned.items():
                own = [[pieces[number] for number in numbers] for pieces in (tables, answers)]
                n_threads = min(threads[worker], n_jobs) if n_jobs and n_jobs > 0 else threads[worker]
                where = {"workers": [worker], "allow_other_workers": True, "actor": True}
                futures.append(submit(client, Shard, brief, roles, numbers, *own, n_threads, **where))
            yield cls(client, futures, list(owned.values()))
        finally:
            # Releasing is not enough: an actor's handle holds a future of its own.
            with suppress(OSError, RuntimeError):
                client.cancel(futures)

    def tell(self, method: str, *arguments: Any) -> None:
        self._orders.append((method, arguments))

    def ask(self, method: str, *arguments: Any) -> list[Any]:
        """Each shard's answer."""
        orders, self._orders = Parcel([*self._orders, (method, arguments)]), []
        try:
            return [self._wait_for(reply).content for reply in [actor.obey(orders) for actor in self._actors]]
        except OSError as error:
            raise WorkerLost(error) from error
        except Exception:
            self._check_homes()
            raise

    def total(self, method: str, *arguments: Any) -> Any:
        first, *others = self.ask(method, *arguments)
        return sum(others, first)

    def in_order(self, by_shard: Any) -> FloatMatrix:
        """The shards' rows for their partitions, in the order of the partitions."""
        rows = np.concatenate(by_shard)
        return rows if len(by_shard) == 1 else rows[self._places]

    def _wait_for(self, reply: Any) -> Parcel:
        while True:
            try:
                return reply.result(POLL_SECONDS)
            except TimeoutError:
                if reply.done():
                    return reply.result()
            raise_if_cancelled()
            self._check_homes()

    def _check_homes(self) -> None:
        if (
            any(future.status != "finished" for future in self._futures)
            or self._client.who_has(self._futures) != self._homes
        ):
            raise WorkerLost("a shard of the rows went with it")


def _share_out(client: Client, tables: list[Future], sizes: Ints, threads: dict[str, int]) -> dict[str, Ints]:
    """The partitions of each worker that gets any: rows in proportion to its threads, moving few."""
    if not threads:
        raise WorkerLost("the cluster has no workers left")
    holders, per_thread = client.who_has(tables), sizes.sum() / sum(threads.values())
    room = {worker: _MOST_OF_A_SHARE * per_thread * count for worker, count in threads.items()}
    owners = {}
    for may_move in (False, True):
        for number in np.argsort(-sizes, kind="stable").tolist():
            near = [
                each for each in holders.get(tables[number].key, ()) if room.get(each, 0) >= sizes[number]
            ]
            if number not in owners and (near or may_move):
                owners[number] = worker = max(near or room, key=room.__getitem__)
                room[worker] -= sizes[number]
    workers = np.array([owners[number] for number in range(len(sizes))])
    return {worker: np.flatnonzero(workers == worker) for worker in threads if worker in workers}
