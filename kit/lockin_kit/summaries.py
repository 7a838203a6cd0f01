"""An audit's result in words: the exposure first, then the findings, then all that is not settled."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lockin_kit.boxes import Point
from lockin_kit.findings import LOOKED_BACK, Finding, Tally
from lockin_kit.runs import Log

Listed = Sequence[tuple[str, Finding]]  # each with its sentence


@dataclass(frozen=True)
class Section:
    title: str
    summary: str
    findings: Listed = ()


def _pixels(point: Point | None) -> str:
    return f"({point[0]:.0f}, {point[1]:.0f})" if point else ""


def _counts(counts: Mapping[str, int], between: str = ", ") -> str:
    return between.join(f"{what}: {count}" for what, count in counts.items() if count)


def _bracketed(counts: Mapping[str, int]) -> str:
    return f" ({_counts(counts)})" if any(counts.values()) else ""


def sentence(finding: Finding) -> str:
    """It begins with the number of the step."""
    first, again, now = finding.first.number, finding.again.number, finding.repeat.now
    if isinstance(finding.place, int):
        sentences = [f"{again} gave the number {finding.place}, as step {first} did."]
        moved = f"That control's number had become {now.number}."
    else:
        sentences = [f"{again} clicked {_pixels(finding.place)}, the place of step {first}."]
        moved = f"That control had moved to {_pixels(now.point)}."
    if now.status != "unsure":
        sentences.append("That control was gone." if now.status == "gone" else moved)
    if finding.repeat.doubt:
        sentences.append(f"Not settled: {finding.repeat.doubt}.")
    return " ".join(sentences)


def _exposure(tally: Tally) -> str:
    exposures, steps = tally.exposures, tally.exposures.total()
    if exposures["unsure"] == steps:
        return "No step could be compared with an earlier action, so this log cannot show that the agent is sound."
    kinds = {"a control had moved": exposures["moved"], "controls were only gone": exposures["gone"]}
    history = f"among the last {LOOKED_BACK} of their history" if tally.is_cut_short else "in their history"
    text = f"Of {steps} steps that followed an action, {sum(kinds.values())} had an outdated one {history}"
    untold = f" For {exposures['unsure']} more, that could not be told." if exposures["unsure"] else ""
    return f"{text}{_bracketed(kinds)}.{untold}"


def _repeats(tally: Tally, settled: Listed) -> str:
    statuses = Counter(finding.repeat.now.status for _, finding in settled)
    kinds = {"the control had moved": statuses["moved"], "it was gone": statuses["gone"]}
    what = "number" if tally.has_numbers else "place"
    return f"{len(settled)} of {tally.clicks} clicks went to an old {what}{_bracketed(kinds)}."


def sections(tally: Tally, listed: Listed, log: Log) -> list[Section]:
    settled = [(text, finding) for text, finding in listed if not finding.repeat.doubt]
    unsettled = [(text, finding) for text, finding in listed if finding.repeat.doubt]
    result = [Section("Exposure", _exposure(tally)), Section("Findings", _repeats(tally, settled), settled)]
    if unsettled:
        doubts = Counter(finding.repeat.doubt for _, finding in unsettled)
        summary = f"Repeats that are not settled, and not counted above: {len(unsettled)}{_bracketed(doubts)}."
        result.append(Section("Not settled", summary, unsettled))
    skipped = {**log.skipped, **{f"clicks, where {reason}": count for reason, count in tally.skipped.items()}}
    if any(skipped.values()):
        result.append(Section("Skipped", f"Skipped {_counts(skipped, '; ')}."))
    return result
