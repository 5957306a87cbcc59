"""The worker's two loops: one keeps its leases, the other feeds the engine and saves it."""

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

import structlog

from calibwatch.audit.log import AuditPolicy
from calibwatch.engine.junk import accepted_events, is_idle_junk
from calibwatch.engine.records import Command, Configure, Tick, partition_of
from calibwatch.errors import DamagedStateError, UnavailableError
from calibwatch.settings import SERVICE, TICK_SECONDS, Settings
from calibwatch.store.base import Entry, FencedError, Store
from calibwatch.worker.catalog import ModelCatalog
from calibwatch.worker.leased_partition import LeasedPartition
from calibwatch.worker.leases import Leases
from calibwatch.worker.log import Log
from calibwatch.worker.meters import Meters
from calibwatch.worker.problems import Problems
from calibwatch.worker.progress import Progress
from calibwatch.worker.shared_settings import IntakePolicies
from calibwatch.worker.warm_up import warm_up, warm_up_offsets

READ_BYTES = 2 << 20
# A model costs as much for one event as for a thousand. Larger reads share that, and keep questions waiting.
READ_BYTES_PER_MODEL, MOST_READ_BYTES = 128 << 10, 8 << 20
POLL_SECONDS = 0.05
REST_SECONDS_PER_MODEL, LONGEST_REST_SECONDS = 0.001, 1
RETRY_SECONDS = 0.5
RELOAD_SECONDS = 30
CHECK_SECONDS = 2
LOSS_SHOWN_SECONDS = 3600
logger = structlog.get_logger()


def _is_large(entries: list[Entry]) -> bool:
    """Whether a read may have left more behind."""
    return sum(len(entry.data) for entry in entries) >= READ_BYTES // 2


