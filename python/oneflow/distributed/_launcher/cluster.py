"""What the launchers of a job's machines tell each other.

They form a mesh of their own on the master port before any rank starts, which leaves the port free
again. Through it they number the ranks, stop together, and restart only when all have stopped.
"""

import json
import time
from datetime import timedelta

from oneflow import _C
from oneflow.distributed._launcher.options import Options
from oneflow.distributed._launcher.outcome import Outcome
from oneflow.distributed._rendezvous import connect


class Cluster:
    def __init__(self, options: Options) -> None:
        self._mesh = self._join(options)
        self._nodes = range(options.nnodes)
        self._attempt = 0
        self._outcomes: dict[int, Outcome] = {}

        self._tell("settings", json.dumps([options.nproc_per_node, options.max_restarts]).encode())
        settings = [json.loads(self._await(node, "settings")) for node in self._nodes]
        rank_counts, restarts = zip(*settings, strict=True)
        if len(set(restarts)) > 1:
            self.close()
            raise RuntimeError(f"the machines disagree on --max_restarts: they have {restarts}")
        self.first_rank: int = sum(rank_counts[: options.node_rank])
        self.world_size: int = sum(rank_counts)

    @staticmethod
    def _join(options: Options) -> _C.Mesh:
        if options.nnodes == 1:
            return _C.Mesh.alone()
        host = f"[{options.master_addr}]" if ":" in options.master_addr else options.master_addr
        url = f"tcp://{host}:{options.master_port}"
        timeout = timedelta(seconds=options.join_timeout)
        try:
            return connect(options.node_rank, options.nnodes, url, timeout)
        except RuntimeError as error:
            error.add_note("Here a rank is a --node_rank, and the world size is --nnodes.")
            raise

    def _tell(self, key: str, message: bytes) -> None:
        for node in self._nodes:
            self._mesh.post(node, key, message)

    def _await(self, node: int, key: str) -> bytes:
        while True:
            alive = self._mesh.is_alive(node)
            if (message := self._mesh.take(node, key)) is not None:
                return message
            if not alive:
                raise RuntimeError(f"the launcher of machine {node} has gone")
            time.sleep(0.01)

    def begin(self, attempt: int) -> None:
        self._attempt = attempt
        self._outcomes = {}

    def raise_alarm(self, cause_unknown: bool) -> None:
        """Tells all machines, this one too, that the attempt has failed."""
        self._tell(f"alarm/{self._attempt}", bytes([cause_unknown]))

    def alarms(self) -> list[bool]:
        """The `cause_unknown` of each alarm that has come since the last call."""
        key = f"alarm/{self._attempt}"
        return [bool(alarm[0]) for node in self._nodes if (alarm := self._mesh.take(node, key))]

    def report(self, outcome: Outcome) -> None:
        """Call it when no process of the attempt is left on this machine."""
        self._tell(f"outcome/{self._attempt}", outcome.encode())

    def outcome(self) -> Outcome:
        """Combines what the machines have reported so far."""
        for node in set(self._nodes) - set(self._outcomes):
            alive = self._mesh.is_alive(node)
            if message := self._mesh.take(node, f"outcome/{self._attempt}"):
                self._outcomes[node] = Outcome.decode(message)
            elif not alive:
                reason = f"the launcher of machine {node} has died or cannot be reached"
                self._outcomes[node] = Outcome(abort=(reason, 1))
        return Outcome.combine([self._outcomes[node] for node in sorted(self._outcomes)])

    def all_reported(self) -> bool:
        self.outcome()
        return len(self._outcomes) == len(self._nodes)

    def close(self) -> None:
        self._mesh.close()
