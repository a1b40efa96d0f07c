"""A capture of a script or a test, and the few lines that are shown for it."""

from __future__ import annotations

import copy
import itertools
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from ipy_inductor import user_code
from ipy_inductor.bridge.recording import shadowing
from ipy_inductor.bridge.recording.kept_script import KeptScript
from ipy_inductor.plain import first, one_line
from ipy_inductor.render import diffs, offers
from ipy_inductor.render.brief import brief
from ipy_inductor.render.terms import Terms
from ipy_inductor.report.record import Failure, Finding, Record, Workaround
from ipy_inductor.session.capture import SUMMARY, Capture
from ipy_inductor.session.journal import Journal
from ipy_inductor.session.state import session

from .flags import Wanted
from .own_fix import OwnFix, Verdict

_MAX_CHAIN = 20
_OWN_FRAMES = 2
_MAX_LOGS = 3


class Run:
    def __init__(
        self, wanted: Wanted, terms: Terms, script: KeptScript, journal: Journal | None = None
    ) -> None:
        self._wanted, self._terms, self._script = wanted, terms, script
        self._capture = Capture(wanted.options, divert="complaints", journal=journal)
        self.report = self._capture.report
        # Whether the report says what ended the code, so that no traceback is needed.
        self.explains = False
        self.verdict = Verdict.NOT_TRIED  # on the user's own fix
        self._wrapper: list[str] = []
        self._refusals: list[str] = []
        self._capture.begin()

    @property
    def record(self) -> Record:
        return self.report._record

    @property
    def is_empty(self) -> bool:
        return self._capture.is_empty and not self.report.failures

    def has_seen(self, error: BaseException) -> bool:
        return self._capture.recorder.incidents.behind(error) is not None

    def finish(self, error: BaseException | None) -> None:
        """`error` is what ended the code. Frameworks raise one of their own from the failure."""
        failure = next(filter(self.has_seen, itertools.islice(_causes(error), _MAX_CHAIN)), error)
        if failure is not None and SUMMARY in vars(failure) and session.last and session.last.failed:
            self._capture.finish(None)
            self.report = session.last  # of a `capture()` in the code itself, which saw more than we did
        else:
            self._capture.finish(failure)
            self._capture.publish()
        if self.report._kept or not self.is_empty:
            self.report._kept.script = self._script
        self.explains = self.report.failed
        if error is not None and failure is not error:
            self._wrapper = _own_part(error)

    def remedy(self, make_room: Callable[[], None] = lambda: None) -> None:
        """`make_room` is called before the program is first started again."""
        wanted, report, budget = self._wanted, self.report, self._wanted.budget
        if wanted.minimize:  # first, while the call's tensors are there
            self._search("minimize", lambda: report.minimize(budget, wanted.with_data))
        can_time = (wanted.profile and not report._why_not("profile")) or (
            wanted.tune and not report._why_not("tune")
        )
        if can_time or ((wanted.fix or wanted.own_fix) and not report._why_not("fix")):
            make_room()
        if wanted.fix:
            self._search("fix", lambda: report.fix(budget))
        if own_fix := wanted.own_fix:
            self._search("try", lambda: self._prove(own_fix))
        if wanted.profile:
            self._search("profile", lambda: report.profile(budget))
        if wanted.tune:
            self._search("tune", lambda: report.tune(wanted.goal, wanted.lossy, budget))

    def _prove(self, own_fix: OwnFix) -> None:
        is_proven = self.report._prove(own_fix.code, own_fix.as_loaded(), self._wanted.budget)
        if is_proven:
            self.verdict = Verdict.PROVEN
        elif any(subject["attempts"] for subject in _subjects(self.record)):
            self.verdict = Verdict.NOT_PROVEN

    def _search(self, name: str, search: Callable[[], object]) -> None:
        try:
            with shadowing.pythons_first():
                search()
        except ValueError as refusal:
            self._refusals.append(f"{self._terms.remedy(name)} did nothing: {self._terms.say(str(refusal))}.")

    def free_memory(self, error: BaseException | None) -> None:
        """Of a program that has ended, with `error` or without."""
        from ipy_inductor.bridge.recording.calls import first_run

        first_run.free(self.report._kept.calls, error, self._wanted.options.max_trial_bytes)

    def lines(self, limit: int) -> list[str]:
        """At most `limit`, and then the script that was asked for. Tables of times are never cut."""
        if self.record["profile"] or self.record["tuning"]:
            limit = sys.maxsize
        after = [
            *self._where_code_goes(),
            *self._refusals,
            *self._wrapper,
            *([] if self.report.failed else self._held_back()),
        ]
        lines = [*brief(self._without_patches(), self._terms, limit - len(after)), *after]
        if self.report.failures and (repro := self.report.failures[0]["repro"]):
            lines += ["", *repro.splitlines()]
        return lines

    def patches(self) -> Iterator[tuple[str, bytes]]:
        """The edits of each first workaround, whole, under a heading."""
        seen = []
        for workaround in _first_workarounds(self.record):
            if workaround["edits"] not in seen:
                seen.append(workaround["edits"])
                for folder, content in self._patches_of(workaround).items():
                    yield (
                        f'The diff of "{one_line(workaround["title"], 200)}", for `git apply` in {folder}:',
                        content,
                    )

    def _patches_of(self, workaround: Workaround) -> dict[Path, bytes]:
        """By the folder where they apply. Empty unless every edit is in them."""
        found: dict[Path, bytes] = {}
        for file, edits in offers.edits_by_file(workaround).items():
            patch = diffs.patch(file, self.record["sources"].get(file), edits, Path(self._script.directory))
            if patch is None:
                return {}
            found[patch.folder] = found.get(patch.folder, b"") + patch.content
        return found

    def _without_patches(self) -> Record:
        record = copy.copy(self.record)
        record["failures"], record["findings"] = copy.deepcopy((record["failures"], record["findings"]))
        record["tuning"] = copy.deepcopy(record["tuning"])
        for workaround in _first_workarounds(record):
            if self._patches_of(workaround):
                workaround["edits"] = []
        return record

    def _where_code_goes(self) -> list[str]:
        shown = _first_workarounds(self.record)
        advice = []
        if with_code := [one for one in shown if one["code"]]:
            is_whole = all(one["replayed"] == "script" for one in with_code)
            place = f"at the top of the {self._terms.code}'s file" if is_whole else "before the compiled call"
            advice.append(f"A workaround's code goes {place}.")
        if any(map(self._patches_of, shown)):
            advice.append("The diff follows.")
        return [f"  {' '.join(advice)} No file was changed."] if advice else []

    def _held_back(self) -> list[str]:
        loud = (log for log in self.record["logs"] if log["level"] in ("WARNING", "ERROR", "CRITICAL"))
        heads = dict.fromkeys(one_line(log["message"].strip().partition("\n")[0], 200) for log in loud)
        return [f"  {line}" for line in first([f"Logged: {head}" for head in heads], _MAX_LOGS, "message")]


def _subjects(record: Record) -> list[Failure | Finding]:
    return [*record["failures"][:1], *record["findings"]]


def _first_workarounds(record: Record) -> list[Workaround]:
    offered = [subject["workarounds"] for subject in _subjects(record)]
    offered += [record["tuning"]["workarounds"]] if record["tuning"] else []
    return [workarounds[0] for workarounds in offered if workarounds]


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _own_part(error: BaseException) -> list[str]:
    frames = traceback.extract_tb(error.__traceback__)
    shown = [frame for frame in frames if user_code.is_user(frame.filename) or frame is frames[-1]]
    return [
        f"That led to {one_line(traceback.format_exception_only(error)[0], 300)}",
        *(
            f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}'
            for frame in shown[-_OWN_FRAMES:]
        ),
    ]