class Worker:
    def __init__(self, store: Store, settings: Settings, url: str) -> None:
        self.store, self.policies, self.settings = store, settings.policies(), settings
        self.intake_policies = IntakePolicies(store, self.policies)
        self._audit = AuditPolicy(
            settings.audit_retention, settings.audit_surplus_mb * 2**20, settings.webhook is not None
        )
        self.log = Log(store, settings.max_backlog_mb * 2**20)
        self.leases = Leases(store, url, settings.lease)
        self.meters, self.problems, self.progress = Meters(), Problems(), Progress()
        self.leased: dict[int, LeasedPartition] = {}
        self.catalog = ModelCatalog(store, settings.max_models)
        self.started = False
        self.refusal: DamagedStateError | None = None
        """Why the worker will not start."""
        self.stopping = threading.Event()
        self._errors: dict[str, str] = {}
        self._broken: dict[int, tuple[str, float]] = {}
        self._reached: dict[int, int] = {}
        """How far each partition's log went when this worker last let it go."""
        self._warm, self._drained = threading.Event(), threading.Event()
        self._round_done = threading.Condition()
        self.right_of_way = threading.Lock()
        """While a scrape holds it the engine waits between partitions, and leaves it the processor."""
        self._wanted = threading.Event()
        self._models_touched, self._is_behind = 0, False
        self._ticked_at = self.last_round_seconds = 0.0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        threads = [
            threading.Thread(target=loop, daemon=True) for loop in (self._run_engine, self._keep_leases)
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self.stopping.set()
            for thread in threads:
                thread.join()

    def problem(self) -> str | None:
        """Why the worker is not ready, if it is not."""
        if failure := self.progress.stall() or self.store_error():
            return failure
        if not self.started:
            return "loading its state" if self._warm.is_set() else "loading or compiling its inner loops"
        for number, (reason, _) in self._broken.copy().items():
            return f"partition {number} cannot be loaded: {reason}"
        return "the log is at max_backlog_mb" if self.log.is_full() else None

    def store_error(self) -> str | None:
        return self.log.write_error or next(iter(self._errors.copy().values()), None)

    def is_cut_off(self) -> bool:
        return "leases" in self._errors

    def answerable(self) -> list[LeasedPartition]:
        return [leased for leased in self.leased.values() if self._may_answer(leased)]

    def locked_in_turn(self) -> Iterator[LeasedPartition]:
        """Each answerable partition with its lock held, leaving the one that is busy for last."""
        waiting = deque(self.answerable())
        while waiting:
            leased = waiting.popleft()
            if not leased.lock.acquire(0 if waiting else 0.25):
                if not self.progress.stall():
                    waiting.append(leased)
                    time.sleep(0.001)
                continue
            try:
                if not leased.failure:
                    yield leased
            finally:
                leased.lock.release()

    def owner_of(self, name: str) -> LeasedPartition | None:
        """The partition that holds this name, if this worker answers for it now."""
        leased = self.leased.get(partition_of(name, self.log.partitions))
        return leased if leased and self._may_answer(leased) else None

    def _may_answer(self, leased: LeasedPartition) -> bool:
        """A lone worker goes on answering while its store is down, since nobody can have taken over."""
        alone = len(self.leases.workers) == 1 and self.is_cut_off()
        return leased.caught_up and not leased.failure and (alone or self.leases.is_sure_of(leased.lease))

    def catch_up(self, leased: LeasedPartition) -> None:
        """Apply what was in the log when this was called, so that a query sees every acknowledged event."""
        for _ in range(int(self.log.max_bytes // READ_BYTES) + 2):
            entries = self.store.read({leased.number: leased.offset}, READ_BYTES).get(leased.number, [])
            leased.apply(self._with_more(leased.number, entries))
            if not _is_large(entries):
                break
        self._publish(leased)

    def _with_more(self, partition: int, entries: list[Entry]) -> list[Entry]:
        """Among many models a read goes on, to what did not fit and to what has come since."""
        models = len(self.catalog.widths) // self.log.partitions
        more = min(models * READ_BYTES_PER_MODEL, MOST_READ_BYTES) - READ_BYTES
        if more <= 0 or not entries:
            return entries
        return entries + self.store.read({partition: entries[-1].offset}, more).get(partition, [])

    def wait_for_round(self, timeout_seconds: float) -> None:
        """Until the engine has been through the log once more, or the time is up."""
        with self._round_done:
            deadline = time.monotonic() + timeout_seconds
            for _ in range(2):  # the round under way may have read the log already
                self._wanted.set()
                self._round_done.wait(deadline - time.monotonic())

    def _keep_leases(self) -> None:
        def refresh() -> None:
            self.leases.refresh()
            self.log.measure(len(self.leases.workers))
            if self.leases.url_is_shared():
                detail = f"another worker also has the advertise_url {self.leases.url}; give each its own"
                self.problems.note("shared_url", detail, 2 * CHECK_SECONDS)

        self._warm.wait()
        checked_at = 0.0
        while not self._drained.is_set():
            if stall := self.progress.stall():
                self.problems.note("engine_stalled", stall, 2 * CHECK_SECONDS)
                self._attempt("leases", self.leases.leave)
            elif self._attempt("leases", refresh) and time.monotonic() - checked_at > CHECK_SECONDS:
                checked_at = time.monotonic()
                self._attempt("check", self.store.check)
                self._attempt("settings", self.intake_policies.refresh)
            self._drained.wait(min(1, self.settings.lease / 4))
        self._attempt("leases", self.leases.leave)

    def _run_engine(self) -> None:
        try:
            warm_up(logger.info)
            threading.Thread(target=warm_up_offsets, name="warm-up").start()
            self.progress.begin()
            self._warm.set()
            while not self.stopping.is_set():
                started = time.monotonic()
                self.progress.step()
                self._wanted.clear()
                self._models_touched, self._is_behind = 0, False
                sound = self._attempt("engine", self._round)
                self.last_round_seconds = time.monotonic() - started
                with self._round_done:
                    self._round_done.notify_all()
                if not sound:
                    self.stopping.wait(RETRY_SECONDS)
                elif not self._is_behind:
                    # Many models earn a longer rest, as they do a longer read.
                    rest = min(self._models_touched * REST_SECONDS_PER_MODEL, LONGEST_REST_SECONDS)
                    self._wanted.wait(max(rest, started + POLL_SECONDS - time.monotonic()))
            with contextlib.suppress(UnavailableError):  # the log holds all that these would save
                for leased in [] if self.refusal else self.leased.values():
                    with self._guarding(leased.number):
                        self._checkpoint(leased)
        finally:
            self.stopping.set()
            self._drained.set()
            self._warm.set()

    def _attempt(self, loop: str, step: Callable[[], None]) -> bool:
        try:
            step()
        except Exception as error:
            if self._errors.get(loop) != str(error):
                logger.error(
                    "store failed", error=str(error), exc_info=not isinstance(error, UnavailableError)
                )
            self._errors[loop] = str(error)
            if isinstance(error, DamagedStateError) and not self.started:
                self.refusal = error
                self.stopping.set()
            return False
        if self._errors.pop(loop, None):
            logger.info("store is back")
        return True

    def _round(self) -> None:
        """One partition's failure to write does not keep the others from their turn."""
        self._follow_leases()
        arrived = self.store.read({n: leased.offset for n, leased in self.leased.items()}, READ_BYTES)
        self._is_behind = any(map(_is_large, arrived.values()))
        failure = None
        for number, leased in self.leased.items():
            with self.right_of_way:
                pass
            try:
                with self._guarding(number):
                    leased.apply(self._with_more(number, arrived.pop(number, [])))
                    self._maintain(leased)
            except UnavailableError as error:
                failure = error
        if failure:
            raise failure
        if self.leases.workers and len(self.answerable()) + len(self._broken) >= self.leases.share:
            self.started = self.refusal is None
        if time.monotonic() - self._ticked_at > TICK_SECONDS:
            self._tick()
            self._make_room_for_models()
            self._make_room_for_ids()

    def _maintain(self, leased: LeasedPartition) -> None:
        crowded = sum(self.log.sizes) > self.log.max_bytes / 2
        if (crowded and leased.applied_bytes) or leased.checkpoint_is_due(self.settings.checkpoint_interval):
            self._checkpoint(leased)
        if leased.caught_up:
            self._publish(leased)
            return
        self.catch_up(leased)
        self._note_any_loss(leased)
        if leased.state.configured != self.policies:
            self.log.append([(leased.number, Configure(time.time(), self.policies.model_dump(mode="json")))])
        leased.caught_up = True
        self._broken.pop(leased.number, None)

    def _note_any_loss(self, leased: LeasedPartition) -> None:
        reached = self._reached.pop(leased.number, None)
        if reached is None:
            if leased.was_blank and leased.number == 0:
                logger.warning("the store is new and empty; if that is a surprise, check the store setting")
        elif leased.was_blank:
            detail = "the store was emptied while this worker ran; its models and calibrators are gone"
            self.problems.note("state_lost", detail, LOSS_SHOWN_SECONDS)
        elif leased.offset < reached:
            detail = f"partition {leased.number} came back without its latest acknowledged writes"
            self.problems.note("writes_lost", detail, LOSS_SHOWN_SECONDS)

    def _tick(self) -> None:
        """One that remembers no id writes nothing, except to learn whether the store can be written again."""
        self._ticked_at, now, due = time.monotonic(), time.time(), []
        for number, leased in self.leased.items():
            with leased.lock:
                if leased.state.needs_tick(now):
                    due.append(number)
        if due or self.log.write_error:
            self.log.append([(number, Tick(now)) for number in due or [0]])

    def _make_room_for_models(self) -> None:
        """Evict as much idle junk as new models have been let in for, the smallest and oldest first."""
        catalog, now, junk = self.catalog, time.time(), []
        if len(catalog.widths) >= catalog.max_models:
            catalog.forget_deleted(self.leased)
        for number, leased in self.leased.items():
            with leased.lock:
                for name, model in leased.state.models.items():
                    if is_idle_junk(name, model, leased.state.policies, now):
                        junk.append((accepted_events(model), int(model.ledger.clock.now), name, number))
        catalog.spare = {name for *_, name, _ in junk}
        if evicted := sorted(junk)[: max(len(catalog.widths) - catalog.max_models, 0)]:
            self.log.append(
                [
                    (number, Command(now, os.urandom(16), "evict", name, actor=SERVICE))
                    for *_, name, number in evicted
                ]
            )
            self.meters.evicted_models.inc(len(evicted))
            logger.warning("evicting idle models with few events", models=len(evicted), first=evicted[0][2])

    def _make_room_for_ids(self) -> None:
        """Through the log, so that whoever replays it thins the same model at the same event."""
        sizes, now = [], time.time()
        for number, leased in self.leased.items():
            with leased.lock:
                for name, model in leased.state.models.items():
                    sizes.append((model.id_bytes(), model.rows_held(), name, number))
        excess = sum(size for size, *_ in sizes) - self.settings.id_memory_mb * 2**20
        for size, rows, name, number in sorted(sizes, reverse=True) if excess > 0 else ():
            self.log.append([(number, Command(now, os.urandom(16), "thin", name, actor=SERVICE, rows=rows))])
            logger.info("thinning a model's ids to fit id_memory_mb", model=name, ids=rows)
            if (excess := excess - size / 2) <= 0:
                break

    def _follow_leases(self) -> None:
        held = self.leases.held
        for number, leased in self.leased.items():
            if held.get(number) != leased.lease or leased.failure:
                self._drop(leased, give_back=isinstance(leased.failure, FencedError))
        self._broken = {number: each for number, each in self._broken.items() if number in held}
        for leased in list(self.leased.values())[self.leases.share :]:
            with self._guarding(leased.number):
                self._checkpoint(leased)
            self._drop(leased, give_back=True)
        for number, lease in held.items():
            waits = self._broken.get(number, ("", 0))[1] > time.monotonic()
            if number not in self.leased and not waits and self.leases.keeps(lease):
                with self._guarding(number):
                    self.leased = self.leased | {
                        number: LeasedPartition(self.store, lease, self.policies, self.progress, self._audit)
                    }

    def _drop(self, leased: LeasedPartition, *, give_back: bool) -> None:
        with leased.lock:
            leased.failure = leased.failure or FencedError("the partition has moved")
            self.leased = {number: each for number, each in self.leased.items() if each is not leased}
            self.catalog.disown(leased.state.models)
            self._reached.setdefault(leased.number, leased.offset)
        if give_back:
            self.leases.give_back(leased.lease)

    @contextlib.contextmanager
    def _guarding(self, number: int) -> Iterator[None]:
        """Keeps a partition that is damaged, or that the engine fails on, from stopping the others."""
        try:
            yield
        except FencedError:
            logger.info("lost a partition", partition=number)
        except UnavailableError:
            raise
        except Exception as error:
            if isinstance(error, DamagedStateError) and not self.started:
                raise
            logger.exception("partition failed", partition=number)
            self._broken[number] = (str(error), time.monotonic() + RELOAD_SECONDS)
        finally:
            self.progress.step()

    def _checkpoint(self, leased: LeasedPartition) -> None:
        with self.meters.checkpoints.time():
            leased.checkpoint()
        self.meters.last_checkpoint.set_to_current_time()
        self.log.measure()

    def _publish(self, leased: LeasedPartition) -> None:
        with leased.lock:
            for name in leased.publish():
                self._models_touched += 1
                self.catalog.update(name, leased.state.models.get(name))
            if leased.caught_up:
                self.meters.count_rejected(leased.state.rejected)
            leased.state.rejected.clear()
